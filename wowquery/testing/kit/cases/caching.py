"""The kit's tests of cached answers and live queries, which must always equal what the rows say."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from itertools import islice
from typing import Any, ClassVar

from wowquery import Commit, F, QueryPlane
from wowquery.testing.kit.harness import Harness, case, unique
from wowquery.testing.kit.ledger import Assigned, Charged, bills, random_steps, refunds, statements, take_step

_BY_TOTAL = {"group_by": [F.state.total.terms("total")], "metrics": [F.count("rows")]}
_MOST_SECONDS = 60


async def _summary(reader: Any) -> tuple[int, dict[int, int]]:
    """How many rows there are, and how many have each total, by two queries that may be cached."""
    return await reader.count(), {it["total"]: it["rows"] for it in await reader.aggregate(**_BY_TOTAL)}


async def _summary_of_rows(reader: Any) -> tuple[int, dict[int, int]]:
    """The same from a list, which is never cached."""
    rows = await reader.list()
    return len(rows), dict(Counter(it.state.total for it in rows))


async def _catch_up(answers: AsyncIterator[Any], latest: object, expected: object) -> object:
    """Take a live query's answers until it has the expected one."""
    async with asyncio.timeout(_MOST_SECONDS):
        while latest != expected:
            latest = await anext(answers)
    return latest


class CachingCases:
    """The tests that this module adds to `StoreContract`."""

    caching_steps: ClassVar[int] = 12
    """How many random writes the cached answers are checked after."""
    caching_seed: ClassVar[int] = 2

    @case
    async def test_cached_and_live_answers_outlast_other_tenants_writes_and_no_others(
        self, harness: Harness
    ) -> None:
        planes: list[QueryPlane] = [await harness.plane(bills, refunds, statements) for _ in range(2)]
        tenant, other, cache = harness.tenant, f"é\0'{unique()}", planes[0].container.count_cache()
        assert cache is not None
        readers = [planes[0].api.trusted(tenant=tenant).strong().snapshots(it) for it in (bills, statements)]
        for writer, written in (0, tenant), (1, other), (0, other):
            await planes[writer].append(bills, "0", [Assigned(("a",)), Charged(1)], tenant=written)
            assert [await _summary(each) for each in readers] == [(1, {1: 1})] * 2
            assert cache.misses == 4

        listed = {"kind": "list", "sort": [{"field": "aggregateId"}]}
        live = [each.watch(listed) for each in readers]
        for each in live:
            harness.exits.push_async_callback(each.aclose)
        latest = [await anext(each) for each in live]
        steps = random_steps(self.caching_seed, (tenant, other), documents=2, erasures=0.1)
        for number, step in enumerate(islice(steps, self.caching_steps), 1):
            await take_step(planes[number % 3 % 2], step)
            if number % 20 == 10:
                await planes[number // 20 % 2].rebuild(bills if number % 3 else statements)
            if number % 4 == 1:
                # So that one gap has several writes, of both processes.
                await planes[1].append_all(bills, [Commit("0", [Charged(number)], tenant=other)])
                continue
            for index, reader in enumerate(readers):
                await harness.expect((number, step), _summary(reader), await _summary_of_rows(reader))
                if number % 4 == 0:
                    latest[index] = await _catch_up(live[index], latest[index], await reader.query(listed))
