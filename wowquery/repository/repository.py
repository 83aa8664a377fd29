"""The repository: all that one aggregate type has at run time on the write side, opened and closed as one.

The plane sends appends, loads, erasures and rebuilds here. The gateway queries the generations that its
followers keep, after asking it whether they are fit to answer.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, Self, TypeVar

from msgspec import UNSET

from wowquery.errors import (
    InvalidCommit,
    MalformedRequest,
    ModelError,
    NotCaughtUp,
    StorageUnavailable,
    WowError,
)
from wowquery.log import bulk
from wowquery.log.append_queue import AppendQueue
from wowquery.log.pending import PendingCommit, aggregate_key, pending_from_append
from wowquery.log.writer import LogWriter
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, Appended, Commit, Committed, Receipt, as_committed
from wowquery.model.results import Snapshot
from wowquery.model.source import Connector, Source
from wowquery.projections.batch_applier import BatchApplier
from wowquery.projections.erasure import CopyEraser
from wowquery.projections.follower import Follower
from wowquery.projections.generations import generations_of, prune
from wowquery.projections.log_reading import FollowerStopped, read_batch
from wowquery.projections.polling import Poll, run_concurrently
from wowquery.projections.rebuild import Rebuild, SetAsideRecovery
from wowquery.projections.set_aside import SetAsideLogger
from wowquery.projections.store_poll import StorePoll
from wowquery.repository.in_flight import InFlightCalls
from wowquery.sources.errors import ImportOutdated
from wowquery.sources.follower import SourceFollower
from wowquery.sources.importer import SourceImporter
from wowquery.stores.store import Store
from wowquery.stores.values import Generation, Head

S = TypeVar("S")

_PAUSE_AFTER_ERASURES = 2.0
"""Seconds between scrubs in the background. An import leaves a tombstone at each move between tenants."""


@dataclass(frozen=True)
class Placement:
    """The stores that hold a model's log, and that answer the queries of its snapshots and its events."""

    log: Store
    snapshots: Store
    events: Store
    tenant: str | None = None
    """The one tenant of all the model's aggregates, if the settings fix it."""

    @property
    def stores(self) -> list[Store]:
        """The distinct stores, the log's first."""
        return list(dict.fromkeys([self.log, self.snapshots, self.events]))


