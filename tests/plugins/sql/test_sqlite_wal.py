"""Checkpoints stay clear of the WAL-reset bug, and still bound the WAL."""

import sqlite3
import struct
from contextlib import closing

import pytest

from tests.plugins.sql.shop import order_type, plane_on, save, snapshots
from wowquery_sql.sqlite import wal
from wowquery_sql.sqlite.connection import SqliteConnection

LIMIT = 200_000


@pytest.fixture(autouse=True)
def small_wal(monkeypatch):
    monkeypatch.setattr(wal, "WAL_BYTES", LIMIT)
    monkeypatch.setattr(wal, "_LOOK_EVERY", 0)


async def test_the_wal_stays_bounded_with_two_writers(tmp_path, sqlite_url):
    (tmp_path / "real").mkdir()
    (tmp_path / "shop.db").symlink_to(tmp_path / "real/shop.db")
    file, sizes = tmp_path / "real/shop.db-wal", []
    async with plane_on(sqlite_url, order_type()) as one, plane_on(sqlite_url, order_type()) as other:
        for number in range(100):
            await save((one, other)[number % 2], number, title="x" * 2000)
            sizes.append(file.stat().st_size)
        assert await snapshots(one).count() == 100
    assert max(sizes[10:]) < 2 * LIMIT
    assert not file.exists()


async def test_no_checkpoint_can_copy_frames_while_a_commit_can_reset_the_wal(
    tmp_path, sqlite_url, monkeypatch
):
    """Just before each checkpoint, another connection tries the bug's steps."""
    seen, fetch = [], SqliteConnection.fetch

    def salt():
        return struct.unpack_from(">16xQ", (tmp_path / "shop.db-wal").read_bytes().ljust(24))

    def attempt():
        other.execute("PRAGMA wal_checkpoint(PASSIVE)")
        before = salt()
        try:
            other.execute("INSERT INTO own VALUES (1)")
        except sqlite3.OperationalError:
            return "cannot write"
        if salt() == before:
            return "cannot reset"
        [(_, frames, copied)] = other.execute("PRAGMA wal_checkpoint(PASSIVE)")
        return "cannot copy" if frames > copied == 0 else "unguarded"

    def watched(self, sql, parameters=()):
        if "wal_checkpoint" in sql and len(seen) < 5:
            assert fetch(self, "PRAGMA wal_autocheckpoint") == [(0,)]
            seen.append((sql, attempt()))
        return fetch(self, sql, parameters)

    opened = sqlite3.connect(tmp_path / "shop.db", isolation_level=None, timeout=0, check_same_thread=False)
    with closing(opened) as other:
        other.execute("CREATE TABLE own (n)")
        async with plane_on(sqlite_url, order_type(), follow=False) as plane:
            await save(plane, "a")
            monkeypatch.setattr(SqliteConnection, "fetch", watched)
            await save(plane, "a", title="x" * LIMIT)
            await plane.erase("shop.order", "a", tenant="acme")
            # It was emptied, and holds only the note of that.
            assert (tmp_path / "shop.db-wal").stat().st_size < 2 * 4096
        assert other.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    beside_writers = {("PRAGMA wal_checkpoint(PASSIVE)", f"cannot {step}") for step in ("reset", "copy")}
    assert set(seen) - beside_writers == {
        ("PRAGMA wal_checkpoint(PASSIVE)", "cannot write"),
        ("PRAGMA wal_checkpoint(TRUNCATE)", "cannot copy"),
    }
