"""Compares snapshots with a replay of the log."""

import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from wowquery.errors import DecodeFailed, InvalidCommit
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.exact import decode_json
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.generations import generations_of
from wowquery.projections.log_reading import BATCH_SIZE, FIRST_BATCH_SIZE, read_in_pages
from wowquery.projections.replay import FoldedAggregate, fold_commit, snapshot_row
from wowquery.stores.roles import Log, View
from wowquery.stores.store import Store

_SAMPLED_PLACES, _SAMPLED_COMMITS = 32, 20_000
_EVENT_NAME = re.compile(rb'{"name":"[^"]*","revision"')


class Difference(NamedTuple):
    """An aggregate whose snapshot is not what its commits give."""

    tenant: str
    id: str


class Replayed(NamedTuple):
    """An aggregate's snapshot record at the last of some commits, or `None` if one cannot be folded."""

    last: StoredCommit
    record: bytes | None


class SnapshotVerifier:
    """It writes nothing, and appends may go on meanwhile."""

    def __init__(self, model: AggregateType[Any], log: Log) -> None:
        self._model = model
        self._log = log

    async def differences(
        self, views: Sequence[View], on_progress: Callable[[int, int], None] = lambda done, total: None
    ) -> list[Difference]:
        """With no views, the aggregates that cannot be replayed."""
        head, found, done = (await self._log.head()).position, [], 0
        async for replayed in self._replays(head):
            differing = set() if views else {key for key, each in replayed.items() if each.record is None}
            for view in views:
                differing |= {*await self._compare(view, replayed)}
            found += sorted(differing)
            on_progress(done := done + sum(each.last.version for each in replayed.values()), head)
        return [Difference(*key) for key in found]

    async def sample(self, view: View) -> list[Difference]:
        """Of the aggregates at evenly spread places in the log, and one for each event near those."""
        position, keys, by_event = (await view.checkpoint()).position, set(), dict[bytes, AggregateKey]()
        for place in sorted({position * n // _SAMPLED_PLACES for n in range(_SAMPLED_PLACES)}):
            commits = await self._log.read(place, FIRST_BATCH_SIZE)
            keys |= {commit.key for commit in commits[:1]}
            by_event |= {name: it.key for it in commits for name in _EVENT_NAME.findall(it.events)}
        records, found, left = await view.load({*keys, *by_event.values()}), [], _SAMPLED_COMMITS
        for version, key in sorted(
            (self._model.snapshots.stored(it).version, key) for key, it in records.items()
        ):
            if left > 0 and await self._differs(view, key, whole=False):
                found.append(Difference(*key))
            left -= version
        return found

    async def _replays(self, up_to: int) -> AsyncIterator[dict[AggregateKey, Replayed]]:
        """Every aggregate, a batch at a time."""
        last: StoredCommit | None = None
        aggregate: FoldedAggregate | None = None

        async def read(before: StoredCommit | None, size: int) -> Sequence[StoredCommit]:
            after = before or last
            return await self._log.histories(
                (*after.key, after.version) if after else ("", "", 0), up_to, size
            )

        while commits := await read_in_pages(read, BATCH_SIZE):
            finished = {}
            for commit in commits:
                if last is not None and last.key != commit.key:
                    finished[last.key], aggregate = Replayed(last, self._record(aggregate)), None
                last, aggregate = commit, self._step(aggregate, commit)
            yield finished
        if last is not None:
            yield {last.key: Replayed(last, self._record(aggregate))}

    async def _compare(self, view: View, replayed: Mapping[AggregateKey, Replayed]) -> list[AggregateKey]:
        records = await view.load(replayed.keys()) if replayed else {}
        suspects = [key for key, each in replayed.items() if not _same(records.get(key), each.record)]
        # One may only have been appended to or erased since its commits were read.
        return [key for key in suspects if await self._differs(view, key, whole=True)]

    async def _differs(self, view: View, key: AggregateKey, whole: bool) -> bool:
        """Whether its snapshot differs from a replay to that version or, if `whole`, lacks a commit."""
        while True:
            before = await view.checkpoint()
            record = (await view.load([key])).get(key)
            version = self._model.snapshots.stored(record).version if record else 0
            aggregate, reached = None, 0
            while reached < version and (
                page := await self._log.history(key, reached, min(BATCH_SIZE, version - reached))
            ):
                for commit in page:
                    aggregate = self._step(aggregate, commit)
                reached = page[-1].version
            later = await self._log.history(key, version, 1) if whole and before.cursor is None else ()
            if (await view.checkpoint()).epoch == before.epoch:
                is_behind = any(commit.position <= before.position for commit in later)
                return is_behind or (record is not None and not _same(record, self._record(aggregate)))

    def _step(self, before: FoldedAggregate | None, commit: StoredCommit) -> FoldedAggregate | None:
        """`None` from the first commit that fails."""
        if commit.version != (before.version if before else 0) + 1:
            return None
        try:
            return fold_commit(self._model, before, commit, self._model.event_codec.events(commit.events))
        except (DecodeFailed, InvalidCommit):
            return None

    def _record(self, aggregate: FoldedAggregate | None) -> bytes | None:
        try:
            return snapshot_row(self._model, aggregate).record if aggregate else None
        except InvalidCommit:
            return None


async def sampled_differences(model: AggregateType[Any], store: Store) -> list[Difference]:
    """None if the log's store has no snapshots of this code yet."""
    generation, _ = generations_of(model, beside_log=True)
    if all(each.id != generation.id for each in await store.views.generations(model.stored_name)):
        return []
    view = await store.views.view(generation)
    return await SnapshotVerifier(model, await store.logs.log(model.stored_name)).sample(view)


def _same(stored: bytes | None, replayed: bytes | None) -> bool:
    if stored is None or replayed is None:
        return False
    return stored == replayed or decode_json(stored) == decode_json(replayed)
