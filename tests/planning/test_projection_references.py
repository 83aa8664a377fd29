"""References to a projection's rows, and from them."""

from dataclasses import dataclass
from typing import Annotated

import pytest

from wowquery import AggregateType, Caller, F, InvalidQuery, Projection, Ref, Sensitive
from wowquery.testing import memory_plane


@dataclass(frozen=True)
class Sale:
    seller_id: Annotated[str, Ref("fair.takings")]
    total: int
    tipster_id: Annotated[str, Sensitive()] = "1"


@dataclass(frozen=True)
class Takings:
    total: int
    last_sale_id: Annotated[str, Ref("fair.sale")]
    tipster_id: Annotated[str, Ref("fair.sale")]


def add_sale(row, sale, source):
    return Takings((row.total if row else 0) + sale.total, source.aggregate_id, sale.tipster_id)


sales = AggregateType("fair.sale", state=Sale, events=[Sale], evolve=lambda _, event: event)
takings = Projection(
    "fair.takings",
    state=Takings,
    sources=[sales],
    key=lambda sale, _: sale.seller_id,
    evolve=add_sale,
    policy=lambda caller: F.state.total < 100,
)
TAKINGS = F.refs.seller.state.total


@pytest.fixture
async def plane():
    async with memory_plane([sales, takings]) as plane:
        for id, sale in enumerate([Sale("ann", 5), Sale("ann", 6), Sale("bob", 9), Sale("cy", 100)], 1):
            await plane.append(sales, id, [sale])
        yield plane


def ids(rows):
    return "".join(row.aggregate_id for row in rows)


async def test_a_projection_is_a_target_under_its_own_policy(plane):
    mine = plane.api.of(Caller()).snapshots(sales)
    rows = await mine.list(sort=[TAKINGS.asc()], include=["seller"])
    assert ids(rows) == "4312"
    assert [(it := row.refs["seller"]) and it.state.total for row in rows] == [None, 9, 11, 11]
    assert ids(await mine.list(F.referrers(takings, "last_sale").any())) == "23"


async def test_a_join_follows_a_projection_through_appends_and_erasures(plane):
    mine, sort = plane.api.of(Caller()).snapshots(sales), [TAKINGS.asc()]
    cursor = (await mine.cursor(sort=sort, size=1)).next_cursor
    assert await mine.count(TAKINGS > 10) == 2
    await plane.append(sales, 5, [Sale("bob", 3)])
    assert await mine.count(TAKINGS > 10) == 4
    assert ids((await mine.cursor(sort=sort, cursor=cursor)).items) == "1235"
    await plane.erase(sales, 3)
    assert ids((await mine.cursor(sort=sort, cursor=cursor)).items) == "512"


async def test_an_id_that_is_sensitive_in_a_source_is_not_followed_from_the_projection(plane):
    mine = plane.api.of(Caller()).snapshots(takings)
    assert ids(await mine.list(F.refs.last_sale.state.total == 6)) == "ann"
    for query in ({"filter": F.refs.tipster.any()}, {"include": ["tipster"]}):
        with pytest.raises(InvalidQuery, match="tipster_id is sensitive"):
            await mine.list(**query)
