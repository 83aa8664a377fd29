from tests.catalog.entries import appending, ids, save, where
from tests.gateway.shop import Tap
from tests.http.shop import by_header, client_of, refusal, shop, whole_plane
from wowquery import StorageUnavailable

RUN = "/wow/catalog/sales/it"


def each(*values, **members):
    return {"entities": [{"v": value} for value in values], **members}


async def test_a_stored_query_runs_by_its_id_or_label():
    save("it", where("state.total"), label="By total / exact")
    save("query", {"limit": 1, "projection": {"include": ["version"]}}, catalog="snapshot", type="construct")
    async with shop() as (_, client):
        for path in (RUN, "/wow/catalog/sales/By%20total%20%2F%20exact"):
            assert ids((await client.post(path, json=each(2, "0"))).json()) == ["o0002", "o0000"]
        assert (await client.post("/wow/catalog/snapshot/query")).json() == [["o0000", "version", 1]]


async def test_an_update_never_runs():
    save("it", appending("Paid"), type="update")
    async with shop() as (plane, client):
        response = await client.post(RUN, json={"entities": [{"id": "o0000"}]})
        assert refusal(response) == (403, "wow.auth.forbidden")
        assert await plane.api.trusted().events("shop.order").count() == 3


async def test_only_entries_of_the_served_models_are_known():
    save("it", {})
    save("notes", where("state.text"), model="desk.note", description="Mine.")
    save("write", appending("Written"), model="desk.note", type="update")
    save("bad", "{", model="desk.note")
    async with (
        whole_plane([]) as plane,
        client_of(plane.asgi(caller=by_header, models=["desk.note"])) as client,
    ):
        (listed,) = (await client.get("/wow/catalog")).json()
        entry = {
            "id": "notes",
            "label": "notes",
            "description": "Mine.",
            "model": "desk.note",
            "type": "select",
        }
        entry |= {"placeholders": ["v"], "path": "/wow/catalog/sales/notes"}
        assert listed == {"name": "sales", "reads": 1, "writes": 1, "entries": [entry]}
        for path in (RUN, "/wow/catalog/sales/..%2Fsales%2Fnotes", "/wow/catalog/none/it"):
            assert refusal(await client.post(path)) == (404, "wow.query.not-found")
        assert refusal(await client.post("/wow/catalog/sales/bad")) == (500, "wow.query.failed")


async def test_failed_entities_are_listed_but_the_servers_own_failure_is_withheld(monkeypatch):
    save("it", where("state.total"))
    async with shop() as (_, client):
        response = await client.post(RUN, json=each("x", 1, None, onError="continue"))
        assert refusal(response) == (400, "wow.catalog.run-failed", "value-mismatch", "value-mismatch")
        assert [it["path"] for it in response.json()["violations"]] == ["entities[0]", "entities[2]"]
        assert refusal(await client.post(RUN, json={"v": 1}))[:2] == (400, "wow.query.malformed")
        Tap(monkeypatch, "select").failure = StorageUnavailable("db.internal is away")
        response = await client.post(RUN, json=each("x", 1, onError="continue"))
        assert refusal(response) == (503, "wow.storage.unavailable")
        assert "db.internal" not in response.text


async def test_many_entities_do_not_multiply_the_budget():
    save("it", where("state.total", "gte"))
    budget = {"max-list-size": 3, "default-list-size": 2, "max-filter-values": 3}
    async with shop(query={"budgets": {"http": budget}}) as (_, client):
        assert len((await client.post(RUN, json=each(0))).json()) == 3
        assert "max-list-size" in (await client.post(RUN, json=each(0, 0))).json()["detail"]
        assert "max-filter-values" in (await client.post(RUN, json=each(9, 9, 9, 9))).json()["detail"]


async def test_a_stored_list_is_whole_or_refused():
    save("it", {})
    async with shop(query={"budgets": {"http": {"max-list-size": 2, "default-list-size": 1}}}) as (_, client):
        assert "more than 2 rows match" in (await client.post(RUN)).json()["detail"]


async def test_many_entities_share_one_timeout(monkeypatch):
    save("it", where("state.total"))
    async with shop(query={"budgets": {"http": {"timeout": "300ms"}}}) as (_, client):
        tap = Tap(monkeypatch, "select")
        tap.gate.clear()
        response = await client.post(RUN, json=each(*range(5), onError="continue"))
        assert refusal(response) == (504, "wow.query.timeout")
        assert len(tap.calls) <= 2
