"""Finds the commits that would be refused now, and stores none."""

from collections.abc import Iterator, Mapping

from wowquery.errors import WowError
from wowquery.log.pending import PendingCommit
from wowquery.log.writer import Writer
from wowquery.model.commits import AggregateKey
from wowquery.projections.backlog import BATCH, BATCH_BYTES


async def dry_run(writer: Writer, pending: Mapping[int, PendingCommit]) -> dict[int, WowError]:
    """Why each that fails would, by its number. Each is tried after the earlier ones of its aggregate."""
    refused = {}
    for part in _whole_aggregates(pending):
        batch = await writer.begin({each.key for each in part.values()}, list(part.values()))
        for number, each in part.items():
            if isinstance(outcome := await batch.attempt(each), WowError):
                refused[number] = outcome
        batch.end(None)
    return refused


def _whole_aggregates(pending: Mapping[int, PendingCommit]) -> Iterator[dict[int, PendingCommit]]:
    """A batch's worth at a time, to bound the memory that it takes."""
    by_key: dict[AggregateKey, list[int]] = {}
    for number, each in pending.items():
        by_key.setdefault(each.key, []).append(number)
    part: dict[int, PendingCommit] = {}
    size = 0
    for numbers in by_key.values():
        part |= {number: pending[number] for number in numbers}
        size += sum(len(pending[number].events.json) for number in numbers)
        if len(part) >= BATCH or size >= BATCH_BYTES:
            yield part
            part, size = {}, 0
    if part:
        yield part
