"""The steps that every query takes: plan, catch up, count cache, permit, timeout, store, answer.

`ReadPath` runs them in that order. The functions after it are the guards that streams, live queries and reads
of one aggregate share with it: the permit, the timeout, and the checks for aggregates that are set aside.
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


class _RecordKey(Struct, rename="camel"):
    tenant_id: str
    aggregate_id: str


_RECORD_KEY = json.Decoder(_RecordKey)


class ReadPath:
    """Plans queries and runs them in their stores. Only the gateway's own modules use it."""

    def __init__(
        self,
        properties: QueryProperties,
        counts: CountCache | None,
        clock: Callable[[], datetime],
        observer: "Observer",
    ):
        self.clock = clock
        self.catch_up_seconds = properties.state.min_version_wait.total_seconds()
        """How long a read waits for a follower, or for a `min_version`."""
        self._counts = counts
        self._observer = observer
        self._paged_totals = properties.count_cache.paged_totals

    def run(self, target: QueryTarget, query: Query, access: Access) -> Awaitable[Answer]:
        """Answer a query, traced and timed."""
        work = self._run(target, query, access)
        return self._observer.read(query.kind, target.declared_rules, access.entry, query, work)

    async def _run(self, target: QueryTarget, query: Query, access: Access) -> Answer:
        planned, context = await self.prepare(target, query, access, self.clock())
        backing = target.backing
        # Before and after, since an aggregate may be set aside, or taken back, while the query runs.
        if backing is not None and backing.may_have_set_aside:
            await require_none_set_aside(target, access)
        if isinstance(planned, RowsPlan):
            answer = await self._answer_rows(query.kind, target, planned, context)
        elif isinstance(planned, CountPlan):
            answer = Answer(query.kind, target.masker(access))
            _set_total(answer, await self._count(target, planned, context), planned)
        else:
            answer, bindings = Answer(query.kind, target.masker(access)), bindings_of(context)
            answer.groups = await with_permit(
                target, access, lambda: run_aggregation(planned, target.records, bindings)
            )
        if backing is not None and backing.may_have_set_aside:
            await require_none_set_aside(target, access)
        answer.relative_times = context.relative_times
        return answer

    def observed(
        self,
        operation: str,
        target: QueryTarget,
        access: Access,
        work: Awaitable[T],
        query: Query | None = None,
    ) -> Awaitable[T]:
        """Trace and time a read that does not go through `run`. Each read is observed once."""
        return self._observer.read(operation, target.declared_rules, access.entry, query, work)

    async def prepare(
        self,
        target: QueryTarget,
        query: Query | ChunkQuery,
        access: Access,
        now: datetime,
        continuing: bool = False,
    ) -> tuple[Plan, PlanContext]:
        """Plan a query, audit it, and wait until its store is fit to answer.

        `continuing` marks a later step of a read, such as a stream's next chunk. That is not audited again,
        and does not wait for the log's head again.
        """
        refuse_inside_handler()
        planned, context = _plan(target, query, PlanContext(target.rules, access, now))
        if (access.revealed or access.cross_tenant) and not continuing:
            audit(access, context.rules)
        if access.strong or (target.backing is not None and not target.backing.is_ready):
            await self._catch_up(target, access, access.strong and not continuing)
        # Plan again if it must first be looked up which aggregates the reader sees, or if the rules changed.
        if context.unchecked_ids or target.rules is not context.rules:
            visible = await self._visible_aggregates(
                target.snapshots_beside_log, context.unchecked_ids, access, now, continuing
            )
            return _plan(target, query, PlanContext(target.rules, access, now, visible))
        return planned, context

    async def select(
        self, target: QueryTarget, planned: RowsPlan, context: PlanContext, always_wait: bool = False
    ) -> tuple[Sequence[bytes], bool]:
        """Fetch the unmasked records that a plan has room for, and say whether more match."""
        if planned.max_rows == 0:
            return (), False
        access, bindings = context.access, bindings_of(context)
        records = await with_permit(
            target, access, lambda: target.records.select(planned.select, bindings), always_wait
        )
        if target.backing is None and planned.is_resumable:
            require_distinct(planned.ordering, records)
        if planned.max_rows is None or len(records) <= planned.max_rows:
            return records, False
        if planned.overflow == "refuse":
            raise list_too_long(access)
        return records[: planned.max_rows], True

    async def _catch_up(self, target: QueryTarget, access: Access, strong: bool) -> None:
        """Wait until the followers are ready and, if `strong`, have every commit that is in the log."""
        if target.backing is None:
            raise InvalidQuery.at(
                "", "unsupported-capability", f"{target.name} is a dataset, which has no log: drop strong"
            )
        # Even with no time to wait, a strong read has to ask where the log is.
        wait = self.catch_up_seconds or access.budget.timeout.total_seconds()
        try:
            await target.backing.repository.wait_until_readable(
                target.backing.followers, strong, access.stale, wait
            )
        except FollowerStopped as error:
            if access.caller is None:
                raise
            raise error.for_caller(target.name) from None

    async def _answer_rows(
        self, kind: str, target: QueryTarget, planned: RowsPlan, context: PlanContext
    ) -> Answer:
        total, access, more, count = planned.total, context.access, False, 0
        if total is None:
            records, more = await self.select(target, planned, context)
        elif self._paged_totals and self._counts is not None and target.counts_cached:
            count = await self._count(target, total, context)
            records, _ = await self.select(target, planned, context)
        else:
            bindings = bindings_of(context)
            records, count = await with_permit(
                target, access, lambda: target.records.page(planned.select, total.count, bindings)
            )
        answer = Answer(kind, target.masker(access), records, planned.field_selector)
        if total is not None:
            _set_total(answer, count, total)
        elif more and planned.overflow == "continue":
            answer.next_cursor = encode_cursor(planned.ordering, records[-1])
        else:
            answer.truncated = more
        return answer

    async def _count(self, target: QueryTarget, planned: CountPlan, context: PlanContext) -> int:
        """Count through the count cache, if the target's counts may be cached."""
        access, bindings = context.access, bindings_of(context)

        async def count() -> int:
            return await with_permit(target, access, lambda: target.records.count(planned.count, bindings))

        if self._counts is None or target.backing is None or not target.counts_cached:
            return await count()
        views = [follower.view for follower in target.backing.followers]

        async def checkpoints() -> tuple[Checkpoint, ...]:
            return tuple([await view.checkpoint(fresh=bindings.fresh) for view in views])

        # Read before counting: a write that lands during the count must invalidate it.
        seen = await with_timeout(target, access, checkpoints)
        for follower, checkpoint in zip(target.backing.followers, seen, strict=True):
            if checkpoint.set_aside:
                follower.set_aside.note_checkpoint(checkpoint)
        values = bindings.values[: planned.slot_count]
        return await self._counts.count(target, planned.count, values, seen, bindings.timeout, count)

    async def _visible_aggregates(
        self, snapshots: QueryTarget, ids: Sequence[str], access: Access, now: datetime, continuing: bool
    ) -> list[AggregateKey]:
        """Find which of these aggregates a reader sees now. The read that asks was audited already."""
        if not ids:
            return []
        query = ListQuery(Logical("and", (IdIn("ids", tuple(ids)), Deletion("all"))))
        limits = replace(NO_LIMITS, timeout=access.budget.timeout)
        check = structs.replace(access, budget=limits, fresh=True, revealed=False, cross_tenant=False)
        planned, context = await self.prepare(snapshots, query, check, now, continuing)
        assert isinstance(planned, RowsPlan)
        records, _ = await self.select(snapshots, planned, context, continuing)
        return [(key.tenant_id, key.aggregate_id) for key in map(_RECORD_KEY.decode, records)]


