"""Measures a sum of floats for each key, over nearly all of the largest tenant, against plain SQL."""

from collections import Counter
from collections.abc import AsyncIterator
from random import Random
from typing import Any

import asyncpg

from benchmarks.data import LoadedData, warmed
from benchmarks.peers.tables import member
from benchmarks.reads import WowqueryReads, plane_on
from benchmarks.results import Result, faster
from benchmarks.rows.family import BenchContext, Family
from benchmarks.stores import Postgres
from benchmarks.timing import Medians, race, timed
from wowquery import F


def _rounded(rows: list[Any]) -> dict[str, float]:
    # Amounts have three places at most, so this drops only what the order of adding changes.
    return {row["key"]: round(row["sum"], 3) for row in rows}


async def _race(data: LoadedData, tenant: str, seconds: float) -> Medians:
    workload, chance = data.workload, Random(1)
    key, amount = F[f"state.{workload.key}"], F[f"state.{workload.amount}"]
    key_sql, amount_sql = (
        member("postgresql", workload.key, str).sql,
        member("postgresql", workload.amount, float).sql,
    )
    statement = f"""
        SELECT {key_sql} AS key, sum({amount_sql}) FROM aggregates
        WHERE tenant_id = $1 AND {amount_sql} >= $2 GROUP BY 1
    """
    async with plane_on(data.url, workload.model) as plane, asyncpg.create_pool(data.url, min_size=1) as pool:
        product = WowqueryReads(plane, workload)

        def ours(least: float) -> Any:
            reader = product.reader(tenant)
            return reader.aggregate(amount >= least, group_by=[key.terms("key")], metrics=[amount.sum("sum")])

        theirs = timed(lambda least: pool.fetch(statement, tenant, least), _rounded)
        return await race(timed(ours, _rounded), theirs, iter(chance.random, None), seconds, turn=2)


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    for data in warmed(bench.data):
        sizes = sum((Counter({group.tenant: len(group.values)}) for group in data.groups), Counter[str]())
        [(tenant, size)] = sizes.most_common(1)
        figures = await _race(data, tenant, bench.seconds)
        yield Result(f"A tenant of {size:,}", bench.store.name, str(data), figures, faster(4))


GROUPED = Family("A grouped sum", ("wowquery", "SQL over `jsonb`"), _measure, (Postgres.name,))
