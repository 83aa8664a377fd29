"""Invoices with names in them, a projection by name, and planes that hold those."""

import subprocess
from dataclasses import dataclass, replace
from typing import Annotated

from tests.planes import plane_for
from wowquery import DELETED, AggregateType, F, Index, Projection, Text


@dataclass(frozen=True)
class Issued:
    name: str
    amount: int = 1


@dataclass(frozen=True)
class Voided: ...


@dataclass(frozen=True)
class Invoice:
    name: Annotated[str, Index(), Text()]
    total: int


def evolve(invoice, event):
    if isinstance(event, Voided):
        return DELETED
    if event.name == "unfoldable":
        raise ValueError(event.name)
    return Invoice(event.name, event.amount + (invoice.total if invoice else 0))


def invoices_with(name="people.invoice", **keywords):
    return AggregateType(name, **{"state": Invoice, "events": [Issued, Voided], "evolve": evolve} | keywords)


invoices, other_code, letters = invoices_with(), invoices_with(revision=2), invoices_with("people.letter")


def evolve_customer(customer, event, source):
    """A row begins with an amount above 0, and depends on the order of its events."""
    if customer is None and not getattr(event, "amount", 0):
        return None
    return Invoice(
        source.state.name, ((customer.total if customer else 0) * 3 + getattr(event, "amount", 0)) % 1009
    )


def customers_of(model):
    return Projection(
        "people.customer",
        state=Invoice,
        sources=[model],
        key=lambda event, source: source.state.name,
        evolve=evolve_customer,
    )


customers = customers_of(invoices)


def renaming(old, new="nobody"):
    return lambda event: replace(event, name=new) if getattr(event, "name", None) == old else event


def plane_at(url, *models, copy=None, poll="1h", **wow):
    """By default nothing that a test sees was brought by a poll. `copy` is the store of all the queries."""
    models, stores = models or (invoices,), {"main": {"url": url}}
    if copy:
        stores["copy"] = copy if isinstance(copy, dict) else {"url": copy}
        kinds = {
            it.name: ["snapshot"] if isinstance(it, Projection) else ["snapshot", "events"] for it in models
        }
        wow["aggregates"] = {name: {"query": {it: {"store": "copy"} for it in kinds[name]}} for name in kinds}
    query = {"watch": {"poll-interval": poll}, "state": {"min-version-wait": "20s"}}
    return plane_for(models, stores=stores, query=query, **wow)


async def states(plane, model=invoices, strong=False):
    reader = plane.api.trusted().strong() if strong else plane.api.trusted()
    rows = reader.snapshots(model).stream(F.deletion("all"))
    return {it.aggregate_id: (it.state.name, it.state.total) async for it in rows}


def files_with(folder, text):
    # In another process, since closing a file here would give up SQLite's locks.
    found = subprocess.run(["grep", "-rls", text, folder], check=False, capture_output=True, text=True)
    return {it.rpartition("/")[2].partition(".")[0] for it in found.stdout.split()}
