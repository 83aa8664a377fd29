import json

import pytest

from tests.gateway.shop import Line, Order, everything, orders, shop
from wowquery import Caller, InvalidQuery
from wowquery.ir.statements import Capabilities, Feature
from wowquery.stores.memory.records import MemoryRecords

OPERANDS = {
    "text": "x",
    "uuid": "abcdef00-0000-0000-0000-000000000001",
    "boolean": False,
    "instant": "2025-01-31T12:00:00Z",
    "date": "2025-01-31",
    "time": "09:30:00",
    "duration": "PT1M",
}
PERIODS = [f"{which}-{unit}" for which in ("this", "last", "next") for unit in ("week", "month", "year")]


def members_by_operator(field):
    held = field["types"][0].removeprefix("list<").removesuffix(">")
    value = field["enum"][-1] if field["enum"] else OPERANDS.get(held, 3)
    families = {
        "eq ne gt gte lt lte": {"value": value},
        "in not-in contains-all": {"values": [value]},
        "contains starts-with ends-with": {"value": "x"},
        "is-null is-not-null exists not-exists is-empty is-empty-string is-not-empty-string": {},
        " ".join([*PERIODS, "today yesterday tomorrow before-now after-now"]): {},
        "recent-days earlier-days": {"days": 2},
        "between": {"lowerBound": value, "upperBound": value},
        "before-today": {"time": "12:00:00"},
        "element-match": {"predicate": {"op": "match-all"}},
    }
    return {op: members for family, members in families.items() for op in family.split()}


def offers(level, lists=()):
    """Each query that might be asked of a field, and whether the descriptor offers it."""
    for field in level["fields"]:
        path = field["path"].replace("*", "key")
        for op, members in members_by_operator(field).items():
            filter = {"op": op, "field": path, **members}
            for each in reversed(lists):
                filter = {"op": "element-match", "field": each, "predicate": filter}
            yield {"kind": "list", "filter": filter}, op in field["filter"]["operators"]
        for kind in () if lists else ("paged", "cursor"):
            yield {"kind": kind, "sort": [{"field": path}]}, field["sort"][kind]
        count = {"type": "count", "alias": "n"}
        query = {"kind": "aggregate", "elements": [{"path": each} for each in lists], "metrics": [count]}
        for type, members in {
            "terms": {},
            "histogram": {"interval": 5},
            "date-histogram": {"unit": "day"},
        }.items():
            group = {"type": type, "alias": "g", "field": path, **members}
            yield {**query, "groupBy": [group]}, type in field["aggregate"]["groups"]
        for name in ("sum", "max"):
            value = {"type": "field", "field": path}
            metric = {"type": "numeric", "alias": "m", "function": name, "expression": value}
            yield {**query, "metrics": [metric]}, name in field["aggregate"]["metrics"]
    for element in level["elements"]:
        yield from offers(element, (*lists, element["path"]))


@pytest.mark.parametrize("kind", ["snapshots", "events"])
@pytest.mark.parametrize("strict", [False, True])
async def test_what_the_descriptor_offers_runs_and_what_it_omits_is_refused(kind, strict, monkeypatch):
    budget, query = {}, {"sensitivity": {"display-comparable": True}}
    if strict:
        budget, query = {"allow-expensive-operators": False, "unindexed-sort-expensive": True}, {}
        monkeypatch.setattr(MemoryRecords, "capabilities", Capabilities(dict.fromkeys(Feature, "not here")))
    async with shop([Order(lines=[Line("x")], tags=["t"])], budget=budget, query=query) as plane:
        reader = getattr(plane.api.of(Caller()), kind)(orders)
        outcomes = set()
        for document, offered in offers(await reader.describe()):
            try:
                await reader.query(document)
            except InvalidQuery:
                assert not offered, document
            else:
                assert offered, document
            outcomes.add(offered)
        assert outcomes == {True, False}


async def test_the_descriptor_has_each_field():
    async with shop() as plane:
        described = await everything(plane).describe()
    fields = {field["path"]: field for field in described["fields"]}
    assert list(described) == [
        "model",
        "version",
        "record",
        "limits",
        "analysis",
        "fields",
        "elements",
        "references",
        "referrers",
    ]
    assert described["limits"]["maxListSize"] == 1000
    assert described["analysis"]["search"] == ["state.note"]
    assert fields["state.status"]["enum"] == ["OPEN", "PAID"]
    assert fields["state.status"]["sort"] == {"paged": True, "cursor": True, "indexed": True}
    assert fields["state.tags"]["sort"] == {"paged": True, "cursor": False, "indexed": False}
    assert sorted(fields["state.reference"]["types"]) == ["integer", "text"]
    assert (fields["state.total"]["nullable"], fields["state.address.city"]["nullable"]) == (False, True)
    assert (fields["state.pin"]["sensitivity"], fields["state.pin"]["filter"]["operators"]) == (
        "confidential",
        [],
    )
    assert "starts-with" in fields["state.labels.*"]["filter"]["operators"]
    assert [each["path"] for each in described["elements"]] == ["state.lines"]


async def test_the_descriptors_version_follows_what_it_says():
    async with shop() as first, shop() as second, shop(budget={"max-page-size": 7}) as third:
        versions = [(await everything(plane).describe())["version"] for plane in (first, second, third)]
        assert versions[0] == versions[1] != versions[2]
        assert "body" in json.dumps(await first.api.trusted().events(orders).describe())
        assert "body" not in json.dumps(await first.api.of(Caller()).events(orders).describe())
