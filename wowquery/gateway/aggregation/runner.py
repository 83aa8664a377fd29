"""Runs a grouped query: fetches the groups, fills empty periods, derives metrics, filters and sorts."""

from functools import cache
from typing import Any

from wowquery.errors import InvalidQuery
from wowquery.gateway.aggregation.derived import add_derived_metrics, sort_groups
from wowquery.gateway.aggregation.fetching import fetch_groups
from wowquery.ir.statements import Bindings
from wowquery.planning.aggregation.periods import PARTS
from wowquery.planning.aggregation.plan import AggregationPlan, DateGroup, GroupRow
from wowquery.planning.aggregation.presenters import Presenter
from wowquery.stores.roles import Records

MAX_PERIODS = 400_000
"""The most periods that a dense group fills, even with no budget. That is fewer than the hours in
`LONGEST_SPAN`, so no filled period lies between two spans."""


async def run_aggregation(
    plan: AggregationPlan, records: Records, bindings: Bindings
) -> list[dict[str, Any]]:
    """Return a dict for each group, by alias, with Python values such as `Decimal` and `datetime`."""
    rows, widened, numberings = await fetch_groups(plan, records, bindings)
    for date in plan.dates:
        if date.dense:
            rows, widened = (
                _fill_empty_periods(rows, date, plan),
                widened and _fill_empty_periods(widened, date, plan),
            )
    add_derived_metrics(plan, rows, widened)
    if plan.having is not None:
        rows = list(filter(plan.having, rows))
    rows = sort_groups(rows, plan.sort)[: plan.top]
    plan.answer_limit.check(len(rows))
    keys: dict[str, Presenter] = {alias: cache(numbering.key) for alias, numbering in numberings.items()}
    for alias, present in {**plan.presenters, **keys}.items():
        for row in rows:
            if row[alias] is not None:
                row[alias] = present(row[alias])
    return [{alias: row[alias] for alias in plan.aliases} for row in rows]


def _fill_empty_periods(rows: list[GroupRow], date: DateGroup, plan: AggregationPlan) -> list[GroupRow]:
    """Add a row for each period of a dense date group that has none.

    These are all the values of a date's part, such as the weekdays, or else the periods from the first row to
    the last.
    """
    found = {row[date.alias] for row in rows} - {None}
    if part := PARTS.get(date.periods.unit):
        wanted = range(len(part))
    else:
        wanted = range(min(found, default=0), max(found, default=-1) + 1)
    plan.fetch_limit.check(len(wanted))
    if len(wanted) > MAX_PERIODS:
        message = f"it would fill {len(wanted)} periods, above {MAX_PERIODS}: use a longer unit"
        raise InvalidQuery.at(f"{date.at}.dense", "residual-groups-exceeded", message)
    empty = (period for period in wanted if period not in found and date.periods.exists(period))
    return rows + [{date.alias: period, **plan.empty} for period in empty]
