import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from tests.catalog.entries import save, where
from tests.gateway.billing import (
    NAMES,
    WITH_CUSTOMER,
    Customer,
    Invoice,
    billing,
    billing_plane,
    customers,
    invoices,
    names,
    store,
    tags,
)
from tests.gateway.shop import PHONE
from tests.http.shop import STREAM, by_header, client_of, events_of, refusal, signed
from tests.http.test_openapi import named, validator

QUERY, STATE = "/billing/invoice/snapshot/query", "/billing/invoice/i1/state"
BY_NAME = {"kind": "list", **where("refs.customer.state.name", value="Ann")}
UNKNOWN = 400, "wow.query.invalid", "unknown-field"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def plane():
    async with billing(query={"stream": {"chunk-size": 3, "max-hold": "300ms"}}) as plane:
        yield plane


@pytest.fixture
async def client(plane):
    async with client_of(plane.asgi(caller=by_header)) as client:
        yield client


async def test_lists_streams_and_watches_include(client):
    listed = await client.post(QUERY, json=WITH_CUSTOMER)
    assert names(listed.json()) == NAMES
    assert PHONE not in listed.text
    streamed = events_of((await client.post(QUERY, json=WITH_CUSTOMER, headers=STREAM)).text)
    assert [each.data for each in streamed if each.name == "row"] == listed.json()
    watched = events_of((await client.post("/billing/invoice/snapshot/watch", json=WITH_CUSTOMER)).text)
    assert watched[0].data == listed.json()


async def test_a_states_etag_changes_with_an_included_target(plane, client):
    first = await client.get(f"{STATE}?include=customer,tags")
    assert list(first.json()["refs"]) == ["customer", "tags"]
    known = {"If-None-Match": first.headers["ETag"]}
    assert (await client.get(first.url, headers=known)).status_code == 304
    await store(plane, customers, {"bob": Customer("Robert")})
    assert names([(await client.get(first.url, headers=known)).json()]) == ["Robert"]
    assert refusal(await client.get(f"{STATE}?include=buyer")) == UNKNOWN


async def test_no_reference_leads_to_a_model_that_is_not_served(plane):
    save("all", WITH_CUSTOMER, model="billing.invoice")
    async with client_of(plane.asgi(caller=by_header, models=[invoices, tags])) as client:
        for query in (WITH_CUSTOMER, BY_NAME):
            assert refusal(await client.post(QUERY, json=query)) == UNKNOWN
            assert refusal(await client.post(QUERY, json=query, headers=STREAM)) == UNKNOWN
        assert refusal(await client.get(f"{STATE}?include=customer")) == UNKNOWN
        assert (await client.post("/wow/catalog/sales/all")).status_code == 400
        assert (await client.get(f"{STATE}?include=tags")).status_code == 200
        for path in (QUERY, "/wow/openapi"):
            assert "crm.customer" not in (await client.get(path)).text
    referrers = {"op": "referrers", "model": "billing.invoice", "reference": "customer"}
    async with client_of(plane.asgi(caller=by_header, models=[customers])) as client:
        refused = await client.post(
            "/crm/customer/snapshot/query", json={"kind": "list", "filter": referrers}
        )
        assert refusal(refused) == UNKNOWN


async def test_a_caller_with_no_tenant_reaches_only_the_models_whose_tenant_is_fixed():
    fixed = {"crm.customer": {"tenant": "acme"}}
    async with (
        billing_plane(aggregates=fixed) as plane,
        client_of(plane.asgi(caller=by_header), signed()) as client,
    ):
        await store(plane, customers, {"ann": Customer("Ann"), "bob": Customer("Bob", parent_id="ann")})
        await store(plane, invoices, {"i": Invoice("ann")})
        bob = (await client.get("/crm/customer/bob/state?include=parent")).json()
        assert bob["refs"]["parent"]["aggregateId"] == "ann"
        referrers = {"op": "referrers", "model": "billing.invoice", "reference": "customer"}
        refused = await client.post(
            "/crm/customer/snapshot/query", json={"kind": "list", "filter": referrers}
        )
        assert refusal(refused) == UNKNOWN


async def test_the_openapi_document_describes_the_queries_and_their_answers(client):
    document = (await client.get("/wow/openapi")).json()
    OpenAPIV31SpecValidator(document).validate()
    referrers = {"op": "referrers", "model": "billing.invoice", "reference": "customer"}
    for query in (BY_NAME | {"include": ["tags"]}, {"kind": "count", "filter": referrers}):
        named(document, "Query").validate(query)
    whole = named(document, "billing.invoice.Snapshot")
    for row in (await client.post(QUERY, json={"kind": "list", "include": ["customer", "tags"]})).json():
        whole.validate(row)
    assert not whole.is_valid(row | {"refs": {"customer": row}})
    assert not whole.is_valid(row | {"refs": {"tags": None}})
    for path in (QUERY, "/crm/tag/snapshot/query"):
        named(document, "Descriptor").validate((await client.get(path)).json())
    parameters = document["paths"]["/billing/invoice/{id}/state"]["get"]["parameters"]
    [include] = (each["schema"] for each in parameters if each.get("name") == "include")
    assert [validator(document, include).is_valid([name]) for name in ("tags", "buyer")] == [True, False]


async def test_a_stored_query_includes_and_types_its_placeholders_by_the_targets_fields(client):
    async def ran(query, value, **keys):
        save("it", query, **{"model": "billing.invoice", **keys})
        return (await client.post("/wow/catalog/sales/it", json={"entities": [{"v": value}]})).json()

    by_rank = WITH_CUSTOMER | where("refs.customer.state.rank")
    assert names(await ran(by_rank, "2")) == ["Bob"]
    assert ["i2", "refs.customer.state.name", "Ann"] in await ran(by_rank, "1", type="construct")
    referrers = {"op": "referrers", "model": "billing.invoice", "reference": "customer"}
    by_total = {"filter": referrers | {"predicate": where("state.total")["filter"]}}
    assert [row["aggregateId"] for row in await ran(by_total, "20", model="crm.customer")] == ["ann"]


async def test_the_targets_of_all_the_entities_of_a_stored_query_share_one_budget():
    save("it", {"include": ["tags"], **where("aggregateId")}, model="billing.invoice")
    async with (
        billing(budget={"max-included-rows": 8}) as plane,
        client_of(plane.asgi(caller=by_header)) as client,
    ):
        two, three = [
            await client.post("/wow/catalog/sales/it", json={"entities": [{"v": "i1"}] * n}) for n in (2, 3)
        ]
    assert two.status_code == 200
    assert refusal(three) == (400, "wow.query.invalid", "size-out-of-range")
