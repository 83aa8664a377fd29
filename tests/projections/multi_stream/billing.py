"""Invoices and payments, the balances that they feed, and planes that hold them."""

from dataclasses import dataclass, replace
from typing import Annotated

from tests.planes import plane_for
from wowquery import AggregateType, F, Projection, Sensitive
from wowquery.testing.kit.ledger import as_rows, bills, refunds, statements

LEDGER = (bills, refunds, statements)


@dataclass(frozen=True)
class Billed:
    customer: str
    amount: int
    phone: Annotated[str, Sensitive(keep_suffix=2)] = ""


@dataclass(frozen=True)
class Raised:
    amount: int


@dataclass(frozen=True)
class Paid:
    customer: str
    amount: int


@dataclass(frozen=True)
class Balance:
    owed: int
    customer: str
    phone: str = ""


def evolve_invoice(invoice, event):
    return event if invoice is None else replace(invoice, amount=invoice.amount + event.amount)


def evolve_balance(balance, event, source):
    balance = balance or Balance(0, source.state.customer)
    owed = balance.owed + (-event.amount if isinstance(event, Paid) else event.amount)
    return replace(balance, owed=owed, phone=getattr(event, "phone", "") or balance.phone)


def invoices_with(**keywords):
    declared = {"state": Billed, "events": [Billed, Raised], "evolve": evolve_invoice}
    return AggregateType("billing.invoice", **declared | keywords)


invoices = invoices_with()
payments = AggregateType("billing.payment", state=Paid, events=[Paid], evolve=lambda _, event: event)


def balances_with(**keywords):
    declared = {
        "state": Balance,
        "sources": [invoices, payments],
        "key": lambda event, source: source.state.customer,
        "evolve": evolve_balance,
    }
    return Projection("billing.balance", **declared | keywords)


balances = balances_with()


def plane_at(url, *models, poll="1h", copy=None, wait="20s", **wow):
    """By default nothing that a test sees was brought by a poll. `copy` is the URL of the last model's."""
    models = models or (balances,)
    models = list(dict.fromkeys(it for each in models for it in (*getattr(each, "sources", ()), each)))
    stores = {"main": {"url": url}}
    if copy:
        stores["copy"] = {"url": copy}
        wow["aggregates"] = {models[-1].name: {"query": {"snapshot": {"store": "copy"}}}}
    query = {"watch": {"poll-interval": poll}, "state": {"min-version-wait": wait}}
    return plane_for(models, stores=stores, query=query, **wow)


async def owed(plane, model=balances, strong=False, **scope):
    reader = plane.api.trusted(**scope)
    rows = (reader.strong() if strong else reader).snapshots(model).stream()
    return {row.aggregate_id: row.state.owed async for row in rows}


async def statement_rows(plane):
    return as_rows(
        [it async for it in plane.api.trusted().strong().snapshots(statements).stream(F.deletion("all"))]
    )
