import asyncio
from collections import Counter
from copy import deepcopy
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator
from schemathesis import GenerationMode
from schemathesis.checks import CHECKS, load_all_checks

from tests.catalog.entries import save
from tests.gateway.shop import PHONE, PIN, Address, Home, Line, Order, Paid, Placed, orders
from tests.http.shop import (
    ACME,
    LIST,
    QUERY,
    Note,
    Written,
    by_header,
    client_of,
    listening,
    notes,
    signed,
    whole_plane,
)
from wowquery.http.routes.table import ROUTES

FULL = Order(
    total=Decimal("1.50"),
    items=2,
    weight=0.5,
    token=UUID(int=1),
    placed=datetime(2025, 1, 1, tzinfo=UTC),
    due=date(2025, 1, 2),
    opens=time(9),
    takes=timedelta(seconds=-1.5),
    seen=5,
    reference=7,
    address=Address("Oslo"),
    tags=["a"],
    lines=[Line("x", card="4111"), Line("y")],
    labels={"a": None, "b": "c"},
    extra={"any": [1]},
    phone=PHONE,
    pin=PIN,
    home=Home("Bergen"),
    aliases=["ann"],
)
KINDS = [{"kind": kind} for kind in ("single", "list", "paged", "cursor", "count")]
KINDS += [
    {"kind": "paged", "total": "none"},
    {"kind": "aggregate", "metrics": [{"type": "count", "alias": "n"}]},
]
FUZZ_CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


@pytest.fixture
async def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("all", {}, type="describe")
    brief = {"state": {"min-version-wait": "1ms"}, "stream": {"max-hold": "10ms"}}
    async with whole_plane([(1, "acme", "ann", "hi", PHONE)], brief) as plane:
        await plane.append(orders, "0", [Placed(FULL), Paid()], tenant="acme", owner="ann", operator="bob")
        await plane.append(orders, "1", [Placed(Order())], tenant="acme")
        await plane.append(notes, "0", [Written(Note("a", [Note("b", [], PIN, 41)], age=40))], tenant="acme")
        yield plane.asgi(caller=by_header)


async def document_of(app, headers=ACME):
    async with client_of(app, headers) as client:
        return (await client.get("/wow/openapi")).json()


def validator(document, schema):
    schema = {**schema, "components": document["components"]}
    return Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)


def named(document, name):
    return validator(document, {"$ref": f"#/components/schemas/{name}"})


async def test_the_document_is_valid_and_has_every_route(app):
    document = await document_of(app)
    OpenAPIV31SpecValidator(document).validate()
    for route in ROUTES:
        path = route.path.replace("{model}", "shop/visit" if route.kind == "dataset" else "desk/note")
        assert route.method.lower() in document["paths"][path]


@pytest.mark.parametrize("reveal", [False, True])
async def test_every_answer_is_as_the_document_says(app, reveal):
    caller = signed(tenant="acme", reveal=reveal)
    document = await document_of(app, caller)
    async with client_of(app, caller) as client:
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                if path.endswith("/watch"):
                    continue
                schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
                projected = [{**LIST, "projection": {"include": ["state.lines.sku"]}}] * (path == QUERY)
                name = "whole" if path.startswith("/desk/") else "__query_types"
                for body in (
                    KINDS + projected
                    if path.endswith(("/query", "/explain")) and method == "post"
                    else [None]
                ):
                    response = await client.request(
                        method, path.format(id="0", name=name, catalog="sales", entry="all"), json=body
                    )
                    assert response.status_code == 200, response.text
                    validator(document, schema).validate(response.json())


async def test_a_records_schema_holds_its_real_types(app):
    document = await document_of(app)
    async with client_of(app) as client:
        rows = (await client.post(QUERY, json=LIST)).json()
    whole, projected = named(document, "shop.order.Snapshot"), named(document, "shop.order.ProjectedSnapshot")
    assert [whole.is_valid(row) for row in rows] == [True, True]
    for wrong in (
        {"status": "LOST"},
        {"total": "1.5"},
        {"gift": None},
        {"lines": [{"sku": 1}]},
        {"due": "soon"},
    ):
        assert not whole.is_valid(rows[0] | {"state": rows[0]["state"] | wrong})
        assert not projected.is_valid({"state": wrong})
    part = {"state": {"lines": [{"sku": "x"}]}}
    assert (whole.is_valid(part), projected.is_valid(part)) == (False, True)


async def test_what_a_caller_cannot_get_is_not_promised(app):
    masked, revealed = await document_of(app), await document_of(app, signed(tenant="acme", reveal=True))
    deep = {"state": {"replies": [{"replies": [{"age": 41}]}]}}
    assert not named(masked, "desk.note.ProjectedSnapshot").is_valid(deep)
    assert named(revealed, "desk.note.ProjectedSnapshot").is_valid(deep)
    schemas = revealed["components"]["schemas"]
    assert "body" not in schemas["shop.order.Commit.events"]["properties"]
    assert "body" in schemas["desk.note.Commit.events"]["required"]


def narrowed(document, fields):
    """Made-up headers and field names are refused early, and so would try little."""
    document = deepcopy(document)
    document["paths"] = {QUERY: {"post": document["paths"][QUERY]["post"] | {"parameters": []}}}
    for schema in document["components"]["schemas"].values():
        if "field" in schema.get("properties", ()):
            schema["properties"]["field"] = {"enum": fields}
    return document


def fuzz(document, url, mode, examples):
    """The statuses that generated requests get."""
    load_all_checks()
    statuses, checks = Counter(), CHECKS.get_by_names(FUZZ_CHECKS)
    for result in schemathesis.openapi.from_dict(document).get_all_operations():
        operation = result.ok()
        if "/desk/" in operation.path or (operation.path == "/wow/health" and mode.is_negative):
            continue

        @settings(max_examples=examples, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy(mode))
        def run(case):
            statuses[case.call_and_validate(base_url=url, headers=ACME, checks=checks).status_code] += 1

        run()
    return statuses


async def test_generated_requests_get_no_500_and_no_answer_that_breaks_the_document(
    app, monkeypatch, tmp_path
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    document = await document_of(app)
    async with listening(app) as client:
        fields = [field["path"] for field in (await client.get(QUERY)).json()["fields"]]
        runs = [
            (document, GenerationMode.POSITIVE, 8),
            (document, GenerationMode.NEGATIVE, 4),
            (narrowed(document, fields), GenerationMode.POSITIVE, 80),
        ]
        valid, invalid, deep = [
            await asyncio.to_thread(fuzz, described, str(client.base_url), *how) for described, *how in runs
        ]
    assert valid[200] > 0
    assert invalid[400] > 0
    assert deep[200] > 5
