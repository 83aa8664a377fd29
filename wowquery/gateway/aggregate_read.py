"""Reads of one aggregate by its id: as it is, as it was, and how it got there.

Whether a reader sees the aggregate is always decided by a query of its latest snapshot. Past states are then
replayed from the log. A run that is asked in its engine is judged by the snapshot that it would have now.
"""

import asyncio
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import datetime
from typing import Any, TypeVar

from msgspec import structs

from wowquery.errors import Forbidden, InvalidCommit, InvalidQuery, MalformedQuery, MinVersionNotReached
from wowquery.gateway.answers import Answer, HistoryAnswer
from wowquery.gateway.authorization import audit, without_limits
from wowquery.gateway.read_path import (
    ReadPath,
    find_set_aside,
    may_see_set_aside,
    require_none_set_aside,
    scope_test,
    set_aside_error,
    spellings_of,
)
from wowquery.gateway.store_calls import query_failed, with_permit, with_timeout
from wowquery.gateway.targets import QueryTarget, lacks_log
from wowquery.language.filters import Deletion, IdIs, Logical
from wowquery.language.queries import ListQuery, SingleQuery
from wowquery.log.pending import pending_from_append
from wowquery.model.commits import StoredCommit
from wowquery.model.identifiers import DEFAULT_TENANT, Identifier, identifier
from wowquery.model.named_queries.guard import refuse_inside_handler
from wowquery.model.records import key_of_record
from wowquery.model.schema.shapes import Scalar
from wowquery.model.workflow import EngineRun, EngineWorkflow, WorkflowEngine
from wowquery.planning.access import Access
from wowquery.planning.context import PlanContext
from wowquery.planning.operands import bracket, quote_operand, wanted
from wowquery.planning.planner import MAX_ROWS, RowsPlan, list_size, list_too_long
from wowquery.projections import redactions
from wowquery.projections.follower import Follower
from wowquery.projections.log_reading import history_pages, last_redaction
from wowquery.projections.replay import (
    HISTORY_INTERVAL,
    AggregateCache,
    FoldedAggregate,
    aggregate_from_snapshot,
    encode_state,
    fold_commit,
    snapshot_row,
)
from wowquery.projections.set_aside import SetAsideEntry
from wowquery.repository import Repository
from wowquery.repository.engine_runs import EngineRuns

T = TypeVar("T")

_COMMITS_PER_PAGE = 200
_YIELD_SECONDS = 0.002
"""For how long a replay folds before other tasks get a turn. A commit takes as long as its state is large."""
_INSTANT = Scalar("instant")


