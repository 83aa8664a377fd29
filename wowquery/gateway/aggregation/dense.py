"""Fills the empty periods of a dense group."""

from wowquery.errors import InvalidQuery
from wowquery.planning.aggregation.periods import PARTS
from wowquery.planning.aggregation.plan import AggregationPlan, DateGroup, Row

# Holds with no budget too, and is less than the hours in `LONGEST_SPAN`: so none lies between two spans.
MOST_PERIODS = 400_000


def filled(rows: list[Row], date: DateGroup, plan: AggregationPlan) -> list[Row]:
    """Every part of a date, or every period from the first with a row to the last."""
    found = {row[date.alias] for row in rows} - {None}
    if part := PARTS.get(date.periods.unit):
        wanted = range(len(part))
    else:
        wanted = range(min(found, default=0), max(found, default=-1) + 1)
    plan.fetched.check(len(wanted))
    if len(wanted) > MOST_PERIODS:
        message = f"it would fill {len(wanted)} periods, above {MOST_PERIODS}: use a longer unit"
        raise InvalidQuery.at(f"{date.at}.dense", "residual-groups-exceeded", message)
    empty = (period for period in wanted if period not in found and date.periods.exists(period))
    return rows + [{date.alias: period, **plan.empty} for period in empty]
