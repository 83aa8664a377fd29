"""Explains how a query would run, leaving out what would tell a caller of its policy or of other tenants."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from wowquery.gateway.authorization import without_limits
from wowquery.gateway.column_routing import CopyRoute, Summary, column_copy_of
from wowquery.gateway.read_path import ReadPath
from wowquery.gateway.store_calls import run_in_store
from wowquery.gateway.targets import QueryTarget
from wowquery.ir.conditions import ALWAYS
from wowquery.ir.statements import Grouping, Select
from wowquery.language.filters import IdIn
from wowquery.language.queries import ListQuery, Query
from wowquery.model.results import ResultStruct
from wowquery.planning.access import Access
from wowquery.planning.context import PlanContext
from wowquery.planning.explanation import statement_text, suggest_index
from wowquery.planning.planner import Plan, RowsPlan, statement_of
from wowquery.stores.shared.column_tables import CopyDeclined
from wowquery.stores.values import StoreExplanation

_BY_IDS = ListQuery(IdIn("ids", ("1", "2")))
"""Stands for the query that reads the targets of an `include`."""
_SUGGESTION = """\
On a large model, a column copy can make it many times faster. Install wowquery[duckdb], and add:

[wow.stores.columns]
url = "duckdb://"

[wow.aggregates."{}".query.analytics]
store = "columns"\
"""


class Explanation(ResultStruct, frozen=True):
    """How a query would run, as `explain` returns it."""

    query: str
    """The lowered query, and a line for each `include`. For a caller under a policy it leaves out the scope.
    """
    statement: str | None
    """The store's statement, such as SQL. `None` for a caller under a policy, which it would show."""
    plan: Sequence[str] | None
    """The store's own plan. Only for trusted readers, because its estimates tell of other tenants' data."""
    scans: bool
    """Whether the query reads or sorts all of a tenant's records."""
    index: tuple[str, ...] | None
    """The paths of an index to declare, if it scans and one would help."""
    store: str | None = None
    """The name of the store that would answer it now, which may be a column copy's. `None` for a dataset."""
    column_copy: str | None = None
    """For a count or a grouping: why the column copy would not answer, or the settings that would add one.

    `None` for a caller under a policy, since the reason may lie in that.
    """


async def explain(path: ReadPath, target: QueryTarget, query: Query, access: Access) -> Explanation:
    """Plan a query, and ask the stores how they would run its statement and that of each `include`."""
    planned, context = await path.prepare(target, query, access, path.clock())
    explanation = await _explain_plan(target, planned, context)
    for include in planned.includes if isinstance(planned, RowsPlan) else ():
        other = target.snapshots_by_model[include.target.schema.model]
        prepared = await path.prepare(other, _BY_IDS, without_limits(access), context.now, continuing=True)
        heading = f"include {include.name} from {other.name}"
        explanation = _extended(explanation, heading, await _explain_plan(other, *prepared))
    return explanation


async def _explain_plan(target: QueryTarget, planned: Plan, context: PlanContext) -> Explanation:
    statement = statement_of(planned)
    explained = await run_in_store(target, context, partial(target.records.explain, statement))
    store, remark = None if target.backing is None else target.followers[0].store.context.name, None
    if store is not None and not isinstance(statement, Select):
        store, explained, remark = await _with_column_copy(target, statement, context, store, explained)
    trusted = context.access.caller is None
    hides_policy = not trusted and any(
        rules.policy is not None for rules in (context.rules, *context.joined.values())
    )
    if hides_policy:
        statement = structs.replace(statement, where=context.own_filter, joined=())
        if isinstance(statement, Select) and isinstance(planned, RowsPlan):
            # The fields that are left out of an order would tell which of them the policy pins.
            statement = structs.replace(statement, order=planned.ordering.order)
    return Explanation(
        statement_text(statement),
        None if hides_policy else explained.statement,
        explained.plan if trusted else None,
        explained.scans,
        suggest_index(planned, context) if explained.scans else None,
        store,
        None if hides_policy else remark,
    )


async def _with_column_copy(
    target: QueryTarget, statement: Summary, context: PlanContext, serving: str, explained: StoreExplanation
) -> tuple[str, StoreExplanation, str | None]:
    """Given the serving store's explanation, return the store that answers, its own, and a remark."""
    is_grouping = isinstance(statement, Grouping)
    if (copy := column_copy_of(target)) is None:
        would_help = (
            is_grouping and (explained.scans or context.own_filter == ALWAYS) and not statement.joined
        )
        is_possible = target.declared_rules.schema.kind == "snapshot"
        return serving, explained, _SUGGESTION.format(target.name) if would_help and is_possible else None
    route = CopyRoute(copy, target, statement, context)
    try:
        # How many records there are beyond a caller's scope is not the caller's to know.
        if why_not := await route.why_not_meant_for_copy(counts_rows=context.access.caller is None):
            raise CopyDeclined(why_not)
        own = await route.run_in_copy(partial(copy.ready_table().records.explain, statement))
    except CopyDeclined as reason:
        return serving, explained, f"The column copy does not answer: {reason}."
    return copy.store.name, replace(own, scans=False), None


def _extended(whole: Explanation, heading: str, part: Explanation) -> Explanation:
    """Add the lines of an `include` to an explanation. It reads by key, so it has no index to suggest."""
    return structs.replace(
        whole,
        query=f"{whole.query}\n{heading}: {part.query}",
        statement=whole.statement and part.statement and f"{whole.statement}\n{part.statement}",
        plan=None if whole.plan is None or part.plan is None else [*whole.plan, f"{heading}:", *part.plan],
    )
