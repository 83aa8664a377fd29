"""One aggregate type's log, with its writer and its followers."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, Self, TypeVar

from msgspec import UNSET

from wowquery.errors import InvalidCommit, ModelError, NotCaughtUp, StorageUnavailable, WowError
from wowquery.feed import bulk
from wowquery.feed.backlog import BATCH, read_some
from wowquery.feed.drafts import Draft, draft, key_of
from wowquery.feed.errands import Errands
from wowquery.feed.folding import Stopped
from wowquery.feed.follower import Follower
from wowquery.feed.sources.copier import Copier
from wowquery.feed.sources.intake import Intake
from wowquery.feed.writer import Writer
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, Appended, Commit, Committed, Receipt, StoredCommit
from wowquery.model.keys import instant_of
from wowquery.model.rows import Snapshot
from wowquery.model.source import Connector, Source
from wowquery.stores.store import Store
from wowquery.stores.values import Generation

S = TypeVar("S")


@dataclass(frozen=True)
class Placement:
    """The stores that hold a model's log and answer its queries."""

    log: Store
    snapshots: Store
    events: Store
    tenant: str | None = None


def generation_of(model: AggregateType[Any], suffix: str = "") -> Generation:
    return Generation(model.name, model.fingerprint + suffix, model.snapshots.schema, model.events.schema)


