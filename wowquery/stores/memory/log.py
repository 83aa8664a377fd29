"""The `Logs` role of the in-memory store. Nothing here suspends, so a write needs no lock."""

import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from operator import attrgetter

from msgspec.structs import replace

from wowquery.model.commits import AggregateKey, Receipt, StoredCommit
from wowquery.model.identifiers import DEFAULT_TENANT
from wowquery.stores.memory.database import LogData, MemoryDatabase, ModelData
from wowquery.stores.roles import Log, Logs, Write, Written
from wowquery.stores.store import StoreContext
from wowquery.stores.values import Checkpoint, Head, StoredRow

_POSITION = attrgetter("position")
_VERSION = attrgetter("version")


class MemoryLog(Log):
    """One model's commits in memory."""

    def __init__(self, model_data: ModelData) -> None:
        self.model_data = model_data
        self._commits = model_data.commits

    async def head(self) -> Head:
        return self._commits.head

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return _page_after(self._commits.in_order, _POSITION, after, limit)

    async def tombstones(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return _page_after(self._commits.tombstones, _POSITION, after, limit)

    async def history(self, key: AggregateKey, after: int, limit: int) -> Sequence[StoredCommit]:
        return _page_after(self._commits.by_aggregate.get(key, []), _VERSION, after, limit)

    async def histories(self, after: tuple[str, str, int], up_to: int, limit: int) -> Sequence[StoredCommit]:
        by_aggregate, first = self._commits.by_aggregate, after[:2]
        commits = (
            commit
            for key in by_aggregate.irange(first)
            for commit in _page_after(by_aggregate[key], _VERSION, after[2] if key == first else 0, limit)
            if commit.position <= up_to
        )
        return list(islice(commits, limit))

    async def requests(self, wanted: Collection[tuple[str, str, str]]) -> Sequence[StoredCommit]:
        known = self._commits.by_request
        return [known[request] for request in set(wanted) if request in known]

    async def erased_requests(self, digests: Collection[str]) -> Mapping[str, Receipt]:
        known = self._commits.erased_requests
        return {digest: known[digest] for digest in digests if digest in known}

    async def size(self) -> int:
        return len(self._commits.in_order) - len(self._commits.tombstones)

    async def has_named_tenant(self) -> bool:
        aggregates = self._commits.by_aggregate.items()
        return any(tenant != DEFAULT_TENANT and commits[-1].version for (tenant, _), commits in aggregates)

    async def reserve(self, holder: str, seconds: float) -> bool:
        return self._commits.reservation.take(holder, seconds)


class MemoryLogs(Logs):
    """The logs of a `MemoryDatabase`."""

    def __init__(self, database: MemoryDatabase, context: StoreContext) -> None:
        self._database = database
        self._context = context

    async def log(self, model: str) -> MemoryLog:
        model_data = self._database.models[model]
        model_data.has_log |= self._context.ddl != "none"
        return MemoryLog(model_data)

    async def has_log(self, model: str) -> bool:
        model_data = self._database.models[model]
        return model_data.has_log or model_data.commits.head != Head()

    async def description(self, model: str) -> bytes | None:
        return self._database.models[model].description

    async def replace_description(self, model: str, before: bytes | None, after: bytes) -> bool:
        model_data = self._database.models[model]
        if unchanged := model_data.description == before:
            model_data.description = after
        return unchanged

    async def heads(self, models: Sequence[str]) -> Sequence[Head]:
        return [self._database.models[model].commits.head for model in models]

    async def write(self, writes: Sequence[Write], holder: str) -> Sequence[Written] | None:
        started = time.perf_counter()
        if not all(_is_accepted(write, holder) for write in writes):
            return None
        self._database.sequence += 1
        written = [_store_write(write, self._database.sequence) for write in writes]
        self._context.on_append(time.perf_counter() - started, False)
        return written

    async def high_water_mark(self, models: Sequence[str]) -> int:
        return self._database.sequence

    async def probe(self) -> None:
        """Memory always takes writes."""


def _model_data_of(write: Write) -> ModelData:
    assert isinstance(write.log, MemoryLog)
    return write.log.model_data


def _is_accepted(write: Write, holder: str) -> bool:
    """Whether nothing has changed that the write depends on, and nobody else has reserved the log."""
    stored = _model_data_of(write).commits
    if write.source and (stored.head.source, stored.head.position) != (write.source[0], write.seen):
        return False
    histories = (stored.by_aggregate.get(commit.key) for commit in write.commits)
    conflicts = any(history and history[-1].position > write.seen for history in histories)
    return not conflicts and stored.reservation.is_free_for(holder)


def _store_write(write: Write, sequence: int) -> Written:
    model_data = _model_data_of(write)
    stored, before = model_data.commits, model_data.commits.head
    generations = [model_data.generations.get(inline.view.generation.id) for inline in write.inline]
    at_head = [
        data if data and _is_at_head(data.checkpoint, before, inline.epoch) else None
        for data, inline in zip(generations, write.inline, strict=True)
    ]
    if erased := [commit.key for commit in write.commits if commit.is_tombstone]:
        for generation in model_data.generations.values():
            model_data.erase(generation, erased)
    for commit in write.commits:
        _append(stored, replace(commit, position=before.position + commit.position, sequence=sequence))
    for digest, receipt in write.erased_requests.items():
        stored.erased_requests.setdefault(digest, receipt)
    if write.source:
        stored.head = replace(stored.head, source=write.source[1])
    stored.reservation.until = 0
    for data, (_, changes, _) in zip(at_head, write.inline, strict=True):
        if data is not None:
            unkeyed = data.checkpoint.unkeyed + changes.unkeyed
            after = replace(
                data.checkpoint, position=stored.head.position, digest=write.digest, unkeyed=unkeyed
            )
            rows = [StoredRow(row.record, row.keys, before.position + row.position) for row in changes.rows]
            model_data.apply(data, after, replace(changes, rows=rows))
    return Written(stored.head, [data.checkpoint if data else None for data in at_head])


def _is_at_head(checkpoint: Checkpoint, head: Head, epoch: int | None) -> bool:
    """Whether a generation can take an `Inline`: built, level with the log, and of the expected epoch."""
    level = checkpoint.position == head.position and checkpoint.cursor is None
    return level and epoch in (None, checkpoint.epoch)


def _page_after(
    commits: list[StoredCommit], rank: Callable[[StoredCommit], int], after: int, limit: int
) -> list[StoredCommit]:
    start = bisect_right(commits, after, key=rank)
    return commits[start : start + limit]


def _append(commits: LogData, commit: StoredCommit) -> None:
    erased = commits.head.erased
    if commit.is_tombstone:
        _remove_aggregate(commits, commit.key)
        commits.tombstones.append(commit)
        erased = commit.position
    commits.in_order.append(commit)
    commits.by_aggregate.setdefault(commit.key, []).append(commit)
    if commit.request_id is not None:
        commits.by_request[commit.tenant, commit.id, commit.request_id] = commit
    commits.head = Head(commit.position, erased, commits.head.source)


def _remove_aggregate(commits: LogData, key: AggregateKey) -> None:
    for commit in commits.by_aggregate.pop(key, []):
        for listed in (commits.in_order, commits.tombstones)[: 1 + commit.is_tombstone]:
            del listed[bisect_left(listed, commit.position, key=_POSITION)]
        if commit.request_id is not None:
            # The commits of a followed log may share a request id.
            commits.by_request.pop((commit.tenant, commit.id, commit.request_id), None)
