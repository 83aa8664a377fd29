"""Runs statements on a store's own DuckDB instance, off the event loop, and translates DuckDB's errors."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import duckdb

from wowquery import DecodeFailed, QueryFailed, StorageFailed, StorageUnavailable
from wowquery.threads import Worker
from wowquery_sql.datasets.relation import quoted
from wowquery_sql.errors import Overflow
from wowquery_sql.fields import Rows
from wowquery_sql.statements import Values, inline

T = TypeVar("T")

BAD_VALUE_PREFIX = "wowquery: "
"""Marks an error that our own SQL raises, about a value that is not of its declared type."""

_ATTACHED = "SELECT database_name FROM duckdb_databases() WHERE path IS NOT NULL"
_INTERRUPT_INTERVAL = 0.005


class _ThreadedConnection:
    """A DuckDB connection with the thread that it runs on."""

    def __init__(self, driver: duckdb.DuckDBPyConnection) -> None:
        self.driver = driver
        self.worker = Worker("wowquery-duckdb")

    def fetch(self, sql: str, parameters: Values) -> Rows:
        return self.driver.execute(sql, parameters).fetchall()

    def fetch_together(self, statements: Sequence[tuple[str, Values]]) -> list[Rows]:
        self.driver.begin()
        try:
            results = [self.fetch(*each) for each in statements]
            self.driver.commit()
        except BaseException:
            # A commit that failed has rolled back already.
            with suppress(duckdb.TransactionException):
                self.driver.rollback()
            raise
        return results

    def interrupt(self, work: asyncio.Future[Any]) -> None:
        """Interrupt the running statement, again and again until its `work` is done."""
        if not work.done():
            self.driver.interrupt()
            # An interrupt is lost if the statement has not begun.
            work.get_loop().call_later(_INTERRUPT_INTERVAL, self.interrupt, work)


class DuckdbDatabase:
    """An in-memory DuckDB instance, with a pool of connections that each have a thread.

    The store's database file, if it has one, is attached read-only. With a `memory_limit`, in bytes, it
    fails where it would need more, and writes no temporary files.
    """

    def __init__(
        self, store: str, file: Path | None, pool_size: int, memory_limit: int | None = None
    ) -> None:
        self._memory_limit = memory_limit
        self._setting = f"wow.stores.{store}"
        self._file = file
        self._catalog = "memory"
        self._instance: duckdb.DuckDBPyConnection | None = None
        self._slots = asyncio.Semaphore(pool_size)
        self._idle: list[_ThreadedConnection] = []
        self._working: dict[asyncio.Future[Any], _ThreadedConnection] = {}
        self._exits = ExitStack()

    async def open(self) -> None:
        """Start DuckDB, unless it is running."""
        if self._instance is not None:
            return
        if self._file is not None and not self._file.is_file():
            raise StorageUnavailable(f"{self._setting}: the file {self._file} does not exist")
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
        if self._memory_limit is None:
            config["temp_directory"] = self._exits.enter_context(TemporaryDirectory(prefix="wowquery-"))
        else:
            config |= {"temp_directory": "", "memory_limit": f"{self._memory_limit}B"}
        self._instance = instance = self._exits.enter_context(duckdb.connect(config=config))
        try:
            instance.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
            if self._file is not None:
                # Under its own name, which its views may use.
                instance.execute(f"ATTACH {inline(str(self._file))} (TYPE duckdb, READ_ONLY)")
                [(self._catalog,)] = instance.execute(_ATTACHED).fetchall()
        except duckdb.Error as error:
            raise StorageFailed(f"{self._setting}: {_first_line(error)}") from error

    async def close(self) -> None:
        """Interrupt the statements that are running, wait for them, and close the instance."""
        self._instance = None
        for work, connection in self._working.items():
            connection.interrupt(work)
        if self._working:
            await asyncio.wait(self._working)
        while self._idle:
            connection = self._idle.pop()
            await connection.worker.stop(connection.driver.close)
        self._exits.close()

    async def fetch(self, sql: str, parameters: Values = (), fresh: bool = False) -> Rows:
        """Run a query, and raise wowquery's errors in the place of DuckDB's."""
        try:
            return await self.run(sql, parameters)
        except duckdb.OutOfRangeException:
            raise Overflow from None
        except (duckdb.IOException, duckdb.InterruptException) as error:
            raise StorageUnavailable(f"{self._setting}: {_first_line(error)}") from error
        except (duckdb.CatalogException, duckdb.BinderException) as error:
            raise StorageFailed(f"{self._setting}: {_first_line(error)}") from error
        except duckdb.Error as error:
            if message := _first_line(error).partition(BAD_VALUE_PREFIX)[2]:
                raise DecodeFailed(message) from None
            # Its other messages can quote values.
            kind = type(error).__name__
            raise QueryFailed(f"{self._setting}: DuckDB refused the statement ({kind})") from error

    async def plan(self, sql: str, parameters: Values, fresh: bool) -> Sequence[str]:
        return [
            line for _, plan in await self.fetch(f"EXPLAIN {sql}", parameters) for line in plan.split("\n")
        ]

    async def columns(self, source: str) -> dict[str, str]:
        """The type of each column of a FROM clause, by name. DuckDB's errors are not translated."""
        return {name: type_ for name, type_, *_ in await self.run(f"DESCRIBE FROM {source}")}

    async def run(self, sql: str, parameters: Values = ()) -> Rows:
        """Run a statement, which is interrupted if the caller is cancelled. Errors are not translated."""
        return await self._on_thread(lambda connection: connection.fetch(sql, parameters))

    async def run_together(self, statements: Sequence[tuple[str, Values]]) -> list[Rows]:
        """As `run`, for several statements, each with its parameters, in one transaction."""
        return await self._on_thread(lambda connection: connection.fetch_together(statements))

    async def _on_thread(self, call: Callable[[_ThreadedConnection], T]) -> T:
        await self._slots.acquire()
        try:
            connection = self._take_connection()
        except BaseException:
            self._slots.release()
            raise
        work = asyncio.ensure_future(connection.worker.call(call, connection))
        self._working[work] = connection
        work.add_done_callback(self._release)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            connection.interrupt(work)
            raise

    def _take_connection(self) -> _ThreadedConnection:
        if self._instance is None:
            raise StorageUnavailable(f"{self._setting} is closed")
        if self._idle:
            return self._idle.pop()
        driver = self._instance.cursor()
        driver.execute("SET enable_progress_bar = false")
        driver.execute(f"USE {quoted(self._catalog, 'main')}")
        return _ThreadedConnection(driver)

    def _release(self, work: asyncio.Future[Any]) -> None:
        """Put a connection back in the pool, once its statement has ended."""
        connection = self._working.pop(work)
        if work.cancelled():
            # A loop that is shut down cancels the future, and its thread goes on.
            connection.driver.interrupt()
        else:
            # Nobody waits for work that was interrupted, so asyncio would log its exception.
            work.exception()
        self._idle.append(connection)
        self._slots.release()


def parameter_row(size: int) -> str:
    """A FROM clause with one row, whose columns `p1`, `p2`... are a statement's parameters.

    DuckDB parses long JSON in half the time from there as from the parameters themselves.
    """
    numbers = range(1, size + 1)
    given, names = (", ".join(f"{prefix}{number}" for number in numbers) for prefix in "$p")
    return f"(VALUES ({given})) batch({names})"


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