def bindings_of(context: PlanContext) -> Bindings:
    """Return what goes with a statement: its operands, its timeout, and whether a replica will do."""
    access = context.access
    return Bindings(context.values, timeout_seconds(access), access.strong or access.fresh)


def _plan(target: QueryTarget, query: Query | ChunkQuery, context: PlanContext) -> tuple[Plan, PlanContext]:
    target.require_enabled()
    try:
        return plan(query, context), context
    except WowError:
        raise
    except Exception as error:
        raise query_failed(target, error) from error


def _set_total(answer: Answer, count: int, planned: CountPlan) -> None:
    answer.exact = planned.bound is None or count <= planned.bound
    answer.total = count if answer.exact else planned.bound


async def with_permit(
    target: QueryTarget, access: Access, work: Callable[[], Awaitable[T]], always_wait: bool = False
) -> T:
    """Run work in the target's store, under a permit and the budget's timeout.

    Its result is refused if a generation that it read was being rebuilt meanwhile.
    """
    backing = target.backing

    async def run_and_verify() -> T:
        if backing is None:
            return await work()
        builds = [(follower, follower.build_id) for follower in backing.followers]
        result = await work()
        for follower, build_id in builds:
            await backing.repository.verify_unchanged(follower, build_id, access.stale)
        return result

    async with target.permits.take(always_wait=always_wait):
        return await with_timeout(target, access, run_and_verify)


