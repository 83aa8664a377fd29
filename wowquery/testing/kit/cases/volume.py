"""The kit's tests of more records than a server's default window, page or bucket limit."""

import asyncio
from typing import Any

from wowquery import Commit, Count, F
from wowquery.testing.kit.harness import Harness, Refused, case, outcome
from wowquery.testing.kit.orders import Paid, Placed, orders
from wowquery.testing.kit.tables import ids, tuples

S = F.state
_MANY = 10_001
_IDS = [f"{number:05}" for number in range(_MANY)]
_SLOW = F.any(*(S.note.contains(f"no such text {index}", ignore_case=True) for index in range(100)))


class VolumeCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_many_records_are_never_cut_short_and_slow_scans_stop(self, harness: Harness) -> None:
        harness.isolate()
        plane = await harness.plane(orders)
        commits = (Commit(id, [Placed(int(id), f"note {id}")], tenant=harness.tenant) for id in _IDS)
        await plane.append_all(orders, commits)
        mine = harness.reader(plane).snapshots(orders)
        await _limits(harness, mine)
        await _beyond_the_budget(
            harness, harness.current(plane.api.trusted(tenant=harness.tenant).unbounded())
        )
        await _bounded_totals(harness)
        await _interruptions(harness)
        assert len(await mine.list(S.status == "PAID")) == 1


async def _limits(harness: Harness, mine: Any) -> None:
    await harness.expect("101 matches", ids(mine.list(S.total < 101)), _IDS[:101])
    await harness.expect("1,001 matches", mine.list(S.total < 1001), Refused("size-out-of-range"))
    await harness.expect("count", mine.count(), _MANY)
    await harness.expect("count up to", mine.count_up_to(10_000), Count(10_000, False))
    page = await mine.paged(sort=[S.total.desc()], page=100, size=100)
    assert (page.total, page.exact, page.items[-1].aggregate_id) == (_MANY, True, _IDS[1])
    for sort, expected in (([], _IDS), ([S.note.desc()], _IDS[::-1])):
        assert [row.aggregate_id async for row in mine.stream(sort=sort)] == expected
    metrics = [S.total.sum(), S.total.distinct_count(), S.total.percentile(99), S.note.last()]
    figures = [(50_005_000, _MANY, 9900, "note 10000")]
    await harness.expect("metrics", tuples(mine.aggregate(metrics=metrics)), figures)


async def _beyond_the_budget(harness: Harness, unbounded: Any) -> None:
    everything = unbounded.snapshots(orders)
    await harness.expect("every record", ids(everything.list()), _IDS)
    grouped = {"group_by": [S.note.terms()], "metrics": [S.total.sum("sum")]}
    assert len(await everything.aggregate(**grouped)) == _MANY
    top = everything.aggregate(**grouped, sort=[F.metric_ref("sum").desc()], limit=1)
    await harness.expect("the top group", tuples(top), [("note 10000", 10_000)])


async def _bounded_totals(harness: Harness) -> None:
    plane = await harness.plane(orders, query={"budgets": {"in-process": {"count-limit": 10_000}}})
    mine = harness.reader(plane).snapshots(orders)
    for filter, expected in ((F.match_all(), (10_000, False)), (S.total > 0, (10_000, True))):
        page = await mine.paged(filter, total="bounded")
        assert (page.total, page.exact) == expected


async def _interruptions(harness: Harness) -> None:
    """Timeouts and cancellation, with one permit: a query that is not wholly stopped blocks the next."""
    hasty = {"max-concurrent": 1, "budgets": {"in-process": {"timeout": "2ms"}}}
    plane = await harness.plane(orders, query=hasty)
    trusted = plane.api.trusted(tenant=harness.tenant)
    budgeted, unbounded = trusted.snapshots(orders), trusted.unbounded().snapshots(orders)
    for slow in (budgeted.list(_SLOW), budgeted.count(_SLOW), budgeted.aggregate(_SLOW, metrics=[F.count()])):
        assert await outcome(slow) == Refused("wow.query.timeout")
    abandoned = asyncio.create_task(unbounded.paged(_SLOW))
    await asyncio.sleep(0.002)
    abandoned.cancel()
    await asyncio.wait([abandoned])
    assert abandoned.cancelled()
    await plane.append(orders, _IDS[0], [Paid()], tenant=harness.tenant)
    assert await unbounded.count() == _MANY
