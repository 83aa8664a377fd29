"""The routes that write.

The client chooses each id. A creation has a `request_id`, so sending it again stores nothing more, and
sending something else under the same id is refused.
"""

from datetime import date
from decimal import Decimal
from typing import Annotated, TypeVar

from auth import Tenant
from fastapi import APIRouter, HTTPException, Path
from models import Issued, Received, Registered, customers, invoices, payments
from plane import plane
from pydantic import BaseModel, Field

from wowquery import AggregateType

S = TypeVar("S")
Id = Annotated[str, Path(max_length=100)]
Money = Annotated[Decimal, Field(gt=0, max_digits=12, decimal_places=2)]

router = APIRouter()


class NewCustomer(BaseModel):
    name: str = Field(min_length=1, max_length=200)
    email: str = Field(pattern=r"^[A-Za-z0-9._+-]+@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+$", max_length=254)


class NewInvoice(BaseModel):
    customer_id: str
    total: Money
    due: date


class NewPayment(BaseModel):
    invoice_id: str
    amount: Money


@router.put("/customers/{id}", status_code=204)
async def register_customer(id: Id, new: NewCustomer, tenant: Tenant) -> None:
    await create(customers, id, Registered(new.name, new.email), tenant)
    # A request id outlives an erasure, so a new customer cannot take over an erased one's id and invoices.
    if await plane.load(customers, id, tenant=tenant) is None:
        raise HTTPException(410, "that customer was erased: choose another id")


@router.put("/invoices/{id}", status_code=204)
async def issue_invoice(id: Id, new: NewInvoice, tenant: Tenant) -> None:
    await state_of(customers, new.customer_id, tenant)  # An append does not check that a target exists.
    await create(invoices, id, Issued(new.customer_id, new.total, new.due), tenant)


@router.put("/payments/{id}", status_code=204)
async def receive_payment(id: Id, new: NewPayment, tenant: Tenant) -> None:
    invoice = await state_of(invoices, new.invoice_id, tenant)
    await create(payments, id, Received(invoice.customer_id, new.invoice_id, new.amount), tenant)


@router.delete("/customers/{id}", status_code=204)
async def erase_customer(id: Id, tenant: Tenant) -> None:
    if not await plane.erase(customers, id, tenant=tenant):
        raise HTTPException(404, "there is no such billing.customer")


async def create(model: AggregateType[S], id: str, event: object, tenant: str) -> None:
    await plane.append(model, id, [event], tenant=tenant, expected_version=0, request_id="create")


async def state_of(model: AggregateType[S], id: str, tenant: str) -> S:
    """An aggregate's latest state, unmasked, for a command to decide on."""
    row = await plane.load(model, id, tenant=tenant)
    if row is None:
        raise HTTPException(404, f"there is no such {model.name}")
    return row.state
