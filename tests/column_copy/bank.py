"""Accounts with sensitive values in every kind of place, and a projection of them."""

from dataclasses import dataclass, field, replace
from typing import Annotated

from wowquery import DELETED, AggregateType, Commit, F, Index, Projection, Sensitive, Text

SECRET = "s3cret"


@dataclass(frozen=True)
class Card:
    brand: str
    number: Annotated[str, Sensitive()]


@dataclass(frozen=True)
class Account:
    branch: Annotated[str, Index()]
    balance: int
    note: Annotated[str, Text()] = "opened here"
    email: Annotated[str, Sensitive("display")] = SECRET
    cards: tuple[Card, ...] = (Card("visa", SECRET),)
    pins: dict[str, Annotated[str, Sensitive()]] = field(default_factory=lambda: {SECRET: SECRET})
    contact: Card | int = Card("phone", SECRET)


@dataclass(frozen=True)
class Opened:
    branch: str
    balance: int


@dataclass(frozen=True)
class Moved:
    amount: int


@dataclass(frozen=True)
class Closed: ...


def evolve(account, event):
    match event:
        case Opened(branch, balance):
            return Account(branch, balance)
        case Moved(amount):
            return replace(account, balance=account.balance + amount)
    return DELETED


def account_type(**changes):
    declared = {"state": Account, "events": [Opened, Moved, Closed], "evolve": evolve}
    return AggregateType("bank.account", **declared | changes)


@dataclass(frozen=True)
class Turnover:
    balance: int


def add_up(row, event, account):
    amount = event.balance if isinstance(event, Opened) else getattr(event, "amount", 0)
    return Turnover((row.balance if row else 0) + amount)


accounts = account_type()
branches = Projection(
    "bank.branch", state=Turnover, sources=[accounts], key=lambda _, it: it.state.branch, evolve=add_up
)
TOTAL = {"metrics": [F.state.balance.sum("sum"), F.count("n")]}


async def open_accounts(plane, count, tenant="t", model=accounts, branches=3):
    await plane.append_all(
        model, [Commit(f"a{n}", [Opened(f"b{n % branches}", 10)], tenant=tenant) for n in range(count)]
    )


async def total(plane, model=accounts):
    """The sum of all balances, and the number of rows."""
    [row] = await plane.api.trusted().strong().snapshots(model).aggregate(**TOTAL)
    return row["sum"], row["n"]
