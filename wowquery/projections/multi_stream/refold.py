"""Folds some of a projection's rows again from their sources' logs, as of a generation's checkpoint."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from wowquery.model.commits import AggregateKey
from wowquery.model.projection import Projection
from wowquery.projections.log_reading import BATCH_SIZE, history_pages, read_tenant
from wowquery.projections.merged_log import (
    MergedLog,
    NamedCommit,
    has_taken,
    in_store_order,
    moved_past,
    positions_of,
)
from wowquery.projections.multi_stream.failures import Failures
from wowquery.projections.multi_stream.feeds import FeedIndex, SourceKey
from wowquery.projections.multi_stream.rows import RowFold
from wowquery.projections.multi_stream.sources import ProjectionSource, SourceReplay
from wowquery.stores.roles import Logs, View
from wowquery.stores.values import Checkpoint

_READ_COST = 20
"""How many commits a scan of the logs passes in the time of reading one aggregate's by its key."""
_MOST_BY_KEY = 200_000
"""The most commits to read by key, as those are all held in memory to be sorted."""
_MOST_BYTES = 64 << 20
"""The same for the events of tenants that are read whole. With more, the logs are scanned."""


class Refold(RowFold):
    """A fold of rows from the start of the logs. It writes nothing. `wanted` is `None` for all the rows."""

    def __init__(
        self,
        model: Projection[Any],
        store: Logs,
        sources: Mapping[str, ProjectionSource],
        wanted: Collection[AggregateKey] | None,
    ) -> None:
        super().__init__(model, Failures(), wanted)
        self._sources = sources
        self._tenants = None if wanted is None else {tenant for tenant, _ in wanted}
        self._replay = SourceReplay(model, sources)
        self.log = MergedLog(model.name, store, {name: each.log for name, each in sources.items()})
        self._keys = {*(wanted or ())}
        self.scanned = Checkpoint()
        """How far `scan` has read the logs."""
        self.keyed_rows: set[AggregateKey] = set()
        """The rows, wanted or not, that the commits of `replay` and `up_to` feed."""
        self.feeds: dict[SourceKey, tuple[str, ...]] = {}
        """The ids of the wanted rows that each source aggregate has fed."""

    async def up_to(
        self,
        view: View,
        checkpoint: Checkpoint,
        redacted: Collection[SourceKey] = (),
        *,
        may_scan: bool = True,
    ) -> None:
        """Fold the wanted rows up to a generation's checkpoint, from the aggregates in its feed index.

        If those have much of their tenants or of the logs, those are read whole, or unless `may_scan`,
        nothing is folded. The `redacted` aggregates are folded whatever the index says.
        """
        ends, feeds = positions_of(checkpoint), FeedIndex(view)
        self._tenants = {*(self._tenants or ()), *(tenant for _, (tenant, _) in redacted)}
        # Nothing has to be read for the rows of a tenant that has been erased.
        tenants = {it for it in self._tenants if await self._read_tenants([it], ends, 0) is None}
        keys = [key for key in self._keys if key[0] in tenants]
        records = await view.load(keys) if keys else {}
        commits = sum([self._model.snapshots.stored(record).version for record in records.values()])
        if may_scan and commits > BATCH_SIZE:
            whole = await self._read_tenants(tenants, ends, min(commits * _READ_COST, _MOST_BY_KEY))
            if whole is not None:
                self.keyed_rows |= await self._take(in_store_order(whole))
                return
        if commits <= min(max(checkpoint.position // _READ_COST, BATCH_SIZE), _MOST_BY_KEY):
            indexed = await feeds.sources_of(keys)
            await self.replay(indexed.union(redacted), checkpoint)
        elif may_scan:
            self.keyed_rows |= await self.scan(ends)

    async def _read_tenants(
        self, tenants: Iterable[str], ends: Mapping[str, int], most: int
    ) -> list[NamedCommit] | None:
        """All the commits of some tenants up to these positions, or `None` if there are more than `most`."""
        found, size = list[NamedCommit](), 0
        for tenant, (name, end) in product(tenants, ends.items()):
            log, after = self._sources[name].log, (tenant, "", 0)
            while batch := await read_tenant(log, after, end, min(most + 1, BATCH_SIZE)):
                found += [(name, commit) for commit in batch]
                size += sum([len(commit.events) for commit in batch])
                if len(found) > most or size > _MOST_BYTES:
                    return None
                after = tenant, batch[-1].id, batch[-1].version
        return found

    async def replay(self, aggregates: Iterable[SourceKey], checkpoint: Checkpoint) -> None:
        """Fold the commits that some source aggregates have up to a checkpoint."""
        ends = positions_of(checkpoint)
        commits = [
            (log, commit)
            for log, key in aggregates
            async for page in history_pages(self._sources[log].log, key)
            for commit in page
            if commit.position <= ends.get(log, 0)
        ]
        self.keyed_rows |= await self._take(in_store_order(commits))

    async def scan(
        self, ends: Mapping[str, int], on_progress: Callable[[int, int], None] = lambda done, total: None
    ) -> set[AggregateKey]:
        """Go on reading the logs up to these positions, and return the keys of the rows that this fed."""
        fed, tenants = set[AggregateKey](), self._tenants
        while not has_taken(positions_of(self.scanned), ends):
            read = (await self.log.read(self.scanned, BATCH_SIZE)).commits
            commits = [(log, it) for log, it in read if it.position <= ends.get(log, 0)]
            # What is left before `ends` may have been erased, or lost when a backup was restored.
            if not commits:
                break
            self.scanned = moved_past(self.scanned, commits)
            fed |= await self._take(
                [
                    each
                    for each in commits
                    if not each[1].is_tombstone and (tenants is None or each[1].tenant in tenants)
                ]
            )
            on_progress(self.scanned.position, sum(ends.values()))
        return fed

    async def _take(self, commits: Sequence[NamedCommit]) -> set[AggregateKey]:
        fed = set[AggregateKey]()
        async for keyed in self._replay.keyed(commits, self.failures):
            await self.apply(keyed)
            fed.update((each.commit.tenant, id) for each in keyed for id in each.events)
            for each in keyed if self._keys else ():
                self._note_feeds((each.log, each.commit.key), each.events)
        return fed

    def _note_feeds(self, source: SourceKey, ids: Iterable[str]) -> None:
        known = self.feeds.get(source, ())
        if new := [id for id in ids if id not in known and (source[1][0], id) in self._keys]:
            self.feeds[source] = (*known, *new)
