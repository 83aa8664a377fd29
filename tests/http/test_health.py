"""The health route, with each kind of store going down and coming back."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import dataclass

import pytest

from tests.gateway.shop import orders
from tests.http.shop import by_header, client_of, outrun_the_log, whole_plane
from tests.planes import plane_for
from tests.servers.postgres import execute
from wowquery import Dataset
from wowquery.http import health
from wowquery.testing import memory_plane

HERE = {"url": "memory://health"}


@dataclass(frozen=True)
class Visit:
    id: int


@pytest.fixture(autouse=True)
def short_memory(monkeypatch):
    monkeypatch.setattr(health, "PROBE_TTL", 0)


async def becomes(client, status):
    async with asyncio.timeout(30):
        while (response := await client.get("/wow/health")).json() != {"status": status}:
            await asyncio.sleep(0.02)
    assert response.status_code == {"up": 200, "down": 503}[status]


@pytest.mark.parametrize("role", ["log", "copy", "dataset"])
async def test_it_is_down_while_a_server_is_killed(private_postgres, role):
    await asyncio.to_thread(execute, private_postgres.url, "CREATE TABLE visits (id bigint PRIMARY KEY)")
    server = {"url": private_postgres.url}
    plane = plane_for(
        [
            orders,
            *[Dataset("shop.visit", row=Visit, table="visits", store="other", shared=True)]
            * (role == "dataset"),
        ],
        stores={"main": server} if role == "log" else {"main": HERE, "other": server},
        aggregates={"shop.order": {"query": {"events": {"store": "other"}}}} if role == "copy" else {},
    )
    async with plane, client_of(plane.asgi(caller=by_header), {}) as client:
        await becomes(client, "up")
        await asyncio.to_thread(private_postgres.kill)
        await becomes(client, "down")
        await asyncio.to_thread(private_postgres.start)
        await becomes(client, "up")


async def test_it_is_down_while_the_replica_that_answers_queries_is(private_postgres):
    with private_postgres.replica() as replica:
        stores = {"main": {"url": private_postgres.url, "query-url": replica.url}}
        plane = plane_for([orders], stores=stores)
        async with plane, client_of(plane.asgi(caller=by_header), {}) as client:
            await becomes(client, "up")
            await asyncio.to_thread(replica.kill)
            await becomes(client, "down")


async def test_it_is_down_once_a_follower_has_stopped():
    plane = memory_plane([orders])
    async with plane, client_of(plane.asgi(caller=by_header), {}) as client:
        await becomes(client, "up")
        await outrun_the_log(plane)
        await becomes(client, "down")


async def test_a_store_that_hangs_is_down_and_is_asked_once_however_many_ask(monkeypatch):
    asked = []

    async def hang(*_):
        asked.append(1)
        await asyncio.Event().wait()

    monkeypatch.setattr(health, "PROBE_TIMEOUT", 0.1)
    monkeypatch.setattr(health, "PROBE_TTL", 60)
    async with whole_plane([]) as plane, client_of(plane.asgi(caller=by_header), {}) as client:
        monkeypatch.setattr(type(plane.container.datasets()[0].records), "count", hang)
        answers = await asyncio.gather(*(client.get("/wow/health") for _ in range(20)))
    assert ({each.status_code for each in answers}, asked) == ({503}, [1])


async def test_it_is_down_while_another_process_keeps_appends_from_being_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(health, "PROBE_TIMEOUT", 0.2)
    plane = plane_for([orders], stores={"main": {"url": f"sqlite:///{tmp_path}/shop.db"}})
    async with plane, client_of(plane.asgi(caller=by_header), {}) as client:
        await becomes(client, "up")
        with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as frozen:
            frozen.execute("BEGIN IMMEDIATE")
            await becomes(client, "down")
        await becomes(client, "up")
