"""A small model, and planes that hold it."""

import asyncio
from dataclasses import dataclass, field

from tests.planes import plane_for
from wowquery import DELETED, AggregateType


@dataclass
class Account:
    balance: int
    entries: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Deposited:
    amount: int


@dataclass(frozen=True)
class Closed: ...


def evolve(account, event):
    if isinstance(event, Closed):
        return DELETED
    account = account or Account(0)
    account.entries.append(event.amount)
    if event.amount == 13:
        raise ValueError("unlucky")
    account.balance += event.amount
    return account


def accounts_with(fold=evolve, **keywords):
    return AggregateType("bank.account", state=Account, events=[Deposited, Closed], evolve=fold, **keywords)


accounts = accounts_with()


def plane_on(folder, model=accounts, *, copy=False, log="log.db", **wow):
    stores = {"main": {"url": f"sqlite:///{folder}/{log}"}}
    if copy:
        stores["copy"] = {"url": f"sqlite:///{folder}/copy.db"}
        wow["aggregates"] = {
            model.name: {"query": {"snapshot": {"store": "copy"}, "events": {"store": "copy"}}}
        }
    return plane_for([model], stores=stores, **wow)


async def balances(plane, model=accounts):
    rows = plane.api.trusted().strong().snapshots(model).stream()
    return {row.aggregate_id: row.state.balance async for row in rows}


async def eventually(check):
    async with asyncio.timeout(20):
        while not await check():
            await asyncio.sleep(0.02)
