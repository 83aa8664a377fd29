"""Models' commits. Nothing here suspends, so a write needs no lock."""

import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from operator import attrgetter

from msgspec.structs import replace

from wowquery.model.commits import AggregateKey, Receipt, StoredCommit
from wowquery.model.identifiers import DEFAULT_TENANT
from wowquery.stores.memory.database import LogData, MemoryDatabase, ModelData
from wowquery.stores.roles import Log, Logs, View, Write, Written
from wowquery.stores.store import StoreContext
from wowquery.stores.values import Checkpoint, Head, Loaded, StoredRow

_POSITION = attrgetter("position")
_VERSION = attrgetter("version")


class MemoryLog(Log):
    def __init__(self, holding: ModelData) -> None:
        self.holding = holding
        self._commits = holding.commits

    async def head(self) -> Head:
        return self._commits.head

    async def load(self, snapshots: View, keys: Collection[AggregateKey]) -> Loaded:
        return Loaded(self._commits.head, await snapshots.checkpoint(), dict(await snapshots.load(keys)))

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return _after(self._commits.in_order, _POSITION, after, limit)

    async def tombstones(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return _after(self._commits.tombstones, _POSITION, after, limit)

    async def history(self, key: AggregateKey, after: int, limit: int) -> Sequence[StoredCommit]:
        return _after(self._commits.by_aggregate.get(key, []), _VERSION, after, limit)

    async def histories(self, after: tuple[str, str, int], up_to: int, limit: int) -> Sequence[StoredCommit]:
        by_aggregate, first = self._commits.by_aggregate, after[:2]
        commits = (
            commit
            for key in by_aggregate.irange(first)
            for commit in _after(by_aggregate[key], _VERSION, after[2] if key == first else 0, limit)
            if commit.position <= up_to
        )
        return list(islice(commits, limit))

    async def first_after(self, key: AggregateKey, time: int) -> int | None:
        commits = self._commits.by_aggregate.get(key, [])
        return next((commit.version for commit in commits if commit.version and commit.time > time), None)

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
    def __init__(self, database: MemoryDatabase, context: StoreContext) -> None:
        self._database = database
        self._context = context

    async def log(self, model: str) -> MemoryLog:
        holding = self._database.models[model]
        holding.has_log |= self._context.ddl != "none"
        return MemoryLog(holding)

    async def has_log(self, model: str) -> bool:
        holding = self._database.models[model]
        return holding.has_log or holding.commits.head != Head()

    async def description(self, model: str) -> bytes | None:
        return self._database.models[model].description

    async def replace_description(self, model: str, before: bytes | None, after: bytes) -> bool:
        holding = self._database.models[model]
        if unchanged := holding.description == before:
            holding.description = after
        return unchanged

    async def heads(self, models: Sequence[str]) -> Sequence[Head]:
        return [self._database.models[model].commits.head for model in models]

    async def write(self, writes: Sequence[Write], holder: str) -> Sequence[Written] | None:
        started = time.perf_counter()
        if not all(_is_current(write, holder) for write in writes):
            return None
        self._database.sequence += 1
        written = [_store(write, self._database.sequence) for write in writes]
        self._context.on_append(time.perf_counter() - started, False)
        return written

    async def high_water_mark(self, models: Sequence[str]) -> int:
        return self._database.sequence

    async def probe(self) -> None:
        pass


def _holding(write: Write) -> ModelData:
    assert isinstance(write.log, MemoryLog)
    return write.log.holding


def _is_current(write: Write, holder: str) -> bool:
    stored = _holding(write).commits
    if write.source and (stored.head.source, stored.head.position) != (write.source[0], write.seen):
        return False
    histories = (stored.by_aggregate.get(commit.key) for commit in write.commits)
    moved = any(history and history[-1].position > write.seen for history in histories)
    return not moved and stored.reservation.admits(holder)


def _store(write: Write, sequence: int) -> Written:
    holding = _holding(write)
    stored, before = holding.commits, holding.commits.head
    generations = [holding.generations.get(inline.view.generation.id) for inline in write.inline]
    level = [
        kept if kept and _is_level(kept.checkpoint, before, inline.epoch) else None
        for kept, inline in zip(generations, write.inline, strict=True)
    ]
    if erased := [commit.key for commit in write.commits if commit.is_tombstone]:
        for generation in holding.generations.values():
            holding.erase(generation, erased)
    for commit in write.commits:
        _append(stored, replace(commit, position=before.position + commit.position, sequence=sequence))
    for digest, receipt in write.erased_requests.items():
        stored.erased_requests.setdefault(digest, receipt)
    if write.source:
        stored.head = replace(stored.head, source=write.source[1])
    stored.reservation.until = 0
    for kept, (_, changes, _) in zip(level, write.inline, strict=True):
        if kept is not None:
            unkeyed = kept.checkpoint.unkeyed + changes.unkeyed
            after = replace(
                kept.checkpoint, position=stored.head.position, digest=write.digest, unkeyed=unkeyed
            )
            rows = [StoredRow(row.record, row.keys, before.position + row.position) for row in changes.rows]
            holding.apply(kept, after, replace(changes, rows=rows))
    return Written(stored.head, [kept.checkpoint if kept else None for kept in level])


def _is_level(checkpoint: Checkpoint, head: Head, epoch: int | None) -> bool:
    return (checkpoint.position, checkpoint.cursor) == (head.position, None) and epoch in (
        None,
        checkpoint.epoch,
    )


def _after(
    commits: list[StoredCommit], rank: Callable[[StoredCommit], int], after: int, limit: int
) -> list[StoredCommit]:
    start = bisect_right(commits, after, key=rank)
    return commits[start : start + limit]


def _append(commits: LogData, commit: StoredCommit) -> None:
    erased = commits.head.erased
    if commit.is_tombstone:
        _forget(commits, commit.key)
        commits.tombstones.append(commit)
        erased = commit.position
    commits.in_order.append(commit)
    commits.by_aggregate.setdefault(commit.key, []).append(commit)
    if commit.request_id is not None:
        commits.by_request[commit.tenant, commit.id, commit.request_id] = commit
    commits.head = Head(commit.position, erased, commits.head.source)


def _forget(commits: LogData, key: AggregateKey) -> None:
    for commit in commits.by_aggregate.pop(key, []):
        for listed in (commits.in_order, commits.tombstones)[: 1 + commit.is_tombstone]:
            del listed[bisect_left(listed, commit.position, key=_POSITION)]
        if commit.request_id is not None:
            # The commits of a followed log may share a request id.
            commits.by_request.pop((commit.tenant, commit.id, commit.request_id), None)
