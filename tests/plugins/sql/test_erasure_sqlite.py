"""When `erase` returns, the aggregate's bytes are in neither the database's file nor its WAL."""

import asyncio
import secrets
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.plugins.sql.shop import (
    Order,
    execute,
    order_type,
    plane_on,
    save,
    save_all,
    snapshot_table,
    snapshots,
)
from wowquery import F, StorageUnavailable
from wowquery_sql.sqlite import erasure_cleanup, wal

NEIGHBOUR = """
import asyncio, itertools, sys
from tests.plugins.sql.shop import plane_on, save

async def main(url, task):
    async with plane_on(url) as plane:
        print(flush=True)
        for number in itertools.count():
            await save(plane, f"{task} {number}", note="busy")
            if task == "erase":
                await plane.erase("shop.order", f"{task} {number}", tenant="acme")
            await asyncio.sleep(0.003)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def holds(tmp_path):
    def holds(secret):
        # In another process, since closing the file here would give up SQLite's locks. An index of words
        # leaves out the start that a word shares with the one before it.
        files = [file for file in tmp_path.iterdir() if not file.name.endswith("-shm")]
        return subprocess.run(["grep", "-qs", secret[8:], *files], check=False).returncode == 0

    return holds


async def save_secret(plane, id="secret"):
    secret = secrets.token_hex(16)
    await save(plane, id, title=secret, note=secret, tags=[secret])
    return secret


async def erase(plane, id="secret"):
    await plane.erase("shop.order", id, tenant="acme")


def wordy(count):
    return {number: Order(note=" ".join(secrets.token_hex(8) for _ in range(20))) for number in range(count)}


@contextmanager
def long_read(file):
    with closing(sqlite3.connect(file, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM wow_heads").fetchall()
        yield


async def test_they_go_from_the_generations_of_other_code_and_from_copies(sqlite_url, tmp_path, holds):
    wow = {
        "stores": {"main": {"url": sqlite_url}, "copy": {"url": f"sqlite:///{tmp_path}/copy.db"}},
        "aggregates": {"shop.order": {"query": {"snapshot": {"store": "copy"}}}},
    }
    async with plane_on(sqlite_url, **wow) as plane:
        await save(plane, "kept", note="kept")
        secret = await save_secret(plane)
        await plane.api.trusted().strong().snapshots("shop.order").count()
    async with plane_on(sqlite_url, order_type(revision=2), **wow) as plane:
        assert holds(secret)
        await erase(plane)
        assert not holds(secret)


async def test_they_go_while_other_processes_append_and_erase(sqlite_url, holds):
    async with plane_on(sqlite_url) as plane:
        commands = ([sys.executable, "-c", NEIGHBOUR, sqlite_url, task] for task in ("append", "erase"))
        others = [
            subprocess.Popen(it, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE) for it in commands
        ]
        try:
            for other in others:
                other.stdout.readline()
            for _ in range(25):
                secret = await save_secret(plane)
                await erase(plane)
                assert not holds(secret)
            assert [other.poll() for other in others] == [None, None]
        finally:
            for other in others:
                other.kill()
                other.communicate()


async def test_a_long_read_makes_it_raise_and_holds_up_no_append(sqlite_url, tmp_path, holds):
    async with plane_on(sqlite_url, follow=False, **{"write-timeout": "2s"}) as plane:
        secret = await save_secret(plane)
        with long_read(tmp_path / "shop.db"):
            erasing, appended = asyncio.create_task(erase(plane)), 0
            while not erasing.done():
                await save(plane, "other", rank=(appended := appended + 1))
                await asyncio.sleep(0.01)
            with pytest.raises(StorageUnavailable, match=r"still has erased data of shop\.order.*a read"):
                await erasing
        assert appended > 3
        assert holds(secret)
        await erase(plane)
        assert not holds(secret)


async def test_it_outlasts_reads_that_always_overlap(sqlite_url, tmp_path, holds):
    def read_until(done):
        while not done.is_set():
            with long_read(tmp_path / "shop.db"):
                done.wait(0.1)

    async with plane_on(sqlite_url, follow=False) as plane:
        secret, done, readers = await save_secret(plane), threading.Event(), []
        try:
            for _ in range(2):
                readers.append(asyncio.create_task(asyncio.to_thread(read_until, done)))
                await asyncio.sleep(0.05)
            erasing = asyncio.create_task(erase(plane))
            while not erasing.done():
                await save(plane, "other")
                await asyncio.sleep(0.005)
            await erasing
        finally:
            done.set()
            await asyncio.gather(*readers)
        assert not holds(secret)


async def test_no_process_does_again_what_one_has_done(sqlite_url, monkeypatch):
    async with plane_on(sqlite_url) as plane:
        await save_secret(plane)
        await erase(plane)
    monkeypatch.delattr(wal.WalCheckpointer, "empty")
    async with plane_on(sqlite_url) as plane:
        await save(plane, "later")
        await plane.container.stores()["main"].views.scrub("shop.order", 2)


async def test_a_large_index_of_words_is_merged_between_appends(sqlite_url, holds, monkeypatch):
    monkeypatch.setattr(erasure_cleanup, "MERGE_PAGES", 2)
    async with plane_on(sqlite_url, follow=False) as plane:
        await save_all(plane, wordy(300))
        secret = await save_secret(plane)
        erasing = asyncio.create_task(erase(plane))
        for number in range(3):
            await asyncio.sleep(0.02)
            await save(plane, f"meanwhile {number}", note="meanwhile")
        await erasing
        assert not holds(secret)
        assert await snapshots(plane).count(F.search("meanwhile")) == 3


async def test_words_go_from_an_index_that_a_bulk_load_has_overtaken(sqlite_url, holds):
    async with plane_on(sqlite_url, follow=False) as plane:
        await save_all(plane, wordy(60))
        await save_secret(plane)
        await erase(plane)
        secret = await save_secret(plane)
        await save_all(plane, wordy(500))
        await erase(plane)
        assert not holds(secret)


async def test_erasures_add_only_so_many_levels_to_an_index_of_words(sqlite_url, holds, monkeypatch):
    monkeypatch.setattr(erasure_cleanup, "MAX_LEVELS", 6)
    async with plane_on(sqlite_url, follow=False) as plane:
        await save_all(plane, wordy(60))
        for _ in range(12):
            secret = await save_secret(plane)
            await erase(plane)
            assert not holds(secret)
    [(structure,)] = execute(
        sqlite_url, f"SELECT block FROM {snapshot_table(sqlite_url)}_words_data WHERE id = 10"
    )
    assert structure[4] <= 8
