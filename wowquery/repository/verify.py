"""Compares stored snapshots with a replay of the log, to find code that changed under the same fingerprint.

`plane.verify` and `wowquery check` compare them all. A model whose code is not tracked has a sample compared
at each start.
"""

import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from wowquery.errors import DecodeFailed, InvalidCommit
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.exact import decode_json
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.generations import generations_of
from wowquery.projections.log_reading import (
    BATCH_SIZE,
    FIRST_BATCH_SIZE,
    history_pages,
    last_redaction,
    read_in_pages,
)
from wowquery.projections.replay import FoldedAggregate, fold_commit, snapshot_row
from wowquery.stores.roles import Log, View
from wowquery.stores.store import Store

_SAMPLED_POSITIONS, _SAMPLED_COMMITS = 32, 20_000
_EVENT_NAME = re.compile(rb'{"name":"[^"]*","revision"')


class Difference(NamedTuple):
    """An aggregate whose stored snapshot is not what a replay of its commits gives."""

    tenant: str
    id: str


class _Replayed(NamedTuple):
    """An aggregate's last commit, and the snapshot record that a replay gave, or `None` if that failed."""

    last: StoredCommit
    record: bytes | None


class SnapshotVerifier:
    """Replays a model's aggregates and compares their snapshots. It writes nothing, and appends go on."""

    def __init__(self, model: AggregateType[Any], log: Log) -> None:
        self._model = model
        self._log = log

    async def differences(
        self, views: Sequence[View], on_progress: Callable[[int, int], None] = lambda done, total: None
    ) -> list[Difference]:
        """The aggregates whose snapshots in any of these views differ from a replay.

        With no views, those that cannot be replayed.
        """
        head, found, done = (await self._log.head()).position, [], 0
        async for replayed in self.replays(head):
            differing = set() if views else {key for key, each in replayed.items() if each.record is None}
            for view in views:
                differing |= {*await self._compare(view, replayed)}
            found += sorted(differing)
            on_progress(done := done + sum(each.last.version for each in replayed.values()), head)
        return [Difference(*key) for key in found]

    async def sample(self, view: View) -> list[Difference]:
        """The differences in a sample of the aggregates, with a bound on the commits that are replayed.

        The sample has those at evenly spread positions in the log, and one for each kind of event near those.
        """
        position, keys, by_event = (await view.checkpoint()).position, set(), dict[bytes, AggregateKey]()
        for sample_at in sorted({position * n // _SAMPLED_POSITIONS for n in range(_SAMPLED_POSITIONS)}):
            commits = await self._log.read(sample_at, FIRST_BATCH_SIZE)
            keys |= {commit.key for commit in commits[:1]}
            by_event |= {name: it.key for it in commits for name in _EVENT_NAME.findall(it.events)}
        records, found, budget = await view.load({*keys, *by_event.values()}), [], _SAMPLED_COMMITS
        for version, key in sorted(
            (self._model.snapshots.stored(it).version, key) for key, it in records.items()
        ):
            if budget > 0 and await self._differs(view, key, check_missing=False):
                found.append(Difference(*key))
            budget -= version
        return found

    async def replays(self, up_to: int) -> AsyncIterator[dict[AggregateKey, _Replayed]]:
        """Replay every aggregate up to a position in the log, and yield them a batch at a time."""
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
                    finished[last.key], aggregate = _Replayed(last, self._try_record(aggregate)), None
                last, aggregate = commit, self._try_fold(aggregate, commit)
            yield finished
        if last is not None:
            yield {last.key: _Replayed(last, self._try_record(aggregate))}

    async def _compare(self, view: View, replayed: Mapping[AggregateKey, _Replayed]) -> list[AggregateKey]:
        records = await view.load(replayed.keys()) if replayed else {}
        suspects = [
            key for key, each in replayed.items() if not is_same_record(records.get(key), each.record)
        ]
        # A suspect may merely have been appended to, or erased, since its commits were read.
        return [key for key in suspects if await self._differs(view, key, check_missing=True)]

    async def _differs(self, view: View, key: AggregateKey, check_missing: bool) -> bool:
        """Whether one aggregate's snapshot differs from a replay up to its own version.

        With `check_missing`, so does one that lacks a commit which its checkpoint has passed. It starts again
        after an erasure.
        """
        while True:
            before = await view.checkpoint()
            record = (await view.load([key])).get(key)
            version = self._model.snapshots.stored(record).version if record else 0
            aggregate = None
            async for page in history_pages(self._log, key, up_to=version, page_size=BATCH_SIZE):
                for commit in page:
                    aggregate = self._try_fold(aggregate, commit)
            later = (
                await self._log.history(key, version, 1) if check_missing and before.cursor is None else ()
            )
            is_behind = any(commit.position <= before.position for commit in later)
            if is_behind:
                # A redaction takes the row away until the generation has passed its tombstone.
                redaction = await last_redaction(self._log, key)
                is_behind = redaction is None or redaction.position <= before.position
            if (await view.checkpoint()).epoch == before.epoch:
                return is_behind or (
                    record is not None and not is_same_record(record, self._try_record(aggregate))
                )

    def _try_fold(self, before: FoldedAggregate | None, commit: StoredCommit) -> FoldedAggregate | None:
        """The aggregate after a commit, or `None` if this or an earlier one of its commits failed."""
        if commit.version != (before.version if before else 0) + 1:
            return None
        try:
            return fold_commit(self._model, before, commit, self._model.event_codec.events(commit.events))
        except (DecodeFailed, InvalidCommit):
            return None

    def _try_record(self, aggregate: FoldedAggregate | None) -> bytes | None:
        try:
            return snapshot_row(self._model, aggregate).record if aggregate else None
        except InvalidCommit:
            return None


async def sampled_differences(model: AggregateType[Any], store: Store) -> list[Difference]:
    """The differences in a sample of the snapshots beside the log, if this code has built any."""
    generation, _ = generations_of(model, beside_log=True)
    if all(each.id != generation.id for each in await store.views.generations(model.stored_name)):
        return []
    view = await store.views.view(generation)
    return await SnapshotVerifier(model, await store.logs.log(model.stored_name)).sample(view)


def is_same_record(stored: bytes | None, replayed: bytes | None) -> bool:
    """Whether both records exist, and hold the same values."""
    if stored is None or replayed is None:
        return False
    return stored == replayed or decode_json(stored) == decode_json(replayed)
