"""The steps that every query takes: plan, catch up, count cache, permit, timeout, store, include, answer.

`ReadPath` runs them in that order, for every model that the query touches. The functions after it are the
checks for aggregates that are set aside, which streams and reads of one aggregate share with it.
"""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from msgspec import structs

from wowquery.errors import InvalidQuery, WowError
from wowquery.gateway.answers import Answer, IncludedRecords
from wowquery.gateway.authorization import audit, without_limits
from wowquery.gateway.count_cache import CountCache
from wowquery.gateway.includes import target_keys, target_queries
from wowquery.gateway.store_calls import query_failed, run_in_store, with_timeout
from wowquery.gateway.summaries import Summaries
from wowquery.gateway.targets import QueryTarget
from wowquery.language.filters import Deletion, IdIn, Logical
from wowquery.language.queries import ListQuery, Query
from wowquery.model.commits import AggregateKey
from wowquery.model.named_queries.guard import refuse_inside_handler
from wowquery.model.records import key_of_record
from wowquery.planning.access import Access
from wowquery.planning.aggregation import AggregationPlan
from wowquery.planning.context import PlanContext
from wowquery.planning.cursors import encode_cursor, require_distinct
from wowquery.planning.includes import Include, plan_includes
from wowquery.planning.plan_cache import PlanCache
from wowquery.planning.planner import ChunkQuery, CountPlan, Plan, RowsPlan, list_too_long
from wowquery.planning.scope import scoped_filter
from wowquery.projections.log_reading import FollowerStopped
from wowquery.projections.set_aside import AggregateSetAside, SetAsideEntry, SetAsideList
from wowquery.settings import QueryProperties

if TYPE_CHECKING:
    from wowquery.telemetry.observer import Observer

T = TypeVar("T")

