"""The application of the commands' fault test: accounts of two types, and members with unique addresses.

Its worker processes run two versions of the code, so that each also has to follow the other's appends.
"""

import os
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated

from tests.faults import worker
from tests.faults.application import TENANT
from tests.planes import plane_for
from wowquery import DELETED, AggregateType, Commit, Unique

ACCOUNTS = CURRENT, SAVINGS = "bank.current", "bank.savings"
MEMBER = "bank.member"
# A long run has freezes that outlast it. In a short one, no slow machine should.
WRITE_TIMEOUT = 4 if os.environ.get("WOWQUERY_TEST_SEEDS") else 20


@dataclass(frozen=True)
class Account:
    balance: int


@dataclass(frozen=True)
class Moved:
    """One leg of a transfer."""

    transfer: str
    amount: int
    memo: str = ""


@dataclass(frozen=True)
class Audited:
    """Says at which version another account was when this was stored."""

    model: str
    id: str
    version: int
    memo: str = ""


@dataclass(frozen=True)
class Member:
    email: Annotated[str | None, Unique()]


@dataclass(frozen=True)
class Named:
    """Gives a member an address, or none. An empty one deletes the member."""

    email: str | None
    begins_swap: bool = False
    memo: str = ""


def book(account, event):
    # It allows an overdraft, so that only a command's fresh decision prevents one.
    return Account((account.balance if account else 0) + (event.amount if isinstance(event, Moved) else 0))


def name(member, event):
    return DELETED if event.email == "" else Member(event.email)


@cache
def models_of(code):
    return [
        *(
            AggregateType(it, state=Account, events=[Moved, Audited], evolve=book, revision=code + 1)
            for it in ACCOUNTS
        ),
        AggregateType(MEMBER, state=Member, events=[Named], evolve=name, revision=code + 1),
    ]


def plane_on(urls, code, follow=True):
    stores = {"main": {"url": urls["main"], "pool-size": 6}}
    return plane_for(models_of(code), stores=stores, write_timeout=f"{WRITE_TIMEOUT}s", follow=follow)


class Calls(worker.Calls):
    """A call's result lists the positions of its commits, with the event of each that names a member."""

    def __init__(self, plane):
        self.plane = plane

    async def pay(self, call):
        """A transfer by `execute`."""
        debit, credit = legs(call)

        def decide(row):
            return [*debit.events, (call.arguments["model"], credit)] if covers(row, call) else []

        transfer = call.arguments["transfer"]
        receipt = await self.plane.execute(call.model, call.id, decide, tenant=TENANT, request_id=transfer)
        return receipt and receipt.position

    async def move(self, call):
        """A transfer by `append_together`, which names its two accounts in either order."""
        (debit, credit), row = legs(call), await self.plane.load(call.model, call.id, tenant=TENANT)
        if not covers(row, call):
            return None
        debit = replace(debit, expected_version=row.version, request_id=call.arguments["transfer"])
        pairs, order = [(call.model, debit), (call.arguments["model"], credit)], 1 if call.number % 2 else -1
        return (await self.plane.append_together(pairs[::order]))[::order][0].position

    async def audit(self, call):
        """A command that writes only to another account than its own."""

        def decide(row):
            audited = Audited(call.model, call.id, row.version)
            return [(call.arguments["model"], Commit(call.arguments["id"], [audited]))]

        return (await self.plane.execute(call.model, call.id, decide, tenant=TENANT)).position

    async def name(self, call):
        event = Named(call.arguments["email"])
        if call.number % 2:
            receipt = await self.plane.append(MEMBER, call.id, [event], tenant=TENANT)
        else:
            receipt = await self.plane.execute(MEMBER, call.id, lambda row: [event], tenant=TENANT)
        return [(receipt.position, call.id, event)]

    async def swap(self, call):
        ids = call.id, call.arguments["id"]
        first, second = [await self.plane.load(MEMBER, id, tenant=TENANT) for id in ids]
        events = Named(second and second.state.email, begins_swap=True), Named(first and first.state.email)
        pairs = [(MEMBER, Commit(id, [event], tenant=TENANT)) for id, event in zip(ids, events, strict=True)]
        positions = [receipt.position for receipt in await self.plane.append_together(pairs)]
        return list(zip(positions, ids, events, strict=True))

    async def redact(self, call):
        memo = str(call.number)
        return await self.plane.redact(call.model, call.id, lambda it: replace(it, memo=memo), tenant=TENANT)


def legs(call):
    transfer, amount = call.arguments["transfer"], call.arguments["amount"]
    debit = Commit(call.id, [Moved(transfer, -amount)], tenant=TENANT)
    return debit, Commit(call.arguments["id"], [Moved(transfer, amount)], tenant=TENANT)


def covers(row, call):
    return row.state.balance >= call.arguments["amount"]


def main(socket, log, *arguments):
    worker.run(socket, log, Calls(plane_on(*arguments)))
