"""Folds some of a projection's rows again from their sources' logs, as of a generation's checkpoint."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from typing import Any

from wowquery.model.commits import AggregateKey
from wowquery.model.projection import Projection
from wowquery.projections.log_reading import BATCH_SIZE, history_pages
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
        self._tenants: Container[str] | None = None if wanted is None else {tenant for tenant, _ in wanted}
        self._replay = SourceReplay(model, sources)
        self.log = MergedLog(model.name, store, {name: each.log for name, each in sources.items()})
        self._keys = wanted or ()
        self.scanned = Checkpoint()
        """How far `scan` has read the logs."""

    async def up_to(self, view: View, checkpoint: Checkpoint, *, may_scan: bool = True) -> None:
        """Fold the wanted rows up to a generation's checkpoint, from the aggregates in its feed index.

        If those have much of the logs, the logs are scanned instead, or unless `may_scan`, nothing is folded.
        """
        records = await view.load(self._keys) if self._keys else {}
        commits = sum([self._model.snapshots.stored(record).version for record in records.values()])
        if commits <= min(max(checkpoint.position // _READ_COST, BATCH_SIZE), _MOST_BY_KEY):
            feeds = FeedIndex(view)
            await self.replay({it for key in self._keys for it in await feeds.sources_of(key)}, checkpoint)
        elif may_scan:
            await self.scan(positions_of(checkpoint))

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
        await self._take(in_store_order(commits))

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
                    if each[1].version and (tenants is None or each[1].tenant in tenants)
                ]
            )
            on_progress(self.scanned.position, sum(ends.values()))
        return fed

    async def _take(self, commits: Sequence[NamedCommit]) -> set[AggregateKey]:
        fed = set[AggregateKey]()
        async for keyed in self._replay.keyed(commits, self.failures):
            await self.apply(keyed)
            fed.update((each.commit.tenant, id) for each in keyed for id in each.events)
        return fed
