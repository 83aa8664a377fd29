"""A client that closes its connection, at each point where a request can be."""

import asyncio
import logging
import threading
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI

from tests.gateway.shop import Tap, orders, until
from tests.http.shop import ACME, LIST, QUERY, STREAM, by_header, listening, place, raw_request, shop
from tests.http.test_streams import Later
from tests.planes import settings_with
from tests.plugins.sql.test_sqlite import ENDLESS
from wowquery import QueryPlane
from wowquery_sql.sqlite.connection import SqliteConnection


def alone(app):
    return app


def behind_middleware(app):
    outer = FastAPI()
    outer.middleware("http")(lambda request, call_next: call_next(request))
    outer.mount("", app)
    return outer


@pytest.fixture(params=[alone, behind_middleware])
def served(request, caplog):
    @asynccontextmanager
    async def served(caller=by_header):
        limits = {"max-concurrent": 1, "max-wait": "60s", "stream": {"chunk-size": 2}}
        async with (
            shop(5, limits | {"state": {"min-version-wait": "60s"}}) as (plane, _),
            listening(request.param(plane.asgi(caller=caller))) as client,
        ):
            before, permits = asyncio.all_tasks(), plane.container.permits()["main"]
            yield permits, client
            await until(lambda: not client.tasks and asyncio.all_tasks() <= before)
            assert (permits.running, permits.queued) == (0, 0)
        assert not [record for record in caplog.records if record.levelno >= logging.WARNING]

    return served


@pytest.mark.parametrize(
    "request_",
    [
        ("POST", QUERY, LIST),
        ("POST", QUERY, LIST, ACME | STREAM),
        ("GET", "/shop/order/o0000/state"),
        ("GET", "/shop/order/o0000/state/trace"),
    ],
    ids=["query", "stream", "state", "trace"],
)
async def test_while_its_statement_runs_or_it_waits_for_a_permit(served, request_, monkeypatch):
    async with served() as (permits, client):
        tap = Tap(monkeypatch, "select")
        tap.gate.clear()
        _, running = await raw_request(client, *request_)
        await until(lambda: tap.calls)
        _, waiting = await raw_request(client, *request_)
        await until(lambda: permits.queued)
        waiting.close()
        await until(lambda: not permits.queued)
        running.close()
        await until(lambda: tap.cancelled)
        assert len(tap.calls) == 1


async def test_in_the_middle_of_a_stream(served, monkeypatch):
    async with served() as (_, client):
        tap = Later(monkeypatch).tap
        reader, writer = await raw_request(client, "POST", QUERY, LIST, ACME | STREAM)
        await reader.readuntil(b"event: row")
        await until(lambda: len(tap.calls) == 2)
        writer.close()
        await until(lambda: tap.cancelled)


@pytest.mark.parametrize(
    "request_",
    [("POST", QUERY, LIST, ACME | {"Content-Length": 999}), ("GET", "/shop/order/o0000/state?minVersion=9")],
    ids=["half a body", "a version"],
)
async def test_while_something_is_awaited(served, request_):
    async with served() as (_, client):
        _, writer = await raw_request(client, *request_)
        await until(lambda: client.tasks)
        writer.close()


async def test_while_it_is_authenticated(served):
    asked = asyncio.Event()

    async def resolver(_):
        asked.set()
        await asyncio.Event().wait()

    async with served(resolver) as (_, client):
        _, writer = await raw_request(client, "GET", QUERY)
        await asked.wait()
        writer.close()


@pytest.mark.parametrize("headers", [ACME, ACME | STREAM], ids=["query", "stream"])
async def test_sqlite_stops_the_statement_of_a_client_that_has_left(tmp_path, monkeypatch, headers):
    fetch, begun, ended = SqliteConnection.fetch, threading.Event(), threading.Event()

    def endless(connection, sql, parameters=()):
        if "record" not in sql:
            return fetch(connection, sql, parameters)
        on_thread = threading.current_thread() is not threading.main_thread()
        if on_thread:
            begun.set()
        try:
            return fetch(connection, ENDLESS, ())
        finally:
            if on_thread:
                ended.set()

    settings = settings_with(
        stores={"main": {"url": f"sqlite:///{tmp_path}/log.db"}},
        query={"budgets": {"http": {"timeout": "600s"}}},
    )
    async with (
        QueryPlane([orders], settings=settings) as plane,
        listening(plane.asgi(caller=by_header)) as client,
    ):
        await place(plane, 1)
        monkeypatch.setattr(SqliteConnection, "fetch", endless)
        _, writer = await raw_request(client, "POST", QUERY, LIST, headers)
        await until(begun.is_set)
        writer.close()
        await until(lambda: ended.is_set() and not plane.container.permits()["main"].running)
