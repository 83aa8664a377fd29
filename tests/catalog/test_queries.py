import pickle
from decimal import Decimal

import pytest

from tests.catalog.entries import ids, ran, results, save, where
from tests.gateway.shop import PHONE, PIN, Order, Placed, Tap, orders, shop
from tests.http.shop import whole_plane
from wowquery import Caller, F, InvalidEntry, InvalidQuery, QueryTimeout, RunFailed

COUNTED = {"kind": "aggregate", "metrics": [{"type": "count", "alias": "n"}]}
V = "{{v}}"


async def test_a_query_runs_once_for_each_entity_in_order_or_once_without_placeholders(reader):
    async def entities():
        for id in "bxab":
            yield {"v": id, "unused": 1}

    assert ids(await ran(reader, where("aggregateId"), entities())) == ["b", "a", "b"]
    assert await ran(reader, where("aggregateId"), []) == []
    assert ids(await ran(reader, {}, [{}, {}])) == ["a", "b"]


@pytest.mark.parametrize(
    ("query", "text", "found"),
    [
        (where("state.note"), "007", "a"),
        (where("state.note"), "7", ""),
        (where("state.items"), " 007 ", "b"),
        (where("state.total"), "10.5", "a"),
        (where("state.amount", "gt"), "+1e2", "b"),
        (where("state.weight"), ".5", "b"),
        (where("state.gift"), "TRUE", "b"),
        (where("state.status"), "PAID", "b"),
        (where("state.due"), "2025-01-31", "b"),
        (where("state.placed"), "2025-03-12T02:30:00Z", "b"),
        (where("state.placed"), "1741746600000", "b"),
        (where("state.takes"), "PT90S", "b"),
        (where("state.note", "starts-with"), "00", "a"),
        (where("state.items", "in", values=V), '[1, "7"]', "ab"),
        (where("state.items", "in", values=V), "7", "b"),
        (where("state.items", "in", values=[1, V]), "7", "ab"),
        (where("state.items", "between", lowerBound=V, upperBound=V), "7", "b"),
        (where("state.placed", "recent-days", days=V), "2", "b"),
        (where("state.lines", "element-match", predicate=where("quantity")["filter"]), "3", "b"),
        (where("state.lines", "element-match", predicate=where("sku")["filter"]), "12", "b"),
        ({"filter": {"op": "ids", "values": V}}, "a", "a"),
        ({"limit": V}, "1", "a"),
    ],
)
async def test_text_is_read_as_its_fields_type(reader, query, text, found):
    assert "".join(ids(await ran(reader, query, [{"v": text}]))) == found


async def test_the_values_of_an_aggregation_are_typed_too(reader):
    query = {
        "kind": "aggregate",
        "elements": [{"path": "state.lines", **where("quantity", value="{{n}}")}],
        "groupBy": [
            {"type": "terms", "alias": "w", "field": "state.due", "scope": "root", "missingKey": "{{day}}"}
        ],
        "metrics": [
            {"type": "count", "alias": "n", **where("sku", value="{{sku}}")},
            {"type": "any", "alias": "sku", "field": "sku"},
        ],
        "having": {
            "type": "and",
            "operands": [
                {"type": "condition", "metric": "n", "operator": "lt", "value": "{{n}}"},
                {"type": "in", "metric": "sku", "values": ["{{sku}}"]},
            ],
        },
    }
    (row,) = await ran(reader, query, [{"n": "3", "sku": "12", "day": "2020-01-01"}])
    assert (row["n"], row["sku"]) == (1, "12")


@pytest.mark.parametrize("value", ['"}, {"op": "match-all"}', '{"op": "match-all"}', "{{v}}", "null", ""])
async def test_text_stays_text(reader, value):
    assert await ran(reader, where("state.note"), [{"v": value}]) == []


@pytest.mark.parametrize(
    "entity", [{}, {"v": None}, {"v": {"op": "match-all"}}, {"v": F.all()}, {"v": [1]}, {"v": "seven"}, "v"]
)
@pytest.mark.parametrize("query", [where("state.items"), {"limit": V}])
async def test_a_value_that_is_missing_or_unfit_fails(reader, query, entity):
    with pytest.raises(RunFailed) as caught:
        await ran(reader, query, [entity])
    assert caught.value.failures[0].error.status == 400


