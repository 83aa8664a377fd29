import json
import sqlite3
from contextlib import closing

import msgspec
import psycopg
import pytest

from tests.accounts import accounts_with, balances, plane_on
from tests.servers.postgres import execute, fresh_database
from tests.sources.lists import NO_POLLS
from wowquery.sources.checkpoint import SourceCheckpoint
from wowquery.stores.roles import Write
from wowquery.testing import memory_plane
from wowquery_sql import TableSource


class Events:
    """An application's table."""

    def __init__(self, url):
        self.url = url
        self.is_sqlite = url.startswith("sqlite")
        key, body = (
            ("integer PRIMARY KEY AUTOINCREMENT", "text")
            if self.is_sqlite
            else ("serial PRIMARY KEY", "jsonb")
        )
        self.run(
            f"CREATE TABLE events (position {key}, aggregate_id text, version int, name text, "
            f"body {body}, kind text, org text, holder text, at text)"
        )

    def connect(self):
        return (
            sqlite3.connect(self.url.removeprefix("sqlite:///"))
            if self.is_sqlite
            else psycopg.connect(self.url)
        )

    def run(self, sql, values=(), within=None):
        sql = sql.replace("?", "?" if self.is_sqlite else "%s")
        if within is not None:
            within.execute(sql, values)
            return
        with closing(self.connect()) as connection:
            connection.execute(sql, values)
            connection.commit()

    def add(self, id, version, amount=1, within=None, **columns):
        row = {"aggregate_id": id, "version": version, "name": "Deposited"}
        row |= {"body": json.dumps({"amount": amount}), **columns}
        marks = ", ".join("?" * len(row))
        self.run(f"INSERT INTO events ({', '.join(row)}) VALUES ({marks})", list(row.values()), within)

    def restore_to(self, position):
        self.run("DELETE FROM events WHERE position > ?", [position])
        counter = (
            "UPDATE sqlite_sequence SET seq = ?"
            if self.is_sqlite
            else "SELECT setval('events_position_seq', ?)"
        )
        self.run(counter, [position])

    def follow(self, query=NO_POLLS, table="events", **keywords):
        self.model = accounts_with(source=TableSource(self.url, table, **keywords))
        return following(self.model, query=query)


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.server)])
def events(request, tmp_path):
    if request.param == "sqlite":
        return Events(f"sqlite:///{tmp_path}/my app #1.db")
    return Events(request.getfixturevalue("emptied_postgres_url"))


@pytest.fixture
def postgres_events(emptied_postgres_url):
    return Events(emptied_postgres_url)


@pytest.fixture
def private_events(private_postgres):
    return Events(private_postgres.url)


@pytest.fixture
def no_notice(monkeypatch):
    """A fresh start of a followed log does not wait for other processes, which look at every read."""
    for module in ("reimport", "follower"):
        monkeypatch.setattr(f"wowquery.sources.{module}.REIMPORT_DELAY", 0)


@pytest.fixture
def table(tmp_path):
    return Events(f"sqlite:///{tmp_path}/app.db")


@pytest.fixture
def release(tmp_path):
    """Makes planes on one store. Each has its model as `model`."""

    def plane(events, follow=True, model=None, revision_of_code=1, **columns):
        source = TableSource(events.url, "events", **columns)
        model = (model or accounts_with)(source=source, revision=revision_of_code)
        plane = plane_on(tmp_path, model, follow=follow, query=NO_POLLS)
        plane.model = model
        return plane

    return plane


@pytest.fixture(scope="session")
def shared_database(postgres_server_url):
    with fresh_database(postgres_server_url) as url:
        yield url


@pytest.fixture
def emptied_postgres_url(shared_database):
    """A database with no tables. Emptying one takes a fraction of the time that making one does."""
    execute(shared_database, "DROP SCHEMA IF EXISTS public, message_store CASCADE; CREATE SCHEMA public")
    return shared_database


def following(*models, query=NO_POLLS):
    return memory_plane(models, overrides={"wow": {"query": query}})


async def sums(plane):
    return await balances(plane, plane.model)


def log_of(plane):
    [repository] = plane.container.repositories()
    return repository.log


def not_importing(plane):
    """Holds back a plane's import. Even with no polls, a read may leave a pass under way when it returns."""
    [repository] = plane.container.repositories()
    return repository.source_follower._importer._lock


async def as_format_1(plane):
    head = await log_of(plane).head()
    [progress] = SourceCheckpoint.of(head.source).readings.values()
    position = {name: it for name, it in progress.position.items() if name not in ("entry", "count", "made")}
    write = Write(
        log_of(plane), head.position, source=(head.source, msgspec.json.encode({"position": position}))
    )
    [repository] = plane.container.repositories()
    assert await repository.store.logs.write([write], "test")
