"""The routes that read. A reader sees only its caller's tenant, so no filter here names one."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated

from auth import SignedIn
from fastapi import APIRouter, Depends
from models import Customer, balances, customers, invoices
from plane import plane

from wowquery import CursorPage, F, Reader, Snapshot

router = APIRouter()


async def reader_of(caller: SignedIn) -> Reader:
    return plane.api.of(caller)


TenantReader = Annotated[Reader, Depends(reader_of)]


@dataclass(frozen=True)
class InvoiceLine:
    id: str
    customer: Customer | None
    total: Decimal
    due: date
    status: str


@dataclass(frozen=True)
class BalanceLine:
    id: str
    customer: Customer | None
    owed: Decimal


@dataclass(frozen=True)
class CustomerLine:
    id: str
    name: str


@router.get("/invoices")
async def list_invoices(
    reader: TenantReader, customer: str = "", size: int = 20, cursor: str | None = None
) -> CursorPage[InvoiceLine]:
    """Invoices in the order of their customers' names. `customer` is how the name must start."""
    name = F.refs.customer.state.name
    page = await reader.snapshots(invoices).cursor(
        name.starts_with(customer, ignore_case=True) if customer else None,
        sort=[name.asc()],
        include=["customer"],
        size=size,
        cursor=cursor,
    )
    lines = [
        InvoiceLine(row.aggregate_id, customer_of(row), row.state.total, row.state.due, row.state.status)
        for row in page.items
    ]
    return CursorPage(lines, page.next_cursor)


@router.get("/balances")
async def list_balances(
    reader: TenantReader, size: int = 20, cursor: str | None = None
) -> CursorPage[BalanceLine]:
    """What each customer owes, the most first."""
    page = await reader.snapshots(balances).cursor(
        sort=[F.state.owed.desc()], include=["customer"], size=size, cursor=cursor
    )
    lines = [BalanceLine(row.aggregate_id, customer_of(row), row.state.owed) for row in page.items]
    return CursorPage(lines, page.next_cursor)


@router.get("/overdue-customers")
async def list_overdue_customers(
    reader: TenantReader, size: int = 20, cursor: str | None = None
) -> CursorPage[CustomerLine]:
    """The customers who have an open invoice that was due before today."""
    overdue = (F.state.status == "OPEN") & F.state.due.before_today("00:00")
    page = await reader.snapshots(customers).cursor(
        F.referrers(invoices, "customer").any(overdue), sort=[F.state.name.asc()], size=size, cursor=cursor
    )
    return CursorPage(
        [CustomerLine(row.aggregate_id, row.state.name) for row in page.items], page.next_cursor
    )


def customer_of(row: Snapshot[object]) -> Customer | None:
    """The customer that was included with a row, or `None` if it has been erased."""
    customer: Snapshot[Customer] | None = row.refs["customer"]
    return customer.state if customer else None
