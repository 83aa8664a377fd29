"""The repository of a projection: the followers of its generations, opened and closed as one."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, TypeVar

from wowquery.errors import StorageUnavailable, WowError
from wowquery.model.projection import Projection
from wowquery.model.uuids import ProjectionSpellings, UuidSpellings
from wowquery.projections.follower import Follower
from wowquery.projections.generations import generations_of
from wowquery.projections.log_reading import FollowerStopped
from wowquery.projections.merged_log import is_merged, lacks_erasures
from wowquery.projections.multi_stream.applier import FoldingApplier
from wowquery.projections.multi_stream.copies import CopyingApplier
from wowquery.projections.multi_stream.erasure import finish_erasures, leave_to_followers, still_folding_error
from wowquery.projections.multi_stream.follower import ProjectionFollower
from wowquery.projections.multi_stream.sources import ProjectionSource
from wowquery.projections.polling import Poll
from wowquery.projections.rebuild import Rebuild
from wowquery.projections.set_aside import SetAsideLogger
from wowquery.projections.store_poll import StorePoll
from wowquery.repository.model_repository import ModelRepository, Placement
from wowquery.repository.repository import Repository
from wowquery.repository.verify import Difference
from wowquery.repository.verify_projection import differing_rows
from wowquery.stores.values import Checkpoint, Head

S = TypeVar("S")


class ProjectionRepository(ModelRepository[S]):
    """A projection's rows in the store of its sources' logs, and its copy in another store if it has one.

    It is opened after `sources`, the repositories of its sources. A new generation is built in the
    background, so that it holds up neither the start nor any append.
    """

    model: Projection[S]
    followers: list[ProjectionFollower]
    snapshots_beside_log: ProjectionFollower[FoldingApplier]

    def __init__(
        self,
        model: Projection[S],
        sources: Sequence[Repository[Any]],
        placement: Placement,
        polls: Mapping[str, StorePoll],
        *,
        follow: bool,
    ) -> None:
        super().__init__(model, placement, polls, follow)
        self.sources = sources
        self.followers = []
        self._is_open = asyncio.Event()
        self._erasure_poll = Poll(f"erasure in {model.name}", self._apply_erasures_left)
        for source in sources:
            source.erasure_steps.append(partial(self._finish_erasures, source))

    @property
    def spellings(self) -> UuidSpellings | None:
        sources = [each.spellings for each in self.sources]
        return ProjectionSpellings(self.model.name, sources, self.model.own_scope) if any(sources) else None

    def is_readable(self, follower: Follower) -> bool:
        assert isinstance(follower, ProjectionFollower)
        for source in self.sources if self._imports else ():
            if source.source_follower is not None:
                follower.require(source.model.stored_name, source.source_follower.ready_at)
        return follower.ready and not follower.is_behind and all(each.ready for each in self._imports)

    async def size(self) -> int:
        return sum([await source.size() for source in self.sources])

    async def rebuild(self, on_progress: Callable[[int, int], None] | None, reread: bool) -> None:
        async with self.in_flight.call():
            for each in self._imports:
                await each.catch_up()
            # One after the other, as a copy is made from the rows that are live in the logs' store.
            for number, follower in enumerate(self.followers):
                await Rebuild([follower], partial(self._report, on_progress, number)).run()

    async def verify(self, on_progress: Callable[[int, int], None]) -> list[Difference]:
        async with self.in_flight.call():
            for follower in self.followers:
                await follower.catch_up()
            views = [follower.view for follower in self.followers]
            return await differing_rows(self.model, self.store, views, on_progress)

    async def require_no_tenants(self, error: type[WowError]) -> None:
        for source in self.sources:
            await source.require_no_tenants(error)

    async def _open(self, exits: AsyncExitStack) -> None:
        model, store, copy_store = self.model, self.store, self._placement.snapshots
        self._imports = [each.source_follower for each in self.sources if each.source_follower]
        sources = {
            it.model.stored_name: ProjectionSource(it.model, it.log, it.snapshots_beside_log.view)
            for it in self.sources
        }
        view = await store.views.view(generations_of(model, beside_log=True)[0])
        applier = FoldingApplier(model, store, sources, view, SetAsideLogger(model.name))
        self.snapshots = self.snapshots_beside_log = ProjectionFollower(store, applier, follows=self._follow)
        await self._add_follower(self.snapshots_beside_log)
        if copy_store is not store:
            view = await copy_store.views.view(generations_of(model, beside_log=False)[0])
            copying = CopyingApplier(self.snapshots_beside_log, copy_store, view)
            self.snapshots = copy = ProjectionFollower(copy_store, copying, follows=self._follow)
            await self._add_follower(copy)
        for name in () if self._follow else sources:
            self._polls[store.context.name].add_log(name, partial(self._on_polled_head, name))
        self._start_tasks(exits, self._erasure_poll)
        self._is_open.set()

    async def _add_follower(self, follower: ProjectionFollower) -> None:
        follower.writes.follow_merged({it.model.stored_name: it.recent_commits for it in self.sources})
        await self._open_follower(follower)
        self._polls[self.store.context.name].add_merged_log(follower.applier.sources, follower)
        for source in self.sources:
            source.writer.listeners.append(partial(follower.require, source.model.stored_name))
        for each in self._imports:
            each.projections.append(follower)
        self.followers.append(follower)

    async def _wait_for(self, followers: Sequence[Follower], strong: bool) -> None:
        heads = await self.snapshots_beside_log.applier.log.heads() if strong else {}
        for follower in self.followers:
            if follower in followers and strong:
                follower.set_checkpoint(await follower.view.checkpoint())
                await follower.wait_for_positions({name: head.position for name, head in heads.items()})
            elif follower in followers and not self.is_readable(follower):
                await follower.wait_for_required()

    def _on_polled_head(self, log: str, head: Head) -> None:
        if head.erased and self._lacking_erasures({log: head}):
            self._erasure_poll.wake()

    def _lacking_erasures(self, heads: Mapping[str, Head]) -> list[ProjectionFollower]:
        return [
            it for it in self.followers if is_merged(it.checkpoint) and lacks_erasures(it.checkpoint, heads)
        ]

    async def _apply_erasures_left(self) -> None:
        """With `follow` off: apply the erasures that no other process does, or its rows would be dropped."""
        await leave_to_followers()
        heads = await self.snapshots_beside_log.applier.log.heads()
        for follower in self._lacking_erasures(heads):
            await self._wait_for_erasures(follower, heads)

    async def _finish_erasures(self, source: Repository[Any], head: Head) -> None:
        """Wait until its generations have applied a source's tombstones, and clear those of its copy's store.

        The source does the same for the logs' store, where there may be projections of other processes.
        """
        name, copy_store = source.model.stored_name, self._placement.snapshots
        await self._is_open.wait()
        async with self.in_flight.call():
            for follower in self.followers:
                await self._wait_for_erasures(follower, {name: head})
            if copy_store is not self.store:
                await finish_erasures(copy_store, self.model.name, name, source.log)

    async def _wait_for_erasures(self, follower: ProjectionFollower, heads: Mapping[str, Head]) -> None:
        """Wait while it applies tombstones. Each of its batches has the store's write timeout."""
        await follower.refresh()
        try:
            while lacks_erasures(seen := follower.checkpoint, heads):
                async with asyncio.timeout(self.store.context.write_timeout):
                    await follower.wait_unless_stopped(partial(_has_moved, follower, seen))
        except FollowerStopped:
            pass  # It can fold nothing, so it is left to be dropped.
        except TimeoutError:
            if isinstance(failure := follower.failure, StorageUnavailable):
                raise StorageUnavailable(str(failure)) from failure
            raise still_folding_error(self.model.name) from failure

    def _report(
        self, on_progress: Callable[[int, int], None] | None, earlier: int, done: int, head: int
    ) -> None:
        """Report the progress of a rebuild, in which `earlier` generations have been built already."""
        if on_progress is not None:
            on_progress((earlier * head + done) // len(self.followers), head)


def _has_moved(follower: Follower, seen: Checkpoint) -> bool:
    return follower.checkpoint.digest != seen.digest
