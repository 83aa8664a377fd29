"""The order of work: groups, derived metrics, `having`, `sort`, `limit`.

Fills the empty periods of a dense group.
"""

from functools import cache
from typing import Any

from wowquery.errors import InvalidQuery
from wowquery.gateway.aggregation.derived import derive, ordered
from wowquery.gateway.aggregation.fetching import fetch
from wowquery.ir.statements import Bindings
from wowquery.planning.aggregation.periods import PARTS
from wowquery.planning.aggregation.plan import AggregationPlan, DateGroup, GroupRow
from wowquery.planning.aggregation.presenters import Presenter
from wowquery.stores.roles import Records


async def run_aggregation(plan: AggregationPlan, records: Records, call: Bindings) -> list[dict[str, Any]]:
    """A dict for each group, with Python values such as `Decimal` and `datetime`."""
    rows, widened, numberings = await fetch(plan, records, call)
    for date in plan.dates:
        if date.dense:
            rows, widened = filled(rows, date, plan), widened and filled(widened, date, plan)
    derive(plan, rows, widened)
    if plan.having is not None:
        rows = list(filter(plan.having, rows))
    rows = ordered(rows, plan.sort)[: plan.top]
    plan.answer_limit.check(len(rows))
    keys: dict[str, Presenter] = {alias: cache(numbering.key) for alias, numbering in numberings.items()}
    for alias, present in {**plan.presenters, **keys}.items():
        for row in rows:
            if row[alias] is not None:
                row[alias] = present(row[alias])
    return [{alias: row[alias] for alias in plan.aliases} for row in rows]


# Holds with no budget too, and is less than the hours in `LONGEST_SPAN`: so none lies between two spans.
MOST_PERIODS = 400_000


def filled(rows: list[GroupRow], date: DateGroup, plan: AggregationPlan) -> list[GroupRow]:
    """Every part of a date, or every period from the first with a row to the last."""
    found = {row[date.alias] for row in rows} - {None}
    if part := PARTS.get(date.periods.unit):
        wanted = range(len(part))
    else:
        wanted = range(min(found, default=0), max(found, default=-1) + 1)
    plan.fetch_limit.check(len(wanted))
    if len(wanted) > MOST_PERIODS:
        message = f"it would fill {len(wanted)} periods, above {MOST_PERIODS}: use a longer unit"
        raise InvalidQuery.at(f"{date.at}.dense", "residual-groups-exceeded", message)
    empty = (period for period in wanted if period not in found and date.periods.exists(period))
    return rows + [{date.alias: period, **plan.empty} for period in empty]
