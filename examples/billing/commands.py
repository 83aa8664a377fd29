"""The routes that write.

The client chooses each id, and each request id is made from it. So sending a request again gets the first
answer and stores nothing more, and sending something else under the same id is refused.
"""

from datetime import date
from decimal import Decimal
from typing import Annotated, Any

from auth import SignedIn
from fastapi import APIRouter, HTTPException, Path
from models import (
    Customer,
    Invoice,
    Issued,
    PaymentApplied,
    Received,
    Registered,
    customers,
    invoices,
    payments,
)
from plane import plane
from pydantic import BaseModel, Field

from wowquery import AggregateType, Caller, Commit, Decision, Snapshot

Id = Annotated[str, Path(max_length=100)]
Money = Annotated[Decimal, Field(gt=0, max_digits=12, decimal_places=2)]

router = APIRouter()


class NewCustomer(BaseModel):
    name: str = Field(min_length=1, max_length=200)
    email: str = Field(pattern=r"^[A-Za-z0-9._+-]+@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+$", max_length=254)


class NewInvoice(BaseModel):
    series: str = Field(min_length=1, max_length=20)
    number: int = Field(gt=0)
    customer_id: str
    total: Money
    due: date


class NewPayment(BaseModel):
    invoice_id: str
    amount: Money


@router.put("/customers/{id}", status_code=204)
async def register_customer(id: Id, new: NewCustomer, caller: SignedIn) -> None:
    """Refused if another customer has the e-mail address."""
    events = [Registered(new.name, new.email)]
    await plane.append(customers, id, events, tenant=caller.tenant, expected_version=0, request_id="register")
    await require_not_erased(customers, id, caller)


@router.put("/invoices/{id}", status_code=204)
async def issue_invoice(id: Id, new: NewInvoice, caller: SignedIn) -> None:
    """Refused if another invoice has the series and number."""

    def decide(customer: Snapshot[Customer] | None) -> Decision[Registered]:
        if customer is None:
            raise HTTPException(404, "there is no such customer")
        issued = Issued(new.series, new.number, new.customer_id, customer.state.name, new.total, new.due)
        return [(invoices, Commit(id, [issued], expected_version=0, request_id="issue"))]

    # As a command on the customer, it cannot store the name of one who is erased meanwhile.
    await plane.execute(customers, new.customer_id, decide, tenant=caller.tenant)
    await require_not_erased(invoices, id, caller)


@router.put("/payments/{id}", status_code=204)
async def receive_payment(id: Id, new: NewPayment, caller: SignedIn) -> None:
    """Stores the payment and counts it towards its invoice, both or neither."""

    def decide(invoice: Snapshot[Invoice] | None) -> Decision[PaymentApplied]:
        if invoice is None:
            raise HTTPException(404, "there is no such invoice")
        if new.amount > (unpaid := invoice.state.total - invoice.state.paid):
            raise HTTPException(409, f"that is an overpayment: {unpaid} is left to pay")
        received = Received(invoice.state.customer_id, new.invoice_id, new.amount)
        return [PaymentApplied(id, new.amount), (payments, Commit(id, [received], expected_version=0))]

    # A repeat is not decided again. With the amount in the request id, another amount is no repeat.
    request_id = f"{id}/{new.amount:.2f}"
    await plane.execute(invoices, new.invoice_id, decide, tenant=caller.tenant, request_id=request_id)


async def require_not_erased(model: AggregateType[Any], id: str, caller: Caller) -> None:
    """A request id outlives an erasure, so creating an erased aggregate again has stored nothing."""
    if await plane.load(model, id, tenant=caller.tenant) is None:
        raise HTTPException(410, f"that {model.name} was erased: choose another id")
