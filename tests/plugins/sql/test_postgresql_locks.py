"""What waits for what on PostgreSQL, and what a write makes of all that was committed while it waited."""

import asyncio
from contextlib import AsyncExitStack, contextmanager

import psycopg
import pytest
from sqlalchemy.ext.asyncio import create_async_engine

from tests.faults.forwarder import Forwarder
from tests.plugins.sql.shop import (
    Order,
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
from tests.servers.pgbouncer import PgBouncer
from wowquery import F, OutcomeUnknown, StorageUnavailable
from wowquery.spi.store import StoredCommit, Write

MODEL = "shop.order"
SESSIONS = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
HASTY = {"write-timeout": "500ms"}


def store(plane):
    return plane.container.stores()["main"]


def commit(id, version=1):
    return StoredCommit(1, "acme", id, version, 0, None, None, None, None, b"[]")


def waiting(url, count):
    return eventually(lambda: execute(url, f"{SESSIONS} AND wait_event_type = 'Lock'") == [(count,)])


@contextmanager
def heads_held(url):
    with psycopg.connect(url) as holder:
        # Unlike an update, this leaves those who wait for the row in their order.
        holder.execute("SET search_path = shop, public; SELECT FROM wow_heads FOR UPDATE")
        yield


async def queued(url, *calls):
    """Their results, each having begun before any of the others has ended."""
    tasks = []
    with heads_held(url):
        for call in calls:
            tasks.append(asyncio.create_task(call))
            await waiting(url, len(tasks))
    return await asyncio.gather(*tasks)


@pytest.fixture(params=["direct", "pooled", "serializable engine"])
async def logs(request, postgres_url):
    async with AsyncExitStack() as stack:
        url = postgres_url
        if request.param == "pooled":
            execute(url, "CREATE SCHEMA shop")
            pooler = stack.enter_context(PgBouncer(url))
            url = f"{pooler.url}?schema=shop"
        plane = plane_on(url, order_type(), follow=False)
        if request.param == "serializable engine":
            settings = {"server_settings": {"default_transaction_isolation": "serializable"}}
            engine = create_async_engine(url.replace("://", "+asyncpg://"), connect_args=settings)
            stack.push_async_callback(engine.dispose)
            plane.container.clients.override({"main": engine})
        yield store(await stack.enter_async_context(plane)).logs


async def test_of_writes_that_wait_together_only_those_to_one_aggregate_refuse_each_other(logs, postgres_url):
    log = await logs.log(MODEL)
    written = await queued(postgres_url, *(logs.write([Write(log, 0, [commit(id)])], id) for id in "aba"))
    assert written[1] is not None
    assert sorted(each[0].head.position for each in written if each) == [1, 2]
    first, second = await log.read(0, 9)
    assert first.sequence < second.sequence <= await logs.high_water_mark([MODEL])


@pytest.mark.parametrize("versions", [(0, 2), (2, 0)], ids=["erasure first", "append first"])
async def test_an_erasure_and_an_append_that_wait_together_are_not_both_stored(logs, postgres_url, versions):
    log = await logs.log(MODEL)
    await logs.write([Write(log, 0, [commit("a")])], "")
    writes = (logs.write([Write(log, 1, [commit("a", version)])], "") for version in versions)
    assert [each is None for each in await queued(postgres_url, *writes)] == [False, True]
    assert [each.version for each in await log.read(0, 9)] == ([1, 2] if versions[0] else [0])


async def test_a_generation_is_not_added_while_an_erasure_could_overlook_it(postgres_url):
    async with plane_on(postgres_url, order_type()):
        newer = plane_on(postgres_url, order_type(revision=2))
        await queued(postgres_url, newer.open())
        await newer.close()


async def test_text_of_any_kind_is_erased_and_nothing_else(postgres_url):
    odd = ["it's", "$wow$", "$1", "a\\", "%s %I", "\U0010ffff", "é' OR '' = '"]
    async with plane_on(postgres_url, order_type()) as plane:
        await save_all(plane, {id: Order(title="\0\1\1\2", status="") for id in [*odd, "kept"]})
        assert await snapshots(plane).count((F.state.title == "\0\1\1\2") & (F.state.status == "")) == 8
        for id in odd:
            assert await plane.erase(MODEL, id, tenant="acme")
        assert ids(await snapshots(plane).list()) == ["kept"]


async def test_a_head_that_is_held_fails_a_write_for_certain_and_the_probe(postgres_url):
    async with plane_on(postgres_url, order_type(), store=HASTY) as plane:
        logs = store(plane).logs
        write = Write(await logs.log(MODEL), 0, [commit("a")])
        with heads_held(postgres_url):
            for call in logs.write([write], ""), logs.probe(), logs.high_water_mark([MODEL]):
                with pytest.raises(StorageUnavailable):
                    await call
            await waiting(postgres_url, 0)
        await logs.probe()
        assert await write.log.size() == 0


async def test_a_locked_table_fails_writes_for_certain_also_those_that_waited_for_a_connection(postgres_url):
    store_ = {"write-timeout": "2s", "pool-size": 1}
    async with plane_on(postgres_url, order_type(), store=store_, follow=False) as plane:
        logs = store(plane).logs
        write = Write(await logs.log(MODEL), 0, [commit("a")])
        with psycopg.connect(postgres_url) as holder:
            holder.execute(f"LOCK {write.log.commits.table.name} IN SHARE MODE")
            first = asyncio.create_task(logs.write([write], ""))
            await waiting(postgres_url, 1)
            await asyncio.sleep(1)
            for writing in asyncio.create_task(logs.write([write], "")), first:
                with pytest.raises(StorageUnavailable, match="lock timeout"):
                    await writing


async def test_writes_to_several_logs_lock_their_heads_in_one_order(logs, postgres_url):
    both = [await logs.log("a.first"), await logs.log(MODEL)]
    await logs.write([Write(both[1], 0, [commit("a")])], "")
    with psycopg.connect(postgres_url) as holder:
        holder.execute(
            "SET search_path = shop, public; SELECT FROM wow_heads WHERE model = 'a.first' FOR UPDATE"
        )
        writing = asyncio.create_task(logs.write([Write(log, 0, [commit("b")]) for log in both[::-1]], ""))
        await waiting(postgres_url, 1)
        holder.execute("SELECT FROM wow_heads FOR UPDATE NOWAIT")
    assert [each.head.position for each in await writing] == [2, 1]


@pytest.mark.parametrize("work", ["erase", "drop"])
async def test_a_concurrent_index_build_meets_no_deadlock(postgres_url, work):
    execute(postgres_url, f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET deadlock_timeout = '200ms'")
    async with plane_on(postgres_url, order_type(), follow=False) as plane:
        await save(plane, "a")
        table, views = snapshot_table(postgres_url), store(plane).views
        [(generation,)] = execute(
            postgres_url, f"SELECT id FROM wow_checkpoints WHERE records_table = '{table}'"
        )
        with psycopg.connect(postgres_url) as writer:
            writer.execute(f"LOCK {table} IN ROW EXCLUSIVE MODE")
            build = f"CREATE INDEX CONCURRENTLY ON {table} (version)"
            building = asyncio.create_task(asyncio.to_thread(execute, postgres_url, build))
            await waiting(postgres_url, 1)
            call = (
                plane.erase(MODEL, "a", tenant="acme") if work == "erase" else views.drop(MODEL, generation)
            )
            working = asyncio.create_task(call)
            await asyncio.sleep(0.5)
        await building
        assert bool(await working) is (work == "erase")


@pytest.mark.parametrize("version", [1, 0], ids=["append", "erasure"])
async def test_a_client_that_stops_once_it_has_sent_a_write_holds_nothing(postgres_url, version):
    forwarder = Forwarder(postgres_url)
    await forwarder.start()
    async with (
        plane_on(forwarder.route(postgres_url), order_type(), follow=False) as stopped,
        plane_on(postgres_url, order_type(), follow=False) as other,
    ):
        logs, others = store(stopped).logs, store(other).logs
        with heads_held(postgres_url):
            write = Write(await logs.log(MODEL), 0, [commit("a", version)])
            writing = asyncio.create_task(logs.write([write], ""))
            await waiting(postgres_url, 1)
            forwarder.cut()
        [written] = await others.write([Write(await others.log(MODEL), 0, [commit("b")])], "")
        assert (written.head.position, writing.done()) == (2, False)
        forwarder.restore()
        await writing
    await forwarder.close()


async def test_connections_that_go_silent_together_cost_one_timeout_and_do_not_keep_it_open(postgres_url):
    forwarder = Forwarder(postgres_url)
    await forwarder.start()
    async with plane_on(postgres_url, order_type()):
        plane = plane_on(forwarder.route(postgres_url), order_type(), store={"write-timeout": "2s"})
    async with plane:
        logs, database = store(plane).logs, store(plane).database
        write = Write(await logs.log(MODEL), 0, [commit("a")])
        await asyncio.gather(*(database.fetch("SELECT pg_sleep(0.1)", (), False) for _ in range(6)))
        forwarder.silence()
        with pytest.raises(StorageUnavailable):
            await logs.write([write], "")
        assert await logs.write([write], "")
        forwarder.cut(only_replies=True)
    await forwarder.close()


async def test_a_write_whose_answer_is_lost_has_an_unknown_outcome(postgres_url):
    forwarder = Forwarder(postgres_url)
    await forwarder.start()
    plane = plane_on(forwarder.route(postgres_url), order_type(), store={"write-timeout": "2s"}, follow=False)
    async with plane:
        logs = store(plane).logs
        log = await logs.log(MODEL)
        with heads_held(postgres_url):
            writing = asyncio.create_task(logs.write([Write(log, 0, [commit("a")])], ""))
            await waiting(postgres_url, 1)
            forwarder.silence(only_replies=True)
        with pytest.raises(OutcomeUnknown):
            await writing
        assert await log.size() == 1
    await forwarder.close()


async def test_appends_and_new_code_go_on_during_a_backup_and_a_rebuild_ends_after_it(postgres_url):
    async with plane_on(postgres_url) as plane:
        await save(plane, "a")
        with psycopg.connect(postgres_url) as backup:
            backup.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            backup.execute(f"SELECT 1; LOCK {', '.join(tables(postgres_url))} IN ACCESS SHARE MODE")
            rebuilding = asyncio.create_task(plane.rebuild(MODEL))
            await waiting(postgres_url, 1)
            await save(plane, "b")
            async with plane_on(postgres_url, order_type(["state.weight"], revision=2)) as newer:
                assert ids(await snapshots(newer).list()) == ["a", "b"]
            assert not rebuilding.done()
        await rebuilding
        assert ids(await snapshots(plane).list()) == ["a", "b"]


async def test_everything_works_in_a_database_that_publishes_all_its_tables(postgres_url):
    execute(postgres_url, "CREATE PUBLICATION everything FOR ALL TABLES")
    async with plane_on(postgres_url) as plane:
        for id in "aab":
            await save(plane, id)
        await plane.rebuild(MODEL)
        assert await plane.erase(MODEL, "a", tenant="acme")
        assert ids(await snapshots(plane).list()) == ["b"]
    keyed = execute(postgres_url, "SELECT indrelid::regclass::text FROM pg_index WHERE indisprimary")
    assert set(tables(postgres_url)) <= {name for (name,) in keyed}
