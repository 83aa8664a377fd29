"""Reads of one aggregate: as it is, as it was, and how it got there.

Whether a reader sees it is always decided by a query of its latest snapshot.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing, suppress
from datetime import datetime
from typing import TypeVar

from msgspec import structs

from wowquery.errors import Forbidden, InvalidCommit, InvalidQuery, MalformedQuery, MinVersionNotReached
from wowquery.feed.aggregate import Aggregate, Replay
from wowquery.feed.follower import Follower
from wowquery.gateway.answers import Answer
from wowquery.gateway.bounds import failure, permitted, timed
from wowquery.gateway.path import ReadPath, masking
from wowquery.gateway.served import Served
from wowquery.gateway.trace import Trace
from wowquery.language.filters import Deletion, IdIs, Logical
from wowquery.language.queries import SingleQuery
from wowquery.model.commits import StoredCommit
from wowquery.model.identifiers import DEFAULT_TENANT, Identifier, identifier
from wowquery.model.shapes import Scalar
from wowquery.planning import sizes
from wowquery.planning.access import Access
from wowquery.planning.lowering import Lowering
from wowquery.planning.operands import bracket, quoted, wanted
from wowquery.planning.planner import RowsPlan
from wowquery.stores.values import Checkpoint

T = TypeVar("T")

_PAGE = 200
_TURN = 0.002
"""Seconds of folding before other tasks get their turn. One commit takes as long as its state is large."""
_INSTANT = Scalar("instant")


class AggregateRead:
    def __init__(
        self,
        path: ReadPath,
        snapshots: Served,
        events: Served,
        id: Identifier,
        access: Access,
        max_replay: int,
    ) -> None:
        if access.cross_tenant:
            raise Forbidden("an id is read in one tenant: name just that one")
        assert snapshots.followed is not None
        self._feed = snapshots.followed.feed
        self._path = path
        self._snapshots = snapshots
        self._events = events
        self._access = access if access.tenants else structs.replace(access, tenants=(DEFAULT_TENANT,))
        self._omits_tenant = not access.tenants
        tenant = self._feed.tenant or (access.tenants[0] if access.tenants else DEFAULT_TENANT)
        self.key = tenant, identifier(id, "id", MalformedQuery)
        self._max_replay = max_replay
        self.model = self._feed.model
        self.held = self._feed.home.held

    async def get(
        self, version: int | None, at: datetime | str | int | None, min_version: int | None
    ) -> Answer | None:
        """`None` if it is missing, hidden or deleted at that point."""
        return await self.observed("get", self._get(version, at, min_version))

    async def history(self, from_version: int, to_version: int | None, limit: int | None) -> Trace | None:
        """`None` if it is missing or hidden."""
        return await self.observed("history", self._history(from_version, to_version, limit))

    def observed(self, operation: str, work: Awaitable[T]) -> Awaitable[T]:
        return self._path.observed(operation, self._snapshots, self._access, work)

    async def _get(
        self, version: int | None, at: datetime | str | int | None, min_version: int | None
    ) -> Answer | None:
        if (version is not None) + (at is not None) + (min_version is not None) > 1:
            last = "minVersion" if self._access.entry == "http" else "min_version"
            raise MalformedQuery.at("", "invalid-request", f"give only one of version, at and {last}")
        if min_version is not None:
            record = await self._at_least(_version(min_version, "min_version"))
        elif version is not None:
            record = await self._past(_version(version, "version"), None)
        elif at is not None:
            record = await self._past(None, _microseconds(at))
        else:
            record = await self._latest(self._snapshots, self._access)
        if record is None or self.model.snapshots.stored(record).deleted:
            return None
        return Answer("single", masking(self._snapshots, self._access), [record])

    async def _history(self, from_version: int, to_version: int | None, limit: int | None) -> Trace | None:
        first = _version(from_version, "from_version")
        last = sizes.LARGEST if to_version is None else _version(to_version, "to_version")
        lowering = Lowering(self._snapshots.rules, self._access, self._path.clock())
        room, overflow = sizes.list_size(limit, lowering)
        lowering.finish()
        latest = await self._at_home()
        if latest is None:
            return None
        last = min(last, self._version_of(latest))
        more = room is not None and last - first >= room
        if more and overflow == "refuse":
            raise sizes.list_too_long(self._access)
        if room is not None and more:
            last = first + room - 1
        commits = await self._replay(latest, first, last, None) if first <= last else []
        seen = masking(self._events, self._access), masking(self._snapshots, self._access)
        return Trace(commits, *seen, more and overflow == "truncate")

    async def latest(self) -> bytes | None:
        """Its unmasked record, deleted or not, for a handler. `None` if it is missing or hidden."""
        return await (
            self._latest(self._snapshots, self._access) if self.model.fold.resumes else self._at_home()
        )

    def take_held(self, latest: bytes) -> Aggregate | None:
        """A held copy, which is the caller's alone. One past the record must still be the same reader's."""
        seen = self.model.snapshots.stored(latest)
        return self.held.take(
            self.key,
            lambda it: (
                it.first_time == seen.first_time
                and (it.version < seen.version or (it.owner, it.space) == (seen.owner, seen.space))
            ),
        )

    async def advanced(self, copy: Aggregate | None, latest: bytes) -> Aggregate | None:
        """The copy brought up to the record, or a new one. `None` if the aggregate was erased meanwhile."""
        last = self._version_of(latest)
        if copy is not None and copy.version >= last:
            return copy
        self._check_length(last - (copy.version if copy else 0))

        async def fold() -> Aggregate | None:
            start = copy if copy and await self._is_in_log(copy) else None
            replay = Replay(self.model, start)
            async with aclosing(self._commits(latest, last, start.version if start else 0)) as commits:
                async for commit in commits:
                    replay.apply(commit)
            return replay.aggregate

        try:
            reached = await permitted(self._snapshots.home, self._access, fold)
        except InvalidCommit as error:
            raise failure(self._snapshots, error) from error
        return reached if reached and reached.version == last else None

    async def _is_in_log(self, copy: Aggregate) -> bool:
        """It is not if its id was erased and used again."""
        commits = await self._feed.log.history(self.key, copy.version - 1, 1)
        return any(commit.position == copy.position for commit in commits)

    async def _latest(self, served: Served, access: Access, again: bool = False) -> bytes | None:
        query = SingleQuery(Logical("and", (IdIs("id", self.key[1]), Deletion("all"))))
        planned, lowering = await self._path.prepare(served, query, access, self._path.clock(), again)
        assert isinstance(planned, RowsPlan)
        records, _ = await self._path.select(served, planned, lowering)
        if not records and self._omits_tenant:
            await timed(served, access, lambda: self._feed.require_no_tenants(InvalidQuery))
        return records[0] if records else None

    async def _at_home(self, again: bool = False) -> bytes | None:
        return await self._latest(self._snapshots.home, structs.replace(self._access, fresh=True), again)

    async def _at_least(self, version: int) -> bytes | None:
        """It waits as long for a hidden aggregate as for one that is not there yet."""
        home = self._feed.home
        deadline = asyncio.get_running_loop().time() + self._path.wait
        seen, record = home.checkpoint, await self._at_home()
        while record is None or self._version_of(record) < version:
            if not await _moved(home, seen, deadline):
                break
            seen, record = home.checkpoint, await self._at_home(again=True)
        if record is not None and (current := self._version_of(record)) < version:
            raise MinVersionNotReached(
                f"{self._snapshots.name} {self.key[1]!r} is at version {current}, and did not reach "
                f"{version} in {self._path.wait:g}s: try again, or raise wow.query.state.min-version-wait",
                current,
            )
        return record

    async def _past(self, version: int | None, until: int | None) -> bytes | None:
        latest = await self._at_home()
        if latest is None:
            return None
        current = self._version_of(latest)
        if version is not None and version >= current:
            return latest if version == current else None
        commits = await self._replay(latest, None, version or current, until)
        return commits[0][1] if commits else None

    async def _replay(
        self, latest: bytes, first: int | None, last: int, until: int | None
    ) -> list[tuple[bytes, bytes]]:
        """The event and snapshot records of versions `first` to `last`, or of just the last one reached."""
        if until is None:
            self._check_length(last)

        async def fold() -> list[tuple[bytes, bytes]]:
            replay, kept = Replay(self._feed.model), list[tuple[bytes, bytes]]()
            async with aclosing(self._commits(latest, last)) as commits:
                async for commit in commits:
                    if until is not None and commit.time * 1000 > until:
                        break
                    self._check_length(commit.version)
                    if first is None or commit.version <= first:
                        kept.clear()
                    kept.append(replay.apply(commit))
            return kept

        try:
            kept = await permitted(self._snapshots.home, self._access, fold)
        except InvalidCommit as error:
            raise failure(self._snapshots, error) from error
        # An erasure may have taken the commits since the snapshot was read.
        return kept if until is not None or (kept and self._version_of(kept[-1][1]) == last) else []

    async def _commits(self, latest: bytes, last: int, after: int = 0) -> AsyncGenerator[StoredCommit, None]:
        began, turn_ends = self.model.snapshots.stored(latest).first_time, time.monotonic() + _TURN
        while after < last and (
            page := await self._feed.log.history(self.key, after, min(_PAGE, last - after))
        ):
            if after == 0 and page[0].time != began:
                # It was erased meanwhile, and these are of a new aggregate that the reader may not see.
                return
            for commit in page:
                yield commit
                if time.monotonic() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = time.monotonic() + _TURN
            after = page[-1].version

    def _check_length(self, commits: int) -> None:
        if commits > self._max_replay > 0:
            raise InvalidQuery.at(
                "",
                "replay-too-long",
                f"it takes a replay of more than {self._max_replay} commits: ask for an earlier version, "
                "query the events, or raise wow.query.state.max-replay",
            )

    def _version_of(self, record: bytes) -> int:
        return self.model.snapshots.stored(record).version


async def _moved(follower: Follower, seen: Checkpoint, deadline: float) -> bool:
    """Whether the follower got past a checkpoint in time."""
    if asyncio.get_running_loop().time() < deadline:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await follower.poll.until(lambda: follower.checkpoint != seen)
                return True
    return False


def _version(value: object, name: str) -> int:
    if type(value) is not int or value < 1:
        raise InvalidQuery.at(name, "value-mismatch", f"{quoted(value)} is no version: they count from 1")
    return min(value, sizes.LARGEST)


def _microseconds(at: object) -> int:
    try:
        below, _ = bracket(_INSTANT, at)
    except ValueError:
        raise InvalidQuery.at("at", "value-mismatch", f"{quoted(at)} is not {wanted(_INSTANT)}") from None
    return below if isinstance(below, int) else -sizes.LARGEST
