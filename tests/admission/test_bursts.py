"""With no limits set, a burst of quick queries is served and a flood of slow ones is shed."""

import asyncio
import time

import pytest

from tests.admission.test_permits import settle, started
from tests.http.shop import by_header, client_of
from tests.planes import plane_for
from wowquery import Busy, Caller
from wowquery.admission import permits
from wowquery.admission.permits import PermitLimits, Permits
from wowquery.testing.kit.orders import Placed, orders


def by_default(bound=4, max_wait=None):
    return Permits(PermitLimits(bound, max_wait, None, "it", "wow.query"))


async def target(pool, seconds, count=200):
    """How many of some queries at once are served."""

    async def query():
        async with pool.take():
            await asyncio.sleep(seconds)

    outcomes = await asyncio.gather(*(query() for _ in range(count)), return_exceptions=True)
    assert {type(each) for each in outcomes if each} <= {Busy}
    assert (pool.running, pool.queued) == (0, 0)
    return outcomes.count(None)


async def test_a_burst_of_quick_queries_outlasts_the_default_wait():
    assert await target(by_default(), 0.01) == 200


async def test_a_wait_that_is_set_is_kept_to():
    assert await target(by_default(max_wait=permits.DEFAULT_WAIT), 0.01) <= 84


async def test_a_burst_ends(monkeypatch):
    monkeypatch.setattr(permits, "LONGEST_BURST_SECONDS", 0.3)
    assert await target(by_default(), 0.01, 1000) < 500


async def test_time_for_which_the_loop_is_busy_refuses_nobody():
    queries = await started(by_default(), 200)
    time.sleep(0.25)
    await asyncio.sleep(0.02)
    assert await queries.finish_all() == [None] * 200


async def test_a_flood_of_slow_queries_is_shed_and_then_refused_at_once():
    queries = await started(by_default(), 200)
    async with asyncio.timeout(2):
        await asyncio.wait(queries.tasks[4:])
    queries.start(200)
    await settle()
    assert 16 <= queries.permits.queued < 30
    assert "will take more than 200 ms" in str(queries.tasks[-1].exception())
    await queries.finish_all()
    assert await target(queries.permits, 0.001) == 200


async def test_the_queue_has_an_end(monkeypatch):
    monkeypatch.setattr(permits, "MAX_QUEUED", 50)
    assert await target(by_default(), 0) == 54


@pytest.mark.parametrize(
    "store", ["sqlite", *(pytest.param(name, marks=pytest.mark.server) for name in ("postgres", "mongo"))]
)
async def test_an_idle_store_with_a_cold_pool_serves_200_reads_at_once(store, request):
    stores = {"main": {"url": request.getfixturevalue(f"{store}_url")}}
    async with plane_for([orders], stores=stores) as plane:
        await plane.append(orders, 1, [Placed(7)], tenant="acme")
        reader = plane.api.of(Caller(tenant="acme")).snapshots(orders)
        rows = await asyncio.gather(*(reader.get(1) for _ in range(200)))
    async with plane_for([orders], stores=stores) as plane, client_of(plane.asgi(caller=by_header)) as client:
        responses = await asyncio.gather(*(client.get("/kit/order/1/state") for _ in range(200)))
    assert {row.state.total for row in rows} == {each.json()["state"]["total"] for each in responses} == {7}
