"""Makes commits and rows of the `orders` model, for the tests that call a store's roles directly."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from wowquery.ir.conditions import ALWAYS
from wowquery.projections.generations import generations_of
from wowquery.spi.plan import Bindings, Select
from wowquery.spi.store import Changes, Checkpoint, Generation, SetAsideRecord, StoredCommit, StoredRow, View
from wowquery.testing.kit.orders import Order, Placed, orders

TENANT = "t"
LIVE, LIVE_EVENTS = generations_of(orders, beside_log=False)


def generation(id: str) -> Generation:
    """A generation of the model's snapshots, with another id."""
    return replace(LIVE, id=id)


def commit(position: int, id: str, version: int = 1, request_id: str | None = None) -> StoredCommit:
    """A commit at a position. Its time and its order's total are that number too."""
    events = orders.event_codec.encode([Placed(position)]).json
    return StoredCommit(position, TENANT, id, version, position, "ann", None, "clerk", request_id, events)


def tombstone(position: int, id: str) -> StoredCommit:
    """The erasure of an aggregate, at a position."""
    return StoredCommit(position, TENANT, id, 0, position, None, None, None, None, b"[]")


def snapshot(of: StoredCommit) -> StoredRow:
    """The snapshot row after a commit."""
    state = orders.state_codec.encode(Order("OPEN", of.time))
    return StoredRow(*orders.snapshots.record(of, of.time, False, state), of.position)


def event_record(of: StoredCommit, shares_bodies: bool = False) -> StoredRow:
    """The event record's row for a commit."""
    return StoredRow(
        *orders.events.record(of, orders.event_codec.decode(of.events), shares_bodies), of.position
    )


def changes(view: View, commits: Sequence[StoredCommit], unkeyed: int = 0) -> Changes:
    """What these commits do to a view's generation."""
    written = [each for each in commits if not each.is_tombstone]
    if view.generation.schema.kind == "events":
        return Changes([event_record(each, view.shares_bodies) for each in written], (), unkeyed)
    return Changes(list(map(snapshot, {each.key: each for each in written}.values())), (), unkeyed)


async def advance(
    view: View, *commits: StoredCommit, unkeyed: int = 0, before: Checkpoint | None = None
) -> bool:
    """Apply commits to a view, from `before` or else from its checkpoint."""
    before, position = before or await view.checkpoint(), commits[-1].position
    after = structs.replace(
        before, position=position, digest=f"m{position}", unkeyed=before.unkeyed + unkeyed
    )
    return await view.advance(before, after, changes(view, commits, unkeyed))


async def advance_redacted(view: View, position: int, *commits: StoredCommit) -> bool:
    """Give a copy the rows of rewritten commits again, at the position of their redaction's tombstone."""
    before, are_events = await view.checkpoint(), view.generation.schema.kind == "events"
    rows = [
        StoredRow(row.record, row.keys, position, row.position * are_events)
        for row in changes(view, commits).rows
    ]
    return await view.advance(before, structs.replace(before, position=position), Changes(rows))


async def set_aside(view: View, *commits: StoredCommit, before: Checkpoint | None = None) -> bool:
    """Have a view pass over commits. Each one's set-aside record is its position."""
    before = before or await view.checkpoint()
    after = structs.replace(before, position=commits[-1].position, set_aside=2**62 + commits[-1].position)
    passed = [SetAsideRecord(each.key, each.position, b"%d" % each.position) for each in commits]
    return await view.advance(before, after, Changes(set_aside=passed))


async def checkpoint_without_epoch(view: View) -> Checkpoint:
    """A view's checkpoint without the epoch, which starts at random."""
    return structs.replace(await view.checkpoint(), epoch=0)


def records_of(*rows: StoredRow) -> Sequence[bytes]:
    """The JSON of these rows, sorted."""
    return sorted(row.record for row in rows)


async def stored_records(by: View) -> Sequence[bytes]:
    """The JSON of every row in a view, sorted."""
    return sorted(await by.records.select(Select(ALWAYS, ()), Bindings([], fresh=True)))
