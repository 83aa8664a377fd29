from decimal import Decimal

import pytest

from tests.gateway.aggregation.sales import SALES, S, Sale, aggregated, selling
from wowquery import F, InvalidQuery


def squares(count):
    """Metrics that each multiply the one before by itself."""
    earlier = [F.metric_ref(f"m{number}") for number in range(count)]
    return [(each * each).derived(f"m{number}") for number, each in enumerate(earlier, 1)]


@pytest.mark.parametrize("price", ["3", "10", "0.1", "1.1"])
async def test_repeated_products_are_refused_before_they_grow(price):
    with pytest.raises(InvalidQuery, match="more than 1000 digits") as caught:
        await aggregated([Sale(price=Decimal(price))], metrics=[S.price.sum("m0"), *squares(63)])
    assert caught.value.violations[0].code == "too-many-digits"


async def test_a_result_may_have_1000_digits_on_either_side_of_the_point():
    large, fine = Sale(price=Decimal("1E+999")), Sale(price=Decimal("1E-999"))
    assert await aggregated([large], metrics=[(S.price + 1).sum("n")]) == [(10**999 + 1,)]
    assert await aggregated([fine], metrics=[(S.price + 1).sum("n")]) == [(Decimal(f"1.{'0' * 998}1"),)]
    for sale, formula in (
        (large, S.price * 10),
        (large, S.price + 0.1),
        (fine, S.price + 10),
        (fine, S.price * 0.1),
    ):
        with pytest.raises(InvalidQuery, match="more than 1000 digits"):
            await aggregated([sale], metrics=[formula.sum("n")])


async def test_a_constant_with_too_many_digits_is_refused_at_its_place():
    fine = Decimal("1E-6000")
    with pytest.raises(InvalidQuery) as caught:
        await aggregated([], metrics=[(S.price + fine).sum("n"), (fine * F.metric_ref("n")).derived("m")])
    assert [(each.path, each.code) for each in caught.value.violations] == [
        ("metrics[0].expression.right.value", "too-many-digits"),
        ("metrics[1].expression.left.value", "too-many-digits"),
    ]


async def test_json_has_the_digits_and_the_types_that_python_has():
    sales = [
        Sale(price=Decimal("1E+2"), units=2**63 - 1),
        Sale("far", price=Decimal("1E+6000")),
        Sale("far", price=Decimal(1)),
    ]
    metrics = [S.price.sum("sum"), (S.units * 4).sum("whole"), (S.units * 0.1).sum("tenth")]
    async with selling(sales) as plane:
        reader = plane.api.trusted().snapshots(SALES)
        rows = await reader.query({"kind": "aggregate", "groupBy": [S.shop.terms()], "metrics": metrics})
        assert repr(rows) == repr(await reader.aggregate(group_by=[S.shop.terms()], metrics=metrics))
    assert [str(each) for each in rows[0].values()] == [
        "None",
        "100.00",
        "36893488147419103228",
        "922337203685477580.70",
    ]
