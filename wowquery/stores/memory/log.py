"""A model's commits."""

import time
from bisect import bisect_left, bisect_right
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from operator import attrgetter

from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.model.identifiers import DEFAULT_TENANT
from wowquery.stores.memory.database import Commits, Holding
from wowquery.stores.roles import View
from wowquery.stores.values import Changes, Checkpoint, Head

_POSITION = attrgetter("position")
_VERSION = attrgetter("version")


class MemoryLog:
    def __init__(self, holding: Holding, on_append: Callable[[float, bool], None]) -> None:
        self._holding = holding
        self._commits = holding.commits
        self._on_append = on_append

    async def head(self) -> Head:
        return self._commits.head

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return _after(self._commits.in_order, _POSITION, after, limit)

    async def history(self, key: AggregateKey, after: int, limit: int) -> Sequence[StoredCommit]:
        return _after(self._commits.by_aggregate.get(key, []), _VERSION, after, limit)

    async def size(self) -> int:
        return len(self._commits.in_order) - self._commits.tombstones

    async def has_named_tenant(self) -> bool:
        return _has_named_tenant(self._commits)

    @asynccontextmanager
    async def transaction(self, view: View) -> AsyncIterator["MemoryTransaction"]:
        async with self._holding.lock:
            started = time.perf_counter()
            try:
                yield MemoryTransaction(self._holding, view)
            finally:
                self._on_append(time.perf_counter() - started, False)


class MemoryTransaction:
    def __init__(self, holding: Holding, view: View) -> None:
        self._holding = holding
        self._commits = holding.commits
        self._view = view
        self._kept = holding.kept(view.generation.id)

    @property
    def head(self) -> Head:
        return self._commits.head

    @property
    def checkpoint(self) -> Checkpoint:
        return self._kept.checkpoint

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        return await self._view.load(keys)

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return _after(self._commits.in_order, _POSITION, after, limit)

    async def history(self, key: AggregateKey) -> Sequence[StoredCommit]:
        return list(self._commits.by_aggregate.get(key, ()))

    async def has_named_tenant(self) -> bool:
        return _has_named_tenant(self._commits)

    async def requests(self, wanted: Collection[tuple[str, str, str]]) -> Sequence[StoredCommit]:
        known = self._commits.by_request
        return [known[request] for request in set(wanted) if request in known]

    async def commit(self, commits: Sequence[StoredCommit], head: Head, changes: Changes) -> None:
        for commit in commits:
            if commit.is_tombstone:
                _forget(self._commits, commit.key)
                self._holding.erase(commit.key)
            _append(self._commits, commit)
        self._commits.head = head
        self._kept.apply(changes)


def _after(
    commits: list[StoredCommit], rank: Callable[[StoredCommit], int], after: int, limit: int
) -> list[StoredCommit]:
    start = bisect_right(commits, after, key=rank)
    return commits[start : start + limit]


def _has_named_tenant(commits: Commits) -> bool:
    return any(it.tenant != DEFAULT_TENANT and not it.is_tombstone for it in commits.in_order)


def _append(commits: Commits, commit: StoredCommit) -> None:
    commits.in_order.append(commit)
    commits.by_aggregate.setdefault(commit.key, []).append(commit)
    commits.tombstones += commit.is_tombstone
    if commit.request_id is not None:
        commits.by_request[commit.tenant, commit.id, commit.request_id] = commit


def _forget(commits: Commits, key: AggregateKey) -> None:
    for commit in commits.by_aggregate.pop(key, ()):
        del commits.in_order[bisect_left(commits.in_order, commit.position, key=_POSITION)]
        commits.tombstones -= commit.is_tombstone
        if commit.request_id is not None:
            # The commits of a followed log may share a request id.
            commits.by_request.pop((commit.tenant, commit.id, commit.request_id), None)