class Feed(Generic[S]):
    """`home` follows in the log's own store, where appends write. It serves queries unless a copy does."""

    def __init__(
        self,
        model: AggregateType[S],
        placement: Placement,
        clock: Callable[[], datetime],
        poll_interval: float,
        max_commit_size: int,
        *,
        follow: bool,
    ) -> None:
        self.model = model
        self.store = placement.log
        self.tenant = placement.tenant
        self.followers: list[Follower] = []
        self.intake: Intake | None = None
        self.errands = Errands()
        self._placement = placement
        self._clock = clock
        self._interval = poll_interval
        self._max_commit_size = max_commit_size
        self._follow = follow
        self._exits = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            self.log = await self.store.logs.log(self.model.name)
            self.home = await self._follower_in(self.store)
            self.snapshots = await self._follower_in(self._placement.snapshots)
            self.events = await self._follower_in(self._placement.events)
            if self._follow:
                # A follower that stops does not stop the start: reads and `status` say why it did.
                with suppress(Stopped):
                    await self.home.catch_up()
            for follower in self.followers:
                follower.poll.start()
                follower.poll.wake()
                exits.push_async_callback(follower.poll.stop)
            self.writer = Writer(self.log, self.home, self._clock, self._wake_followers)
            exits.push_async_callback(self.writer.close)
            if self.model.source is not None:
                self.intake = await self._start_intake(exits)
            exits.push_async_callback(self.errands.close)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._exits.aclose()

    @property
    def is_stuck(self) -> bool:
        """Something that follows has stopped, or failed in its last pass."""
        stuck = any(each.checkpoint.error or each.poll.failure for each in self.followers)
        return stuck or (self.intake is not None and self.intake.is_stuck)

    async def append(self, commit: Commit) -> Receipt:
        return await self.writer.append(self.draft(commit))

    async def append_all(self, commits: Iterable[Commit] | AsyncIterable[Commit]) -> Appended:
        return await bulk.append_all(self.writer, self.draft, commits)

    async def load(self, id: object, tenant: object) -> Snapshot[S] | None:
        key = key_of(self.model, self.tenant, id, tenant)
        async with self.errands.errand():
            if self.intake is not None:
                await self.intake.catch_up()
            head = (await self.log.head()).position
            if tenant is UNSET:
                await self.require_no_tenants(InvalidCommit, head)
            await self.home.reach(head)
            life = self.home.life
            record = (await self.home.view.load([key])).get(key)
            await self.vouch(self.home, life, stale=False)
        return None if record is None else self.model.snapshots.unmasked(record)

    async def commits(self, after: int) -> AsyncIterator[tuple[Committed, int]]:
        while True:
            async with self.errands.errand():
                commits = await read_some(self.log.read, after, BATCH)
            if not commits:
                return
            for commit in commits:
                yield self._committed(commit), commit.position
            after = commits[-1].position

    async def require_no_tenants(self, error: type[WowError], head: int | None = None) -> None:
        """For a call that names no tenant. `head` is the log's position, if it has just been read."""
        if self.tenant is None:
            head = (await self.log.head()).position if head is None else head
            if await self.writer.tenancy.has_named(self.log, head):
                raise self.writer.tenancy.refusal(error)

    async def erase(self, id: object, tenant: object) -> bool:
        key = key_of(self.model, self.tenant, id, tenant)
        async with self.errands.errand():
            return await self._erase(key, tenant is UNSET)

    async def _erase(self, key: AggregateKey, omits_tenant: bool) -> bool:
        behind = None
        if self.intake is not None:
            # It may have come to this tenant by commits that are not copied yet.
            try:
                await self.intake.catch_up()
            except (Stopped, StorageUnavailable) as error:
                behind = error
        if omits_tenant:
            await self.require_no_tenants(InvalidCommit)
        found = await self.log.history(key, -1, 2)
        # A tombstone alone may be an erasure that was cut short, and a source may send the aggregate yet.
        if not found and self.intake is None:
            return False
        # Copies first, so that it reaches generations that nothing follows, and never a later use of the id.
        for follower in self.followers:
            if follower is not self.home:
                await follower.store.views.erase(self.model.name, key)
        if not await self.writer.erase(key) and behind is not None:
            raise NotCaughtUp(
                f"nothing was erased: {self.model.name} {key[1]!r} had left tenant {key[0]!r} when the copy "
                "last reached its source, and may be back: try again once it has caught up"
            ) from behind
        for follower in self.followers:
            follower.held.clear()
            if follower.builds:
                with suppress(Stopped):
                    await follower.catch_up()
        return any(not commit.is_tombstone for commit in found)

    async def require(self, follower: Follower, strong: bool, stale: bool, wait_seconds: float) -> None:
        """Return once a follower's generation is fit to answer a read."""
        if not strong and (stale or follower.ready):
            return
        try:
            async with self.errands.errand(), asyncio.timeout(wait_seconds or None):
                if self.intake is not None:
                    await self.intake.require(strong)
                await follower.wait_for((await self.log.head()).position if strong else 0)
        except TimeoutError:
            failure = follower.poll.failure or (self.intake.poll.failure if self.intake else None)
            if isinstance(failure, StorageUnavailable):
                raise StorageUnavailable(str(failure)) from failure
            raise NotCaughtUp(self._lateness(follower, wait_seconds)) from failure

    async def vouch(self, follower: Follower, life: object, stale: bool) -> None:
        """After a read: refuse its answer if the rows were not whole, in one `life`, all the while."""
        await follower.recheck()
        if self.intake is not None:
            await self.intake.recheck()
        if not stale and (life is None or life is not follower.life):
            raise NotCaughtUp(f"{self.model.name} is being built again from its start: try again")

    def _lateness(self, follower: Follower, wait_seconds: float) -> str:
        if self.intake is not None and not self.intake.ready:
            way_out = "try again, or read it stale" if self._follow else "run `wowquery follow`"
            return f"{self.model.name} did not catch up with its source in {wait_seconds:g}s: {way_out}"
        return (
            f"{self.model.name} is at position {follower.checkpoint.position} in store "
            f"{follower.store.context.name} and did not catch up with its log in {wait_seconds:g}s: "
            "try again, or raise wow.query.state.min-version-wait"
        )

    async def _start_intake(self, exits: AsyncExitStack) -> Intake:
        model, source = self.model, self.model.source
        if isinstance(source, Connector):
            source = await exits.enter_async_context(source.connect(model))
        if not isinstance(source, Source):
            raise ModelError(f"{model.name}: its source needs the async methods read, head and reached")
        copier = Copier(model, self.tenant, source, self.log, self.writer)
        intake = Intake(model.name, copier, self.log, self.followers, self._interval, self._follow)
        # A read that waits for a version is waiting for the source.
        self.home.on_waiting = intake.poll.wake
        intake.poll.start()
        intake.poll.wake()
        exits.push_async_callback(intake.poll.stop)
        return intake

    async def _follower_in(self, store: Store) -> Follower:
        for follower in self.followers:
            if follower.store is store:
                return follower
        view = await store.views.view(generation_of(self.model))
        on_demand = store is self.store or self.model.source is not None
        follower = Follower(
            self.model, self.log, store, view, self._interval, builds=self._follow, on_demand=on_demand
        )
        await follower.open()
        self.followers.append(follower)
        return follower

    def _wake_followers(self) -> None:
        for follower in self.followers:
            if follower is not self.home or not follower.ready or follower.watchers:
                follower.poll.wake()

    def draft(self, commit: Commit) -> Draft:
        if self.model.source is not None:
            raise InvalidCommit(f"{self.model.name} follows another log: write to that one")
        return draft(self.model, self.tenant, self._max_commit_size, commit)

    def _committed(self, commit: StoredCommit) -> Committed:
        time = instant_of(commit.time * 1000)
        if commit.is_tombstone:
            return Committed(commit.id, (), version=0, tenant=commit.tenant, time=time)
        return Committed(
            commit.id,
            self.model.event_codec.decode(commit.events).events,
            version=commit.version,
            tenant=commit.tenant,
            owner=commit.owner or UNSET,
            space=commit.space or UNSET,
            time=time,
            request_id=commit.request_id,
            operator=commit.operator,
        )
