import asyncio
import json
from uuid import uuid4

import pytest

from tests.gateway.shop import Tap, orders, until
from tests.http.shop import LIST, QUERY, by_header, client_of, outrun_the_log, refusal, shop, whole_plane
from wowquery import Caller, StorageFailed, StorageUnavailable
from wowquery.testing import memory_plane

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    "query",
    [
        {"kind": "single"},
        {"kind": "list", "projection": {"include": ["state.total"]}},
        {"kind": "paged", "pagination": {"index": 2, "size": 2}},
        {"kind": "cursor", "size": 2},
        {"kind": "count"},
        {"kind": "aggregate", "metrics": [{"type": "count", "alias": "orders"}]},
    ],
)
@pytest.mark.parametrize("records", ["snapshot", "events"])
async def test_the_answer_is_the_gateways_byte_for_byte(query, records):
    if records == "events" and "projection" in query:
        query = {**query, "projection": {"include": ["version"]}}
    async with shop() as (plane, client):
        response = await client.post(f"/shop/order/{records}/query", json=query)
        answer = await plane.gateway.execute(
            "shop.order", query, Caller(tenant="acme"), "http", records=records
        )
    assert (response.status_code, response.content) == (200, answer.json())
    assert response.headers["content-type"] == "application/json"
    assert response.headers["cache-control"] == "no-store"


async def test_the_http_budget_applies_and_a_cut_list_says_so():
    async with shop(101) as (_, client):
        cut = await client.post(QUERY, json=LIST)
        asked = await client.post(QUERY, json={**LIST, "limit": 100})
        over = await client.post(QUERY, json={**LIST, "limit": 5000})
    assert (len(cut.json()), cut.headers["wow-truncated"]) == (100, "true")
    assert "wow-truncated" not in asked.headers
    assert refusal(over) == (400, "wow.query.invalid", "size-out-of-range")
    assert "wow.query.budgets.http.max-list-size" in over.json()["detail"]


@pytest.mark.parametrize(
    ("body", "codes"),
    [
        (b"", ["empty-body"]),
        (b"{", ["invalid-json"]),
        (b"\xff", ["invalid-json"]),
        (b"[]", ["body-not-object"]),
        (b'{"kind": "list", "kind": "list"}', ["duplicate-property"]),
        (b'{"kind": "list", "limt": 1, "sort": 1}', ["unknown-property", "invalid-value"]),
        (b'{"kind": "list", "\\ud800": 1}', ["unknown-property"]),
    ],
)
async def test_a_malformed_body_gets_every_fault(body, codes):
    async with shop() as (_, client):
        status, code, *found = refusal(await client.post(QUERY, content=body, headers=JSON))
    assert (status, code, sorted(found)) == (400, "wow.query.malformed", sorted(codes))


@pytest.mark.parametrize("depth", [33, 5000])
async def test_deep_nesting_is_refused_whatever_the_budget(depth):
    nested = '{"op":"and","operands":[' * depth + '{"op":"match-all"}' + "]}" * depth
    async with shop(query={"budgets": {"http": {"max-filter-nodes": 0}}}) as (_, client):
        response = await client.post(QUERY, content=f'{{"kind":"list","filter":{nested}}}', headers=JSON)
    assert refusal(response)[0] == 400
    assert "32" in response.json()["detail"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 415),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({**JSON, "Content-Encoding": "gzip"}, 415),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Content-Type": "application/vnd.shop+json"}, 200),
    ],
)
async def test_only_json_is_taken(headers, status):
    async with shop() as (_, client):
        response = await client.post(QUERY, content="\ufeff" + json.dumps(LIST) + "\r\n", headers=headers)
    assert response.status_code == status


@pytest.mark.parametrize(("declared", "most"), [({}, 11), ({"Content-Length": "100000"}, 0)])
async def test_a_body_over_the_limit_is_refused_before_it_is_read_whole(declared, most):
    pulled = 0

    async def body():
        nonlocal pulled
        for _ in range(1000):
            pulled += 1
            yield b" " * 100

    async with shop(http={"max-body-size": 1000}) as (_, client):
        response = await client.post(QUERY, content=body(), headers=JSON | declared)
        fitting = await client.post(QUERY, content=json.dumps(LIST).ljust(1000), headers=JSON)
    assert refusal(response) == (413, "wow.request.too-large")
    assert "wow.http.max-body-size" in response.json()["detail"]
    assert (pulled, fitting.status_code) == (most, 200)


