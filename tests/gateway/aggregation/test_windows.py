from datetime import date
from decimal import Decimal

import pytest

from tests.gateway.aggregation.sales import NOW, Line, S, Sale, Sold, aggregated, millis, model, selling, utc
from wowquery import Caller, F

n = F.metric_ref("n")
UNITS, MONTH, SHOP = S.units.sum("n"), S.at.date_histogram("month"), S.shop.terms()
BEFORE = n.previous("month").derived("before")
JANUARY, FEBRUARY, MARCH = (millis(f"2025-0{month}-01") for month in (1, 2, 3))
QUARTER = [
    Sale(shop=shop, units=units, at=utc(day), day=date.fromisoformat(day), lines=[Line(at=utc(day))] * units)
    for shop, units, day in [
        ("a", 10, "2025-01-05"),
        ("b", 20, "2025-01-25"),
        ("a", 45, "2025-02-10"),
        ("a", 7, "2025-03-01"),
        ("b", 7, "2025-03-31"),
    ]
]


async def column(figure, values, field="units"):
    sales = [Sale(shop=f"s{index}", **{field: value}) for index, value in enumerate(values)]
    rows = await aggregated(sales, group_by=[SHOP], metrics=[S[field].sum("n"), figure.derived("figure")])
    return [row[-1] for row in rows]


@pytest.mark.parametrize(
    ("figure", "expected"),
    [
        (n.total(), [12] * 5),
        (n.rank(), [None, 1, 1, None, 2]),
        (n.rank(direction="asc"), [None, 2, 2, None, 1]),
        (n.running("shop"), [None, 5, 10, 10, 12]),
        (n.running(F.shop.desc()), [12, 12, 7, 2, 2]),
        (n.running(n.desc()), [12, 5, 10, 12, 12]),
        (n.running("shop", frame=1), [None, 5, 5, None, 2]),
        (n.running("shop", function="avg", frame=3), [None, 5, 5, 5, 3.5]),
        (n / (n - 5), [None, None, None, None, -2 / 3]),
        (n / 1e-308, [None] * 5),
    ],
)
async def test_derived_metrics_skip_nulls(figure, expected):
    assert await column(figure, [None, 5, 5, None, 2]) == expected


async def test_window_sums_are_exact():
    large, tiny = Decimal("9" * 34), Decimal("1E-30")
    assert await column(n.total(), [large, tiny], "price") == [Decimal(f"{large}.{'0' * 29}1")] * 2
    assert await column(n.running("shop"), [2**63 - 1, 2]) == [2**63 - 1, 2**63 + 1]
    assert await column(n.running("shop", frame=1), [1e30, 0.1], "weight") == [1e30, 0.1]


async def test_within_partitions_the_rows():
    metrics = [
        UNITS,
        n.total(within=["month"]).derived("all"),
        n.running("month", within=["shop"]).derived("so_far"),
    ]
    assert await aggregated(QUARTER, group_by=[SHOP, MONTH], metrics=metrics) == [
        ("a", JANUARY, 10, 30, 10),
        ("a", FEBRUARY, 45, 45, 55),
        ("a", MARCH, 7, 14, 62),
        ("b", JANUARY, 20, 30, 20),
        ("b", MARCH, 7, 14, 27),
    ]


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        (None, [(JANUARY, 30, None), (FEBRUARY, 45, 30), (MARCH, 14, 45)]),
        (S.at.last_month(), [(FEBRUARY, 45, 30)]),
        (S.at == utc("2025-02-10"), [(FEBRUARY, 45, 30)]),
        (S.at > utc("2025-01-31T23:59:59"), [(FEBRUARY, 45, 30), (MARCH, 14, 45)]),
        (S.at.between(utc("2025-01-20"), NOW), [(JANUARY, 20, None), (FEBRUARY, 45, 30), (MARCH, 7, 45)]),
        (S.at.last_month() & (S.shop == "a"), [(FEBRUARY, 45, 10)]),
    ],
)
async def test_previous_sees_whole_periods_that_the_filter_leaves_out(filter, expected):
    assert await aggregated(QUARTER, filter, group_by=[MONTH], metrics=[UNITS, BEFORE]) == expected


