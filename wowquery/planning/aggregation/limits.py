"""How many groups an aggregate query may ask for, fetch and answer with."""

from wowquery.errors import InvalidQuery, TooManyGroups
from wowquery.language.queries import AggregateQuery
from wowquery.model.schema.keys import MAX_INTEGER
from wowquery.planning.aggregation.plan import Ceiling
from wowquery.planning.lowering import Lowering

MOST = {"elements": 5, "groupBy": 32, "metrics": 64, "sort": 32}


def check_sizes(query: AggregateQuery, lowering: Lowering) -> None:
    """It raises at once, so that a huge query is refused as quickly as a small one."""
    parts = (query.elements, query.group_by, query.metrics, query.sort)
    for (member, most), part in zip(MOST.items(), parts, strict=True):
        if len(part) > most:
            lowering.refuse(
                member, "size-out-of-range", f"{member} has {len(part)} entries: give at most {most}"
            )
    lowering.finish()


def asked_limit(query: AggregateQuery, lowering: Lowering) -> int | None:
    limit, most = query.limit, lowering.budget.max_list_size
    if limit is None:
        return None
    if limit < 1:
        lowering.refuse("limit", "size-out-of-range", f"limit {limit} is below 1")
    elif limit > most > 0:
        way = f"ask for fewer groups, or raise {lowering.access.setting('max-list-size')}"
        lowering.refuse("limit", "size-out-of-range", f"limit {limit} is above {most}: {way}")
    return min(limit, MAX_INTEGER - 1)


def answer_ceiling(limit: int | None, lowering: Lowering) -> Ceiling:
    """For an answer that is not cut: without a sort and a limit, nothing says which groups to leave out."""
    most = limit or lowering.budget.max_list_size or None
    way = "raise limit" if limit else f"raise {lowering.access.setting('max-list-size')}"
    message = f"there are more than {most} groups: give a sort and a limit, narrow the filter, or {way}"
    return Ceiling(most, lambda: TooManyGroups(message))


def residual_ceiling(reason: str, lowering: Lowering) -> Ceiling:
    most = lowering.budget.max_residual_groups or None
    message = (
        f"{reason} needs every group, and there are more than {most}: narrow the filter, "
        f"or raise {lowering.access.setting('max-residual-groups')}"
    )
    return Ceiling(most, lambda: InvalidQuery.at("groupBy", "residual-groups-exceeded", message))
