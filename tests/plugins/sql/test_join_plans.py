"""The work of a join, as a share of that of reading a tenant's orders."""

import pytest

from tests.plugins.linked import CUSTOMER, Customer, Order, customers, orders, plane_on, save
from tests.plugins.sql.meter import Meter
from tests.plugins.sql.shop import execute, snapshots
from wowquery import Caller, F

ORDERS, CUSTOMERS = 10_000, 200
S = F.state


@pytest.fixture
async def meter(url):
    async with plane_on(url) as plane:
        await save(plane, customers, {str(n): Customer(f"n{n}", f"c{n}") for n in range(CUSTOMERS)})
        named = {f"{n:05}": (n, n % CUSTOMERS) for n in range(ORDERS)}
        states = {
            id: Order(str(it), n, agent_id=it, total=n, watcher_ids=[str(it)])
            for id, (n, it) in named.items()
        }
        await save(plane, orders, states)
        if not url.startswith("sqlite"):
            execute(url, "VACUUM ANALYZE")
        yield Meter(url, plane)


async def test_a_page_through_a_reference_reads_few_rows_and_a_total_reads_each_once(meter):
    mine, everyones = snapshots(meter.plane), meter.plane.api.trusted().snapshots(orders)
    targets, back = (
        meter.plane.api.of(Caller(tenant="acme")).snapshots(customers),
        F.referrers(orders, "customer"),
    )
    for reader, filter, sort in [
        (mine, None, [CUSTOMER.name.asc()]),
        (mine, None, [F.refs.agent.state.name.desc()]),
        (mine, None, [CUSTOMER.city.asc()]),
        (everyones, None, [CUSTOMER.name.asc()]),
        (mine, S.rank < 10, [CUSTOMER.name.asc()]),
        (mine, (S.status == "OPEN") & (S.total < 3), [CUSTOMER.name.asc()]),
        (mine, CUSTOMER.name == "n7", [S.rank.desc()]),
        (mine, CUSTOMER.name > "n1", [S.rank.desc()]),
        (mine, F.refs.watchers.any(S.name == "n7"), []),
        (targets, back.any(S.rank == 7), []),
        (targets, back.any(), [S.name.asc()]),
    ]:
        # The first run of a sort by a target looks for the ids that name none.
        assert await reader.list(filter, sort=sort, limit=5)
        assert await meter.share(reader.list(filter, sort=sort, limit=5)) < 0.25, (filter, sort)
    assert await meter.share(mine.count(CUSTOMER.city > "c1")) < 10
    assert await meter.share(targets.count(~back.any(S.weight < 0))) < 10
    sorted_by = [{"kind": "list", "sort": [field.asc()]} for field in (CUSTOMER.name, CUSTOMER.city)]
    assert [(await mine.explain(query)).scans for query in sorted_by] == [False, True]
