"""The `Logs` role of the in-memory store. Nothing here suspends, so a write needs no lock."""

import time
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from operator import attrgetter

from msgspec.structs import replace

from wowquery.model.commits import AggregateKey, Receipt, StoredCommit
from wowquery.model.identifiers import DEFAULT_TENANT
from wowquery.stores.memory.database import GenerationData, LogData, MemoryDatabase, ModelData
from wowquery.stores.roles import Inline, Log, Logs, Write, Written
from wowquery.stores.store import StoreContext
from wowquery.stores.values import Head, StoredRow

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

    async def all_erased_requests(self, after: str, limit: int) -> Mapping[str, Receipt]:
        known = self._commits.erased_requests
        later = known.irange(after, inclusive=(False, True))
        return {digest: known[digest] for digest in islice(later, limit)}

    async def size(self) -> int:
        return len(self._commits.in_order) - len(self._commits.tombstones)

    async def has_named_tenant(self) -> bool:
        aggregates = self._commits.by_aggregate.items()
        return any(
            tenant != DEFAULT_TENANT and commits[-1].version > 0 for (tenant, _), commits in aggregates
        )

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

    async def names(self) -> Sequence[str]:
        models = sorted(self._database.models.items())
        return [name for name, data in models if data.description is not None or await self.has_log(name)]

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
        sequence = self._database.sequence
        for write in writes:
            if not _is_accepted(write, holder):
                return None
            sequence = max(sequence, write.kept_sequence)
        self._database.sequence = sequence + 1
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
    model_data = _model_data_of(write)
    stored = model_data.commits
    if (write.exact or write.source) and stored.head.position != write.seen:
        return False
    if write.source and stored.head.source != write.source[0]:
        return False
    for inline in write.inline:
        if inline.takes and not _may_take(model_data, inline):
            return False
    if stored.head.position > write.seen:
        histories = map(stored.by_aggregate.get, [*(commit.key for commit in write.commits), *write.guards])
        # A redaction's tombstone is the first by version, and may be the last by position.
        if any(it and max(it[0].position, it[-1].position) > write.seen for it in histories):
            return False
    return stored.reservation.is_free_for(holder)


def _may_take(model_data: ModelData, inline: Inline) -> bool:
    if (data := _generation_at_head(model_data, inline)) is None:
        return False
    holders = (key for digest in inline.takes for key in data.claims.holders.get(digest, ()))
    return all(key in inline.changes.claims for key in holders)


def _store_write(write: Write, sequence: int) -> Written:
    model_data = _model_data_of(write)
    stored, before = model_data.commits, model_data.commits.head
    at_head = [_generation_at_head(model_data, inline) for inline in write.inline]
    if erased := {commit.key for commit in write.commits if commit.is_tombstone}:
        for generation in model_data.generations.values():
            model_data.erase(generation, erased)
        for key in erased:
            _remove_aggregate(stored, key)
    for commit in write.commits:
        own = (write.exact and commit.sequence) or sequence
        _insert(stored, replace(commit, position=before.position + commit.position, sequence=own))
    for digest, receipt in write.erased_requests.items():
        stored.erased_requests.setdefault(digest, receipt)
    if write.source:
        stored.head = replace(stored.head, source=write.source[1])
    stored.reservation.until = 0
    for data, (_, changes, *_) in zip(at_head, write.inline, strict=True):
        if data is not None:
            unkeyed = data.checkpoint.unkeyed + changes.unkeyed
            digest = write.digest if write.commits else data.checkpoint.digest
            after = replace(data.checkpoint, position=stored.head.position, digest=digest, unkeyed=unkeyed)
            rows = [StoredRow(row.record, row.keys, before.position + row.position) for row in changes.rows]
            model_data.apply(data, after, replace(changes, rows=rows))
    return Written(stored.head, [data.checkpoint if data else None for data in at_head])


def _generation_at_head(model_data: ModelData, inline: Inline) -> GenerationData | None:
    """The generation, if it can take the `Inline`: built, level with the log, and of the expected epoch."""
    if (data := model_data.generations.get(inline.view.generation.id)) is None:
        return None
    checkpoint = data.checkpoint
    level = checkpoint.position == model_data.commits.head.position and checkpoint.cursor is None
    return data if level and inline.epoch in (None, checkpoint.epoch) else None


def _page_after(
    commits: list[StoredCommit], rank: Callable[[StoredCommit], int], after: int, limit: int
) -> list[StoredCommit]:
    start = bisect_right(commits, after, key=rank)
    return commits[start : start + limit]


def _insert(commits: LogData, commit: StoredCommit) -> None:
    head = commits.head
    if commit.is_tombstone:
        insort(commits.tombstones, commit, key=_POSITION)
    if commit.position > head.position:
        commits.in_order.append(commit)
        commits.head = Head(
            commit.position, commit.position if commit.is_tombstone else head.erased, head.source
        )
    else:
        insort(commits.in_order, commit, key=_POSITION)
    insort(commits.by_aggregate.setdefault(commit.key, []), commit, key=_VERSION)
    if commit.request_id is not None:
        commits.by_request[commit.tenant, commit.id, commit.request_id] = commit


def _remove_aggregate(commits: LogData, key: AggregateKey) -> None:
    for commit in commits.by_aggregate.pop(key, []):
        for listed in (commits.in_order, commits.tombstones)[: 1 + commit.is_tombstone]:
            del listed[bisect_left(listed, commit.position, key=_POSITION)]
        if commit.request_id is not None:
            # The commits of a followed log may share a request id.
            commits.by_request.pop((commit.tenant, commit.id, commit.request_id), None)
