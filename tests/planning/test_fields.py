import pytest

from tests.gateway.shop import Address, Line, Order, everything, ids, refused, shop
from wowquery import F, Sort

STATES = {
    "a": Order(
        total=5,
        address=Address("Oslo"),
        lines=[Line("x"), Line("y", 5)],
        tags=["t"],
        labels={"app.io/name": "shop", "0": None},
    ),
    "b": Order(lines=[Line("y")]),
}


@pytest.mark.parametrize(
    "condition",
    [
        F["state.labels.app.io/name"] == "shop",
        F["state.labels.0"].exists(),
        F["state.lines.0.sku"] == "x",
        F["state.lines.1"].exists(),
        F["state.tags.0"] == "t",
        F.state.address.city.exists(),
        F.aggregate_id == "a",
        F.aggregateId == "a",
        F.state.amount == 5,
        F.state.addr.city == "Oslo",
        F.state.town == "Oslo",
        F["state.lines.0.code"] == "x",
        F.state.lines.element_match(F.code == "x"),
    ],
)
async def test_a_path_reaches_keys_positions_and_former_names(condition):
    async with shop(STATES) as plane:
        assert ids(await everything(plane).list(condition)) == ["a"]
        assert ids(await everything(plane).list(~condition)) == ["b"]


@pytest.mark.parametrize(
    ("condition", "saying"),
    [
        (F.state.totl == 1, "shop.order has no field 'state.totl': the nearest is state.total"),
        (F.total == 1, "the nearest is state.total"),
        (F.state.lines.skew == 1, "the nearest is state.lines.sku"),
        (F.state.lines.element_match(F.skew == 1), "state.lines has no field 'skew': the nearest is sku"),
        (F["state.reference.integer"] == 1, "no field"),
        (F["state.lines.-1.sku"] == 1, "no field"),
        (F["state.lines." + "9" * 30] == 1, "no field"),
        (F["state..total"] == 1, "no field"),
        (F["state.extra.anything"] == 1, "no field"),
        (F["state.labels." + "k" * 100_000] == "x", "up to 1000 characters"),
    ],
)
async def test_an_unknown_path_is_refused_with_the_nearest(condition, saying):
    async with shop() as plane:
        with refused("unknown-field", saying=saying):
            await everything(plane).list(condition)


async def test_the_fields_of_a_lists_objects_need_an_element():
    async with shop() as plane:
        with refused("element-scope-required", saying="state.lines.0.sku"):
            await everything(plane).list(F.state.lines.sku == "x")


async def test_every_fault_is_reported_with_its_path():
    query = {
        "kind": "list",
        "filter": (F.nothing == 1) & ((F.state.items == "x") | (F.state.pin == "1")),
        "sort": [{"field": "state.address"}],
        "projection": {"exclude": ["state.total", "nowhere"]},
        "limit": 5000,
    }
    codes = "unknown-field value-mismatch protected-comparison value-mismatch unknown-field size-out-of-range"
    async with shop() as plane:
        with refused(*codes.split()) as caught:
            await everything(plane).query(query)
    assert [violation.path for violation in caught.value.violations] == [
        "filter.operands[0].field",
        "filter.operands[1].operands[0].value",
        "filter.operands[1].operands[1].field",
        "sort[0].field",
        "projection.exclude[1]",
        "limit",
    ]


async def test_a_query_with_very_many_faults_is_not_read_to_its_end():
    async with shop() as plane:
        with refused(*["unknown-field"] * 20):
            await everything(plane).query({"kind": "list", "projection": {"include": ["nowhere"] * 1000}})


@pytest.mark.parametrize("sort", [Sort("version", "DESC"), Sort(F.version)])
async def test_a_sort_that_was_made_by_hand_is_checked(sort):
    async with shop() as plane:
        with refused("value-mismatch"):
            await everything(plane).list(sort=[sort])
