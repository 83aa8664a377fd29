"""`ModelRepository`, what the gateway and `status` need of an aggregate type or a projection at run time."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from wowquery.errors import NotCaughtUp, StorageUnavailable, WowError
from wowquery.model.aggregate import AggregateType
from wowquery.model.projection import Projection
from wowquery.model.uuids import UuidSpellings
from wowquery.projections.applier import RebuildableApplier
from wowquery.projections.column_copy.copy import ColumnCopy
from wowquery.projections.follower import Follower
from wowquery.projections.generations import prune
from wowquery.projections.polling import Poll
from wowquery.projections.rebuild import SetAsideRecovery
from wowquery.projections.store_poll import StorePoll
from wowquery.repository.in_flight import InFlightCalls
from wowquery.repository.verify import Difference
from wowquery.sources.follower import SourceFollower
from wowquery.stores.store import Store

S = TypeVar("S")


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


class ModelRepository(ABC, Generic[S]):
    """One model's generations, each with its follower. It says whether they are fit to answer a read.

    It is an async context manager, which starts and stops its background tasks. With `follow` off, they only
    watch what other processes apply, unless a read waits.
    """

    followers: Sequence[Follower[RebuildableApplier]]
    """One for each generation that has been opened. The first is `snapshots_beside_log`."""
    snapshots_beside_log: Follower[RebuildableApplier]
    """Follows the snapshots in `store`."""
    snapshots: Follower[RebuildableApplier]
    """Follows the snapshots that answer queries, which may be a copy in another store."""

    def __init__(
        self, model: AggregateType[S], placement: Placement, polls: Mapping[str, StorePoll], follow: bool
    ) -> None:
        self.model = model
        self.store = placement.log
        """The store of its log, or of its sources' logs."""
        self.tenant = placement.tenant
        self.source_follower: SourceFollower | None = None
        self.column_copy: ColumnCopy | None = None
        """Set at the start, if the settings ask for one."""
        self.in_flight = InFlightCalls()
        self._placement = placement
        self._polls = polls
        self._follow = follow
        self._imports: list[SourceFollower] = []
        """The followers of the sources that its logs are imported from."""
        self._exits = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            await self._open(exits)
            exits.push_async_callback(self.in_flight.close)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._exits.aclose()

    @property
    def spellings(self) -> UuidSpellings | None:
        """How its log spells UUIDs, if it follows a source that has spellings of its own."""
        return self.source_follower.spellings if self.source_follower else None

    @property
    def is_stuck(self) -> bool:
        """Whether any of its followers has stopped, or failed in its last pass."""
        stuck = any(each.checkpoint.error or each.failure for each in self.followers)
        return stuck or any(each.is_stuck for each in self._imports)

    @property
    def is_stalled(self) -> bool:
        """Whether the store has left an append unanswered for several seconds."""
        return False

    @property
    def engine_listing(self) -> AggregateType[Any] | None:
        """The engine's workflow that it is, or that it is folded from. No read of it can then be strong."""
        models = self.model.sources if isinstance(self.model, Projection) else [self.model]
        return next((each for each in models if each.engine), None)

    def is_readable(self, follower: Follower) -> bool:
        """Whether a read of a follower's generation, unless it is strong, has nothing to wait for."""
        return follower.readable

    async def wait_until_readable(
        self, followers: Iterable[Follower], strong: bool, stale: bool, wait_seconds: float
    ) -> None:
        """Before a read: wait until these followers' generations are fit to answer it.

        A `strong` read waits for all that the logs and their sources hold now, and a `stale` one for nothing.
        Raises `NotCaughtUp` after `wait_seconds`, or `StorageUnavailable` if that is the cause.
        """
        if not (late := [each for each in followers if strong or not (stale or self.is_readable(each))]):
            return
        try:
            async with self.in_flight.call(), asyncio.timeout(wait_seconds or None):
                for each in self._imports:
                    await each.wait_until_readable(strong)
                await self._wait_for(late, strong)
        except TimeoutError:
            follower = next((each for each in late if not each.readable or each.failure), late[0])
            failure = next(filter(None, [follower.failure, *(it.poll.failure for it in self._imports)]), None)
            if isinstance(failure, StorageUnavailable):
                raise StorageUnavailable(str(failure)) from failure
            raise NotCaughtUp(self._timeout_message(follower, wait_seconds)) from failure

    async def verify_unchanged(self, follower: Follower, build_id: object, stale: bool) -> None:
        """After a read: refuse its answer unless the rows were complete, and of one build, all the while.

        `build_id` is the follower's from before the read. A `stale` read is refused only for rows that a
        reimport is to drop.
        """
        await follower.refresh_if_stale()
        for each in self._imports:
            await each.verify_after_read()
        if not stale and (build_id is None or build_id is not follower.build_id):
            raise NotCaughtUp(f"{self.model.name} is being built again from its start: try again")

    async def prune(self) -> list[str]:
        """Drop the generations that no process has used of late, and return their names."""
        async with self.in_flight.call():
            return await prune(self.followers)

    @abstractmethod
    async def size(self) -> int:
        """How many commits its log holds, or its sources' logs."""

    @abstractmethod
    async def rebuild(self, on_progress: Callable[[int, int], None] | None, reread: bool) -> None:
        """Build every generation again. With `reread`, a log of its own is first imported again."""

    @abstractmethod
    async def verify(self, on_progress: Callable[[int, int], None]) -> list[Difference]:
        """Compare every snapshot, in every store, with a replay, and return those that differ."""

    @abstractmethod
    async def require_no_tenants(self, error: type[WowError]) -> None:
        """Refuse, with this class of error, a call that names no tenant though a log has named tenants."""

    @abstractmethod
    async def _open(self, exits: AsyncExitStack) -> None:
        """Open the generations and start the tasks. Closing `exits` stops them."""

    @abstractmethod
    async def _wait_for(self, followers: Sequence[Follower], strong: bool) -> None:
        """Wait until followers are readable and, if `strong`, have all that the logs hold now."""

    async def _open_follower(self, follower: Follower) -> None:
        """Open a follower, and have the polls of its stores tell it what other processes write."""
        await follower.open()
        self._polls[follower.store.context.name].add_follower(follower)
        follower.polls += [self._polls[each.context.name].poll for each in (follower.store, self.store)]

    def _start_tasks(self, exits: AsyncExitStack, *others: Poll) -> None:
        """Start the followers' tasks, the one that brings back what is set aside, and some others."""
        polls = [*others, *(follower.poll for follower in self.followers)]
        if self._follow:
            polls.append(SetAsideRecovery(self.followers).poll)
        for poll in polls:
            poll.start()
            exits.push_async_callback(poll.stop)

    def _timeout_message(self, follower: Follower, wait_seconds: float) -> str:
        if not all(each.ready for each in self._imports):
            way_out = "try again, or read it stale" if self._follow else "run `wowquery follow`"
            return f"{self.model.name} did not catch up with its source in {wait_seconds:g}s: {way_out}"
        return (
            f"{self.model.name} is at position {follower.position} in store "
            f"{follower.store.context.name} and did not catch up with its log in {wait_seconds:g}s: "
            "try again, or raise wow.query.state.min-version-wait"
        )