@pytest.mark.parametrize(
    ("query", "rows", "answer"),
    [
        ({"kind": "single"}, 1, True),
        ({"kind": "single", "filter": {"op": "match-none"}}, 0, False),
        ({"kind": "paged"}, 2, True),
        ({"kind": "cursor", "size": 1}, 1, True),
        ({"kind": "count", "filter": {"op": "match-none"}}, 1, False),
        ({"kind": "count"}, 1, True),
        ({"filter": {"op": "match-none"}}, 0, False),
        (COUNTED | {"groupBy": [{"type": "terms", "alias": "key", "field": "state.status"}]}, 2, True),
    ],
)
async def test_select_gives_rows_and_ask_one_answer(reader, query, rows, answer):
    assert len(await ran(reader, query)) == rows
    assert await ran(reader, query, type="ask") == [answer]


async def test_construct_gives_the_projected_paths_and_describe_all(reader):
    query = {"projection": {"include": ["state.total", "state.tags", "state.address.city"]}}
    assert await ran(reader, query, type="construct") == [
        ("a", "state.total", Decimal("10.50")),
        ("a", "state.tags.0", "x"),
        ("a", "state.tags.1", "y"),
        ("b", "state.total", 200),
        ("b", "state.address.city", "Oslo"),
    ]
    described = await ran(reader, query, type="describe")
    assert {("a", "version", 1), ("a", "state.phone", "******1234"), ("a", "state.gift", False)} <= set(
        described
    )
    assert not {PHONE, PIN, None} & {each.value for each in described}


async def test_events_and_datasets_are_read_too(reader):
    commits = await ran(reader, {"projection": {"include": ["version"]}}, type="construct", records="events")
    assert commits == [("a/1", "version", 1), ("b/1", "version", 1)]
    async with whole_plane([(5, "acme", "ann", "hi", PHONE)]) as plane:
        query = where("id") | {"projection": {"include": ["note"]}}
        found = await ran(plane.api.trusted(), query, [{"v": "5"}], model="shop.visit", type="construct")
        assert found == [("5", "note", "hi")]


async def test_a_run_has_its_readers_scope_and_budget(plane):
    await plane.append(orders, "mine", [Placed(Order())], tenant="acme")
    assert ids(await ran(plane.api.of(Caller(tenant="acme")), {})) == ["mine"]
    async with shop([Order(), Order()], budget={"max-list-size": 1}) as small:
        assert await ran(small.api.trusted(), {}, type="ask") == [True]
        with pytest.raises(RunFailed, match="max-list-size"):
            await ran(small.api.trusted(), {})


@pytest.mark.parametrize(
    ("on_error", "found", "failed"), [("stop", ["a"], [1]), ("continue", ["a", "b"], [1, 3])]
)
async def test_a_run_with_failures_ends_in_an_error_that_lists_them(reader, on_error, found, failed):
    save("it", where("state.items"))
    task, rows = await reader.catalog.bind("sales", "it", on_error=on_error), []

    async def take():
        async for row in task.run([{"v": 1}, {"v": "x"}, {"v": 7}, {}]):
            rows.append(row)

    with pytest.raises(RunFailed, match=r"0 writes were applied: entities\[1\]") as caught:
        await take()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (ids(rows), [each.index for each in error.failures]) == (found, failed)
    assert (error.failures[0].entity, type(error.failures[0].error)) == ({"v": "x"}, InvalidQuery)


async def test_the_timeout_bounds_each_execution(reader, monkeypatch):
    save("it", where("state.items"))
    tap = Tap(monkeypatch, "select")
    tap.gate.clear()
    task = await reader.catalog.bind("sales", "it", timeout=5, on_error="continue")
    with pytest.raises(RunFailed, match="5 ms") as caught:
        await results(task, [{"v": 1}, {"v": 7}])
    assert [type(each.error) for each in caught.value.failures] == [QueryTimeout] * 2
    assert tap.cancelled == 2


async def test_an_ask_that_could_never_be_false_is_refused(reader):
    with pytest.raises(InvalidEntry, match="gives a row even if nothing matches"):
        await ran(reader, COUNTED, type="ask")
    for least, answer in [(2, True), (3, False)]:
        having = {"type": "condition", "metric": "n", "operator": "gte", "value": least}
        assert await ran(reader, COUNTED | {"having": having}, type="ask") == [answer]
