from decimal import Decimal

import pytest

from tests.gateway.shop import PHONE, Home, Line, Order, everything, orders, shop
from wowquery import Caller

ORDER = Order(
    total=Decimal("0.10000000000000000000000001"),
    lines=[Line("x", 2), Line("y", 3)],
    labels={"a.b": "1", "c": "2"},
    phone=PHONE,
    home=Home("Oslo"),
)


@pytest.mark.parametrize(
    ("include", "exclude", "state"),
    [
        (["state.total"], [], {"total": ORDER.total}),
        (["state.amount", "state.labels.a.b"], [], {"total": ORDER.total, "labels": {"a.b": "1"}}),
        (["state.lines.sku"], [], {"lines": [{"sku": "x"}, {"sku": "y"}]}),
        (["state.lines.1.sku"], [], {"lines": [{"sku": "y"}]}),
        (
            ["state.lines.sku", "state.lines.0.quantity"],
            [],
            {"lines": [{"sku": "x", "quantity": 2}, {"sku": "y"}]},
        ),
        (["state.lines"], ["state.lines.0", "state.lines.card"], {"lines": [{"sku": "y", "quantity": 3}]}),
        (["state.labels", "state.labels.c"], ["state.labels.c"], {"labels": {"a.b": "1"}}),
        (["state.address.city", "state.labels.none"], [], {"address": None, "labels": {}}),
        (["state.phone"], [], {"phone": "******1234"}),
    ],
)
async def test_a_projection_keeps_its_paths_of_the_masked_record(include, exclude, state):
    async with shop([ORDER]) as plane:
        query = {"kind": "single", "projection": {"include": include, "exclude": exclude}}
        assert await everything(plane).query(query) == {"state": state}


async def test_a_cursor_goes_by_fields_that_the_projection_leaves_out():
    query = {"kind": "cursor", "size": 1, "projection": {"exclude": ["state", "aggregate_id"]}}
    async with shop([ORDER] * 2) as plane:
        first = (await plane.gateway.execute(orders, query, Caller())).document()
        assert {"version", "state", "aggregateId"} & set(first["list"][0]) == {"version"}
        second = await everything(plane).query({"kind": "cursor", "cursor": first["nextCursor"]})
        assert ([row["aggregateId"] for row in second["list"]], second["nextCursor"]) == (["o01"], None)