AroundReading: TypeAlias = Callable[[Plan, PlanContext, Callable[[], Awaitable[Answer]]], Awaitable[Answer]]
"""Gives the answer to a query that is planned and admitted. Its last argument reads that from the stores."""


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
        self._summaries = Summaries(counts)
        self._observer = observer
        self._plans = PlanCache()
        self._paged_totals = properties.count_cache.paged_totals

    def run(
        self,
        target: QueryTarget,
        query: Query,
        access: Access,
        around: AroundReading | None = None,
        now: datetime | None = None,
    ) -> Awaitable[Answer]:
        """Answer a query, traced and timed. A live query gives `around`, and the `now` of its filters."""
        work = self._run(target, query, access, around, now)
        return self._observer.read(query.kind, target.declared_rules, access.entry, query, work)

    async def _run(
        self,
        target: QueryTarget,
        query: Query,
        access: Access,
        around: AroundReading | None,
        now: datetime | None,
    ) -> Answer:
        planned, context = await self.prepare(target, query, access, now or self.clock())
        touched = target.touched(context)
        # Before and after, since an aggregate may be set aside, or taken back, while the query runs.
        if _may_have_set_aside(touched):
            await require_none_set_aside(touched, access)
        if around is None:
            answer = await self._read(target, query, planned, context)
        else:
            answer = await around(planned, context, lambda: self._read(target, query, planned, context))
        if _may_have_set_aside(touched):
            await require_none_set_aside(touched, access)
        return answer

    def _read(
        self, target: QueryTarget, query: Query, planned: Plan, context: PlanContext
    ) -> Awaitable[Answer]:
        if isinstance(planned, RowsPlan):
            return self._answer_rows(query.kind, target, planned, context)
        return self._answer_summary(target, query, planned, context)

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
        """Plan a query, audit it, and wait until every model that it touches is fit to answer.

        `continuing` marks a later step of a read, such as a stream's next chunk. That is not audited again,
        and does not wait for the log's head again.
        """
        refuse_inside_handler()
        planned, context = self._plan(target, query, access, now)
        is_respelled = await self._admit(target.touched(context), access, continuing)
        # Plan again if it must first be looked up which aggregates the reader sees, or if any rules changed.
        if (
            context.unchecked_ids
            or is_respelled
            or target.rules is not context.rules
            or (
                context.joined
                and any(it.rules is not context.joined[it.name] for it in target.joined(context))
            )
        ):
            visible = await self._visible_aggregates(
                target.snapshots_beside_log, context.unchecked_ids, access, now, continuing
            )
            return self._plan(target, query, access, now, visible)
        return planned, context

    async def prepare_includes(
        self, target: QueryTarget, names: Sequence[str], access: Access
    ) -> tuple[Sequence[Include], PlanContext]:
        """Do what `prepare` does for the `include` of a read that is no query, such as a read by id."""
        refuse_inside_handler()
        context = PlanContext(target.rules, access, self.clock())
        includes = plan_includes(names, context)
        context.raise_violations()
        if await self._admit(target.included(context), access, continuing=False):
            return await self.prepare_includes(target, names, access)
        return includes, context

    async def select(
        self, target: QueryTarget, planned: RowsPlan, context: PlanContext, always_wait: bool = False
    ) -> tuple[Sequence[bytes], bool]:
        """Fetch the unmasked records that a plan has room for, and say whether more match."""
        if planned.max_rows == 0:
            return (), False
        records = await run_in_store(
            target,
            context,
            lambda bindings: target.records.select(planned.select, bindings),
            always_wait,
            planned.select,
        )
        if target.backing is None and planned.is_resumable:
            require_distinct(planned.ordering, records)
        if planned.max_rows is None or len(records) <= planned.max_rows:
            return records, False
        if planned.overflow == "refuse":
            raise list_too_long(context.access)
        return records[: planned.max_rows], True

    def include(
        self,
        target: QueryTarget,
        includes: Sequence[Include],
        records: Sequence[bytes],
        context: PlanContext,
        seconds_spent: float = 0.0,
        always_wait: bool = False,
    ) -> Awaitable[list[IncludedRecords]]:
        """Read the targets that unmasked records refer to, with one statement for each reference.

        `context` is that of the prepared query which gave the records, in `seconds_spent` of its timeout. Its
        permit must have been given back, so that no read waits for one permit while it holds another.
        """

        async def read_all() -> list[IncludedRecords]:
            access, included = without_limits(context.access), []
            for each, keys in zip(includes, target_keys(includes, records, context.access), strict=True):
                other = target.snapshots_by_model[each.target.schema.model]
                found: dict[AggregateKey, bytes] = {}
                wanted = {key: None for its in keys for key in its if key}
                for query in target_queries(wanted, each.target.tenants_for(access)):
                    read = await self._records_by_key(other, query, access, context.now, True, always_wait)
                    found |= {key: record for key, record in read.items() if key in wanted}
                included.append(IncludedRecords(each.name, each.many, keys, found, other.masker(access)))
            return included

        # Waits for permits that have no end must not use up the timeout. Each statement still has it.
        return read_all() if always_wait else with_timeout(target, context.access, read_all, seconds_spent)

    def _plan(
        self,
        target: QueryTarget,
        query: Query | ChunkQuery,
        access: Access,
        now: datetime,
        visible: Sequence[AggregateKey] | None = None,
    ) -> tuple[Plan, PlanContext]:
        target.require_enabled()
        try:
            return self._plans.plan(query, target.rules, access, now, visible)
        except WowError:
            raise
        except Exception as error:
            raise query_failed(target, error) from error

    async def _admit(self, targets: Sequence[QueryTarget], access: Access, continuing: bool) -> bool:
        """Audit a read of these targets, and wait until each is fit to answer it.

        Returns whether a followed log has come to spell UUIDs in a new way meanwhile, which outdates a plan.
        """
        before = None
        for target in targets:
            target.require_enabled()
            if (access.revealed or access.cross_tenant) and not continuing:
                audit(access, target.declared_rules)
            if access.strong or (target.backing is not None and not target.backing.is_ready):
                before = before or spellings_of(targets)
                await self._catch_up(target, access, access.strong and not continuing)
        return before is not None and before != spellings_of(targets)

    async def _catch_up(self, target: QueryTarget, access: Access, strong: bool) -> None:
        """Wait until the followers are ready and, if `strong`, have every commit that is in the log."""
        if target.backing is None:
            raise InvalidQuery.at(
                "", "unsupported-capability", f"{target.name} is a dataset, which has no log: drop strong"
            )
        if strong and (listing := target.backing.repository.engine_listing):
            raise InvalidQuery.at(
                "",
                "unsupported-capability",
                f"{listing.engine} lists the runs of {listing.name} only some time after they change, so no "
                "read of them can be strong: drop strong, or ask a run, which is always up to date",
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
        total, access, more, count, began = planned.total, context.access, False, 0, monotonic()
        if total is None:
            records, more = await self.select(target, planned, context)
        elif self._paged_totals and self._summaries.cache_for(target) is not None:
            count = await self._summaries.count(target, total, context)
            records, _ = await self.select(target, planned, context)
        else:
            records, count = await run_in_store(
                target,
                context,
                lambda bindings: target.records.page(planned.select, total.count, bindings),
                statement=total.count,
            )
        answer = Answer(kind, target.masker(access), records, planned.field_selector)
        if planned.includes:
            spent = monotonic() - began
            answer.included = await self.include(target, planned.includes, records, context, spent)
        if total is not None:
            _set_total(answer, count, total)
        elif more and planned.overflow == "continue":
            answer.next_cursor = encode_cursor(planned.ordering, records[-1])
        else:
            answer.truncated = more
        return answer

    async def _answer_summary(
        self, target: QueryTarget, query: Query, planned: CountPlan | AggregationPlan, context: PlanContext
    ) -> Answer:
        answer = Answer(query.kind, target.masker(context.access))
        if isinstance(planned, CountPlan):
            _set_total(answer, await self._summaries.count(target, planned, context), planned)
        else:
            answer.groups = await self._summaries.groups(target, query, planned, context)
        return answer

    async def _visible_aggregates(
        self, snapshots: QueryTarget, ids: Sequence[str], access: Access, now: datetime, continuing: bool
    ) -> list[AggregateKey]:
        """Find which of these aggregates a reader sees now. The read that asks was audited already."""
        if not ids:
            return []
        query = ListQuery(Logical("and", (IdIn("ids", tuple(ids)), Deletion("all"))))
        check = structs.replace(without_limits(access), fresh=True, revealed=False, cross_tenant=False)
        return list(await self._records_by_key(snapshots, query, check, now, continuing, continuing))

    async def _records_by_key(
        self,
        snapshots: QueryTarget,
        query: ListQuery,
        access: Access,
        now: datetime,
        continuing: bool,
        always_wait: bool,
    ) -> dict[AggregateKey, bytes]:
        """Run a query of snapshots as one step of another read, and return the unmasked records."""
        planned, context = await self.prepare(snapshots, query, access, now, continuing)
        assert isinstance(planned, RowsPlan)
        records, _ = await self.select(snapshots, planned, context, always_wait)
        return {key_of_record(each): each for each in records}


def _set_total(answer: Answer, count: int, planned: CountPlan) -> None:
    answer.exact = planned.bound is None or count <= planned.bound
    answer.total = count if answer.exact else planned.bound


def spellings_of(targets: Sequence[QueryTarget]) -> list[object]:
    """Return how these targets' logs spell UUIDs now. A plan that was made before a change is outdated."""
    return [(it := each.declared_rules.spellings) and it.state for each in targets]


def _may_have_set_aside(targets: Sequence[QueryTarget]) -> bool:
    # Every read asks twice, and `any` takes several times as long.
    for each in targets:  # noqa: SIM110
        if each.backing is not None and each.backing.may_have_set_aside:
            return True
    return False


async def require_none_set_aside(touched: Sequence[QueryTarget], access: Access) -> None:
    """Refuse a query if an aggregate in its tenants is set aside, as the answer would lack commits.

    A stale read accepts that, unless it reads events under a policy.
    """
    for target in touched:
        await _require_none_set_aside_in(target, access)


async def _require_none_set_aside_in(target: QueryTarget, access: Access) -> None:
    rules = target.declared_rules
    # A policy may go by the state, and the last good one does not say who may see the events after it.
    policy_needs_state = (
        rules.snapshots is not None and rules.policy is not None and access.caller is not None
    )
    if access.stale and not policy_needs_state:
        return
    tenants = rules.tenants_for(access)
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
    if target.declared_rules.policy is not None and access.caller is not None:
        return False
    keys = {"tenantId": entry.tenant, "aggregateId": entry.id, "ownerId": entry.owner, "spaceId": entry.space}
    return scope_test(target, access, now)(keys)


def scope_test(target: QueryTarget, access: Access, now: datetime) -> Callable[[Any], bool]:
    """Make the test of whether a reader would see a snapshot that no store holds, given its keys."""
    # Imported here, because few programs have any other use for the memory store.
    from wowquery.stores.evaluation.conditions import EvaluationContext, matcher

    context = PlanContext(target.declared_rules, access, now)
    matches = matcher(scoped_filter(Deletion("all"), context))
    return lambda keys: matches(keys, EvaluationContext(context.values, target.declared_rules.schema, {}))


async def _current_set_aside_lists(target: QueryTarget, access: Access) -> tuple[SetAsideList, ...]:
    lists = target.backing.set_aside_lists if target.backing else ()
    for each in lists:
        if each.is_outdated:
            await with_timeout(target, access, each.update)
    return lists
