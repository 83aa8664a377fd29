"""`wowquery serve` and `wowquery demo --serve`, as real processes."""

import asyncio
import json
import signal
import socket
import time

import asyncpg
import jwt
import psutil
import pytest

from tests.gateway.shop import Order, Placed, orders
from tests.http.processes import running
from tests.http.shop import LIST, QUERY, STREAM, events_of, ids, place, raw_request
from tests.planes import plane_for

SECRET = "s" * 32
TOKEN = {"Authorization": "Bearer " + jwt.encode({"tenant": "acme", "sub": "ann", "exp": 2**32}, SECRET)}
MODELS = '[wow]\nmodels = ["tests.gateway.shop"]\n'
TOKENS = f'http.jwt = {{ key = "{SECRET}", algorithms = ["HS256"] }}\n'
WAITING = """
    select count(*) from pg_locks join pg_database on pg_database.oid = database
    where not granted and datname = current_database()
"""


def filling(url):
    return plane_for([orders], stores={"main": {"url": url}})


def serving(folder, url, *lines):
    (folder / "settings.toml").write_text(MODELS + TOKENS + "\n".join([f'stores.main.url = "{url}"', *lines]))
    return running(folder, "wowquery", "serve", "--port", "0")


async def test_resumptions_give_each_row_once(tmp_path):
    url = f"sqlite:///{tmp_path}/shop.db"
    async with filling(url) as plane:
        await place(plane, 3000)
    with serving(tmp_path, url, 'query.stream = { chunk-size = 100, max-hold = "5ms" }') as server:
        async with server.client(TOKEN | STREAM) as client:
            rows, reasons = [], []
            while "complete" not in reasons:
                after = {"Last-Event-ID": rows[-1].id} if rows else {}
                *more, end = events_of((await client.post(QUERY, json=LIST, headers=after)).text)
                rows += more
                reasons.append(end.data["reason"])
        listening = psutil.Process(server.process.pid).net_connections("tcp")
    assert ids(rows) == [f"o{n:04}" for n in range(3000)]
    assert reasons[0] == "hold-expired"
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_ends_open_streams_and_then_the_process(tmp_path, stop):
    url = f"sqlite:///{tmp_path}/shop.db"
    async with filling(url) as plane:
        for n in range(40):
            await plane.append(orders, f"o{n:02}", [Placed(Order(extra="x" * 1_000_000))], tenant="acme")
    with serving(tmp_path, url, "query.stream = { chunk-size = 1, max-hold = 0 }") as server:
        async with (
            server.client(TOKEN | STREAM) as client,
            client.stream("POST", QUERY, json=LIST) as response,
        ):
            server.process.send_signal(stop)
            # The stream is longer than the buffers, so it is still open when the server stops listening.
            while any(
                each.status == "LISTEN" for each in psutil.Process(server.process.pid).net_connections()
            ):
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.2)
            *rows, end = events_of((await response.aread()).decode())
        assert server.process.wait(30) == 0
    assert end.data == {"reason": "node-stopping", "resumable": True}
    assert ids(rows) == [f"o{n:02}" for n in range(len(rows))]
    assert server.output.splitlines()[1:] == ["Stopped."]


@pytest.mark.parametrize("headers", [TOKEN, TOKEN | STREAM], ids=["query", "stream"])
async def test_a_client_that_leaves_stops_its_statement_in_postgresql(tmp_path, postgres_url, headers):
    async def blocked(expected):
        deadline = time.monotonic() + 20
        while await database.fetchval(WAITING) != expected:
            assert time.monotonic() < deadline
            await asyncio.sleep(0.01)

    async with filling(postgres_url) as plane:
        await place(plane, 3)
    database = await asyncpg.connect(postgres_url)
    table = await database.fetchval("select tablename from pg_tables where tablename like 'wow%snapshots%'")
    with serving(tmp_path, postgres_url, "query.max-concurrent = 1") as server:
        async with server.client(TOKEN) as client:
            async with database.transaction():
                await database.execute(f'lock table "{table}"')
                _, writer = await raw_request(client, "POST", QUERY, LIST, headers)
                await blocked(1)
                writer.close()
                await blocked(0)
            assert len((await client.post(QUERY, json=LIST)).json()) == 3
    await database.close()
    assert len(server.output.splitlines()) == 1


@pytest.mark.parametrize(
    ("settings", "taken", "saying"),
    [
        ("", False, "nothing authenticates the HTTP routes"),
        ("query.enabled = false", False, "wow.query.enabled is off"),
        (TOKENS, True, "Try another --port"),
    ],
)
def test_a_server_that_cannot_start_says_why(tmp_path, settings, taken, saying):
    (tmp_path / "settings.toml").write_text(f'{MODELS}stores.main.url = "memory://"\n{settings}')
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1] if taken else 0
        with running(tmp_path, "wowquery", "serve", "--port", str(port)) as server:
            assert server.process.wait(60) == 1
    [line] = server.output.splitlines()
    assert saying in line


def test_the_demo_prints_a_curl_command_that_works(tmp_path):
    with running(tmp_path, "wowquery", "demo", "--serve", "--port", "0", TMPDIR=str(tmp_path)) as server:
        command = server.said(r"(?s)curl .*?}'\n")
        rows = json.loads(server.run(command))
        refused = json.loads(server.run(command.replace("Bearer ", "Bearer x")))
        server.process.terminate()
        assert server.process.wait(30) == 0
    assert {(row["tenantId"], row["state"]["status"]) for row in rows} == {("acme", "PAID")}
    assert refused["status"] == 401
    assert [file.name for file in tmp_path.iterdir()] == ["output.log"]
