"""The order of work: groups, derived metrics, `having`, `sort`, `limit`."""

from functools import cache
from typing import Any

from wowquery.gateway.aggregation.dense import filled
from wowquery.gateway.aggregation.fetching import fetch
from wowquery.gateway.aggregation.ordering import ordered
from wowquery.gateway.aggregation.windows import derive
from wowquery.ir.statements import Bindings
from wowquery.planning.aggregation.plan import AggregationPlan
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
    rows = ordered(rows, plan.sort)[: plan.cut]
    plan.answered.check(len(rows))
    keys: dict[str, Presenter] = {alias: cache(numbering.key) for alias, numbering in numberings.items()}
    for alias, present in {**plan.presenters, **keys}.items():
        for row in rows:
            if row[alias] is not None:
                row[alias] = present(row[alias])
    return [{alias: row[alias] for alias in plan.aliases} for row in rows]
