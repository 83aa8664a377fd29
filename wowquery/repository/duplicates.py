"""Finds the aggregates in a log that would break a model's unique constraints, before that code runs."""

from collections.abc import AsyncIterator
from typing import Any

from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey
from wowquery.model.unique import UniqueConstraint
from wowquery.projections.replay import aggregate_from_snapshot, claims_of
from wowquery.repository.verify import SnapshotVerifier
from wowquery.stores.roles import Log

_MOST_NAMED = 20


async def find_duplicates(model: AggregateType[Any], log: Log) -> list[str]:
    """A sentence for each value that several aggregates have, which names them and not the value.

    It replays the log, and keeps one tenant's claims in memory. If any repeats, a second replay names them.
    """
    if model.unique is None:
        return []
    head = (await log.head()).position
    tenant, seen, repeated = "", set[int](), dict[str, None]()
    async for key, claim, _ in _claims(model, log, head):
        if key[0] != tenant:
            tenant, seen = key[0], set()
        # Half of a claim takes half the memory. The second replay compares them whole.
        if (short := int(claim[:15], 16)) in seen:
            repeated[claim] = None
        seen.add(short)
    if not repeated:
        return []
    holders: dict[str, list[AggregateKey]] = {claim: [] for claim in list(repeated)[:_MOST_NAMED]}
    constraints = {}
    async for key, claim, constraint in _claims(model, log, head):
        if claim in holders:
            holders[claim].append(key)
            constraints[claim] = constraint
    found = [_sentence(keys, constraints[claim]) for claim, keys in holders.items() if len(keys) > 1]
    more = len(repeated) - len(holders)
    return [*found, f"and {more:,} more values are held twice"] if more else found


async def _claims(
    model: AggregateType[Any], log: Log, up_to: int
) -> AsyncIterator[tuple[AggregateKey, str, UniqueConstraint]]:
    """Yield each claim that the aggregates make at a position, tenant by tenant."""
    async for replayed in SnapshotVerifier(model, log).replays(up_to):
        for key, (_, record) in replayed.items():
            aggregate = None if record is None else aggregate_from_snapshot(model, record)
            for claim, constraint in claims_of(model, key, aggregate).items():
                yield key, claim, constraint


def _sentence(keys: list[AggregateKey], constraint: UniqueConstraint) -> str:
    ids = [repr(id) for _, id in keys[:_MOST_NAMED]]
    last = f"{len(keys) - len(ids):,} more" if len(keys) > len(ids) else ids.pop()
    return f"{', '.join(ids)} and {last} in tenant {keys[0][0]!r} have the same {constraint}"
