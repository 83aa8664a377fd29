import asyncio
import multiprocessing
import sqlite3
import sys
from contextlib import closing, nullcontext, suppress

import pytest
from sqlalchemy import create_engine

from tests.plugins.sql.shop import (
    Order,
    eventually,
    execute,
    ids,
    order_type,
    orders,
    plane_on,
    save,
    save_all,
    snapshots,
)
from wowquery import F, OutcomeUnknown, SettingsError, StorageFailed, StorageUnavailable
from wowquery.spi.store import Write
from wowquery_sql.sqlite.database import ReadConnections
from wowquery_sql.stored.database import Command

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


def database(plane):
    return plane.container.stores()["main"].database


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("sqlite://", "memory://"),
        ("sqlite:///:memory:", "memory://"),
        ("sqlite://shop.db", "sqlite:///relative"),
        ("sqlite:///shop.db?mode=ro", "remove mode"),
    ],
)
async def test_a_url_that_names_no_plain_file_is_refused(url, message):
    with pytest.raises(SettingsError, match=message):
        await plane_on(url).open()


@pytest.mark.parametrize("scheme", ["sqlite", "sqlite+aiosqlite"])
async def test_a_relative_path_starts_at_the_working_directory(scheme, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with plane_on(f"{scheme}:///my shop.db") as plane:
        await save(plane, "a")
    assert execute(f"sqlite:///{tmp_path}/my shop.db", "PRAGMA journal_mode") == [("wal",)]


async def test_an_engine_that_is_handed_in_names_the_file(tmp_path, sqlite_url):
    plane = plane_on(f"sqlite:///{tmp_path}/unused.db")
    plane.container.clients.override({"main": create_engine(sqlite_url)})
    async with plane:
        await save(plane, "a")
    assert [path.name for path in tmp_path.iterdir()] == ["shop.db"]


async def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(StorageUnavailable, match=r"the folder .*absent does not exist"):
        await plane_on(f"sqlite:///{tmp_path}/absent/shop.db").open()


async def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path, sqlite_url):
    (tmp_path / "shop.db").write_text("id,total\n" * 100)
    with pytest.raises(StorageFailed, match="is not a SQLite database"):
        await plane_on(sqlite_url).open()
    assert (tmp_path / "shop.db").read_text() == "id,total\n" * 100


async def test_erased_bytes_are_in_no_file_even_where_other_code_wrote_them(tmp_path, sqlite_url):
    def traces():
        return sum(path.read_bytes().count(b"xyzzy") for path in tmp_path.iterdir())

    async with plane_on(sqlite_url) as old:
        for number in range(30):
            secret = "qxyzzy" if number % 10 == 3 else f"plain{number}"
            await save(old, "gone" if "x" in secret else number, title=secret, note=secret, tags=[secret])
    async with plane_on(sqlite_url, order_type(revision=2)) as new:
        await save(new, "gone", note="qxyzzy again")
        assert traces() > 0
        await new.erase("shop.order", "gone", tenant="acme")
        assert traces() == 0
        assert await snapshots(new).count() == 27


async def test_cancelling_a_long_read_stops_it_and_frees_its_connection(sqlite_url):
    async with plane_on(sqlite_url, store={"pool-size": 1}) as plane:
        for _ in range(3):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(database(plane).fetch(ENDLESS, (), False), 0.05)
        long_enough = ENDLESS.replace("FROM n)", "FROM n LIMIT 100000)")
        assert await database(plane).fetch(long_enough, (), False) == [(100_000,)]


async def test_a_long_read_holds_up_no_append_and_ends_when_the_store_closes(sqlite_url, new_threads):
    async with plane_on(sqlite_url) as plane:
        reading = asyncio.create_task(database(plane).fetch(ENDLESS, (), False))
        await save(plane, "a")
        assert ids(await snapshots(plane).list()) == ["a"]
        assert not reading.done()
    await asyncio.wait([reading])
    assert reading.exception() is not None
    await eventually(lambda: "wowquery-sqlite" not in new_threads())


async def test_closing_writes_the_wal_back_even_just_after_a_cancelled_write(tmp_path, sqlite_url):
    async with plane_on(sqlite_url) as plane:
        await save(plane, "a")
        async with database(plane).ddl_connection() as connection:
            committing = asyncio.create_task(connection.commit([("UPDATE wow_format SET version = 2", ())]))
            for _ in range(3):
                await asyncio.sleep(0)
            # Blocks the loop, so that the interrupt comes when the thread has finished.
            execute(sqlite_url, "BEGIN IMMEDIATE")
            committing.cancel()
            await asyncio.wait([committing])
    assert [path.name for path in tmp_path.iterdir()] == ["shop.db"]


