"""The repository: all that one aggregate type has at run time on the write side, opened and closed as one.

The plane sends appends, loads, erasures and rebuilds here. The gateway queries the generations that its
followers keep, after asking it whether they are fit to answer.
"""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import datetime
from functools import partial
from typing import TypeVar, cast

from msgspec import UNSET

from wowquery.errors import (
    InvalidCommit,
    MalformedRequest,
    ModelError,
    NotCaughtUp,
    PlaneClosed,
    StorageUnavailable,
    WowError,
)
from wowquery.log import bulk
from wowquery.log.append_queue import AppendQueue
from wowquery.log.pending import PendingCommit, aggregate_key, pending_from_append
from wowquery.log.redaction import Redaction, Rewrite
from wowquery.log.writer import LogWriter
from wowquery.model.aggregate import AggregateType, is_plain_function
from wowquery.model.commits import AggregateKey, Appended, Commit, Committed, Receipt, as_committed
from wowquery.model.results import Snapshot
from wowquery.model.source import Connector, Source
from wowquery.model.workflow import EngineWorkflow, WorkflowEngine
from wowquery.projections import redactions
from wowquery.projections.batch_applier import BatchApplier
from wowquery.projections.erasure import CopyEraser, take_every_step
from wowquery.projections.follower import Follower
from wowquery.projections.generations import generations_of
from wowquery.projections.log_reading import FollowerStopped, read_batch
from wowquery.projections.multi_stream.erasure import finish_in_log_store
from wowquery.projections.polling import Poll, run_concurrently
from wowquery.projections.rebuild import Rebuild
from wowquery.projections.recent_writes import RecentCommits
from wowquery.projections.set_aside import SetAsideLogger
from wowquery.projections.store_poll import StorePoll
from wowquery.repository.engine_runs import EngineRuns
from wowquery.repository.in_flight import SharedWork
from wowquery.repository.model_repository import ModelRepository, Placement
from wowquery.repository.verify import Difference, SnapshotVerifier
from wowquery.sources.errors import ImportOutdated
from wowquery.sources.follower import SourceFollower
from wowquery.sources.importer import SourceImporter
from wowquery.stores.store import Store
from wowquery.stores.values import Generation, Head

S = TypeVar("S")

_PAUSE_AFTER_ERASURES = 2.0
"""Seconds between scrubs in the background. An import leaves a tombstone at each move between tenants."""
_CANNOT_FORGET = (
    "its histories cannot be erased or redacted from here: delete the run there, and its row is erased too"
)


