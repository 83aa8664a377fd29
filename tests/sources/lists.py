"""A source that is a list, and planes that follow it."""

import asyncio

from tests.accounts import Deposited, accounts_with
from wowquery import Rescoped, SourceReplaced

NO_POLLS = {"watch": {"poll-interval": "1h"}, "state": {"min-version-wait": "20s"}}
"""Whatever a test sees with these settings was not brought by a poll."""
QUICK_POLLS = {"watch": {"poll-interval": "10ms"}, "state": {"min-version-wait": "20s"}}
BRIEFLY = {"watch": {"poll-interval": "10ms"}, "state": {"min-version-wait": "100ms"}}


class ListSource:
    """An entry that is an exception is raised by any read that would hold it."""

    def __init__(self, *entries):
        self.entries = list(entries)
        self.reads = 0
        self.open = asyncio.Event()
        self.open.set()
        self.model = accounts_with(source=self)

    async def read(self, after, limit):
        await self.open.wait()
        self.reads += 1
        start = after or 0
        if start > len(self.entries):
            raise SourceReplaced(f"it ends before {start}")
        entries = self.entries[start : start + limit]
        for entry in entries:
            if isinstance(entry, Exception):
                raise entry
        return [(entry, position) for position, entry in enumerate(entries, start + 1)]

    async def head(self):
        return len(self.entries)

    async def reached(self, position, head):
        return position >= head


def deposit(id, version, amount=1, **keywords):
    return Rescoped(id, [Deposited(amount)], version=version, **keywords)


async def held(plane, model):
    """Balances by tenant and id."""
    rows = plane.api.trusted().strong().snapshots(model).stream()
    return {(row.tenant_id, row.aggregate_id): row.state.balance async for row in rows}
