"""Each test runs a cluster under one kind of fault, and the checker then judges all that happened.

`WOWQUERY_TEST_SEEDS=100-120` runs each for those seeds, for longer, and also with copies in the stores
that have no transactions.
"""

import os
import time
from contextlib import ExitStack
from itertools import count, takewhile

import pytest

from tests.faults.cluster import checked_cluster
from tests.servers import mongo, postgres, search

FIRST, _, LAST = os.environ.get("WOWQUERY_TEST_SEEDS", "").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1) if FIRST else [7]
SECONDS = 20 if FIRST else 3
KINDS = ["postgres", "mongo", *(["standalone", "search"] if FIRST else [])]
SERVERS = [pytest.param(it, marks=pytest.mark.server) for it in KINDS]

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("seed", SEEDS)]
on_servers = pytest.mark.parametrize("urls", SERVERS, indirect=True)


@pytest.fixture(params=["sqlite", *SERVERS])
def urls(request, tmp_path):
    """Two empty databases. The logs are on SQLite unless the kind of store can hold them."""
    urls = {name: f"sqlite:///{tmp_path}/{name}.db" for name in ("main", "copy")}
    with ExitStack() as stack:
        if request.param == "postgres":
            server = request.getfixturevalue("postgres_server_url")
            urls = {name: stack.enter_context(postgres.fresh_database(server)) for name in urls}
        elif request.param == "mongo":
            # A server of its own: to drop a database is to wait a minute for a killed process's transaction.
            server = stack.enter_context(mongo.ReplicaSet(*mongo.UNSYNCED))
            urls = {name: f"mongodb://{server.address}/{name}" for name in urls}
        elif request.param != "sqlite":
            server = (
                mongo.Standalone(*mongo.UNSYNCED) if request.param == "standalone" else search.SearchServer()
            )
            urls["copy"] = stack.enter_context(server).url
        yield urls


def rounds(least):
    """At least so many, and more while the time lasts."""
    deadline = time.monotonic() + SECONDS
    return takewhile(lambda number: number < least or time.monotonic() < deadline, count())


async def test_processes_that_are_killed_break_no_promise(urls, seed, tmp_path):
    async with checked_cluster(urls, seed, tmp_path) as cluster:
        for number in rounds(2):
            await cluster.kill()
            await (cluster.restart() if number % 2 else cluster.kill())
            await cluster.progress()


async def test_processes_that_are_frozen_break_no_promise(urls, seed, tmp_path):
    async with checked_cluster(urls, seed, tmp_path) as cluster:
        for number in rounds(2):
            seconds = cluster.chance.choice([0, 0, 0, 0, SECONDS / 3])
            await cluster.freeze(seconds, then_kill=number % 3 == 1)
            await cluster.progress()


@on_servers
async def test_connections_that_go_silent_break_no_promise(urls, seed, tmp_path):
    async with checked_cluster(urls, seed, tmp_path) as cluster:
        for number in rounds(1):
            await cluster.silence(only_replies=number % 2 == 0)
            await cluster.progress()
            await cluster.cut_off(only_replies=number % 3 == 1, then_close=number % 2 == 0)
            await cluster.progress()


async def test_a_server_that_is_killed_keeps_all_that_it_acknowledged(private_postgres, seed, tmp_path):
    with postgres.fresh_database(private_postgres.url) as copy:
        async with checked_cluster({"main": private_postgres.url, "copy": copy}, seed, tmp_path) as cluster:
            for _ in rounds(2):
                await cluster.crash(private_postgres)
                await cluster.progress()
