import asyncio
from urllib.parse import urlsplit

import psycopg
import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine

from tests.plugins.sql.shop import (
    Order,
    Saved,
    eventually,
    execute,
    ids,
    order_type,
    plane_on,
    save,
    save_all,
    snapshot_table,
    snapshots,
    tables,
)
from wowquery import Commit, F, OutcomeUnknown, QueryTimeout, SettingsError, StorageFailed, StorageUnavailable
from wowquery.spi.store import PoolSize


def store(plane):
    return plane.container.stores()["main"]


def running(url, statement):
    activity = "pg_stat_activity WHERE state = 'active' AND datname = current_database()"
    return len(execute(url, f"SELECT pid FROM {activity} AND starts_with(query, '{statement}')"))


def sleep_in_server(plane):
    return asyncio.create_task(store(plane).database.fetch("SELECT pg_sleep(600)", (), False))


def on_commits(url, action, *, deferred):
    [table] = [name for name in tables(url) if "commits" in name]
    execute(
        url,
        f"CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {action}; RETURN NULL; END $$",
    )
    when = "INITIALLY DEFERRED" if deferred else ""
    execute(
        url,
        f"CREATE CONSTRAINT TRIGGER act AFTER INSERT ON {table} {when} FOR EACH ROW EXECUTE FUNCTION act()",
    )


@pytest.mark.parametrize(
    ("scheme", "query"),
    [
        ("postgres", ""),
        ("postgresql+asyncpg", "?ssl=false&prepared_statement_cache_size=10"),
        ("postgresql+psycopg", "?sslmode=prefer&channel_binding=prefer&connect_timeout=5&keepalives=1"),
        ("postgresql", "?pgbouncer=true&connection_limit=1&schema=public"),
        ("postgresql", "?options=-c%20default_transaction_isolation%3Dserializable&application_name=a%20b"),
    ],
)
async def test_urls_work_as_hosts_give_them_out(postgres_url, scheme, query):
    async with plane_on(postgres_url.replace("postgresql", scheme, 1) + query) as plane:
        await save(plane, "a")
        assert ids(await snapshots(plane).list()) == ["a"]


async def test_sslmode_require_never_falls_back_to_plain_text(private_postgres):
    with pytest.raises(StorageUnavailable, match="SSL"):
        await plane_on(f"{private_postgres.url}?sslmode=require").open()


async def test_the_password_may_be_kept_apart_and_is_in_no_error(private_postgres):
    password = private_postgres.password
    url = private_postgres.url.replace(f":{password}", "")
    async with plane_on(url, store={"password": password}) as plane:
        await save(plane, "a")
    with pytest.raises(StorageFailed, match="password authentication failed") as refused:
        await plane_on(url, store={"password": "not-this-one"}).open()
    assert "not-this-one" not in str(refused.value)
    with pytest.raises(SettingsError, match=r"wow\.stores\.main\.url") as refused:
        await plane_on(f"{private_postgres.url}?sslmode=sometimes").open()
    assert password not in str(refused.value)


async def test_a_missing_database_and_one_that_is_not_utf8_are_named(private_postgres):
    url = urlsplit(private_postgres.url)._replace(path="/latin").geturl()
    with pytest.raises(StorageFailed, match='"latin" does not exist'):
        await plane_on(url).open()
    execute(private_postgres.url, "CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'")
    with pytest.raises(StorageFailed, match="LATIN1"):
        await plane_on(url).open()


async def test_an_applications_engine_is_used_shared_and_left_open(postgres_url):
    engine = create_async_engine(postgres_url.replace("://", "+asyncpg://"), pool_size=2, max_overflow=0)
    pool, plane = engine.pool, plane_on(urlsplit(postgres_url)._replace(path="/unused").geturl())
    plane.container.clients.override({"main": engine})
    async with plane:
        await asyncio.gather(*(save(plane, id, tags=["x"]) for id in "abc"), snapshots(plane).count())
        assert store(plane).pool == PoolSize(2, shared=True)
        async with engine.connect() as first, engine.connect():
            assert await first.scalar(text("SELECT position FROM wow_heads")) == 3
            assert await first.scalar(text("SHOW plan_cache_mode")) == "auto"
    assert (engine.pool, pool.checkedout()) == (pool, 0)
    await engine.dispose()


