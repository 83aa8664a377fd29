import asyncio
import re
from contextlib import suppress

import pytest

from tests.gateway.shop import Tap, everything, shop
from wowquery import F, QueryTimeout, WowError

COUNT = {"type": "count", "alias": "hush"}


def lines(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "wowquery.slow"]


def eq(field):
    return {"op": "eq", "field": field, "value": "hush"}


async def logged_shape(caplog, query):
    async with shop(query={"slow-threshold": "PT0.000001S"}) as plane:
        with suppress(WowError):
            await everything(plane).query(query)
    [line] = lines(caplog)
    return line.partition("shape=")[2]


@pytest.mark.parametrize(("threshold", "logged"), [("10ms", 1), ("1h", 0), (0, 0)])
async def test_a_read_is_logged_from_the_threshold_on(caplog, monkeypatch, threshold, logged):
    tap = Tap(monkeypatch, "select")
    async with shop(query={"slow-threshold": threshold}) as plane:
        tap.gate.clear()
        asyncio.get_running_loop().call_later(0.1, tap.gate.set)
        await everything(plane).list()
    assert len(lines(caplog)) == logged


async def test_a_read_that_timed_out_is_logged_with_its_outcome(caplog, monkeypatch):
    Tap(monkeypatch, "select").gate.clear()
    async with shop(query={"slow-threshold": "5ms"}, budget={"timeout": "20ms"}) as plane:
        with pytest.raises(QueryTimeout):
            await everything(plane).list(F.state.note == "hush", sort=[F.state.total.desc()], limit=7)
    assert [re.sub(r"\d+ ms", "N ms", line) for line in lines(caplog)] == [
        "slow query: N ms, model=shop.order records=snapshot entry=in-process operation=list "
        "outcome=wow.query.timeout "
        "shape=list(filter=eq(state.note, value=?), sort=[(state.total, direction=desc)], limit=?)"
    ]


@pytest.mark.parametrize(
    ("filter", "shape"),
    [
        (eq("state.labels.hush"), "eq(state.labels.*, value=?)"),
        (eq("state.labels.status.hush"), "eq(state.labels.*, value=?)"),
        (eq("state.lines.42.sku"), "eq(state.lines.*.sku, value=?)"),
        (eq("state.hush\nforged line"), "eq(?, value=?)"),
        (eq("state.amount"), "eq(state.total, value=?)"),
        ({"op": "in", "field": "state.tags", "values": ["a", "b"]}, "in(state.tags, values=?)"),
        ({"op": "ids", "values": ["state.total"]}, "ids(values=?)"),
        (
            {"op": "search", "query": "terms", "fields": ["state.note"]},
            "search(query=?, fields=[state.note])",
        ),
        (
            {
                "op": "element-match",
                "field": "state.lines",
                "predicate": {"op": "nor", "operands": [eq("sku")]},
            },
            "element-match(state.lines, nor([eq(sku, value=?)]))",
        ),
    ],
)
async def test_a_shape_holds_only_operators_and_declared_names(caplog, filter, shape):
    assert await logged_shape(caplog, {"kind": "count", "filter": filter}) == f"count(filter={shape})"


async def test_a_groupings_shape_has_no_alias_and_no_map_key(caplog):
    groups = [
        {"type": "terms", "alias": "a", "field": "sku", "missingKey": "hush"},
        {"type": "terms", "alias": "b", "field": "state.labels.hush", "scope": "root"},
    ]
    query = {
        "kind": "aggregate",
        "elements": [{"path": "state.lines"}],
        "groupBy": groups,
        "metrics": [COUNT],
    }
    assert await logged_shape(caplog, {**query, "sort": [{"field": "hush"}]}) == (
        "aggregate(elements=[(state.lines)], groupBy=[terms(alias=?, sku, missingKey=?), "
        "terms(alias=?, state.labels.*, scope=root)], metrics=[count(alias=?)], sort=[(?)])"
    )


async def test_the_shape_of_a_huge_or_deep_query_is_cut_short(caplog):
    deep = F.state.gift == True  # noqa: E712
    for number in range(5000):
        deep = ~(deep & (F.state.items == number))
    async with shop(query={"slow-threshold": "PT0.000001S"}) as plane:
        with pytest.raises(WowError):
            await everything(plane).count(deep)
    [line] = lines(caplog)
    assert line.endswith("...")
    assert len(line) < 2000
