"""Behind a pooler in transaction mode, which the URL need not mention."""

import asyncio
from contextlib import ExitStack

import psycopg
import pytest
from sqlalchemy.ext.asyncio import create_async_engine

from tests.plugins.sql.following.conftest import Events
from tests.plugins.sql.shop import (
    eventually,
    execute,
    ids,
    order_type,
    plane_on,
    save,
    snapshot_table,
    snapshots,
    tables,
)
from tests.servers.pgbouncer import PgBouncer
from wowquery import F, StorageFailed, StorageUnavailable
from wowquery_sql.postgresql import ddl as postgres_ddl
from wowquery_sql.stored import ddl

SESSIONS = 3
LEFT_BEHIND = """
    SELECT name FROM pg_settings WHERE source = 'session'
    AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')
    UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""
indexed = order_type(["state.weight"])


@pytest.fixture
def pooler(postgres_url):
    with PgBouncer(postgres_url, default_pool_size=SESSIONS) as server:
        left_behind(server)
        yield server


def left_behind(pooler, sessions=SESSIONS):
    """In all of the pooler's sessions, each held by a transaction."""
    with ExitStack() as stack:
        clients = [stack.enter_context(psycopg.connect(pooler.url)) for _ in range(sessions)]
        found = {name for client in clients for (name,) in client.execute(LEFT_BEHIND)}
        jit = {client.execute("SHOW jit").fetchone() for client in clients}
    # asyncpg sets it, and sets it back.
    return found - {"jit"} if jit == {("on",)} else found


def weight_indexes(url):
    valid = "SELECT indisvalid FROM pg_index WHERE pg_get_indexdef(indexrelid) LIKE '%state_weight%'"
    return execute(url, valid)


async def work(plane):
    await asyncio.gather(*(save(plane, id, tags=[id], rank=ord(id)) for id in "abcdef"))
    for _ in range(5):
        reads = (
            snapshots(plane).list(F.state.rank.in_([97, 98, n]), sort=[F.aggregate_id.asc()])
            for n in range(4)
        )
        assert list(map(ids, await asyncio.gather(*reads))) == [["a", "b"]] * 4


@pytest.mark.parametrize("query", ["", "?pgbouncer=true&schema=public"])
async def test_appends_reads_and_new_indexes_leave_nothing_in_its_sessions(pooler, postgres_url, query):
    async with plane_on(pooler.url + query, order_type()) as plane:
        await work(plane)
    planes = [plane_on(pooler.url + query, indexed) for _ in range(4)]
    await asyncio.gather(*(plane.open() for plane in planes))
    await work(planes[0])
    await asyncio.gather(*(plane.close() for plane in planes))
    assert left_behind(pooler) == set()
    # With its twin for owners.
    assert weight_indexes(postgres_url) == [(True,), (True,)]


async def test_an_applications_engine_leaves_no_statement_of_ours(postgres_url):
    with PgBouncer(postgres_url, default_pool_size=SESSIONS) as pooler:
        engine = create_async_engine(pooler.url.replace("://", "+asyncpg://"))
        # The engine names its own first statements, which works while the pooler has only one session.
        async with engine.connect() as own:
            await own.exec_driver_sql("DEALLOCATE ALL")
        theirs = left_behind(pooler)
        plane = plane_on(pooler.url, store={"pool-size": 1})
        plane.container.clients.override({"main": engine})
        async with plane:
            await work(plane)
        await engine.dispose()
        assert left_behind(pooler) == theirs == set()


async def test_a_followed_table_leaves_nothing_in_its_sessions(pooler):
    events = Events(pooler.url)
    async with events.follow() as plane:
        for version in range(1, 6):
            events.add("a", version)
            assert (await plane.load(events.model, "a")).version == version
    assert left_behind(pooler) == set()


async def test_the_schema_holds_and_an_index_is_built_while_appends_go_on(pooler, postgres_url):
    execute(postgres_url, 'CREATE SCHEMA "Shop"')
    url = f"{pooler.url}?schema=%22Shop%22"
    invalid = "SELECT indexrelid FROM pg_index WHERE NOT indisvalid"
    async with plane_on(url, order_type()) as old:
        [(table,)] = execute(postgres_url, "SELECT tablename FROM pg_tables WHERE tablename ~ '_snapshots_'")
        with psycopg.connect(postgres_url) as holder:
            holder.execute(f'LOCK "Shop".{table} IN ROW EXCLUSIVE MODE')
            starting = asyncio.create_task(plane_on(url, indexed).open())
            await eventually(lambda: execute(postgres_url, invalid))
            assert (await save(old, "a")).version == 1
            starting.cancel()
            await asyncio.wait([starting])
    async with plane_on(url, indexed) as plane:
        assert ids(await snapshots(plane).list()) == ["a"]
    assert (tables(postgres_url), weight_indexes(postgres_url)) == ([], [(True,), (True,)])
    assert left_behind(pooler) == set()


@pytest.mark.parametrize(("sessions", "pool_size"), [(1, 16), (3, 1)])
async def test_an_index_is_added_with_only_one_session(postgres_url, monkeypatch, sessions, pool_size):
    monkeypatch.setattr(postgres_ddl, "_SECOND_SESSION_WAIT", 0.2)
    with PgBouncer(postgres_url, default_pool_size=sessions) as pooler:
        for model in order_type(), indexed:
            async with plane_on(pooler.url, model, store={"pool-size": pool_size}) as plane:
                await save(plane, "a")
        assert left_behind(pooler, sessions) == set()
    assert weight_indexes(postgres_url) == [(True,), (True,)]


async def test_a_start_that_has_to_wait_says_so(pooler, postgres_url, monkeypatch, caplog):
    async with plane_on(pooler.url, order_type()):
        monkeypatch.setattr(ddl, "NOTICE_AFTER", 0.05)
    plane, table = plane_on(pooler.url, indexed), snapshot_table(postgres_url)
    with psycopg.connect(postgres_url) as holder:
        holder.execute(f"LOCK {table} IN ROW EXCLUSIVE MODE")
        starting = asyncio.create_task(plane.open())
        await eventually(lambda: f"still adding an index to {table}" in caplog.text)
    await starting
    await plane.close()


async def test_a_pooler_with_no_free_session_fails_the_start(postgres_url):
    with PgBouncer(postgres_url, default_pool_size=1) as pooler, psycopg.connect(pooler.url) as holder:
        holder.execute("SELECT")
        with pytest.raises(StorageUnavailable, match="no free session"):
            await plane_on(f"{pooler.url}?connect_timeout=0.5").open()


async def test_a_timeout_that_stops_an_index_names_the_way_out(postgres_url):
    async with plane_on(postgres_url, order_type()):
        pass
    name = postgres_url.rpartition("/")[2]
    execute(postgres_url, f"ALTER DATABASE {name} SET lock_timeout = '50ms'")
    with PgBouncer(postgres_url) as pooler, psycopg.connect(postgres_url) as holder:
        holder.execute(f"LOCK {snapshot_table(postgres_url)} IN ROW EXCLUSIVE MODE")
        with pytest.raises(StorageFailed, match=r"lock timeout.*direct URL"):
            await plane_on(pooler.url, indexed).open()
