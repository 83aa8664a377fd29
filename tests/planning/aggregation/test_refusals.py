from decimal import Decimal
from functools import reduce

import pytest

from tests.gateway.aggregation.sales import NOW, S, aggregated
from wowquery import F
from wowquery.errors import InvalidQuery

COUNT, MONTH, SHOP = F.count("n"), S.at.date_histogram("month"), S.shop.terms()
LINES = [S.lines.elements()]
n = F.metric_ref("n")
BEFORE = {"group_by": [MONTH], "metrics": [COUNT, n.previous("month").derived("before")]}


def group(*groups):
    return {"group_by": groups}


def metric(*metrics):
    return {"metrics": metrics}


def derived(figure):
    return {"group_by": [MONTH, SHOP], "metrics": [COUNT, S.at.min("first"), figure.derived("d")]}


async def faults(query):
    with pytest.raises(InvalidQuery) as caught:
        await aggregated([], **query)
    return [(violation.path, violation.code) for violation in caught.value.violations]


@pytest.mark.parametrize(
    ("query", "path", "code"),
    [
        (group(S.shops.terms()), "groupBy[0].field", "unknown-field"),
        (group(S.lines.sku.terms()), "groupBy[0].field", "element-scope-required"),
        (group(S.lines.terms()), "groupBy[0].field", "value-mismatch"),
        (group(S.units.terms(missing_key="none")), "groupBy[0].missingKey", "value-mismatch"),
        (group(S.shop.histogram(1)), "groupBy[0].field", "value-mismatch"),
        (group(S.price.histogram(Decimal("1E-999"))), "groupBy[0].interval", "size-out-of-range"),
        (group(S.units.date_histogram("day")), "groupBy[0].field", "value-mismatch"),
        (group(S.day.date_part("hour-of-day")), "groupBy[0].field", "value-mismatch"),
        (group(SHOP, S.at.date_histogram("day", dense=True)), "groupBy[1].dense", "unsupported-capability"),
        (group(*(S.shop.terms(f"g{index}") for index in range(33))), "groupBy", "size-out-of-range"),
        (group(S.shop.terms("count")), "metrics[0].alias", "value-mismatch"),
        (group(SHOP) | {"elements": LINES}, "groupBy[0].field", "unknown-field"),
        ({"elements": [S.shop.elements()]}, "elements[0].path", "value-mismatch"),
        ({"elements": LINES * 6}, "elements", "size-out-of-range"),
        (metric(S.shop.sum()), "metrics[0].expression.field", "value-mismatch"),
        (metric(S.at.avg()), "metrics[0].expression.field", "value-mismatch"),
        (metric(S.tags.distinct_count()), "metrics[0].expression.field", "value-mismatch"),
        (metric((S.shop + 1).sum("n")), "metrics[0].expression.left.field", "value-mismatch"),
        (metric(S.units.percentile(Decimal("1E-99"), "p")), "metrics[0].percentile", "size-out-of-range"),
        (metric(F.count(filter=S.units == "x")), "metrics[0].filter.value", "value-mismatch"),
        (metric(n.derived("d"), COUNT), "metrics[0].expression.metric", "unknown-field"),
        (derived(F.metric_ref("first") + 1), "metrics[2].expression.left.metric", "value-mismatch"),
        (derived(n + 10**350), "metrics[2].expression.right.value", "value-mismatch"),
        (derived(n.total(within=["n"])), "metrics[2].expression.within", "unknown-field"),
        (derived(n.running("d")), "metrics[2].expression.order.field", "unknown-field"),
        (derived(n.previous("shop")), "metrics[2].expression.along", "unknown-field"),
        (derived(n.previous("month", within=["month"])), "metrics[2].expression.within", "value-mismatch"),
        (
            BEFORE | group(MONTH, S.at.date_histogram("day")),
            "metrics[1].expression.along",
            "unsupported-capability",
        ),
        (BEFORE | {"filter": S.at.today() | (S.shop == "a")}, "filter", "unsupported-capability"),
        (BEFORE | {"filter": (S.at < NOW) & (S.at != NOW)}, "filter", "unsupported-capability"),
        (
            BEFORE
            | group(F.at.date_histogram("month"))
            | {"elements": LINES, "filter": S.lines.element_match(F.at < NOW)},
            "filter",
            "unsupported-capability",
        ),
        ({"having": n > 1}, "having.metric", "unknown-field"),
        (metric(COUNT) | {"having": n > "many"}, "having.value", "value-mismatch"),
        (metric(COUNT) | {"having": n.in_(range(1001))}, "having.values", "filter-too-large"),
        ({"sort": [S.shop.asc()]}, "sort[0].field", "unknown-field"),
        ({"limit": 0}, "limit", "size-out-of-range"),
        ({"limit": 1001}, "limit", "size-out-of-range"),
    ],
)
async def test_a_fault_has_its_path_and_code(query, path, code):
    assert await faults(query) == [(path, code)]


@pytest.mark.parametrize(
    "query",
    [
        group(S.salary.terms()),
        group(S.salary.histogram(1000)),
        group((S.salary + 0).terms("g")),
        group(F.serial.terms()) | {"elements": LINES},
        group(S.salary.terms(scope="root")) | {"elements": LINES},
        *(metric(getattr(S.salary, name)()) for name in ("sum", "min", "distinct_count", "any", "last")),
        metric(S.salary.percentile(50)),
        metric(S.shop.first(order_by=S.salary)),
    ],
)
async def test_a_sensitive_value_is_never_grouped_or_measured(query):
    assert [code for _, code in await faults(query)] == ["protected-aggregation"]


@pytest.mark.parametrize(
    "query", [metric(F.count(filter=S.salary > 1)), {"elements": [S.lines.elements(F.serial == "x")]}]
)
async def test_inner_filters_guard_sensitive_values_too(query):
    assert [code for _, code in await faults(query)] == ["protected-comparison"]


@pytest.mark.parametrize(
    "query",
    [
        derived(sum([n] * 5000, n)),
        metric(sum([S.units] * 5000, S.units).sum("n")),
        metric(COUNT) | {"having": reduce(lambda inner, _: (inner | (n > 1)) & (n > 2), range(5000), n > 0)},
    ],
    ids=["derived", "expression", "having"],
)
async def test_deep_nesting_is_refused_with_no_budget_too(query):
    found = await faults(query | {"budget": {"max-filter-nodes": 0}})
    assert [code for _, code in found] == ["filter-too-large"]


async def test_every_fault_is_listed():
    query = group(S.nothing.terms()) | metric(S.shop.sum("n")) | {"filter": S.units == "x", "limit": -1}
    paths = [path for path, _ in await faults(query)]
    assert paths == ["filter.value", "groupBy[0].field", "metrics[0].expression.field", "limit"]
