import pytest

from tests.gateway.aggregation.sales import SALES, S, Sale, aggregated, selling, utc
from wowquery import F
from wowquery.errors import InvalidQuery, TooManyGroups

SHOPS = [Sale(shop=f"s{number:02}", units=number % 10) for number in range(30)]
BY_SHOP = {"group_by": [S.shop.terms()], "metrics": [S.units.sum("n")]}
n = F.metric_ref("n")
TOP = {"sort": [n.desc()], "limit": 2}
FEW = {"max-residual-groups": 29}


async def test_the_store_finds_the_top_of_more_groups_than_the_core_may_hold():
    metrics = [S.units.sum("n"), S.units.avg(), (n * 2).derived("twice")]
    found = await aggregated(SHOPS, budget=FEW, **BY_SHOP | TOP | {"metrics": metrics})
    assert found == [("s09", 9, 9, 18), ("s19", 9, 9, 18)]


@pytest.mark.parametrize(
    "residual",
    [
        {"having": n > 0},
        {"metrics": [S.units.avg("n")]},
        {"metrics": [S.units.sum("m"), F.metric_ref("m").derived("n")]},
        {"metrics": [S.units.sum("n"), n.rank().derived("rank")]},
    ],
)
async def test_work_on_every_group_is_held_to_the_budget(residual):
    query = BY_SHOP | TOP | residual
    with pytest.raises(InvalidQuery, match=r"more than 29.*in-process.max-residual-groups") as caught:
        await aggregated(SHOPS, budget=FEW, **query)
    assert caught.value.violations[0].code == "residual-groups-exceeded"
    found = await aggregated(SHOPS, budget={"max-residual-groups": 30}, **query)
    assert [row[:2] for row in found] == [("s09", 9), ("s19", 9)]


@pytest.mark.parametrize("query", [{"limit": 29}, {}, {"sort": [n.desc()]}, {"having": n >= 0}])
async def test_an_answer_is_cut_only_by_a_sort_with_a_limit(query):
    with pytest.raises(TooManyGroups, match="more than 29"):
        await aggregated(SHOPS, budget={"max-list-size": 29}, **BY_SHOP | query)


async def test_groups_are_counted_after_having():
    assert len(await aggregated(SHOPS, **BY_SHOP, having=n == 9, limit=3)) == 3


async def test_a_budget_below_the_default_limit_does_not_refuse_a_small_answer():
    async with selling(SHOPS, **{"max-list-size": 10}) as plane:
        document = {"kind": "aggregate", "groupBy": [S.units.terms()], "metrics": [F.count()]}
        assert len(await plane.api.trusted().snapshots(SALES).query(document)) == 10


@pytest.mark.parametrize("budget", [{}, {"max-residual-groups": 0, "max-list-size": 0}])
async def test_a_dense_range_too_long_to_fill_is_refused(budget):
    ends = [Sale(at=utc("0001-01-01")), Sale(at=utc("9999-12-31"))]
    with pytest.raises(InvalidQuery) as caught:
        await aggregated(ends, budget=budget, group_by=[S.at.date_histogram("second", dense=True)])
    assert caught.value.violations[0].code == "residual-groups-exceeded"
