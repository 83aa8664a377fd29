"""Reads: first on the loop, within a budget, and then on a thread."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from time import perf_counter
from typing import Any

from cachetools import LRUCache
from sqlalchemy import Engine

from wowquery_sql.bindings import Rows
from wowquery_sql.sqlite.connection import BUDGET, Connection
from wowquery_sql.sqlite.errors import is_locked
from wowquery_sql.sqlite.forks import FORKS
from wowquery_sql.statements import Values

_ON_LOOP = "busy_timeout = 0", "query_only = ON", "cache_size = -16384"
_ON_THREAD = "busy_timeout = 5000", "query_only = ON", "cache_size = -8192"
_RUNS_ON_THREAD = 16
"""Before the loop is tried again. Threads that compete for the GIL make a quick statement look slow."""


class Readers:
    def __init__(self, engine: Engine, most: int, writer: Callable[[], Connection | None]) -> None:
        """`writer` gives the writer's connection while it is free."""
        self._writer = writer
        self._engine = engine
        self._on_loop = Connection(engine, _ON_LOOP)
        self._room = asyncio.Semaphore(most)
        self._idle: list[Connection] = []
        self._working: dict[asyncio.Future[Any], Connection] = {}
        self._slow: LRUCache[str, int] = LRUCache(1024)
        """How many more times each statement goes straight to a thread."""
        self._yield_at = 0.0
        self._closed = False

    async def let_others_run(self) -> None:
        """A read on the loop never suspends, so a run of them would starve every other task."""
        if perf_counter() > self._yield_at:
            await asyncio.sleep(0)
            self._yield_at = perf_counter() + BUDGET

    async def fetch(
        self, sql: str, parameters: Values, timeout: float | None = None, *, urgent: bool = False
    ) -> Rows | None:
        """`None` once closed. An `urgent` read stays on the loop, however long it takes."""
        if self._closed:
            return None
        try:
            if urgent:
                # Any other connection loses its cached pages with each write, and its schema with each table.
                with self._writer() or self._on_loop as connection:
                    return connection.fetch(sql, parameters)
            if sql not in self._slow:
                with (timeout and self._writer()) or self._on_loop as connection:
                    if (rows := connection.fetch_briefly(sql, parameters)) is not None:
                        return rows
                    # It may have been reading a large schema, which no later read would finish either.
                    connection.fetch("SELECT 1 FROM sqlite_master LIMIT 1")
        except sqlite3.OperationalError as error:
            if not is_locked(error):
                raise
        async with asyncio.timeout(timeout):
            return await self._on_thread(sql, parameters)

    async def close(self) -> None:
        self._closed = True
        for work, connection in self._working.items():
            connection.interrupt(work)
        if self._working:
            await asyncio.wait(self._working)
        for connection in (self._on_loop, *self._idle):
            await connection.close()

    async def _on_thread(self, sql: str, parameters: Values) -> Rows | None:
        if left := self._slow.pop(sql, _RUNS_ON_THREAD) - 1:
            self._slow[sql] = left
        await self._room.acquire()
        if self._closed:
            self._room.release()
            return None
        connection = self._idle.pop() if self._idle else Connection(self._engine, _ON_THREAD)

        def timed() -> tuple[Rows, float]:
            while FORKS.pending:
                time.sleep(0.001)
            with connection:
                started = time.thread_time()
                return connection.fetch(sql, parameters), time.thread_time() - started

        work = connection.start(timed)
        self._working[work] = connection
        work.add_done_callback(self._free)
        rows, seconds = await connection.finish(work)
        if seconds < BUDGET * 0.75:
            self._slow.pop(sql, None)
        return rows

    def _free(self, work: asyncio.Future[Any]) -> None:
        self._idle.append(self._working.pop(work))
        self._room.release()