async def test_a_tight_loop_of_reads_lets_other_tasks_run(sqlite_url):
    async with plane_on(sqlite_url) as plane:
        other = asyncio.create_task(asyncio.sleep(0.01))
        for _ in range(100_000):
            await database(plane).fetch("SELECT 1", (), False)
            if other.done():
                break
        assert other.done()


async def test_the_application_may_write_to_the_file_from_the_planes_loop(tmp_path, sqlite_url):
    states = {f"o-{number}": Order(note="word " * 200) for number in range(1000)}
    async with plane_on(sqlite_url) as plane:
        await save_all(plane, states)
        with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None, timeout=10)) as own:
            own.execute("CREATE TABLE own (n)")
            writes = asyncio.gather(save_all(plane, states), save(plane, "other"))
            while not writes.done():
                own.execute("INSERT INTO own VALUES (1)")
                await asyncio.sleep(0)
        await writes
        assert await snapshots(plane).count(F.version == 2) == 1000


async def test_another_writers_lock_delays_appends_and_no_read(tmp_path, sqlite_url):
    async with plane_on(sqlite_url) as plane:
        await save(plane, "a")
        with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as other:
            other.execute("PRAGMA busy_timeout = 0")
            while not other.in_transaction:
                with suppress(sqlite3.OperationalError):
                    other.execute("BEGIN IMMEDIATE")
                await asyncio.sleep(0)
            appending = asyncio.create_task(save(plane, "b"))
            await asyncio.sleep(0.05)
            assert ids(await snapshots(plane).list()) == ["a"]
            assert not appending.done()
        await appending
        assert (await plane.load(orders, "b", tenant="acme")).version == 1


@pytest.mark.parametrize("moment", ["idle", "committing", "writing"])
async def test_a_child_is_refused_the_file_only_if_it_was_forked_during_a_write(sqlite_url, moment):
    writing = moment == "writing"

    async def child():
        try:
            async with plane_on(sqlite_url) as own:
                await save(own, "child")
        except StorageUnavailable as error:
            sys.exit(3 if "forked" in str(error) else 1)

    async with plane_on(sqlite_url, follow=False) as plane:
        await save(plane, "before")
        process = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(child()))
        async with nullcontext() if moment == "idle" else database(plane).ddl_connection() as connection:
            if moment == "committing":
                slow = Command(ENDLESS.replace("FROM n)", "FROM n LIMIT 500000)"))
                committing = asyncio.ensure_future(connection.commit([slow]))
                await asyncio.sleep(0)
            process.start()
            if moment == "committing":
                await committing
        await asyncio.to_thread(process.join)
        await save(plane, "after")
        assert (process.exitcode, await snapshots(plane).count()) == ((3, 2) if writing else (0, 3))


async def test_a_lock_that_is_never_given_up_fails_appends_for_certain_and_the_probe(tmp_path, sqlite_url):
    async with plane_on(sqlite_url):
        plane = plane_on(sqlite_url, store={"write-timeout": "300ms"})
    async with plane:
        logs = plane.container.stores()["main"].logs
        with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None, timeout=10)) as frozen:
            frozen.execute("BEGIN IMMEDIATE")
            for call in logs.probe(), logs.write([Write(await logs.log("shop.order"), 0)], ""):
                with pytest.raises(StorageUnavailable, match="write-timeout") as refused:
                    await call
                assert not isinstance(refused.value, OutcomeUnknown)
        await logs.probe()


async def test_reads_come_back_to_the_loop_in_a_file_with_a_large_schema(tmp_path, monkeypatch):
    file, on_thread = tmp_path / "shop.db", []
    readers = ReadConnections(create_engine(f"sqlite:///{file}?check_same_thread=false"), 1, lambda: None)
    await readers.fetch("SELECT count(*) FROM sqlite_master", ())
    with closing(sqlite3.connect(file)) as other:
        other.executescript(
            f"BEGIN; {''.join(f'CREATE TABLE t{n} (a UNIQUE, b);' for n in range(3000))} COMMIT"
        )
    real = readers._on_thread
    monkeypatch.setattr(readers, "_on_thread", lambda *given: on_thread.append(given) or real(*given))
    for number in range(20):
        assert await readers.fetch(f"SELECT count(*) FROM t{number}", ()) == [(0,)]
    await readers.close()
    assert len(on_thread) < 10