async def with_timeout(target: QueryTarget, access: Access, work: Callable[[], Awaitable[T]]) -> T:
    """Run work within the budget's timeout. An error that is no `WowError` becomes `QueryFailed`."""
    deadline = asyncio.timeout(timeout_seconds(access))
    try:
        async with deadline:
            return await work()
    except Exception as error:
        # A server that was told the timeout may reach it first.
        if deadline.expired() or isinstance(error, QueryTimeout):
            raise QueryTimeout(
                f"the query of {target.name} took more than {timeout_seconds(access) or 0:g}s: narrow it, "
                f"declare an index, or raise {access.setting('timeout')}"
            ) from error
        if isinstance(error, WowError):
            raise
        raise query_failed(target, error) from error


def timeout_seconds(access: Access) -> float | None:
    """Return the budget's timeout, or `None` if it has none."""
    return access.budget.timeout.total_seconds() or None


def query_failed(target: QueryTarget, error: Exception) -> QueryFailed:
    """Wrap an unexpected error. Its own text may quote a stored value, so that stays in the cause."""
    return QueryFailed(f"the query of {target.name} failed with {type(error).__name__}: see the cause")


async def require_none_set_aside(target: QueryTarget, access: Access) -> None:
    """Refuse a query if an aggregate in its tenants is set aside, as the answer would lack commits.

    A stale read accepts that, unless it reads events under a policy.
    """
    rules = target.declared_rules
    # A policy may go by the state, and the last good one does not say who may see the events after it.
    policy_needs_state = (
        rules.snapshots is not None and rules.policy is not None and access.caller is not None
    )
    if access.stale and not policy_needs_state:
        return
    tenants = tenants_of(rules, access)
    for each in await _current_set_aside_lists(target, access):
        if entry := each.any_entry(tenants):
            way_out = "" if policy_needs_state else ", and a stale read does without their later commits"
            if access.caller is not None:
                raise AggregateSetAside(
                    f"{target.name} has aggregates that are set aside: `wowquery status` says why{way_out}"
                )
            raise AggregateSetAside(
                f"{entry.describe(target.name)}: `wowquery status` lists all that are{way_out}"
            )


async def find_set_aside(target: QueryTarget, access: Access, key: AggregateKey) -> SetAsideEntry | None:
    """Look up whether one aggregate is set aside. For a stale read none is."""
    lists = () if access.stale else await _current_set_aside_lists(target, access)
    return next((each.entries[key] for each in lists if key in each.entries), None)


def set_aside_error(target: QueryTarget, access: Access, entry: SetAsideEntry) -> AggregateSetAside:
    """Make the error for a reader who sees a set-aside aggregate. Only trusted code is told why."""
    if access.caller is None:
        return entry.error(target.name)
    return AggregateSetAside(f"{target.name} {entry.id!r} is set aside: `wowquery status` says why")


def may_see_set_aside(target: QueryTarget, access: Access, entry: SetAsideEntry, now: datetime) -> bool:
    """Say whether a reader may see an aggregate that was set aside before it had a snapshot.

    This goes by its tenant, owner and space. A policy needs a state, and so hides it.
    """
    # Imported here, because few programs have any other use for the memory store.
    from wowquery.stores.evaluation.conditions import EvaluationContext, matcher

    if target.declared_rules.policy is not None and access.caller is not None:
        return False
    context = PlanContext(target.declared_rules, access, now)
    scope = scoped_filter(Deletion("all"), context)
    keys = {"tenantId": entry.tenant, "aggregateId": entry.id, "ownerId": entry.owner, "spaceId": entry.space}
    return matcher(scope)(keys, EvaluationContext(context.values, target.declared_rules.schema, {}))


async def _current_set_aside_lists(target: QueryTarget, access: Access) -> tuple[SetAsideList, ...]:
    lists = target.backing.set_aside_lists if target.backing else ()
    for each in lists:
        if each.is_outdated:
            await with_timeout(target, access, each.update)
    return lists
