import copy
import random
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from types import MappingProxyType
from uuid import UUID

import msgspec
import pytest
from jsonschema import Draft202012Validator

from tests.language.documents import COUNTING, ONE, QUERIES, on_a
from wowquery import F, parse_query, to_document
from wowquery.errors import MalformedQuery
from wowquery.language.parsing import query_schemas
from wowquery.language.parsing.faults import MAX_FAULTS

encode = msgspec.json.Encoder(decimal_format="number").encode
SCHEMA = Draft202012Validator(
    {"$ref": "#/components/schemas/Query", "components": {"schemas": query_schemas()}}
)


def faults(document):
    with pytest.raises(MalformedQuery) as caught:
        parse_query(document)
    return [(violation.path, violation.code) for violation in caught.value.violations]


def counting(node):
    return {"kind": "count", "filter": node}


def equals(number):
    return f'{{"kind": "count", "filter": {{"op": "eq", "field": "a", "value": {number}}}}}'


@pytest.mark.parametrize("document", QUERIES)
def test_a_document_survives_the_round_trip_and_fits_the_schema(document):
    query = parse_query(document)
    assert to_document(query) == document
    assert parse_query(encode(document)) == parse_query(encode(document).decode()) == query
    SCHEMA.validate(document)


def test_text_as_editors_save_it_is_read():
    assert parse_query(b'\xef\xbb\xbf\r\n{"kind":\r\n"list"}\r\n') == parse_query({"kind": "list"})


@pytest.mark.parametrize("number", ["9007199254740993", "0.1", "1.10", "1E+2", "0." + "1234567890" * 5])
def test_numbers_keep_every_digit(number):
    value = parse_query(equals(number)).filter.value
    assert not isinstance(value, float)
    assert str(value) == number


def test_a_whole_number_may_be_spelt_with_a_fraction():
    assert type(parse_query('{"kind": "list", "limit": 1.0e1}').limit) is int


def test_a_mapping_may_hold_python_values_and_built_nodes():
    colour = Enum("Colour", {"RED": "red"}).RED
    values = (Decimal("1.5"), datetime(2025, 1, 1, tzinfo=UTC), UUID(int=1), colour, 0.5)
    both = {"op": "and", "operands": (MappingProxyType(on_a("in", values=values)), F.b == 1)}
    query = parse_query({"kind": "list", "filter": both, "sort": [F.a.desc()]})
    assert query.filter == F.state.a.in_(values) & (F.b == 1)
    assert to_document(query)["filter"]["operands"][0]["values"] == [
        Decimal("1.5"),
        "2025-01-01T00:00:00Z",
        str(UUID(int=1)),
        "red",
        0.5,
    ]


@pytest.mark.parametrize(
    ("document", "path", "code"),
    [
        (b"", "", "empty-body"),
        (" \n", "", "empty-body"),
        (b"{", "", "invalid-json"),
        (b'{"kind": "\xff"}', "", "invalid-json"),
        ('{"kind": "list"} x', "", "invalid-json"),
        (equals("NaN"), "", "invalid-json"),
        (b"[]", "", "body-not-object"),
        (None, "", "body-not-object"),
        ('{"kind": "list", "limit": 1, "limit": 2}', "limit", "duplicate-property"),
        (equals('1, "v\\u0061lue": 2'), "filter.value", "duplicate-property"),
        ({}, "kind", "invalid-request"),
        ({"kind": "lists"}, "kind", "unknown-type"),
        ({"kind": "count", "sort": []}, "sort", "unknown-property"),
        ({"kind": "count", 1: 2}, "<int>", "unknown-property"),
        ({"kind": "count", "\ud800": 2}, "\\ud800", "unknown-property"),
        ({"kind": "list", "limit": True}, "limit", "invalid-value"),
        ({"kind": "list", "limit": 1.5}, "limit", "invalid-value"),
        ({"kind": "list", "limit": 2**63}, "limit", "invalid-value"),
        ({"kind": "list", "sort": [{"field": "a", "direction": "up"}]}, "sort[0].direction", "unknown-value"),
        ({"kind": "list", "sort": [F.a]}, "sort[0]", "invalid-value"),
        (counting(None), "filter", "invalid-value"),
        (counting({"op": "EQ"}), "filter.op", "unknown-type"),
        (counting({"op": "eq", "field": "a"}), "filter.value", "invalid-request"),
        (counting({"op": "or", "operands": []}), "filter.operands", "invalid-value"),
        (counting(on_a("gt", value=None)), "filter.value", "invalid-value"),
        (counting(on_a("eq", value={"$ne": 1})), "filter.value", "invalid-value"),
        (counting(on_a("in", values=[])), "filter.values", "invalid-value"),
        (counting(on_a("in", values=[1, None])), "filter.values[1]", "invalid-value"),
        (counting(on_a("today", timeZone="localtime")), "filter.timeZone", "unknown-value"),
        (counting(on_a("today", timeZone="../UTC")), "filter.timeZone", "unknown-value"),
        (counting(on_a("before-today", time="25:00")), "filter.time", "invalid-value"),
        (counting(on_a("before-today", time="10:00Z")), "filter.time", "invalid-value"),
        (counting(on_a("before-now", offset="P1M")), "filter.offset", "invalid-value"),
        (counting({"op": "tenant-id", "value": ""}), "filter.value", "invalid-value"),
        (equals('"\\ud800"'), "filter.value", "invalid-value"),
        (equals("1e999999999"), "filter.value", "invalid-value"),
        (equals("1e-99999999999999999999999"), "filter.value", "invalid-value"),
        pytest.param(equals("9" * 200_000), "filter.value", "invalid-value", id="long integer"),
        pytest.param(equals("0." + "9" * 200_000), "filter.value", "invalid-value", id="long fraction"),
        pytest.param("[" * 200_000, "", "invalid-request", id="deep text"),
        ({"kind": "aggregate", "metrics": []}, "metrics", "invalid-value"),
        (COUNTING | {"groupBy": [{"type": "terms", "alias": "g"}]}, "groupBy[0]", "invalid-request"),
        (COUNTING | {"having": F.n > 1}, "having", "invalid-value"),
    ],
)
def test_a_fault_has_its_path_and_code(document, path, code):
    assert faults(document) == [(path, code)]


