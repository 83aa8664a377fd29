"""The path that every read takes.

Runs work in a store under a permit and a timeout.

Refuses the reads whose answers would lack the commits of an aggregate that is set aside.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct, json, structs

from wowquery.errors import InvalidQuery, QueryFailed, QueryTimeout, WowError
from wowquery.gateway.aggregation import run_aggregation
from wowquery.gateway.answers import Answer
from wowquery.gateway.authorization import audit
from wowquery.gateway.count_cache import CountCache
from wowquery.gateway.targets import QueryTarget
from wowquery.ir.statements import Bindings
from wowquery.language.filters import Deletion, IdIn, Logical
from wowquery.language.queries import ListQuery, Query
from wowquery.model.commits import AggregateKey
from wowquery.model.named_queries.guard import refuse_inside_handler
from wowquery.planning.access import NO_LIMITS, Access
from wowquery.planning.context import PlanContext
from wowquery.planning.cursors import encode_cursor, require_distinct
from wowquery.planning.planner import ChunkQuery, CountPlan, Plan, RowsPlan, list_too_long, plan
from wowquery.planning.scope import scoped_filter, tenants_of
from wowquery.projections.log_reading import FollowerStopped
from wowquery.projections.set_aside import AggregateSetAside, SetAsideEntry, SetAsideList
from wowquery.settings import QueryProperties
from wowquery.stores.values import Checkpoint

if TYPE_CHECKING:
    from wowquery.telemetry.observer import Observer

T = TypeVar("T")


class _Key(Struct, rename="camel"):
    tenant_id: str
    aggregate_id: str


_KEY = json.Decoder(_Key)


class ReadPath:
    def __init__(
        self,
        properties: QueryProperties,
        counts: CountCache | None,
        clock: Callable[[], datetime],
        observer: "Observer",
    ):
        self.clock = clock
        self.wait = properties.state.min_version_wait.total_seconds()
        self._counts = counts
        self._observer = observer
        self._paged_totals = properties.count_cache.paged_totals

    def observed(
        self,
        operation: str,
        served: QueryTarget,
        access: Access,
        work: Awaitable[T],
        query: Query | None = None,
    ) -> Awaitable[T]:
        """Every read passes through here once, to be traced and timed."""
        return self._observer.read(operation, served.declared_rules, access.entry, query, work)

    def run(self, served: QueryTarget, query: Query, access: Access) -> Awaitable[Answer]:
        return self.observed(query.kind, served, access, self._run(served, query, access), query)

    async def _run(self, served: QueryTarget, query: Query, access: Access) -> Answer:
        planned, lowering = await self.prepare(served, query, access, self.clock())
        followed = served.backing
        if followed is not None and followed.may_lack_any:
            await require_whole(served, access)
        if isinstance(planned, RowsPlan):
            answer = await self._rows(query.kind, served, planned, lowering)
        elif isinstance(planned, CountPlan):
            answer = Answer(query.kind, served.masker(access))
            _counted(answer, await self._count(served, planned, lowering), planned)
        else:
            answer, call = Answer(query.kind, served.masker(access)), call_of(lowering)
            answer.groups = await permitted(
                served, access, lambda: run_aggregation(planned, served.records, call)
            )
        if followed is not None and followed.may_lack_any:
            await require_whole(served, access)
        answer.relative_times = lowering.relative_times
        return answer

    async def prepare(
        self,
        served: QueryTarget,
        query: Query | ChunkQuery,
        access: Access,
        now: datetime,
        later: bool = False,
    ) -> tuple[Plan, PlanContext]:
        """Plan a query, and wait until its store is fit to answer. `later` carries on a read that began."""
        refuse_inside_handler()
        planned, lowering = _planned(served, query, PlanContext(served.rules, access, now))
        if (access.revealed or access.cross_tenant) and not later:
            audit(access, lowering.rules)
        if access.strong or (served.backing is not None and not served.backing.is_ready):
            await self._catch_up(served, access, access.strong and not later)
        if lowering.unchecked_ids or served.rules is not lowering.rules:
            visible = await self._visible(served.home, lowering.unchecked_ids, access, now, later)
            return _planned(served, query, PlanContext(served.rules, access, now, visible))
        return planned, lowering

    async def select(
        self, served: QueryTarget, planned: RowsPlan, lowering: PlanContext, patient: bool = False
    ) -> tuple[Sequence[bytes], bool]:
        """The unmasked records that a plan has room for, and whether more match."""
        if planned.max_rows == 0:
            return (), False
        access, call = lowering.access, call_of(lowering)
        records = await permitted(
            served, access, lambda: served.records.select(planned.select, call), patient
        )
        if served.backing is None and planned.is_resumable:
            require_distinct(planned.ordering, records)
        if planned.max_rows is None or len(records) <= planned.max_rows:
            return records, False
        if planned.overflow == "refuse":
            raise list_too_long(access)
        return records[: planned.max_rows], True

    async def _catch_up(self, served: QueryTarget, access: Access, strong: bool) -> None:
        if served.backing is None:
            raise InvalidQuery.at(
                "", "unsupported-capability", f"{served.name} is a dataset, which has no log: drop strong"
            )
        # Even with no time to wait, a strong read has to ask where the log is.
        wait = self.wait or access.budget.timeout.total_seconds()
        try:
            await served.backing.repository.wait_until_readable(
                served.backing.followers, strong, access.stale, wait
            )
        except FollowerStopped as error:
            if access.caller is None:
                raise
            raise error.for_caller(served.name) from None

    async def _rows(self, kind: str, served: QueryTarget, planned: RowsPlan, lowering: PlanContext) -> Answer:
        total, access, more, count = planned.total, lowering.access, False, 0
        if total is None:
            records, more = await self.select(served, planned, lowering)
        elif self._paged_totals and self._counts is not None and served.counts_cached:
            count = await self._count(served, total, lowering)
            records, _ = await self.select(served, planned, lowering)
        else:
            call = call_of(lowering)
            records, count = await permitted(
                served, access, lambda: served.records.page(planned.select, total.count, call)
            )
        answer = Answer(kind, served.masker(access), records, planned.field_selector)
        if total is not None:
            _counted(answer, count, total)
        elif more and planned.overflow == "continue":
            answer.next_cursor = encode_cursor(planned.ordering, records[-1])
        else:
            answer.truncated = more
        return answer

    async def _count(self, served: QueryTarget, planned: CountPlan, lowering: PlanContext) -> int:
        access, call = lowering.access, call_of(lowering)

        async def count() -> int:
            return await permitted(served, access, lambda: served.records.count(planned.count, call))

        if self._counts is None or served.backing is None or not served.counts_cached:
            return await count()
        views = [follower.view for follower in served.backing.followers]

        async def checkpoints() -> tuple[Checkpoint, ...]:
            return tuple([await view.checkpoint(fresh=call.fresh) for view in views])

        seen = await timed(served, access, checkpoints)
        for follower, checkpoint in zip(served.backing.followers, seen, strict=True):
            if checkpoint.set_aside:
                follower.set_aside.note_checkpoint(checkpoint)
        values = call.values[: planned.slot_count]
        return await self._counts.count(served, planned.count, values, seen, call.timeout, count)

    async def _visible(
        self, home: QueryTarget, ids: Sequence[str], access: Access, now: datetime, later: bool
    ) -> list[AggregateKey]:
        """Those of the aggregates that a reader sees now. It is part of a read that was audited."""
        if not ids:
            return []
        query = ListQuery(Logical("and", (IdIn("ids", tuple(ids)), Deletion("all"))))
        limits = replace(NO_LIMITS, timeout=access.budget.timeout)
        check = structs.replace(access, budget=limits, fresh=True, revealed=False, cross_tenant=False)
        planned, lowering = await self.prepare(home, query, check, now, later)
        assert isinstance(planned, RowsPlan)
        records, _ = await self.select(home, planned, lowering, later)
        return [(key.tenant_id, key.aggregate_id) for key in map(_KEY.decode, records)]


def call_of(lowering: PlanContext) -> Bindings:
    access = lowering.access
    return Bindings(lowering.values, seconds(access), access.strong or access.fresh)


def _planned(
    served: QueryTarget, query: Query | ChunkQuery, lowering: PlanContext
) -> tuple[Plan, PlanContext]:
    served.require_enabled()
    try:
        return plan(query, lowering), lowering
    except WowError:
        raise
    except Exception as error:
        raise failure(served, error) from error


def _counted(answer: Answer, count: int, planned: CountPlan) -> None:
    answer.exact = planned.bound is None or count <= planned.bound
    answer.total = count if answer.exact else planned.bound


async def permitted(
    served: QueryTarget, access: Access, work: Callable[[], Awaitable[T]], patient: bool = False
) -> T:
    followed = served.backing

    async def verified() -> T:
        if followed is None:
            return await work()
        builds = [(follower, follower.build_id) for follower in followed.followers]
        result = await work()
        for follower, build_id in builds:
            await followed.repository.verify_unchanged(follower, build_id, access.stale)
        return result

    async with served.permits.take(patient=patient):
        return await timed(served, access, verified)


async def timed(served: QueryTarget, access: Access, work: Callable[[], Awaitable[T]]) -> T:
    deadline = asyncio.timeout(seconds(access))
    try:
        async with deadline:
            return await work()
    except Exception as error:
        # A server that was told the timeout may reach it first.
        if deadline.expired() or isinstance(error, QueryTimeout):
            raise QueryTimeout(
                f"the query of {served.name} took more than {seconds(access) or 0:g}s: narrow it, "
                f"declare an index, or raise {access.setting('timeout')}"
            ) from error
        if isinstance(error, WowError):
            raise
        raise failure(served, error) from error


def seconds(access: Access) -> float | None:
    return access.budget.timeout.total_seconds() or None


def failure(served: QueryTarget, error: Exception) -> QueryFailed:
    """The error's own text may quote a stored value, so it stays in the cause."""
    return QueryFailed(f"the query of {served.name} failed with {type(error).__name__}: see the cause")


