"""Reads of one aggregate: as it is, as it was, and how it got there.

Whether a reader sees it is always decided by a query of its latest snapshot.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import datetime
from typing import TypeVar

from msgspec import structs

from wowquery.errors import Forbidden, InvalidCommit, InvalidQuery, MalformedQuery, MinVersionNotReached
from wowquery.gateway.answers import Answer, HistoryAnswer
from wowquery.gateway.read_path import ReadPath, entry_of, failure, may_see, permitted, refusal, timed
from wowquery.gateway.targets import QueryTarget
from wowquery.language.filters import Deletion, IdIs, Logical
from wowquery.language.queries import SingleQuery
from wowquery.model.identifiers import DEFAULT_TENANT, Identifier, identifier
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.access import Access
from wowquery.planning.context import PlanContext
from wowquery.planning.operands import bracket, quote_operand, wanted
from wowquery.planning.planner import MAX_ROWS, RowsPlan, list_size, list_too_long
from wowquery.projections.follower import Follower
from wowquery.projections.replay import (
    HISTORY_INTERVAL,
    FoldedAggregate,
    aggregate_from_snapshot,
    encode_state,
    fold_commit,
    snapshot_row,
)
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
        snapshots: QueryTarget,
        events: QueryTarget,
        id: Identifier,
        access: Access,
        max_replay: int,
    ) -> None:
        if access.cross_tenant:
            raise Forbidden("an id is read in one tenant: name just that one")
        assert snapshots.backing is not None
        self._repository = snapshots.backing.repository
        self._path = path
        self._snapshots = snapshots
        self._events = events
        self._access = access if access.tenants else structs.replace(access, tenants=(DEFAULT_TENANT,))
        self._omits_tenant = not access.tenants
        tenant = self._repository.tenant or (access.tenants[0] if access.tenants else DEFAULT_TENANT)
        self.key = tenant, identifier(id, "id", MalformedQuery)
        self._max_replay = max_replay
        self.model = self._repository.model
        self.cache = self._repository.snapshots_beside_log.cache

    async def get(
        self, version: int | None, at: datetime | str | int | None, min_version: int | None
    ) -> Answer | None:
        """`None` if it is missing, hidden or deleted at that point."""
        return await self.observed("get", self._get(version, at, min_version))

    async def history(
        self, from_version: int, to_version: int | None, limit: int | None
    ) -> HistoryAnswer | None:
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
            record = await self._past(_version(version, "version"))
        elif at is not None:
            record = await self._past(None, _microseconds(at))
        else:
            record = await self._latest(self._snapshots, self._access)
        if record is None or self.model.snapshots.stored(record).deleted:
            return None
        return Answer("single", self._snapshots.masker(self._access), [record])

    async def _history(
        self, from_version: int, to_version: int | None, limit: int | None
    ) -> HistoryAnswer | None:
        first = _version(from_version, "from_version")
        last = MAX_ROWS if to_version is None else _version(to_version, "to_version")
        lowering = PlanContext(self._snapshots.rules, self._access, self._path.clock())
        room, overflow = list_size(limit, lowering)
        lowering.raise_violations()
        latest = await self._at_home()
        if latest is None:
            return None
        last = min(last, self._version_of(latest))
        more = room is not None and last - first >= room
        if more and overflow == "refuse":
            raise list_too_long(self._access)
        if room is not None and more:
            last = first + room - 1
        commits = await self._replay(latest, first, last) if first <= last else []
        seen = self._events.masker(self._access), self._snapshots.masker(self._access)
        return HistoryAnswer(commits, *seen, more and overflow == "truncate")

    async def latest(self) -> bytes | None:
        """Its unmasked record, deleted or not, for a handler. `None` if it is missing or hidden."""
        return await (
            self._latest(self._snapshots, self._access) if self.model.fold.resumes else self._at_home()
        )

    def take_cached(self, latest: bytes) -> FoldedAggregate | None:
        """A cached copy, which is the caller's alone. One past the record must still be the same reader's."""
        seen = self.model.snapshots.stored(latest)
        return self.cache.take(
            self.key,
            lambda it: (
                it.first_time == seen.first_time
                and (it.version < seen.version or (it.owner, it.space) == (seen.owner, seen.space))
            ),
        )

    async def advanced(self, copy: FoldedAggregate | None, latest: bytes) -> FoldedAggregate | None:
        """The copy brought up to the record, or a new one. `None` if the aggregate was erased meanwhile."""
        last = self._version_of(latest)
        if copy is not None and copy.version >= last:
            return copy
        self._check_length(last - (copy.version if copy else 0))

        async def fold() -> FoldedAggregate | None:
            reached = copy if copy and await self._is_in_log(copy) else None
            async with aclosing(self._steps(latest, reached, last)) as steps:
                async for reached in steps:  # noqa: B007
                    pass
            if reached is not None:
                encode_state(self.model, reached)
            return reached

        reached = await self._folded(fold)
        return reached if reached and reached.version == last else None

    async def _is_in_log(self, copy: FoldedAggregate) -> bool:
        """It is not if its id was erased and used again."""
        commits = await self._repository.log.history(self.key, copy.version - 1, 1)
        return any(commit.position == copy.position for commit in commits)

    async def _latest(self, served: QueryTarget, access: Access, again: bool = False) -> bytes | None:
        query = SingleQuery(Logical("and", (IdIs("id", self.key[1]), Deletion("all"))))
        planned, lowering = await self._path.prepare(served, query, access, self._path.clock(), again)
        assert isinstance(planned, RowsPlan)
        followed, entry = served.backing, None
        assert followed is not None
        # Before and after, since the query may see the rows on either side of a batch or a swap.
        if followed.may_lack_any:
            entry = await entry_of(served, access, self.key)
        records, _ = await self._path.select(served, planned, lowering)
        if entry is None and followed.may_lack_any:
            entry = await entry_of(served, access, self.key)
        if entry is not None:
            if served is not served.home:
                return await self._at_home(again=True)
            if records or (entry.failed_version == 1 and may_see(served, access, entry, lowering.now)):
                raise refusal(served, access, entry)
        if not records and self._omits_tenant:
            await timed(served, access, lambda: self._repository.require_no_tenants(InvalidQuery))
        return records[0] if records else None

    async def _at_home(self, again: bool = False) -> bytes | None:
        return await self._latest(self._snapshots.home, structs.replace(self._access, fresh=True), again)

    async def _at_least(self, version: int) -> bytes | None:
        """It waits as long for a hidden aggregate as for one that is not there yet."""
        home = self._repository.snapshots_beside_log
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

    async def _past(self, version: int | None, until: int = 0) -> bytes | None:
        """The record at a version, or else at a time in microseconds."""
        latest = await self._at_home()
        if latest is None:
            return None
        current = self._version_of(latest)
        if version is None:
            later = await self._folded(lambda: self._repository.log.first_after(self.key, until // 1000))
            version = current if later is None else min(later - 1, current)
        if not 0 < version < current:
            return latest if version == current else None
        commits = await self._replay(latest, version, version)
        return commits[0][1] if commits else None

    async def _replay(self, latest: bytes, first: int, last: int) -> list[tuple[bytes, bytes]]:
        """The event and snapshot records of versions `first` to `last`. Neither is masked."""
        model = self.model

        async def fold() -> list[tuple[bytes, bytes]]:
            start, kept = await self._history_snapshot(latest, first - 1), []
            self._check_length(last - (start.version if start else 0))
            async with aclosing(self._steps(latest, start, last)) as steps:
                async for aggregate in steps:
                    if aggregate.version >= first and (commit := aggregate.commit):
                        event_record, _ = model.events.record(commit, model.event_codec.decode(commit.events))
                        kept.append((event_record, snapshot_row(model, aggregate).record))
            return kept

        kept = await self._folded(fold)
        # An erasure may have taken the commits since the snapshot was read.
        return kept if len(kept) == last - first + 1 else []

    async def _folded(self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            return await permitted(self._snapshots.home, self._access, work)
        except InvalidCommit as error:
            raise failure(self._snapshots, error) from error

    async def _history_snapshot(self, latest: bytes, version: int) -> FoldedAggregate | None:
        """The last one at or before a version, unless it is of a later use of the id."""
        if version < HISTORY_INTERVAL or not self.model.fold.resumes:
            return None
        record = await self._repository.snapshots_beside_log.view.history_snapshot(self.key, version)
        start = None if record is None else aggregate_from_snapshot(self.model, record)
        return start if start and start.first_time == self.model.snapshots.stored(latest).first_time else None

    async def _steps(
        self, latest: bytes, aggregate: FoldedAggregate | None, last: int
    ) -> AsyncGenerator[FoldedAggregate, None]:
        """The aggregate at each version after the one that it has, up to `last`."""
        model, after = self.model, aggregate.version if aggregate else 0
        began, turn_ends = model.snapshots.stored(latest).first_time, time.monotonic() + _TURN
        while after < last and (
            page := await self._repository.log.history(self.key, after, min(_PAGE, last - after))
        ):
            if after == 0 and page[0].time != began:
                # It was erased meanwhile, and these are of a new aggregate that the reader may not see.
                return
            for commit in page:
                yield (
                    aggregate := fold_commit(
                        model, aggregate, commit, model.event_codec.events(commit.events)
                    )
                )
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
        raise InvalidQuery.at(
            name, "value-mismatch", f"{quote_operand(value)} is no version: they count from 1"
        )
    return min(value, MAX_ROWS)


def _microseconds(at: object) -> int:
    try:
        below, _ = bracket(_INSTANT, at)
    except ValueError:
        raise InvalidQuery.at(
            "at", "value-mismatch", f"{quote_operand(at)} is not {wanted(_INSTANT)}"
        ) from None
    return below if isinstance(below, int) else -MAX_ROWS