async def test_only_scans_of_one_index_reuse_their_plans(postgres_url):
    reused = "SELECT name FROM pg_prepared_statements WHERE generic_plans > 0 AND statement LIKE $1"
    reused += " AND statement NOT LIKE '%wow_heads%'"
    open_orders, by_total = F.state.status == "OPEN", [F.state.total.desc()]
    async with plane_on(postgres_url, store={"pool-size": 1}) as plane:
        await save(plane, "a")
        for reader, where, sort, reuses in [
            (snapshots(plane), open_orders & (F.state.weight >= 0), by_total, 0),
            (snapshots(plane), open_orders, [F.state.weight.desc()], 0),
            (snapshots(plane, owner="ann"), open_orders, by_total, 0),
            (plane.api.trusted().snapshots("shop.order"), open_orders, by_total, 0),
            (snapshots(plane), open_orders & (F.state.total >= 0), by_total, 1),
            (snapshots(plane), F.aggregate_id == "a", [], 2),
        ]:
            for _ in range(20):
                await reader.list(where, sort=sort, limit=5)
            assert len(await store(plane).database.fetch(reused, ["%snapshots%"], True)) == reuses
        settings = "SELECT name FROM pg_settings WHERE name LIKE 'enable%' AND setting <> reset_val"
        assert await store(plane).database.fetch(settings, (), True) == []


@pytest.mark.parametrize("tenants", [0, 300])
async def test_an_id_is_sought_even_where_tenants_seem_small(postgres_url, tenants):
    async with plane_on(postgres_url, store={"pool-size": 1}) as plane:
        commits = [Commit("a", [Saved(Order())], tenant=f"t{number}") for number in range(tenants)]
        await plane.append_all("shop.order", commits)
        if tenants:
            execute(postgres_url, "ANALYZE")
        for _ in range(3):
            await save(plane, "a")
        for _ in range(20):
            assert (await snapshots(plane).get("a")).version == 3
        for _ in range(20):
            assert await snapshots(plane, owner="ann").list(F.aggregate_id == "a") == []
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    # A session reports its scans as it ends.
    await eventually(lambda: execute(postgres_url, f"{others} AND pid <> pg_backend_pid()") == [(0,)])
    used = "SELECT pg_get_indexdef(indexrelid) FROM pg_stat_user_indexes WHERE idx_scan > 0"
    indexes = [index for (index,) in execute(postgres_url, f"{used} AND relname LIKE '%snapshots%'")]
    assert indexes
    assert not [index for index in indexes if "state_" in index]


async def test_batches_shrink_until_the_server_takes_them(postgres_url):
    newer = order_type(revision=2)
    async with plane_on(postgres_url, newer):
        pass
    refuse = "IF (SELECT count(*) > 5 OR bool_or(aggregate_id = 'bad') FROM added) THEN RAISE 'no'; END IF"
    function = f"FUNCTION picky() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {refuse}; RETURN NULL; END $$"
    execute(postgres_url, f"CREATE {function}")
    for table in [name for name in tables(postgres_url) if "shop_order" in name]:
        trigger = f"AFTER INSERT ON {table} REFERENCING NEW TABLE AS added EXECUTE FUNCTION picky()"
        execute(postgres_url, f"CREATE TRIGGER picky {trigger}")
    async with plane_on(postgres_url) as plane:
        with pytest.raises(StorageFailed) as refused:
            await save_all(plane, dict.fromkeys([*range(43), "bad", "later"], Order()))
        assert refused.value.stored == 43
    async with plane_on(postgres_url, newer) as plane:
        assert await snapshots(plane).count() == 43


async def test_a_blocking_engine_is_refused(postgres_url):
    plane = plane_on(postgres_url)
    plane.container.clients.override({"main": create_engine(postgres_url.replace("://", "+psycopg://"))})
    with pytest.raises(SettingsError, match="AsyncEngine on asyncpg"):
        await plane.open()


async def test_cancelling_a_read_stops_it_in_the_server_and_frees_its_connection(postgres_url):
    async with plane_on(postgres_url, store={"pool-size": 2}) as plane:
        reading = sleep_in_server(plane)
        await eventually(lambda: running(postgres_url, "SELECT pg_sleep") == 1)
        reading.cancel()
        await eventually(lambda: running(postgres_url, "SELECT pg_sleep") == 0)
        assert await snapshots(plane).count() == 0


async def test_a_query_that_the_server_stops_is_a_query_timeout(postgres_url):
    async with plane_on(postgres_url) as plane:
        with pytest.raises(QueryTimeout, match="stopped the query"):
            await store(plane).database.fetch(
                "SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(60)", (), False
            )


async def test_a_bulk_load_leaves_the_planner_statistics(postgres_url):
    async with plane_on(postgres_url, order_type()) as plane:
        await save_all(plane, dict.fromkeys(range(3000), Order()))
    table = snapshot_table(postgres_url)
    assert execute(
        postgres_url, f"SELECT analyze_count FROM pg_stat_user_tables WHERE relname = '{table}'"
    ) == [(1,)]


