"""Loads a workload at one size into one store, once for wowquery and once for its peer."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.reads import plane_on
from benchmarks.stores import BenchStore
from benchmarks.workloads import WORKLOADS
from benchmarks.workloads.windows import MATCHES, Ranks, Window, windows
from benchmarks.workloads.workload import Workload
from wowquery import Commit


class RankCollector:
    """Folds a workload's states for a peer, and keeps their ranks, from which windows are drawn."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._ranks: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)

    def states(self, size: int) -> Iterator[tuple[Commit, Any]]:
        workload = self._workload
        for commit in workload.commits(size):
            state = workload.state_after(commit)
            self._ranks[str(commit.tenant), getattr(state, workload.key)].append(
                getattr(state, workload.rank)
            )
            yield commit, state

    def groups(self) -> list[Ranks[Any]]:
        return [Ranks(*group, sorted(values)) for group, values in self._ranks.items()]


@dataclass(frozen=True)
class LoadedData:
    """A workload at one size in one store. It is loaded once, and later runs can reuse it."""

    store: BenchStore
    kind: str
    size: int
    folder: Path

    def __str__(self) -> str:
        return f"{self.size:,} {self.kind}"

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.kind]

    @property
    def url(self) -> str:
        return self.store.url(self.database)

    @property
    def loaded(self) -> bool:
        return self._ranks_file.exists()

    @cached_property
    def groups(self) -> list[Ranks[Any]]:
        generic: Any = Ranks
        return msgspec.json.decode(self._ranks_file.read_bytes(), type=list[generic[self.workload.rank_type]])

    def windows(self, matches: int = MATCHES) -> Iterator[Window]:
        return windows(self.groups, matches)

    def load(self) -> None:
        self.store.empty(self.database)
        asyncio.run(self._append())
        ranks = RankCollector(self.workload)
        self.store.fill_peer(self.database, self.workload, ranks.states(self.size))
        # Written last, so it is also the sign of a load that finished.
        self._ranks_file.write_bytes(msgspec.json.encode(ranks.groups()))

    async def _append(self) -> None:
        async with plane_on(self.url, self.workload.model) as plane:
            await plane.append_all(self.workload.model, self.workload.commits(self.size))

    @property
    def database(self) -> str:
        return f"{self.kind}_{self.size}"

    @property
    def _ranks_file(self) -> Path:
        return self.folder / f"{self.store.name}_{self.database}_{self.workload.model.fingerprint}.json"


def warmed(sets: Iterable[LoadedData]) -> Iterator[LoadedData]:
    """Yield each set of data after bringing it into the store's memory."""
    for data in sets:
        data.store.warm(data.database)
        yield data
