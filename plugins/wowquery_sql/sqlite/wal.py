"""Copies the write-ahead log (WAL) back into the database, in the place of SQLite's automatic checkpoints.

In SQLite before 3.51.3, a checkpoint that starts just as another connection's commit resets the WAL can
record frames as copied that were not, and later ones then skip them (sqlite.org/wal.html#walresetbug).
Asking for FULL or TRUNCATE is no remedy: when those cannot have the write lock they go on without it.

So a second connection keeps a transaction open throughout each checkpoint. If it reads from the WAL, nothing
can reset the WAL. If it does not, it holds the lock that a checkpoint needs to copy and to record frames.
The checkpoint of the last connection to close needs no such guard, as it has the whole file locked.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Engine

from wowquery_sql.sqlite.connection import SqliteConnection
from wowquery_sql.sqlite.errors import is_locked

WAL_BYTES = 16 << 20
"""A reset cuts the file back to this size, so a larger one means that a checkpoint is due."""

_LOOK_EVERY = 0.02
"""Seconds between looks at the WAL's size. Looking each time would add a tenth to a small commit's work."""
_MIN_WAIT, _MAX_WAIT = 0.02, 0.5
"""Seconds for which emptying the WAL keeps writers out while it waits for reads to end."""
_RETRY = 0.001
_READING = "BEGIN", "PRAGMA schema_version"
_WRITING = ("BEGIN IMMEDIATE",)


class _CheckpointResult(NamedTuple):
    """The row that `PRAGMA wal_checkpoint` returns."""

    busy: int
    frames: int
    copied: int


def wal_pragmas() -> list[str]:
    """The settings with which the write connection leaves checkpoints to `WalCheckpointer`."""
    return ["wal_autocheckpoint = 0", f"journal_size_limit = {WAL_BYTES}"]


class WalCheckpointer:
    """Runs SQLite's WAL checkpoints, on the writer's thread. They are unrelated to a generation's."""

    def __init__(self, engine: Engine, writer: SqliteConnection) -> None:
        self._writer = writer
        self._guard = SqliteConnection(engine, ["busy_timeout = 0"])
        self._look_at = 0.0
        self._wait = _MIN_WAIT
        self._copied = -1

    def after_commit(self) -> None:
        """Run a checkpoint if the WAL has grown too large. One that fails is tried after the next commit."""
        with suppress(sqlite3.Error, OSError):
            if self._is_due():
                with self._guarded(*_WRITING):
                    self._checkpoint("PASSIVE")

    def empty(self) -> bool:
        """Try once to truncate the WAL, which holds earlier versions of pages. Returns whether it did."""
        try:
            emptied = self._copying_progresses() and self._copy_all() and self._truncate()
        except sqlite3.OperationalError as error:
            if not is_locked(error):
                raise
            return False
        if emptied:
            self._wait, self._copied = _MIN_WAIT, -1
        return emptied

    async def close(self) -> None:
        await self._guard.close()

    @cached_property
    def _wal(self) -> Path:
        return Path(f"{Path(self._writer.file).resolve()}-wal")

    def _is_due(self) -> bool:
        if (now := time.monotonic()) < self._look_at:
            return False
        self._look_at = now + _LOOK_EVERY
        return self._wal.stat().st_size > WAL_BYTES

    def _copying_progresses(self) -> bool:
        """Copy what can be copied while writers go on, and return whether that got further than last time.

        Writers are not worth stopping while one long read lasts.
        """
        with self._guarded(*_READING):
            result = self._checkpoint("PASSIVE")
        if result.busy:
            return False
        before, self._copied = self._copied, result.copied
        return result.copied != before or result.copied == result.frames

    def _copy_all(self) -> bool:
        """Copy every frame. Writers are kept out, so reads that begin meanwhile need no uncopied one."""
        deadline = time.monotonic() + self._wait
        with self._guarded(*_WRITING):
            # Busy means another checkpoint, which may be waiting for this lock.
            while not (result := self._checkpoint("PASSIVE")).busy and result.copied < result.frames:
                if time.monotonic() >= deadline:
                    self._wait_longer()
                    return False
                time.sleep(_RETRY)
        return not result.busy

    def _truncate(self) -> bool:
        self._writer.fetch(f"PRAGMA busy_timeout = {round(self._wait * 1000)}")
        try:
            with self._guarded(*_READING):
                result = self._checkpoint("TRUNCATE")
        finally:
            self._writer.fetch("PRAGMA busy_timeout = 0")
        if result.busy and result.copied == result.frames > 0:
            self._wait_longer()
        return not result.busy

    def _wait_longer(self) -> None:
        """Double the wait. Reads that overlap can be outlasted only by a wait as long as one of them."""
        self._wait = min(self._wait * 2, _MAX_WAIT)

    def _checkpoint(self, mode: str) -> _CheckpointResult:
        return _CheckpointResult(*self._writer.fetch(f"PRAGMA wal_checkpoint({mode})")[0])

    @contextmanager
    def _guarded(self, *beginning: str) -> Iterator[None]:
        """Keep the second connection in a transaction, which these statements begin."""
        with self._guard as guard:
            try:
                for sql in beginning:
                    guard.fetch(sql)
                yield
            finally:
                guard.driver.rollback()
