"""Commits and rows for the cases that call a store's roles directly."""

from collections.abc import Sequence
from dataclasses import replace

from wowquery.feed.feed import generation_of
from wowquery.plan.conditions import ALWAYS
from wowquery.spi import Call, Changes, Generation, Records, Row, Select, StoredCommit
from wowquery.testing.kit.orders import Order, Placed, orders

TENANT = "t"
LIVE = generation_of(orders)


def generation(id: str) -> Generation:
    return replace(LIVE, id=id)


def commit(position: int, id: str, version: int = 1, request_id: str | None = None) -> StoredCommit:
    events = orders.event_codec.encode([Placed(position)]).json
    return StoredCommit(position, TENANT, id, version, position, "ann", None, "clerk", request_id, events)


def tombstone(position: int, id: str) -> StoredCommit:
    return StoredCommit(position, TENANT, id, 0, position, None, None, None, None, b"[]")


def snapshot(of: StoredCommit) -> Row:
    state = orders.state_codec.encode(Order("OPEN", of.position))
    return Row(*orders.snapshots.record(of, of.time, False, state), of.position)


def event_record(of: StoredCommit) -> Row:
    return Row(*orders.events.record(of, orders.event_codec.decode(of.events)), of.position)


def changes(*commits: StoredCommit, unkeyed: int = 0) -> Changes:
    """Any tombstone comes before the other commits of its aggregate."""
    erased = [each.key for each in commits if each.is_tombstone]
    written = [each for each in commits if not each.is_tombstone]
    snapshots = list(map(snapshot, {each.key: each for each in written}.values()))
    position = commits[-1].position
    return Changes(erased, snapshots, list(map(event_record, written)), position, f"m{position}", unkeyed)


def records(*rows: Row) -> Sequence[bytes]:
    return sorted(row.record for row in rows)


async def held(by: Records) -> Sequence[bytes]:
    return sorted(await by.select(Select(ALWAYS, ()), Call([], fresh=True)))