async def require_whole(served: QueryTarget, access: Access) -> None:
    """For a query."""
    rules = served.declared_rules
    # A policy may go by the state, and the last good one does not say who may see the events after it.
    unjudged = rules.snapshots is not None and rules.policy is not None and access.caller is not None
    if access.stale and not unjudged:
        return
    tenants = tenants_of(rules, access)
    for each in await _updated(served, access):
        if entry := each.any_entry(tenants):
            way_out = "" if unjudged else ", and a stale read does without their later commits"
            if access.caller is not None:
                raise AggregateSetAside(
                    f"{served.name} has aggregates that are set aside: `wowquery status` says why{way_out}"
                )
            raise AggregateSetAside(
                f"{entry.describe(served.name)}: `wowquery status` lists all that are{way_out}"
            )


async def entry_of(served: QueryTarget, access: Access, key: AggregateKey) -> SetAsideEntry | None:
    """For a read of one aggregate."""
    lists = () if access.stale else await _updated(served, access)
    return next((each.entries[key] for each in lists if key in each.entries), None)


def refusal(served: QueryTarget, access: Access, entry: SetAsideEntry) -> AggregateSetAside:
    """For a reader who sees the aggregate."""
    if access.caller is None:
        return entry.error(served.name)
    return AggregateSetAside(f"{served.name} {entry.id!r} is set aside: `wowquery status` says why")


def may_see(served: QueryTarget, access: Access, entry: SetAsideEntry, now: datetime) -> bool:
    """By its owner and space, for one that has no row. A policy needs a state, and so hides it."""
    # Imported here, because few programs have any other use for the memory store.
    from wowquery.stores.evaluation.conditions import EvaluationContext, matcher

    if served.declared_rules.policy is not None and access.caller is not None:
        return False
    lowering = PlanContext(served.declared_rules, access, now)
    scope = scoped_filter(Deletion("all"), lowering)
    keys = {"tenantId": entry.tenant, "aggregateId": entry.id, "ownerId": entry.owner, "spaceId": entry.space}
    return matcher(scope)(keys, EvaluationContext(lowering.values, served.declared_rules.schema, {}))


async def _updated(served: QueryTarget, access: Access) -> tuple[SetAsideList, ...]:
    lists = served.backing.set_aside if served.backing else ()
    for each in lists:
        if each.is_outdated:
            await timed(served, access, each.update)
    return lists