async def test_previous_goes_by_periods_and_not_by_rows():
    found = await aggregated(QUARTER, S.at.this_month(), group_by=[SHOP, MONTH], metrics=[UNITS, BEFORE])
    assert found == [("a", MARCH, 7, 45), ("b", MARCH, 7, None)]


async def test_shifts_add_up_and_other_windows_see_only_the_answer():
    metrics = [
        UNITS,
        BEFORE,
        F.metric_ref("before").previous("month").derived("twice"),
        n.total().derived("all"),
    ]
    found = await aggregated(
        QUARTER, S.day >= date(2025, 3, 1), group_by=[S.day.date_histogram("month")], metrics=metrics
    )
    assert found == [(MARCH, 14, 45, 30, 14)]


async def test_previous_widens_the_filter_of_the_elements():
    query = {"group_by": [F.at.date_histogram("month")], "metrics": [F.count("n"), BEFORE]}
    found = await aggregated(QUARTER, elements=[S.lines.elements(F.at.last_month())], **query)
    assert found == [(FEBRUARY, 45, 30)]


@pytest.mark.parametrize("unit", ["second", "month"])
async def test_a_shift_beyond_all_time_gives_null(unit):
    metrics = [UNITS, n.previous("period", shift=2**62).derived("before")]
    found = await aggregated(
        QUARTER, S.at.last_month(), group_by=[S.at.date_histogram(unit, "period")], metrics=metrics
    )
    assert [row[1:] for row in found] == [(45, None)]


async def test_previous_never_widens_the_scope():
    since = utc("2025-01-20")
    guarded = model(policy=lambda caller: S.at >= since)
    async with selling(QUARTER, guarded) as plane:
        await plane.append(guarded, "x", [Sold(Sale(units=1000, at=utc("2025-01-26")))], tenant="other")
        sales = plane.api.of(Caller(tenant="t")).snapshots(guarded)
        for filter in (S.at.last_month(), S.at.between(since, utc("2025-02-28"))):
            rows = await sales.aggregate(filter, group_by=[MONTH], metrics=[UNITS, BEFORE])
            assert rows[-1] == {"month": FEBRUARY, "n": 45, "before": 20}


@pytest.mark.parametrize(
    ("metric", "having", "shops"),
    [
        (S.price.sum("n"), n == 0.3, "a"),
        (S.price.avg("n"), n == Decimal("0.15"), "a"),
        (S.price.sum("n"), n != 0.3, "b"),
        (S.price.sum("n"), n.is_null() | n.in_([7]), "bc"),
        (S.price.sum("n"), n.is_not_null() & n.between(0, 1), "a"),
        (S.units.sum("n"), n > 2**63, "a"),
        (S.at.max("n"), n >= "2025-03-12T01:00+01:00", "b"),
        (S.shop.any("n"), n < "b", "a"),
    ],
)
async def test_having_compares_in_the_metric_s_own_type(metric, having, shops):
    sales = [Sale("a", 2**63 - 1, Decimal(price)) for price in ("0.1", "0.2")]
    sales += [Sale("b", 1, Decimal("7.0"), at=NOW), Sale("c")]
    rows = await aggregated(sales, group_by=[SHOP], metrics=[metric], having=having)
    assert "".join(row[0] for row in rows) == shops


async def test_values_come_back_in_their_field_s_type():
    sale = Sale(units=-7, price=Decimal("2.50"), weight=0.35, at=NOW, day=NOW.date())
    groups = [S.units.histogram(5), S.price.histogram(1), S.weight.histogram(0.1), S.day.terms()]
    (row,) = await aggregated(
        [sale], group_by=groups, metrics=[S.at.min(), F.last_event_time.max(), S.price.avg()]
    )
    assert repr(row) == repr((-10, Decimal("2.00"), 0.3, NOW.date(), NOW, millis("2025-03-12"), 2.5))