async def test_what_is_not_there_is_404_or_405():
    async with shop(0) as (_, client):
        assert refusal(await client.post(QUERY, json={"kind": "single"})) == (404, "wow.query.not-found")
        assert refusal(await client.get("/shop/cart/events/query")) == (404, "wow.aggregate.not-found")
        missing = await client.get("/wow/dataset/shop/order/query")
        assert refusal(missing) == (404, "wow.query.dataset-not-found")
        assert refusal(await client.get("/")) == (404, "wow.query.not-found")
        wrong = await client.delete(QUERY)
    assert refusal(wrong) == (405, "wow.request.method-not-allowed")
    assert wrong.headers["allow"] == "GET, HEAD, POST"


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (RuntimeError("host db-host"), (500, "wow.query.failed")),
        (StorageFailed("host db-host"), (500, "wow.query.failed")),
        (StorageUnavailable("host db-host"), (503, "wow.storage.unavailable")),
    ],
)
async def test_the_cause_of_a_failure_is_logged_and_not_sent(failure, expected, monkeypatch, caplog):
    async with shop() as (_, client):
        Tap(monkeypatch, "select").failure = failure
        response = await client.post(QUERY, json=LIST)
    assert refusal(response) == expected
    assert "db-host" not in response.text
    assert type(failure).__name__ not in response.text
    assert "db-host" in caplog.text
    assert response.json()["instance"] in caplog.text


async def test_a_stopped_follower_tells_a_caller_nothing_of_its_log():
    settings = {"wow": {"stores": {"main": {"url": f"memory://{uuid4().hex}"}}}}
    async with memory_plane([orders], overrides=settings) as plane:
        await outrun_the_log(plane)
    plane = memory_plane([orders], overrides=settings)
    async with plane, client_of(plane.asgi(caller=by_header)) as client:
        response = await client.post(QUERY, json=LIST)
        assert "position" in (await plane.status())["shop.order"].error
    assert (response.status_code, response.json()["code"]) == (409, "wow.query.not-caught-up")
    assert "position" not in response.text


async def test_a_slow_query_is_504_and_those_behind_it_are_429(monkeypatch):
    limits = {"max-concurrent": 1, "max-wait": 0, "budgets": {"http": {"timeout": "500ms"}}}
    async with shop(query=limits) as (_, client):
        tap = Tap(monkeypatch, "select")
        tap.gate.clear()
        slow = asyncio.create_task(client.post(QUERY, json=LIST))
        await until(lambda: tap.calls)
        assert refusal(await client.post(QUERY, json=LIST)) == (429, "wow.query.busy")
        assert refusal(await slow) == (504, "wow.query.timeout")


async def test_a_strong_read_is_asked_for_by_header(monkeypatch):
    async with shop() as (_, client):
        tap = Tap(monkeypatch, "select")
        await client.post(QUERY, json=LIST)
        await client.post(QUERY, json=LIST, headers={"Wow-Consistency": "strong"})
        mistyped = await client.post(QUERY, json=LIST, headers={"Wow-Consistency": "strnog"})
    assert [call.fresh for _, call in tap.calls] == [False, True]
    assert refusal(mistyped) == (400, "wow.request.malformed", "unknown-value")


async def test_the_descriptor_is_tagged_with_its_version():
    async with shop() as (_, client):
        first = await client.get(QUERY)
        tag = first.headers["etag"]
        again = await client.get(QUERY, headers=[("If-None-Match", '"x"'), ("If-None-Match", f"W/{tag}")])
        other = await client.get("/shop/order/events/query", headers={"If-None-Match": tag})
        head = await client.head(QUERY)
    assert tag == f'"{first.json()["version"]}"'
    assert (again.status_code, again.content, again.headers["etag"]) == (304, b"", tag)
    assert other.status_code == 200
    assert (head.content, head.headers) == (b"", first.headers)


async def test_datasets_are_listed_with_their_routes():
    plane = whole_plane([(1, "acme", "ann", "hello", "123")])
    async with plane, client_of(plane.asgi(caller=by_header)) as client:
        [listed] = (await client.get("/wow/dataset")).json()
        rows = (await client.post(listed["path"], json=LIST)).json()
    assert listed["name"] == "shop.visit"
    assert rows == [{"id": 1, "tenant": "acme", "owner": "ann", "note": "hello", "phone": "***"}]