class AggregateRead:
    """Reads one aggregate for one reader.

    `get` and `history` return masked answers. `latest_record`, `take_cached` and `advance` are for named
    queries: they return unmasked state, and the handler's reply is masked instead. A projection's row is read
    likewise, but has no `events`, and so no past.
    """

    def __init__(
        self,
        path: ReadPath,
        snapshots: QueryTarget,
        events: QueryTarget | None,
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
        self.key = self._given_key = tenant, identifier(id, "id", MalformedQuery)
        """Once it has been read, a UUID in it is spelled as in the log."""
        self._max_replay = max_replay
        self._is_audited = False
        self.model = self._repository.model

    @property
    def cache(self) -> AggregateCache:
        """The aggregates in memory, for a model whose fold cannot resume from a snapshot."""
        return self._with_log.snapshots_beside_log.applier.cache

    @property
    def _with_log(self) -> Repository[Any]:
        """The repository, where a read has been refused already if the model is a projection."""
        assert isinstance(self._repository, Repository)
        return self._repository

    async def get(
        self,
        version: int | None,
        at: datetime | str | int | None,
        min_version: int | None,
        include: tuple[str, ...] = (),
    ) -> Answer | None:
        """Read the snapshot: the latest, at a `version`, `at` a time, or once it has reached `min_version`.

        Returns `None` if the aggregate is missing, hidden or deleted at that point. The targets of the
        references in `include` are as they are now, also for a past snapshot.
        """
        if include:
            return await self.observed("get", self._get_with_refs(version, at, min_version, include))
        return await self.observed("get", self._get(version, at, min_version))

    async def history(
        self, from_version: int, to_version: int | None, limit: int | None
    ) -> HistoryAnswer | None:
        """Read some commits, each with the state after it. `None` if the aggregate is missing or hidden."""
        return await self.observed("history", self._history(from_version, to_version, limit))

    def observed(self, operation: str, work: Awaitable[T]) -> Awaitable[T]:
        """Trace and time work as one read of this aggregate's model."""
        return self._path.observed(operation, self._snapshots, self._access, work)

    async def _get(
        self, version: int | None, at: datetime | str | int | None, min_version: int | None
    ) -> Answer | None:
        record = await self._record(version, at, min_version)
        return None if record is None else Answer("single", self._snapshots.masker(self._access), [record])

    async def _get_with_refs(
        self,
        version: int | None,
        at: datetime | str | int | None,
        min_version: int | None,
        names: tuple[str, ...],
    ) -> Answer | None:
        snapshots, access = self._snapshots, self._access
        includes, context = await self._path.prepare_includes(snapshots, names, access)
        await require_none_set_aside(snapshots.included(context), access)
        if (record := await self._record(version, at, min_version)) is None:
            return None
        answer = Answer("single", snapshots.masker(access), [record])
        answer.included = await self._path.include(snapshots, includes, [record], context)
        await require_none_set_aside(snapshots.included(context), access)
        return answer

    async def _record(
        self, version: int | None, at: datetime | str | int | None, min_version: int | None
    ) -> bytes | None:
        """Return the unmasked snapshot that `get` asks for, unless it is missing, hidden or deleted."""
        if (version is not None) + (at is not None) + (min_version is not None) > 1:
            spelling = "minVersion" if self._access.entry == "http" else "min_version"
            raise MalformedQuery.at("", "invalid-request", f"give only one of version, at and {spelling}")
        if self._events is None and (version is not None or at is not None):
            raise lacks_log(self._snapshots, "past", "version" if at is None else "at")
        if self.model.engine and min_version is not None:
            raise lacks_log(self._snapshots, "version to wait for", "min_version")
        if min_version is not None:
            record = await self._at_min_version(_checked_version(min_version, "min_version"))
        elif version is not None:
            record = await self._past_record(_checked_version(version, "version"))
        elif at is not None:
            record = await self._past_record(None, _microseconds(at))
        else:
            record = await self._latest(self._snapshots, self._access)
        return None if record is None or self.model.snapshots.stored(record).deleted else record

    async def _history(
        self, from_version: int, to_version: int | None, limit: int | None
    ) -> HistoryAnswer | None:
        if self._events is None:
            raise lacks_log(self._snapshots, "history")
        first = _checked_version(from_version, "from_version")
        last = MAX_ROWS if to_version is None else _checked_version(to_version, "to_version")
        context = PlanContext(self._snapshots.rules, self._access, self._path.clock())
        room, overflow = list_size(limit, context)
        context.raise_violations()
        latest = await self._latest_beside_log()
        if latest is None:
            return None
        last = min(last, self._version_of(latest))
        more = room is not None and last - first >= room
        if more and overflow == "refuse":
            raise list_too_long(self._access)
        if room is not None and more:
            last = first + room - 1
        commits = await self._replay(latest, first, last) if first <= last else []
        maskers = self._events.masker(self._access), self._snapshots.masker(self._access)
        return HistoryAnswer(commits, *maskers, more and overflow == "truncate")

    async def latest_record(self) -> bytes | None:
        """Return the latest snapshot unmasked, deleted or not. `None` if it is missing or hidden."""
        if self.model.fold.resumes:
            return await self._latest(self._snapshots, self._access)
        record, follower = await self._latest_beside_log(), self._repository.snapshots_beside_log
        # A redaction may leave a run's record as it was. Only the checkpoint tells the cache of it.
        if follower.is_older_than(redactions.CACHE_TRUSTED_FOR):
            await with_timeout(self._snapshots, self._access, follower.refresh)
        return record

    @property
    def engine(self) -> WorkflowEngine:
        """The engine of an `EngineWorkflow`. Pass it only a run that `engine_run` gave."""
        return self._engine_runs.engine

    @property
    def _engine_runs(self) -> EngineRuns:
        assert self._with_log.engine_runs is not None
        return self._with_log.engine_runs

    async def engine_run(self) -> EngineRun | None:
        """Look the run up in its engine, and not in the listing. `None` if it is missing or hidden."""
        model, target, access = self.model, self._snapshots, self._access
        assert isinstance(model, EngineWorkflow)
        refuse_inside_handler()
        if self._omits_tenant and self._repository.tenant is None and "tenant" in model.scope:
            raise model.missing_tenant_error(InvalidQuery)
        # Before the run is looked up, so that a policy's refusal does not tell whether there is one.
        is_visible = scope_test(target, access, self._path.clock())
        if access.revealed and not self._is_audited:
            audit(access, target.declared_rules)
            self._is_audited = True
        if (run := await self._engine_runs.find(*self.key)) is None:
            return None
        pending = pending_from_append(model, self._repository.tenant, sys.maxsize, run.commit)
        stored = StoredCommit(
            1, *self.key, 1, pending.time or 0, pending.owner, pending.space, None, None, pending.events.json
        )
        row = snapshot_row(model, fold_commit(model, None, stored, pending.events.events))
        return run if is_visible(row.keys) else None

    def take_cached(self, latest: bytes) -> FoldedAggregate | None:
        """Take the aggregate out of the cache, for the caller's use alone, if it fits the `latest` record.

        One that is not older than the record must still have its owner and space, or this reader might not
        see it.
        """
        seen = self.model.snapshots.stored(latest)
        return self.cache.take(
            self.key,
            lambda it: (
                it.first_time == seen.first_time
                and (it.version < seen.version or (it.owner, it.space) == (seen.owner, seen.space))
            ),
        )

    async def advance(self, cached: FoldedAggregate | None, latest: bytes) -> FoldedAggregate | None:
        """Bring a cached aggregate up to the `latest` record, or with none, replay it from its start.

        Returns `None` if the aggregate was erased meanwhile.
        """
        last = self._version_of(latest)
        if cached is not None and cached.version >= last:
            return cached
        self._require_replay_allowed(last - (cached.version if cached else 0))

        starts = iter([cached])

        async def fold() -> FoldedAggregate | None:
            start = next(starts, None)
            reached = start if start and await self._is_in_log(start) else None
            async with aclosing(self._fold_up_to(latest, reached, last)) as steps:
                async for reached in steps:  # noqa: B007
                    pass
            if reached is not None:
                encode_state(self.model, reached)
            return reached

        since = cached.position if cached else self._repository.snapshots_beside_log.checkpoint.position
        may_mix = cached is not None or last > _COMMITS_PER_PAGE
        reached = await self._with_log_permit(lambda: self._unmixed(fold, since, may_mix))
        return reached if reached and reached.version == last else None

    async def _is_in_log(self, cached: FoldedAggregate) -> bool:
        """Check that the log has the last commit it folded: the id may have been erased and reused."""
        commits = await self._with_log.log.history(self.key, cached.version - 1, 1)
        return any(commit.position == cached.position for commit in commits)

    async def _latest(self, target: QueryTarget, access: Access, continuing: bool = False) -> bytes | None:
        """Query the latest snapshot in the reader's scope. Raises if it is visible but set aside."""
        by_id = Logical("and", (IdIs("id", self._given_key[1]), Deletion("all")))
        now, spellings = self._path.clock(), target.declared_rules.spellings
        planned, context = await self._path.prepare(target, SingleQuery(by_id), access, now, continuing)
        keys = spellings.keys(self._given_key) if spellings else (self._given_key,)
        self.key = keys[0]
        if len(keys) > 1 and isinstance(repository := self._repository, Repository):
            self.key = await with_timeout(target, access, lambda: repository.stored_key(self._given_key))
        elif len(keys) > 1:
            # A projection may have rows under several spellings of one UUID.
            query = ListQuery(by_id, limit=len(keys))
            planned, context = await self._path.prepare(target, query, without_limits(access), now, True)
        assert isinstance(planned, RowsPlan)
        backing, entry = target.backing, None
        assert backing is not None
        # Before and after, since the query may see the rows on either side of a batch or a swap.
        if backing.may_have_set_aside:
            entry = await self._set_aside_entry(target, access)
        records, _ = await self._path.select(target, planned, context)
        if len(keys) > 1 and records:
            records = sorted(records, key=lambda it: key_of_record(it) != self.key)
            self.key = key_of_record(records[0])
        if entry is None and backing.may_have_set_aside:
            entry = await self._set_aside_entry(target, access)
        if entry is not None:
            if target is not target.snapshots_beside_log:
                return await self._latest_beside_log(continuing=True)
            if records or (
                entry.failed_version == 1 and may_see_set_aside(target, access, entry, context.now)
            ):
                raise set_aside_error(target, access, entry)
        if not records and self._omits_tenant:
            await with_timeout(target, access, lambda: self._repository.require_no_tenants(InvalidQuery))
        return records[0] if records else None

    async def _set_aside_entry(self, target: QueryTarget, access: Access) -> SetAsideEntry | None:
        if self._events is None:
            # A source aggregate that is set aside may feed any row of a projection in its tenant.
            await require_none_set_aside([target], access)
        return await find_set_aside(target, access, self.key)

    async def _latest_beside_log(self, continuing: bool = False) -> bytes | None:
        """Query the latest snapshot in the log's own store, and not in a copy or a replica."""
        return await self._latest(
            self._snapshots.snapshots_beside_log, structs.replace(self._access, fresh=True), continuing
        )

    async def _at_min_version(self, version: int) -> bytes | None:
        """Wait for a version. A hidden aggregate takes as long as one that is not there yet."""
        follower = self._repository.snapshots_beside_log
        deadline = asyncio.get_running_loop().time() + self._path.catch_up_seconds

        def state() -> object:
            return follower.checkpoint, spellings_of([self._snapshots])

        seen, record = state(), await self._latest_beside_log()
        while record is None or self._version_of(record) < version:
            if not await _wait_for_change(follower, state, seen, deadline):
                break
            seen, record = state(), await self._latest_beside_log(continuing=True)
        if record is not None and (current := self._version_of(record)) < version:
            raise MinVersionNotReached(
                f"{self._snapshots.name} {self.key[1]!r} is at version {current}, and did not reach "
                f"{version} in {self._path.catch_up_seconds:g}s: try again, or raise "
                "wow.query.state.min-version-wait",
                current,
            )
        return record

    async def _past_record(self, version: int | None, until: int = 0) -> bytes | None:
        """Return the snapshot at a version, or with none, at the time `until`, in microseconds."""
        latest = await self._latest_beside_log()
        if latest is None:
            return None
        current = self._version_of(latest)
        if version is None:
            later = await self._with_log_permit(
                lambda: self._with_log.log.first_after(self.key, until // 1000)
            )
            version = current if later is None else min(later - 1, current)
        if not 0 < version < current:
            return latest if version == current else None
        commits = await self._replay(latest, version, version)
        return commits[0][1] if commits else None

    async def _replay(self, latest: bytes, first: int, last: int) -> list[tuple[bytes, bytes]]:
        """Return the event record and the snapshot of each version from `first` to `last`, unmasked."""
        model = self.model

        async def fold() -> list[tuple[bytes, bytes]]:
            start, records = await self._history_snapshot(latest, first - 1), []
            self._require_replay_allowed(last - (start.version if start else 0))
            async with aclosing(self._fold_up_to(latest, start, last)) as steps:
                async for aggregate in steps:
                    if aggregate.version >= first and (commit := aggregate.commit):
                        event_record, _ = model.events.record(commit, model.event_codec.decode(commit.events))
                        records.append((event_record, snapshot_row(model, aggregate).record))
            return records

        may_mix = last - first >= _COMMITS_PER_PAGE or last > HISTORY_INTERVAL
        since = self._repository.snapshots_beside_log.checkpoint.position
        records = await self._with_log_permit(lambda: self._unmixed(fold, since, may_mix))
        # An erasure may have taken the commits since the snapshot was read.
        return records if len(records) == last - first + 1 else []

    async def _unmixed(self, fold: Callable[[], Awaitable[T]], since: int, may_mix: bool) -> T:
        """Run a fold, and again if a redaction after the position `since` may have come between its reads."""
        while True:
            try:
                result = await fold()
            except InvalidCommit:
                if not (since := await self._redacted_after(since)):
                    raise
            else:
                if not (may_mix and (since := await self._redacted_after(since))):
                    return result

    async def _redacted_after(self, position: int) -> int:
        """The position of the aggregate's redaction if that is later than this one, and else 0."""
        found = await last_redaction(self._with_log.log, self.key)
        return found.position if found and found.position > position else 0

    async def _with_log_permit(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run work that reads the log, under a permit of the log's store and the timeout."""
        try:
            return await with_permit(self._snapshots.snapshots_beside_log, self._access, work)
        except InvalidCommit as error:
            raise query_failed(self._snapshots, error) from error

    async def _history_snapshot(self, latest: bytes, version: int) -> FoldedAggregate | None:
        """Load the last history snapshot at or before a version, unless it is of a later use of the id."""
        if version < HISTORY_INTERVAL or not self.model.fold.resumes:
            return None
        record = await self._repository.snapshots_beside_log.view.history_snapshot(self.key, version)
        start = None if record is None else aggregate_from_snapshot(self.model, record)
        return start if start and start.first_time == self.model.snapshots.stored(latest).first_time else None

    async def _fold_up_to(
        self, latest: bytes, aggregate: FoldedAggregate | None, last: int
    ) -> AsyncGenerator[FoldedAggregate, None]:
        """Yield the aggregate at each version after the one that it has, up to `last`."""
        model, after = self.model, aggregate.version if aggregate else 0
        first_time, yield_at = model.snapshots.stored(latest).first_time, time.monotonic() + _YIELD_SECONDS
        pages = history_pages(self._with_log.log, self.key, after, last, _COMMITS_PER_PAGE)
        async with aclosing(pages):
            async for page in pages:
                if aggregate is None and page[0].time != first_time:
                    # It was erased meanwhile, and these are of a new aggregate that the reader may not see.
                    return
                for commit in page:
                    aggregate = fold_commit(model, aggregate, commit, model.event_codec.events(commit.events))
                    yield aggregate
                    if time.monotonic() > yield_at:
                        await asyncio.sleep(0)
                        yield_at = time.monotonic() + _YIELD_SECONDS

    def _require_replay_allowed(self, commits: int) -> None:
        if commits > self._max_replay > 0:
            raise InvalidQuery.at(
                "",
                "replay-too-long",
                f"it takes a replay of more than {self._max_replay} commits: ask for an earlier version, "
                "query the events, or raise wow.query.state.max-replay",
            )

    def _version_of(self, record: bytes) -> int:
        return self.model.snapshots.stored(record).version


async def _wait_for_change(
    follower: Follower, state: Callable[[], object], seen: object, deadline: float
) -> bool:
    """Wait until the follower announces a `state` other than `seen`. False if the deadline came first."""
    if asyncio.get_running_loop().time() < deadline:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await follower.poll.until(lambda: state() != seen)
                return True
    return False


def _checked_version(value: object, name: str) -> int:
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
