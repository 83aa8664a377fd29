import asyncio

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from tests.gateway.shop import Tap, orders, until
from tests.http.shop import (
    ACME,
    LIST,
    QUERY,
    by_header,
    client_of,
    place,
    plane_of,
    refusal,
    shop,
    whole_plane,
)
from wowquery import ModelError, PlaneClosed, SettingsError, StorageUnavailable
from wowquery.stores.memory.log import MemoryLogs
from wowquery.wiring.report import wiring_of


async def test_the_routes_answer_only_while_the_plane_is_open():
    plane = plane_of()
    async with client_of(plane.asgi(caller=by_header)) as client:
        for _ in range(2):
            assert refusal(await client.post(QUERY, json=LIST)) == (503, "wow.plane.closed")
            down = await client.get("/wow/health")
            assert (down.status_code, down.json()) == (503, {"status": "down"})
            async with plane:
                assert (await client.post(QUERY, json=LIST)).json() == []


async def test_closing_lets_a_request_finish(monkeypatch):
    async with shop() as (plane, client):
        tap = Tap(monkeypatch, "select")
        tap.gate.clear()
        request = asyncio.create_task(client.post(QUERY, json=LIST))
        await until(lambda: tap.calls)
        closing = asyncio.create_task(plane.close())
        await asyncio.sleep(0)
        assert (await client.post(QUERY, json=LIST)).status_code == 503
        assert not closing.done()
        tap.gate.set()
        assert len((await request).json()) == 3
        await closing


async def test_health_needs_no_caller_and_follows_the_store(monkeypatch):
    async def unreachable(*_):
        raise StorageUnavailable("host db7")

    plane = plane_of({"watch": {"poll-interval": "5ms"}})
    async with plane, client_of(plane.asgi(caller=by_header), {}) as client:
        assert (await client.get("/wow/health")).json() == {"status": "up"}
        monkeypatch.setattr(MemoryLogs, "heads", unreachable)
        await until(lambda: plane.container.repositories()[0].snapshots_beside_log.failure)
        assert (await client.get("/wow/health")).json() == {"status": "down"}


@pytest.mark.parametrize("mounted", [True, False])
def test_a_lifespan_opens_and_closes_the_plane(mounted):
    plane = plane_of()
    app = routes = plane.asgi(caller=by_header)
    if mounted:
        app = FastAPI(lifespan=plane.lifespan)
        app.mount("", routes)
    with TestClient(app, headers=ACME) as client:
        assert client.post(QUERY, json=LIST).json() == []
    with pytest.raises(PlaneClosed):
        _ = plane.api


async def test_a_lifespan_leaves_an_open_plane_open():
    async with plane_of() as plane:
        async with plane.lifespan():
            pass
        assert await plane.api.trusted().snapshots(orders).count() == 0


@pytest.mark.parametrize(
    ("mount", "asked", "proxy"),
    [
        ("/api/v1", "/api/v1", ""),
        ("/{region}/q", "/s%C3%BCd/q", ""),
        ("/shop", "/shop", ""),
        ("/q", "/q", "/edge"),
    ],
)
async def test_the_routes_work_under_any_prefix(mount, asked, proxy):
    plane, app = plane_of(), FastAPI()
    app.root_path = proxy
    app.mount(mount, plane.asgi(caller=by_header))
    async with plane, client_of(app, prefix=asked) as client:
        await place(plane, 1)
        assert (await client.get("/shop/order/o0000/state")).json()["version"] == 1
        assert (await client.get("/wow/openapi")).json()["servers"] == [{"url": proxy + asked}]


async def test_a_model_that_is_left_out_looks_like_one_that_does_not_exist():
    plane = whole_plane([])
    async with plane, client_of(plane.asgi(caller=by_header, models=[orders])) as client:
        assert (await client.get(QUERY)).status_code == 200
        left_out, absent = [await client.get(f"/desk/{name}/snapshot/query") for name in ("note", "nota")]
        assert left_out.text.replace("note", "nota") == absent.text
        assert "desk.note" not in (await client.get("/wow/openapi")).text
        assert (await client.get("/wow/dataset")).json() == []
        with pytest.raises(ModelError, match=r"desk\.nota is not one of"):
            plane.asgi(caller=by_header, models=["desk.nota"])


async def test_routes_that_nothing_authenticates_refuse_to_start():
    plane = plane_of()
    async with plane:
        with pytest.raises(SettingsError, match="nothing authenticates"):
            plane.asgi()
    app = plane.asgi()
    with pytest.raises(SettingsError, match="nothing authenticates"), TestClient(app):
        pass
    with pytest.raises(PlaneClosed):
        _ = plane.api


async def test_with_queries_off_there_are_no_routes():
    async with shop(query={"enabled": False}, caller=None) as (plane, client):
        assert refusal(await client.post(QUERY, json=LIST))[0] == 404
        [routes] = (each for each in wiring_of(plane.container) if each.part == "routes")
    assert (routes.wired, routes.why) == (False, "wow.query.enabled is off")