async def test_reads_leave_a_quarter_of_the_pool_to_appends(postgres_url):
    async with plane_on(postgres_url, store={"pool-size": 8}) as plane:
        await save(plane, "a")
        reads = [sleep_in_server(plane) for _ in range(20)]
        await eventually(lambda: running(postgres_url, "SELECT pg_sleep") == 6)
        assert (await save(plane, "a")).version == 2
        assert running(postgres_url, "SELECT pg_sleep") == 6
        for read in reads:
            read.cancel()
    ours = "application_name = 'wowquery' AND datname = current_database()"
    await eventually(lambda: not execute(postgres_url, f"SELECT pid FROM pg_stat_activity WHERE {ours}"))


async def test_a_replica_answers_queries_and_the_primary_strong_reads(private_postgres):
    with private_postgres.replica() as replica:
        async with plane_on(private_postgres.url, store={"query-url": replica.url}) as plane:
            assert store(plane).pool == PoolSize(16, shared=False)
            await save(plane, "a")
            replica.catch_up()
            replica.pause()
            await save(plane, "b")
            eventual, strong = snapshots(plane), plane.api.trusted().strong().snapshots("shop.order")
            assert (ids(await eventual.list()), await eventual.count()) == (["a"], 1)
            assert (ids(await strong.list()), await strong.count()) == (["a", "b"], 2)
            replica.resume()
            replica.catch_up()
            assert await eventual.count() == 2


async def test_a_replica_that_lacks_the_tables_yet_is_passed_over(private_postgres):
    with private_postgres.replica() as replica:
        replica.pause()
        async with plane_on(private_postgres.url, store={"query-url": replica.url}) as plane:
            await save(plane, "a")
            assert ids(await snapshots(plane).list()) == ["a"]


async def test_a_server_killed_under_load_loses_nothing_acknowledged_and_is_found_again(private_postgres):
    stored, failures = [], []

    async def work(name):
        for number in range(10**9):
            try:
                await save(plane, f"{name}{number}")
                stored.append(f"{name}{number}")
                await snapshots(plane).first()
            except StorageUnavailable as error:
                failures.append(error)
                await asyncio.sleep(0.01)

    async with plane_on(private_postgres.url) as plane:
        workers = [asyncio.create_task(work(name)) for name in "abcd"]
        await eventually(lambda: len(stored) > 20)
        await asyncio.to_thread(private_postgres.kill)
        await eventually(lambda: failures)
        before = len(stored)
        await asyncio.to_thread(private_postgres.start)
        await eventually(lambda: len(stored) > before + 20)
        assert all(worker.cancel() for worker in workers)
        assert set(stored) <= {row.aggregate_id async for row in snapshots(plane).stream()}


@pytest.mark.parametrize("in_commit", [False, True])
async def test_an_outcome_is_unknown_if_the_connection_is_lost_in_the_write(postgres_url, in_commit):
    async with plane_on(postgres_url) as plane:
        on_commits(
            postgres_url, "PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60)", deferred=in_commit
        )
        with pytest.raises(OutcomeUnknown):
            await save(plane, "a")
        assert await snapshots(plane).count() == 0


async def test_an_outcome_is_known_if_the_connection_is_lost_before_the_write(postgres_url):
    async with plane_on(postgres_url) as plane:
        waiting = "wait_event_type = 'Lock' AND datname = current_database()"
        with psycopg.connect(postgres_url) as holder:
            holder.execute(f"LOCK {snapshot_table(postgres_url)}")
            appending = asyncio.create_task(save(plane, "a"))
            ending = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {waiting}"
            await eventually(lambda: execute(postgres_url, ending))
            with pytest.raises(StorageUnavailable) as lost:
                await appending
        assert not isinstance(lost.value, OutcomeUnknown)


async def test_a_commit_that_the_server_refuses_fails_without_quoting_values(postgres_url):
    async with plane_on(postgres_url) as plane:
        on_commits(postgres_url, "RAISE 'no %', NEW.aggregate_id", deferred=True)
        with pytest.raises(StorageFailed, match="P0001") as refused:
            await save(plane, "private")
        assert "private" not in str(refused.value)


async def test_an_index_is_built_while_appends_go_on_and_again_if_that_was_cut_short(postgres_url):
    indexed = order_type(["state.weight"])
    invalid = "SELECT indexrelid FROM pg_index WHERE NOT indisvalid"
    async with plane_on(postgres_url, order_type()) as old:
        with psycopg.connect(postgres_url) as holder:
            holder.execute(f"LOCK {snapshot_table(postgres_url)} IN ROW EXCLUSIVE MODE")
            starting = asyncio.create_task(plane_on(postgres_url, indexed).open())
            await eventually(lambda: execute(postgres_url, invalid))
            assert (await save(old, "a")).version == 1
            starting.cancel()
            await eventually(lambda: not running(postgres_url, "CREATE INDEX"))
        await asyncio.wait([starting])
    assert execute(postgres_url, invalid)
    async with plane_on(postgres_url, indexed), plane_on(postgres_url, indexed, ddl="validate"):
        assert not execute(postgres_url, invalid)
