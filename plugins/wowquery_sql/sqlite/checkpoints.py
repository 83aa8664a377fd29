"""Writes the WAL back to the database, in the place of SQLite's automatic checkpoints.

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

from sqlalchemy import Engine

from wowquery_sql.sqlite.connection import Connection
from wowquery_sql.sqlite.errors import is_locked

WAL_BYTES = 16 << 20
"""A reset cuts the file back to this size, so a larger one means that a checkpoint is due."""

_LOOK_EVERY = 0.02
"""Seconds. Asking for the WAL's size would otherwise add a tenth to a small commit's work."""
_ERASURE_WAIT = 2.0
_TRUNCATE_WAIT_MS = 50
_RETRY = 0.002


def settings() -> list[str]:
    """For the writer's connection."""
    return ["wal_autocheckpoint = 0", f"journal_size_limit = {WAL_BYTES}"]


class Checkpoints:
    def __init__(self, engine: Engine, writer: Connection) -> None:
        self._writer = writer
        self._guard = Connection(engine, ["busy_timeout = 0"])
        self._erased_in_wal = False
        self._look_at = 0.0

    def after_commit(self, *, erased: bool) -> None:
        """On the writer's thread. What cannot be done now is tried again after the next commit."""
        self._erased_in_wal |= erased
        with suppress(sqlite3.Error, OSError):
            if self._erased_in_wal:
                self._empty(_ERASURE_WAIT if erased else 0)
            elif self._is_due():
                self._copy(0)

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

    def _empty(self, wait: float) -> None:
        """The WAL holds earlier versions of pages, which a long read may still need."""
        deadline = time.monotonic() + wait
        while True:
            try:
                if self._copy(deadline) and self._truncate(_TRUNCATE_WAIT_MS if wait else 0):
                    self._erased_in_wal = False
                    return
            except sqlite3.OperationalError as error:
                if not is_locked(error):
                    raise
            if time.monotonic() >= deadline:
                return
            time.sleep(_RETRY)

    def _copy(self, deadline: float) -> bool:
        """Whether every frame was copied. Writers are kept out, so that the next one can reset the WAL."""
        with self._guarded("BEGIN IMMEDIATE"):
            while True:
                [(busy, frames, copied)] = self._writer.fetch("PRAGMA wal_checkpoint(PASSIVE)")
                if (whole := not busy and frames == copied) or time.monotonic() >= deadline:
                    return bool(whole)
                time.sleep(_RETRY)

    def _truncate(self, wait_ms: int) -> bool:
        self._writer.fetch(f"PRAGMA busy_timeout = {wait_ms}")
        try:
            with self._guarded("BEGIN", "PRAGMA schema_version"):
                return not self._writer.fetch("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
        finally:
            self._writer.fetch("PRAGMA busy_timeout = 0")

    @contextmanager
    def _guarded(self, *beginning: str) -> Iterator[None]:
        with self._guard as guard:
            try:
                for sql in beginning:
                    guard.fetch(sql)
                yield
            finally:
                guard.driver.rollback()