class Repository(Generic[S]):
    """One aggregate type's log, with its writer, a follower for each generation, and that of its source if
    any.

    It is an async context manager, which starts and stops its background tasks. With `follow` off, they only
    watch what other processes apply, unless a read waits. `one_off` is for a command that must not start a
    reimport by itself.

    Once it is open, these attributes name the `followers`, of which several may be the same one:

    - `snapshots_beside_log`: the snapshots in the log's own store, which appends fold from.
    - `snapshots`, `events`: the generations that answer queries, which may be copies in other stores.
    - `snapshots_beside_events`: the snapshots in the store of `events`, which say who may see an event.
    """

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
        self.model = model
        self.store = placement.log
        self.tenant = placement.tenant
        self.followers: list[Follower[BatchApplier]] = []
        """One for each generation. The first two are those of the snapshots and events beside the log."""
        self.source_follower: SourceFollower | None = None
        self.in_flight = InFlightCalls()
        self._placement = placement
        self._polls = polls
        self._clock = clock
        self._interval = poll_interval
        self._max_commit_size = max_commit_size
        self._follow = follow
        self._one_off = one_off
        self._erasure_poll = Poll(f"erasure in the copies of {model.name}", self._finish_erasures_and_pause)
        self._set_aside_logger = SetAsideLogger(model.name)
        self._exits = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            self.log = await self.store.logs.log(self.model.stored_name)
            beside_log = await self._open_followers()
            if self._follow:
                await run_concurrently(
                    _catch_up_unless_stopped(each) for each in beside_log if not each.ready
                )
            polls = [self._erasure_poll, *(follower.poll for follower in self.followers)]
            if self._follow:
                polls.append(SetAsideRecovery(self.followers).poll)
            for poll in polls:
                poll.start()
                exits.push_async_callback(poll.stop)
            self._polls[self.store.context.name].add_log(self.model.stored_name, self._on_polled_head)
            self.writer = LogWriter(self.log, *beside_log, self.followers[2:], self._clock)
            self._appends = AppendQueue(self.writer)
            exits.push_async_callback(self.writer.close)
            exits.push_async_callback(self._appends.close)
            if self.model.source is not None:
                self.source_follower = await self._start_source_follower(exits)
            exits.push_async_callback(self.in_flight.close)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._exits.aclose()

    @property
    def is_stuck(self) -> bool:
        """Whether any of its followers has stopped, or failed in its last pass."""
        stuck = any(each.checkpoint.error or each.failure for each in self.followers)
        return stuck or (self.source_follower is not None and self.source_follower.is_stuck)

    def check(self, commit: Commit) -> PendingCommit:
        """Check and encode a commit for this model, as far as that needs no aggregate."""
        if self.model.source is not None:
            raise InvalidCommit(f"{self.model.name} follows another log: write to that one")
        return pending_from_append(self.model, self.tenant, self._max_commit_size, commit)

    async def append(self, commit: Commit) -> Receipt:
        """Store one commit, in a write that it may share with concurrent appends."""
        return await self._appends.append(self.check(commit))

    async def append_all(self, commits: Iterable[Commit] | AsyncIterable[Commit]) -> Appended:
        """Store a stream of commits in order, up to the first that fails."""
        return await bulk.append_all(self.writer, self.check, commits)

    async def load(self, id: object, tenant: object) -> Snapshot[S] | None:
        """An aggregate's unmasked snapshot, with all that the log or its source holds now, or `None`."""
        key = aggregate_key(self.model, self.tenant, id, tenant)
        async with self.in_flight.call():
            if self.source_follower is not None:
                await self.source_follower.catch_up()
            build_id = self.snapshots_beside_log.build_id
            loaded = await self.writer.load(key)
            if tenant is UNSET:
                await self.require_no_tenants(InvalidCommit, loaded.head.position)
            if self.source_follower is not None:
                self.snapshots_beside_log.set_checkpoint(loaded.checkpoint)
                await self.verify_unchanged(
                    self.snapshots_beside_log, build_id or self.snapshots_beside_log.build_id, stale=False
                )
        record = loaded.records.get(key)
        return None if record is None else self.model.snapshots.unmasked(record)

    async def commits(self, after: int) -> AsyncIterator[tuple[Committed, int]]:
        """Yield the log's commits and erasures after a position, each with its own position."""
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
        key = aggregate_key(self.model, self.tenant, id, tenant)
        async with self.in_flight.call():
            found = await self._erase_from_log(key, tenant is UNSET)
            # Also if there was nothing, since an earlier call may have ended after the tombstone.
            await self._finish_erasures()
            for follower in self.followers:
                await follower.refresh()
                follower.poll.wake()
        return found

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

    async def prune(self) -> list[str]:
        """Drop the generations that no process has used of late, and return their names."""
        async with self.in_flight.call():
            return await prune(self.followers)

    async def require_no_tenants(self, error: type[WowError], head: int | None = None) -> None:
        """Refuse, with this class of error, a call that names no tenant though the log has named tenants.

        `head` is the log's position, if it has just been read.
        """
        if self.tenant is None:
            head = (await self.log.head()).position if head is None else head
            if await self.writer.tenant_check.has_named_tenant(head):
                raise self.writer.tenant_check.missing_tenant_error(error)

    async def wait_until_readable(
        self, followers: Iterable[Follower], strong: bool, stale: bool, wait_seconds: float
    ) -> None:
        """Before a read: wait until these followers' generations are fit to answer it.

        A `strong` read waits for all that the log and its source hold now, and a `stale` one for nothing.
        Raises `NotCaughtUp` after `wait_seconds`, or `StorageUnavailable` if that is the cause.
        """
        if not (late := [each for each in followers if strong or not (stale or each.ready)]):
            return
        follower = late[0]
        try:
            async with self.in_flight.call(), asyncio.timeout(wait_seconds or None):
                if self.source_follower is not None:
                    await self.source_follower.wait_until_readable(strong)
                position = (await self.log.head()).position if strong else 0
                for follower in late:
                    await follower.wait_for(position)
        except TimeoutError:
            failure = follower.failure or (
                self.source_follower.poll.failure if self.source_follower else None
            )
            if isinstance(failure, StorageUnavailable):
                raise StorageUnavailable(str(failure)) from failure
            raise NotCaughtUp(self._timeout_message(follower, wait_seconds)) from failure

    async def verify_unchanged(self, follower: Follower, build_id: object, stale: bool) -> None:
        """After a read: refuse its answer unless the rows were complete, and of one build, all the while.

        `build_id` is the follower's from before the read. A `stale` read is refused only for rows that a
        reimport is to drop.
        """
        await follower.refresh_if_stale()
        if self.source_follower is not None:
            await self.source_follower.verify_after_read()
        if not stale and (build_id is None or build_id is not follower.build_id):
            raise NotCaughtUp(f"{self.model.name} is being built again from its start: try again")

    async def _erase_from_log(self, key: AggregateKey, omits_tenant: bool) -> bool:
        """Write the tombstone. Raises if the import is behind, so that the aggregate may have been missed."""
        source_error = None
        if self.source_follower is not None:
            # It may have come to this tenant by commits that are not imported yet.
            try:
                await self.source_follower.catch_up()
            except (FollowerStopped, StorageUnavailable) as error:
                source_error = error
        if omits_tenant:
            await self.require_no_tenants(InvalidCommit)
        found = await self.writer.erase(key)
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

    async def _finish_erasures(self) -> None:
        """Remove all that the log's tombstones erased from the copies, and scrub every store."""
        if erased := (await self.log.head()).erased:
            await self._eraser.finish(erased)

    async def _finish_erasures_and_pause(self) -> None:
        await self._finish_erasures()
        await asyncio.sleep(_PAUSE_AFTER_ERASURES)

    def _on_polled_head(self, head: Head) -> None:
        for follower in self.followers:
            follower.on_polled_head(head)
        if self._follow and head.erased not in (0, self._eraser.finished):
            self._erasure_poll.wake()

    def _timeout_message(self, follower: Follower, wait_seconds: float) -> str:
        if self.source_follower is not None and not self.source_follower.ready:
            way_out = "try again, or read it stale" if self._follow else "run `wowquery follow`"
            return f"{self.model.name} did not catch up with its source in {wait_seconds:g}s: {way_out}"
        return (
            f"{self.model.name} is at position {follower.position} in store "
            f"{follower.store.context.name} and did not catch up with its log in {wait_seconds:g}s: "
            "try again, or raise wow.query.state.min-version-wait"
        )

    async def _open_followers(self) -> tuple[Follower[BatchApplier], Follower[BatchApplier]]:
        """Open a follower for each generation. Returns those of the snapshots and events beside the log."""
        placement = self._placement
        stores = placement.stores
        self._eraser = CopyEraser(self.model.stored_name, self.log, self.store, stores[1:])
        snapshots, events = {}, {}
        for store in stores:
            of_snapshots, of_events = generations_of(self.model, store is self.store)
            snapshots[store] = await self._open_follower(store, of_snapshots)
            if store in (self.store, placement.events):
                events[store] = await self._open_follower(store, of_events)
        self.snapshots_beside_log, self.snapshots = snapshots[self.store], snapshots[placement.snapshots]
        self.events, self.snapshots_beside_events = events[placement.events], snapshots[placement.events]
        return self.snapshots_beside_log, events[self.store]

    async def _open_follower(self, store: Store, generation: Generation) -> Follower[BatchApplier]:
        view = await store.views.view(generation)
        on_demand = store is self.store or self.model.source is not None
        applier = BatchApplier(self.model, self.log, store, view, self._eraser, self._set_aside_logger)
        follower = Follower(store, applier, follows=self._follow, on_demand=on_demand)
        await follower.open()
        self._polls[store.context.name].add_follower(follower)
        follower.polls += [self._polls[each.context.name].poll for each in (store, self.store)]
        self.followers.append(follower)
        return follower

    async def _start_source_follower(self, exits: AsyncExitStack) -> SourceFollower:
        model, source = self.model, self.model.source
        if isinstance(source, Connector):
            source = await exits.enter_async_context(source.connect(model))
        if not isinstance(source, Source):
            raise ModelError(f"{model.name}: its source needs the async methods read, head and reached")
        importer = SourceImporter(model, self.tenant, source, self.writer)
        source_follower = SourceFollower(
            model.name, importer, self.log, self.followers, self._interval, self._follow, self._one_off
        )
        # A read that waits for a version is waiting for the source.
        self.snapshots_beside_log.on_read_waiting = source_follower.poll.wake
        source_follower.poll.start()
        source_follower.poll.wake()
        exits.push_async_callback(source_follower.poll.stop)
        return source_follower


async def _catch_up_unless_stopped(follower: Follower) -> None:
    """Reads and `status` say why it has stopped."""
    with suppress(FollowerStopped):
        await follower.catch_up()
