"""Appends from a process of its own, and prints each receipt: `python -m tests.faults.ledger URL NAME CODE`.

Every process races the others for the next version of a few accounts. `old` and `new` are two versions of
the code, whose states differ in shape.
"""

import asyncio
import itertools
import os
import sys
from dataclasses import dataclass

from tests.planes import settings_with
from wowquery import AggregateType, QueryPlane, StorageUnavailable, VersionConflict


@dataclass(frozen=True)
class Booked:
    entry: str


@dataclass(frozen=True)
class OldLedger:
    entries: tuple[str, ...]


@dataclass(frozen=True)
class NewLedger:
    entries: tuple[str, ...]
    size: int


def evolve_old(ledger, event):
    return OldLedger((*(ledger.entries if ledger else ()), event.entry))


def evolve_new(ledger, event):
    entries = evolve_old(ledger, event).entries
    return NewLedger(entries, len(entries))


CODE = {
    "old": AggregateType("bank.ledger", state=OldLedger, events=[Booked], evolve=evolve_old),
    "new": AggregateType("bank.ledger", state=NewLedger, events=[Booked], evolve=evolve_new),
}


def plane_on(url, code):
    return QueryPlane([CODE[code]], settings=settings_with(stores={"main": {"url": url}}))


async def book(plane, model, name):
    for number in itertools.count():
        account, entry = f"account-{number % 5}", f"{name}-{number}"
        try:
            row = await plane.load(model, account)
            expected = row.version if row else 0
            receipt = await plane.append(model, account, [Booked(entry)], expected_version=expected)
        except VersionConflict:
            line = "conflict"
        except StorageUnavailable:
            line = "unavailable"
            await asyncio.sleep(0.02)
        else:
            line = f"stored {account} {receipt.version} {entry}"
        os.write(1, f"{line}\n".encode())


async def main(url, name, code):
    async with plane_on(url, code) as plane:
        await asyncio.gather(*(book(plane, CODE[code], f"{name}.{caller}") for caller in range(4)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