class Repository(ModelRepository[S]):
    """One aggregate type's log, with its writer, a follower for each generation, and that of its source.

    `one_off` is for a command that must not start a reimport by itself. Once it is open, it has these
    followers besides those of any `ModelRepository`. Several may be the same one.

    - `events`: the event records that answer queries, which may be a copy in another store.
    - `snapshots_beside_events`: the snapshots in the store of `events`, which say who may see an event.
    """

    followers: list[Follower[BatchApplier]]
    """The first two are those of the snapshots and events beside the log."""
    snapshots_beside_log: Follower[BatchApplier]

    def __init__(
        self,
        model: AggregateType[S],
        placement: Placement,
        polls: Mapping[str, StorePoll],
        clock: Callable[[], datetime],
        poll_interval: float,
        max_commit_size: int,
        *,
        follow: bool,
        one_off: bool = False,
    ) -> None:
        super().__init__(model, placement, polls, follow)
        self.followers = []
        self.erasure_steps: list[Callable[[Head], Awaitable[None]]] = []
        """What this plane's projections do to finish the erasures up to a head of the log."""
        self.engine_runs: EngineRuns | None = None
        """Set at the start, if an engine runs the model's workflows."""
        self._clock = clock
        self._interval = poll_interval
        self._max_commit_size = max_commit_size
        self._one_off = one_off
        self._erasure_poll = Poll(f"erasure in the copies of {model.name}", self._finish_erasures_and_pause)
        self._erasures_finished = 0
        """The position of the last tombstone whose aggregate is known to be gone from every store."""
        self._redacting = asyncio.Lock()
        """Redactions take turns, as the store refuses each after any other write to the log."""
        # The followers come first, so that a copy is without the aggregate for as short as can be.
        steps = [self._follow_tombstones, self.finish_erasures]
        self._after_redactions = SharedWork(partial(take_every_step, steps), self._redacting)
        self._set_aside_logger = SetAsideLogger(model.name)

    @property
    def is_stalled(self) -> bool:
        return self.writer.is_stalled

    async def size(self) -> int:
        return await self.log.size()

    def require_own_log(self) -> None:
        """Raise if the model follows a source, and so takes no commits."""
        self._refuse_for_engine("takes no appends: use start and signal")
        if self.model.source is not None:
            raise InvalidCommit(f"{self.model.name} follows another log: write to that one")

    def check(self, commit: Commit) -> PendingCommit:
        """Check and encode a commit for this model, as far as that needs no aggregate."""
        self.require_own_log()
        return pending_from_append(self.model, self.tenant, self._max_commit_size, commit)

    async def append(self, commit: Commit) -> Receipt:
        """Store one commit, in a write that it may share with concurrent appends."""
        return await self._appends.append(self.check(commit))

    async def append_all(self, commits: Iterable[Commit] | AsyncIterable[Commit]) -> Appended:
        """Store a stream of commits in order, up to the first that fails."""
        return await bulk.append_all(self.writer, self.check, commits)

    async def load(self, id: object, tenant: object) -> Snapshot[S] | None:
        """An aggregate's unmasked snapshot, with all that the log or its source holds now, or `None`."""
        record = await self.load_record(aggregate_key(self.model, self.tenant, id, tenant), tenant is UNSET)
        return None if record is None else self.model.snapshots.unmasked(record)

    async def load_record(self, key: AggregateKey, omits_tenant: bool) -> bytes | None:
        """As `load`, but the snapshot's JSON."""
        self._refuse_for_engine("its listing lags, so it cannot be loaded: ask a run, or read its snapshot")
        async with self.in_flight.call():
            if self.source_follower is not None:
                await self.source_follower.catch_up()
                key = await self.stored_key(key)
            build_id = self.snapshots_beside_log.build_id
            loaded = await self.writer.load(key)
            if omits_tenant:
                await self.require_no_tenants(InvalidCommit, loaded.head.position)
            if self.source_follower is not None:
                self.snapshots_beside_log.set_checkpoint(loaded.checkpoint)
                await self.verify_unchanged(
                    self.snapshots_beside_log, build_id or self.snapshots_beside_log.build_id, stale=False
                )
        return loaded.records.get(key)

    async def stored_key(self, key: AggregateKey) -> AggregateKey:
        """The key under which the log has an aggregate, or would have it, if its source respells UUIDs."""
        *likelier, last = self.spellings.keys(key) if self.spellings else [key]
        for each in likelier:
            if await self.log.history(each, 0, 1):
                return each
        return last

    async def commits(self, after: int) -> AsyncIterator[tuple[Committed, int]]:
        """Yield the log's commits and tombstones after a position, each with its own position."""
        async with self.in_flight.call():
            head = (await self.log.head()).position
        if after > head:
            raise MalformedRequest.at(
                "after",
                "out-of-range",
                f"the log of {self.model.name} ends at position {head}, before {after}, so it was restored "
                "or is another one: go on from the position that it had when the backup was made",
            )
        while True:
            async with self.in_flight.call():
                commits = await read_batch(self.log, after)
            if not commits:
                return
            for commit in commits:
                yield as_committed(commit, self.model.name, self.model.event_codec.events), commit.position
            after = commits[-1].position

    async def erase(self, id: object, tenant: object) -> bool:
        """Remove an aggregate and its history from every store. Returns whether the log had it."""
        self._refuse_for_engine(_CANNOT_FORGET)
        key = aggregate_key(self.model, self.tenant, id, tenant)
        async with self.in_flight.call():
            found = await self._erase_from_log(key, tenant is UNSET)
            # Also if there was nothing, since an earlier call may have ended after the tombstone.
            await self.finish_erasures()
        return found

    async def redact(self, id: object, tenant: object, rewrite: Rewrite) -> bool:
        """Rewrite an aggregate's events, and fold it again in every store. Returns whether the log had it."""
        self._refuse_for_engine(_CANNOT_FORGET)
        key = aggregate_key(self.model, self.tenant, id, tenant)
        if self.model.source is not None:
            raise InvalidCommit(
                f"{self.model.name} follows another log, which still has the events: change them there and "
                f"run `wowquery rebuild {self.model.name} --reread`, or erase the aggregate"
            )
        if not is_plain_function(rewrite, 1):
            raise InvalidCommit.at("rewrite", "invalid-value", "must be a function of one event, not async")
        async with self.in_flight.call():
            if tenant is UNSET:
                await self.require_no_tenants(InvalidCommit)
            snapshots, events, *_ = self.followers
            async with self._redacting:
                redaction = Redaction(self.writer, snapshots, events, key, rewrite, self._max_commit_size)
                found = await redaction.store()
            caches_expire = time.monotonic() + redactions.CACHE_TRUSTED_FOR
            await self._after_redactions.run()
            if found and not self.model.fold.resumes:
                await asyncio.sleep(caches_expire - time.monotonic())
        return found

    async def finish_erasures(self) -> None:
        """Return once all that the log's tombstones have removed is gone from every store."""
        await self._remove_erased()
        for follower in self.followers:
            await follower.refresh()
            follower.poll.wake()

    async def import_before_erasure(self) -> WowError | None:
        """Import what its source holds now, if it has one. Returns the error that keeps it from that."""
        try:
            if self.source_follower is not None:
                await self.source_follower.catch_up()
        except (FollowerStopped, StorageUnavailable) as error:
            return error
        return None

    async def rebuild(self, on_progress: Callable[[int, int], None] | None, reread: bool) -> None:
        """Build every generation again from the log.

        A model with a source first catches up with it, and reimports it if it was replaced or if `reread`.
        """
        async with self.in_flight.call():
            if self.source_follower is not None:
                await self.source_follower.prepare_rebuild(on_progress, reread)
            await Rebuild(self.followers, on_progress or (lambda *_: None)).run()
            if self.source_follower is not None:
                await self.source_follower.catch_up()
                if reread:
                    # This is how values are taken out of a followed log.
                    await self.finish_erasures()

    async def verify(self, on_progress: Callable[[int, int], None]) -> list[Difference]:
        views = [each.view for each in self.followers if each.view.generation.schema.kind == "snapshot"]
        async with self.in_flight.call():
            return await SnapshotVerifier(self.model, self.log).differences(views, on_progress)

    async def require_no_tenants(self, error: type[WowError], head: int | None = None) -> None:
        """`head` is the log's position, if it has just been read."""
        if self.tenant is None:
            head = (await self.log.head()).position if head is None else head
            if await self.writer.tenant_check.has_named_tenant(head):
                raise self.writer.tenant_check.missing_tenant_error(error)

    async def _open(self, exits: AsyncExitStack) -> None:
        self.log = await self.store.logs.log(self.model.stored_name)
        self.recent_commits = RecentCommits(self.log)
        beside_log = await self._open_followers()
        if self._follow:
            await run_concurrently(_catch_up_unless_stopped(each) for each in beside_log if not each.ready)
        self._start_tasks(exits, self._erasure_poll)
        self._polls[self.store.context.name].add_log(self.model.stored_name, self._on_polled_head)
        self.writer = LogWriter(self.log, *beside_log, self.followers[2:], self._clock)
        self._appends = AppendQueue([self.writer])
        exits.push_async_callback(self.writer.close)
        exits.push_async_callback(self._appends.close)
        if self.model.source is not None:
            self.source_follower = await self._start_source_follower(exits)
            self._imports.append(self.source_follower)

    async def _wait_for(self, followers: Sequence[Follower], strong: bool) -> None:
        position = (await self.log.head()).position if strong else 0
        for follower in followers:
            await follower.wait_for(position)

    def _refuse_for_engine(self, reason: str) -> None:
        if self.model.engine:
            raise InvalidCommit.at(
                "", "unsupported-capability", f"{self.model.name} is run by {self.model.engine}, and {reason}"
            )

    async def _committed_after(self, after: int) -> list[tuple[Committed, int]]:
        """A batch of the log's commits and tombstones after a position, each with its own position."""
        name, decode = self.model.name, self.model.event_codec.events
        return [(as_committed(it, name, decode), it.position) for it in await read_batch(self.log, after)]

    async def _erase_from_log(self, key: AggregateKey, omits_tenant: bool) -> bool:
        """Write the tombstone. Raises if the import is behind, so that the aggregate may have been missed."""
        # It may have come to this tenant by commits that are not imported yet.
        source_error = await self.import_before_erasure()
        if omits_tenant:
            await self.require_no_tenants(InvalidCommit)
        found = await self.writer.erase(stored := await self.stored_key(key))
        if not found and self.spellings:
            # The source may send it yet, in any of its spellings.
            for other in set(self.spellings.keys(key)) - {stored}:
                await self.writer.erase(other)
        if not found and isinstance(source_error, ImportOutdated):
            raise NotCaughtUp(
                f"nothing was erased, and it may be in another tenant: {source_error}"
            ) from source_error
        if found is None and source_error is not None:
            raise NotCaughtUp(
                f"nothing was erased: {self.model.name} {key[1]!r} had left tenant {key[0]!r} when it was "
                "last imported, and may be back: try again once the import has caught up"
            ) from source_error
        return bool(found)

    async def _follow_tombstones(self) -> None:
        """Bring the generations past the log's last tombstone, but for those that answer no query yet."""
        erased = (await self.log.head()).erased
        try:
            async with asyncio.timeout(self.writer.timeout):
                live = [each for each in self.followers if each.checkpoint.cursor is None]
                await run_concurrently(_catch_up_unless_stopped(each, erased) for each in live)
        except TimeoutError:
            raise NotCaughtUp(
                f"it is redacted in its log, but a copy of {self.model.name} did not catch up in "
                f"{self.writer.timeout:g}s, and shows it once it has: `wowquery status` says how far it is"
            ) from None

    async def _remove_erased(self) -> None:
        """Remove all that the log's tombstones erased from the copies and projections, and scrub every store.

        A step that fails holds up no other. Its error is raised at the end.
        """
        if not (head := await self.log.head()).erased:
            return
        steps: list[Callable[[], Awaitable[None]]] = [
            partial(self._eraser.finish, head.erased),
            *(partial(each, head) for each in self.erasure_steps),
            partial(finish_in_log_store, self.store, self.model.stored_name, self.log),
        ]
        await take_every_step(steps)
        self._erasures_finished = head.erased

    async def _finish_erasures_and_pause(self) -> None:
        # Projections are closed before their sources.
        with suppress(PlaneClosed):
            await self._remove_erased()
        await asyncio.sleep(_PAUSE_AFTER_ERASURES)

    def _on_polled_head(self, head: Head) -> None:
        for follower in self.followers:
            follower.on_polled_head(head)
        if self._follow and head.erased not in (0, self._erasures_finished):
            self._erasure_poll.wake()

    async def _open_followers(self) -> tuple[Follower[BatchApplier], Follower[BatchApplier]]:
        """Open a follower for each generation. Returns those of the snapshots and events beside the log."""
        placement = self._placement
        stores = placement.stores
        self._eraser = CopyEraser(self.model.stored_name, self.log, self.store, stores[1:])
        snapshots, events = {}, {}
        for store in stores:
            of_snapshots, of_events = generations_of(self.model, store is self.store)
            snapshots[store] = await self._add_follower(store, of_snapshots)
            if store in (self.store, placement.events):
                events[store] = await self._add_follower(store, of_events)
        self.snapshots_beside_log, self.snapshots = snapshots[self.store], snapshots[placement.snapshots]
        self.events, self.snapshots_beside_events = events[placement.events], snapshots[placement.events]
        return self.snapshots_beside_log, events[self.store]

    async def _add_follower(self, store: Store, generation: Generation) -> Follower[BatchApplier]:
        view = await store.views.view(generation)
        on_demand = store is self.store or self.model.source is not None
        applier = BatchApplier(self.model, self.log, store, view, self._eraser, self._set_aside_logger)
        follower = Follower(store, applier, follows=self._follow, on_demand=on_demand)
        follower.writes.follow(self.recent_commits)
        await self._open_follower(follower)
        self.followers.append(follower)
        return follower

    async def _start_source_follower(self, exits: AsyncExitStack) -> SourceFollower:
        model, source = self.model, self.model.source
        if isinstance(source, Connector):
            source = await exits.enter_async_context(source.connect(model))
        if not isinstance(source, Source):
            raise ModelError(f"{model.name}: its source needs the async methods read, head and reached")
        if isinstance(model, EngineWorkflow):
            engine = cast("WorkflowEngine", source)
            engine.compare_with(self._committed_after)
            self.engine_runs = EngineRuns(model, engine, self.tenant, self.in_flight, self.writer.timeout)
        importer = SourceImporter(model, self.tenant, source, self.writer)
        source_follower = SourceFollower(
            model.name, importer, self.log, self.followers, self._interval, self._follow, self._one_off
        )
        # A read that waits for a version is waiting for the source.
        self.snapshots_beside_log.on_read_waiting = source_follower.poll.wake
        await source_follower.start()
        exits.push_async_callback(source_follower.poll.stop)
        return source_follower


async def _catch_up_unless_stopped(follower: Follower, position: int | None = None) -> None:
    """Reads and `status` say why it has stopped."""
    with suppress(FollowerStopped):
        await follower.catch_up(position)
