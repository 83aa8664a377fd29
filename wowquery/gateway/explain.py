"""Explains how a query would run, leaving out what would tell a caller of its policy or of other tenants."""

from collections.abc import Sequence
from functools import partial

from msgspec import structs

from wowquery.gateway.authorization import without_limits
from wowquery.gateway.read_path import ReadPath
from wowquery.gateway.store_calls import run_in_store
from wowquery.gateway.targets import QueryTarget
from wowquery.ir.statements import Select, Statement
from wowquery.language.filters import IdIn
from wowquery.language.queries import ListQuery, Query
from wowquery.model.results import ResultStruct
from wowquery.planning.access import Access
from wowquery.planning.context import PlanContext
from wowquery.planning.explanation import statement_text, suggest_index
from wowquery.planning.planner import CountPlan, Plan, RowsPlan

_BY_IDS = ListQuery(IdIn("ids", ("1", "2")))
"""Stands for the query that reads the targets of an `include`."""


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
    statement = _statement(planned)
    explained = await run_in_store(target, context, partial(target.records.explain, statement))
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
    )


def _extended(whole: Explanation, heading: str, part: Explanation) -> Explanation:
    """Add the lines of an `include` to an explanation. It reads by key, so it has no index to suggest."""
    return structs.replace(
        whole,
        query=f"{whole.query}\n{heading}: {part.query}",
        statement=whole.statement and part.statement and f"{whole.statement}\n{part.statement}",
        plan=None if whole.plan is None or part.plan is None else [*whole.plan, f"{heading}:", *part.plan],
    )


def _statement(planned: Plan) -> Statement:
    if isinstance(planned, RowsPlan):
        return planned.select
    return planned.count if isinstance(planned, CountPlan) else planned.grouping
