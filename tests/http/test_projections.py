import asyncio
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated

import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from tests.catalog.entries import appending, save
from tests.gateway.billing import ROWS, Invoice, balances, customers, invoices, names, store, tags
from tests.gateway.shop import refused
from tests.http.shop import LIST, STREAM, by_header, client_of, events_of, refusal, signed
from wowquery import AggregateType, F, InvalidEntry, Ref
from wowquery.testing import memory_plane

QUERY, STATE = "/billing/balance/snapshot/query", "/billing/balance/ann/state"
UNSUPPORTED = 400, "wow.query.invalid", "unsupported-capability"


@dataclass(frozen=True)
class Reminder:
    balance_id: Annotated[str, Ref("billing.balance")]


reminders = AggregateType("billing.reminder", state=Reminder, events=[Reminder], evolve=lambda _, it: it)
MODELS = [customers, tags, invoices, balances, reminders]


@pytest.fixture
async def plane(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    query = {"watch": {"poll-interval": "1h"}, "stream": {"max-hold": "200ms"}}
    async with memory_plane(MODELS, overrides={"wow": {"query": query}}) as plane:
        for model, states in ROWS.items():
            await store(plane, model, states)
        yield plane


@pytest.fixture
async def client(plane):
    async with client_of(plane.asgi(caller=by_header)) as client:
        yield client


async def test_a_projections_rows_are_served_as_snapshots_are(plane, client):
    rows = (await client.post(QUERY, json=LIST | {"include": ["customer"]})).json()
    assert (names(rows), [row["state"]["owed"] for row in rows]) == (["Ann", "Bob", None], [20, 10, 30])
    assert (await client.get(f"{STATE}?include=customer&minVersion=1")).json() == rows[0]
    assert len(events_of((await client.post(QUERY, json=LIST, headers=STREAM)).text)) == 4
    watched = await client.post("/billing/balance/snapshot/watch", json={"kind": "count"})
    assert events_of(watched.text)[0].data["count"] == 3
    assert (await client.post("/billing/balance/ann/ask/owes_more", json={"than": 19})).json() is True
    assert (await client.get(STATE, headers=signed(tenant="rival"))).status_code == 404
    save("all", {}, model="billing.balance")
    assert len((await client.post("/wow/catalog/sales/all")).json()) == 3
    async with client_of(plane.asgi(caller=by_header, models=[balances])) as alone:
        assert (await alone.get("/wow/health")).json() == {"status": "up"}
        assert refusal(await alone.post("/billing/invoice/events/query", json=LIST))[0] == 404


async def test_what_needs_a_log_is_refused_by_name(plane, client):
    for response in (
        await client.post("/billing/balance/events/query", json=LIST),
        await client.get(f"{STATE}/trace"),
        await client.get(f"{STATE}?version=1"),
        await client.get(f"{STATE}?at=2025-01-01T00:00:00Z"),
    ):
        assert refusal(response) == UNSUPPORTED
        assert "billing.balance is a projection" in response.text
    reader = plane.api.trusted(tenant="acme")
    with refused("unsupported-capability", saying="has no events"):
        reader.events(balances)
    save("add", appending("Invoice"), model="billing.balance", type="update")
    with pytest.raises(InvalidEntry, match="append to one of its sources"):
        await (await reader.catalog.bind("sales", "add", kind="update")).run([{"id": "ann"}])


async def test_a_row_is_not_taken_for_missing_when_its_tenant_was_left_out(plane):
    with refused("tenant-required"):
        await plane.api.trusted().snapshots(balances).get("ann")


async def test_the_openapi_document_has_only_the_routes_that_a_projection_answers(client):
    document = (await client.get("/wow/openapi")).json()
    OpenAPIV31SpecValidator(document).validate()
    paths = {
        path.removeprefix("/billing/balance"): it
        for path, it in document["paths"].items()
        if "/balance/" in path
    }
    queries = ["/snapshot/explain", "/snapshot/query", "/snapshot/watch"]
    assert list(paths) == [*queries, "/{id}/ask/{name}", "/{id}/state"]
    assert not {"version", "at"} & {each.get("name") for each in paths["/{id}/state"]["get"]["parameters"]}


async def test_a_reference_to_a_projection_sees_each_append_to_its_sources(plane):
    await store(plane, reminders, {"r": Reminder("ann")})
    mine, owes_much = plane.api.trusted(tenant="acme").snapshots(reminders), F.refs.balance.state.owed > 20
    async with aclosing(mine.watch({"kind": "single", "include": ["balance"]})) as answers:
        for number, owed in enumerate((20, 21, 22)):
            assert (await mine.get("r", include=["balance"])).refs["balance"].state.owed == owed
            assert await mine.count(owes_much) == (owed > 20)
            assert (await asyncio.wait_for(anext(answers), 20))["refs"]["balance"]["state"]["owed"] == owed
            await store(plane, invoices, {f"more-{number}": Invoice("ann", 1)})
