"""Finds the commits that would be refused now, and stores none."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from wowquery.errors import WowError
from wowquery.feed.backlog import BATCH, BATCH_BYTES
from wowquery.feed.drafts import Draft
from wowquery.feed.feed import Feed
from wowquery.feed.writer import attempt
from wowquery.model.commits import AggregateKey


class _Undone(Exception):
    """Ends a batch, which is stored only if it ends without an error."""


async def dry_run(feed: Feed[Any], drafts: Mapping[int, Draft]) -> dict[int, WowError]:
    """Why each that fails would, by its number. Each is tried after the earlier ones of its aggregate."""
    refused = {}
    for part in _whole_aggregates(drafts):
        with suppress(_Undone):
            async with feed.writer.batch({each.key for each in part.values()}, list(part.values())) as batch:
                for number, draft in part.items():
                    if isinstance(outcome := await attempt(batch, draft), WowError):
                        refused[number] = outcome
                raise _Undone
    return refused


def _whole_aggregates(drafts: Mapping[int, Draft]) -> Iterator[dict[int, Draft]]:
    """A batch's worth at a time, so that other writers get the lock in between."""
    by_key: dict[AggregateKey, list[int]] = {}
    for number, draft in drafts.items():
        by_key.setdefault(draft.key, []).append(number)
    part: dict[int, Draft] = {}
    size = 0
    for numbers in by_key.values():
        part |= {number: drafts[number] for number in numbers}
        size += sum(len(drafts[number].events.json) for number in numbers)
        if len(part) >= BATCH or size >= BATCH_BYTES:
            yield part
            part, size = {}, 0
    if part:
        yield part
