"""Explains how a query would run, leaving out what would tell a caller of its policy or of other tenants."""

from collections.abc import Sequence

from msgspec import structs

from wowquery.gateway.read_path import ReadPath, bindings_of, with_permit
from wowquery.gateway.targets import QueryTarget
from wowquery.ir.statements import Select, Statement
from wowquery.language.queries import Query
from wowquery.model.results import ResultStruct
from wowquery.planning.access import Access
from wowquery.planning.explanation import statement_text, suggest_index
from wowquery.planning.planner import CountPlan, Plan, RowsPlan


class Explanation(ResultStruct, frozen=True):
    """How a query would run, as `explain` returns it."""

    query: str
    """The lowered query. For a caller under a policy it leaves out the scope."""
    statement: str | None
    """The store's statement, such as SQL. `None` for a caller under a policy, which it would show."""
    plan: Sequence[str] | None
    """The store's own plan. Only for trusted readers, because its estimates tell of other tenants' data."""
    scans: bool
    """Whether the query reads or sorts all of a tenant's records."""
    index: tuple[str, ...] | None
    """The paths of an index to declare, if it scans and one would help."""


async def explain(path: ReadPath, target: QueryTarget, query: Query, access: Access) -> Explanation:
    """Plan a query, and ask its store how it would run the statement."""
    planned, context = await path.prepare(target, query, access, path.clock())
    statement, bindings = _statement(planned), bindings_of(context)
    explained = await with_permit(target, access, lambda: target.records.explain(statement, bindings))
    trusted = access.caller is None
    hides_policy = not trusted and target.declared_rules.policy is not None
    if hides_policy:
        statement = structs.replace(statement, where=context.own_filter)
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


def _statement(planned: Plan) -> Statement:
    if isinstance(planned, RowsPlan):
        return planned.select
    return planned.count if isinstance(planned, CountPlan) else planned.grouping