def test_every_fault_is_listed():
    operands = [ONE, {"op": "eq", "feild": "a", "value": []}, {"op": "like"}]
    assert faults({"kind": "list", "filter": {"op": "and", "operands": operands}, "limit": "1"}) == [
        ("filter.operands[1].feild", "unknown-property"),
        ("filter.operands[1].value", "invalid-value"),
        ("filter.operands[1].field", "invalid-request"),
        ("filter.operands[2].op", "unknown-type"),
        ("limit", "invalid-value"),
    ]


def test_the_list_of_faults_is_bounded():
    assert len(faults(counting(on_a("in", values=[None] * 100_000)))) == MAX_FAULTS
    assert len(faults({"kind": "list"} | {f"x{number}": 1 for number in range(100_000)})) == MAX_FAULTS


def test_a_message_offers_the_nearest_name_and_never_repeats_an_operand():
    with pytest.raises(MalformedQuery, match="did you mean 'lowerBound'") as caught:
        parse_query(counting(on_a("between", lower_bound="secret", upperBound=["secret"])))
    assert "secret" not in str(caught.value)


def test_nesting_stops_at_32_levels():
    node = ONE
    for _ in range(31):
        node = {"op": "nor", "operands": [node]}
    parse_query(counting(node))
    assert [code for _, code in faults(counting({"op": "nor", "operands": [node]}))] == ["invalid-request"]


def test_a_mapping_that_holds_itself_is_refused():
    node = {"op": "and", "operands": []}
    node["operands"] += [node, node]
    assert {code for _, code in faults(counting(node))} == {"invalid-request"}


ODD = [
    None,
    True,
    0,
    -1,
    10**5000,
    1.5,
    float("inf"),
    Decimal("sNaN"),
    Decimal("1E+6000"),
    "",
    "\ud800",
    "\0",
]
ODD += ["P" + "9" * 30 + "D", "eq", b"x", [], [[]], {}, {"op": []}, {None: 1}, object(), F.a, F.a == 1]


def places(value):
    if isinstance(value, dict | list):
        for step in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, step
            yield from places(value[step])


def outcome(document):
    try:
        return to_document(parse_query(document))
    except MalformedQuery as error:
        encode([str(error), *map(vars, error.violations)])
        return None


def test_any_value_in_any_place_is_parsed_or_refused():
    refused = 0
    for document in copy.deepcopy(QUERIES):
        for holder, step in list(places(document)):
            kept = holder[step]
            for holder[step] in ODD:
                refused += outcome(document) is None
            holder[step] = kept
    assert refused > 10_000


def test_damaged_text_is_parsed_or_refused():
    chance, parsed = random.Random(1), 0
    for _ in range(5000):
        body = bytearray(encode(chance.choice(QUERIES)))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(body))
            body[at : at + chance.randint(0, 2)] = chance.choice(
                [b"", b"\\", b'"', b"[", b"e9", b"-", b"\xed", b"0"]
            )
        if (document := outcome(bytes(body))) is not None:
            parsed += 1
            assert outcome(document) == document
    assert 100 < parsed < 4000


@pytest.mark.parametrize(
    "document",
    [{}, {"kind": "list", "size": 1}, counting(on_a("in", values=[])), counting(on_a("recent-days", days=0))],
)
def test_the_schema_refuses_what_the_parser_does(document):
    assert faults(document)
    assert not SCHEMA.is_valid(document)
