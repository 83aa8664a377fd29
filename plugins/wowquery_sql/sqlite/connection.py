"""A connection that runs a statement on the loop if that is quick, and on a thread if not."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import Executor
from time import perf_counter
from typing import Any, TypeVar, cast

from sqlalchemy import Engine

from wowquery.spi import fold
from wowquery_sql.bindings import Rows
from wowquery_sql.sqlite.errors import is_locked, result_code
from wowquery_sql.sqlite.numbers import FUNCTIONS
from wowquery_sql.statements import Values

T = TypeVar("T")

BUDGET = 0.001
"""Seconds that a read may keep the loop. A hop to a thread costs a tenth of that or more."""

_STEPS_BETWEEN_CHECKS = 400
_INTERRUPT_AGAIN = 0.005


class Connection:
    def __init__(self, engine: Engine, lock_wait: float) -> None:
        self._pooled = engine.raw_connection()
        self.driver = cast(sqlite3.Connection, self._pooled.driver_connection)
        self.wait_for_locks(lock_wait)
        functions: dict[str, Callable[..., Any]] = {**FUNCTIONS, "wow_fold": lambda text: text and fold(text)}
        for name, function in functions.items():
            self.driver.create_function(name, -1, function, deterministic=True)
        self._deadline = 0.0

    def wait_for_locks(self, seconds: float) -> None:
        self.driver.execute(f"PRAGMA busy_timeout = {round(seconds * 1000)}")

    def close(self) -> None:
        self._pooled.invalidate()

    def fetch(self, sql: str, parameters: Values) -> Rows:
        return self.driver.execute(sql, parameters).fetchall()

    def fetch_briefly(self, sql: str, parameters: Values) -> Rows | None:
        """`None` if the read overran its budget or met a lock."""
        driver = self.driver
        driver.set_progress_handler(self._overdue, _STEPS_BETWEEN_CHECKS)
        self._deadline = perf_counter() + BUDGET
        try:
            return driver.execute(sql, parameters).fetchall()
        except sqlite3.OperationalError as error:
            # A virtual table that is interrupted while it connects reports that in its own words.
            if result_code(error) == sqlite3.SQLITE_INTERRUPT or is_locked(error) or self._overdue():
                return None
            raise
        finally:
            driver.set_progress_handler(None, 0)

    def start(self, threads: Executor, work: Callable[[], T]) -> asyncio.Future[T]:
        future = asyncio.get_running_loop().run_in_executor(threads, work)
        # Nobody waits for work that was interrupted.
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        return future

    async def finish(self, work: asyncio.Future[T]) -> T:
        """Waits for started work, and interrupts it if the wait is cancelled."""
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            self.interrupt(work)
            raise

    def interrupt(self, work: asyncio.Future[Any]) -> None:
        if not work.done():
            self.driver.interrupt()
            # An interrupt is lost if the statement has not begun.
            work.get_loop().call_later(_INTERRUPT_AGAIN, self.interrupt, work)

    def _overdue(self) -> bool:
        return perf_counter() > self._deadline
