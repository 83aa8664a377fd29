"""One connection to PostgreSQL: what kind of server it leads to, and the settings of its session.

A *pooler*, such as PgBouncer in transaction mode, gives each transaction whichever session is free. Behind
one, nothing may outlast a transaction: no setting, no lock and no named statement.
"""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeAlias, cast

import asyncpg

from wowquery_sql.fields import Rows
from wowquery_sql.postgresql.scripts import SEND_VALUES
from wowquery_sql.statements import Values, inline

Driver: TypeAlias = "asyncpg.Connection[Any]"

CONNECT_TIMEOUT = 10.0

_SERVER_INFO = "SELECT pg_backend_pid(), pg_is_in_recovery(), current_setting('transaction_read_only') = 'on'"
_ARRAYS = "SELECT NULL::int2[], NULL::float8[], NULL::numeric[], NULL::bytea[]"

INDEX_SCAN_HINT = "/* walk */ "
"""Begins a statement whose best plan is a scan of one index, whatever its values."""

_PLAN_EACH_TIME = (
    "SET plan_cache_mode = force_custom_plan; RESET enable_seqscan; RESET enable_sort; RESET lock_timeout"
)
_REUSE_PLANS = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_sort = off"
_SESSION_SETTINGS = "; ".join(
    [
        _PLAN_EACH_TIME,
        # Compiling a plan to machine code costs more than most of these queries do.
        "SET jit = off",
        # Under any other level, a write fails whenever it has had to wait for another.
        "SET default_transaction_isolation = 'read committed'",
        # A machine that vanishes while it adds an index or migrates would hold that lock for hours.
        "SET tcp_keepalives_idle = 30",
        "SET tcp_keepalives_interval = 10",
        "SET tcp_keepalives_count = 3",
    ]
)
_SCANS_TO_SWITCH = 8
"""How many index scans in a row justify a switch, which costs a round trip, as does the switch back."""


@dataclass(frozen=True, slots=True)
class ServerInfo:
    """What kind of server a connection was found to lead to, and when that was found."""

    behind_pooler: bool
    standby: bool
    read_only: bool
    found_at: float


class PostgresConnection:
    """An asyncpg connection, used in ways that also work behind a pooler."""

    server: ServerInfo

    def __init__(self, driver: Driver, search_path: str | None = None) -> None:
        self.driver = driver
        self.local_settings = ""
        """To follow each `BEGIN`: the settings that a pooler's session cannot keep."""
        self._search_path = search_path
        self._knows_arrays = False
        # asyncpg has no public way to stop naming statements once it has connected.
        self._private = cast(Any, driver)
        self._names_statements: bool = self._private._stmt_cache_enabled

    async def open(
        self, *, behind_pooler: bool | None = None, timeout: float | None = CONNECT_TIMEOUT
    ) -> None:
        """Find out what it leads to, and set the search path. If that fails, the connection is closed."""
        self._private._stmt_cache_enabled = False
        try:
            async with asyncio.timeout(timeout):
                [(pid, standby, read_only)] = await self.driver.fetch(_SERVER_INFO)
                # A pooler makes up the process id that it announces.
                behind_pooler = (
                    pid != self.driver.get_server_pid() if behind_pooler is None else behind_pooler
                )
                self.resume(ServerInfo(behind_pooler, standby, read_only, monotonic()))
                await self._set_search_path()
        except BaseException as error:
            self.driver.terminate()
            if isinstance(error, TimeoutError):
                raise TimeoutError(
                    "it ran no statement in time, as when a pooler has no free session"
                ) from None
            raise

    def resume(self, server: ServerInfo) -> None:
        """Take the place of `open`, for a driver whose server is already known."""
        self.server = server
        self._private._stmt_cache_enabled = self._names_statements and not server.behind_pooler

    def restore(self) -> None:
        """Undo the changes to the driver, before it goes back to the application's engine."""
        self._private._stmt_cache_enabled = self._names_statements

    async def fetch(self, sql: str, parameters: Values, *, read_only: bool = False) -> Rows:
        """Run one read. If it fails, it may leave a transaction open."""
        in_transaction = read_only or (self.server.behind_pooler and self._needs_one_session(parameters))
        if in_transaction:
            await self.driver.execute(f"BEGIN READ ONLY{self.local_settings}")
        rows: list[Any] = await self.driver.fetch(sql, *parameters)
        if in_transaction:
            await self.driver.execute("ROLLBACK")
        return rows

    async def prepare_to_write(self) -> None:
        """Behind a pooler, have asyncpg look up the types of a write's arrays, which takes one session."""
        if self.server.behind_pooler and not self._knows_arrays:
            await self.fetch(_ARRAYS, (), read_only=True)
            self._knows_arrays = True

    async def script(self, sql: str, values: Sequence[str | None] = (), settings: str = "") -> list[str]:
        """Run statements in one message, and so in one transaction. Returns what they raise as INFO.

        `values` are sent ahead by `SEND_VALUES`, which takes no lock. `settings` are commands that each
        follow a semicolon. If it fails, it may leave a transaction open.
        """
        notices: list[str] = []

        def note(_: object, message: Any) -> None:
            if message.severity_en == "INFO":
                notices.append(message.message)

        # Each statement must see what a lock's last holder wrote, whatever the server's default is.
        level = f"TRANSACTION ISOLATION LEVEL READ COMMITTED{self.local_settings}{settings}"
        if values:
            await self.driver.execute(f"START {level}")
            await self.driver.execute(SEND_VALUES, values)
        self.driver.add_log_listener(note)
        try:
            await self.driver.execute(f"{sql}; COMMIT" if values else f"SET LOCAL {level}; {sql}")
        finally:
            self.driver.remove_log_listener(note)
        return notices

    def _needs_one_session(self, parameters: Values) -> bool:
        """Whether a read behind a pooler needs a transaction to keep it in one session.

        It does for local settings, and for an array: to look up its type, asyncpg changes a setting and back.
        """
        return bool(self.local_settings) or any(
            isinstance(each, Collection) and not isinstance(each, str | bytes) for each in parameters
        )

    async def _set_search_path(self) -> None:
        """Set the search path. It is not sent on connecting, since poolers refuse it there, or drop it."""
        if self._search_path is not None:
            statement = (
                f"SELECT set_config('search_path', {inline(self._search_path)}, {self.server.behind_pooler})"
            )
            if self.server.behind_pooler:
                self.local_settings = f"; {statement}"
            else:
                await self.driver.execute(statement)


class PlannerSettings:
    """Switches a session between planning each statement anew, and reusing the plans of index scans.

    One plan for all values suits neither a small tenant beside a large one nor a table that grows, so
    statements are planned at each call. That takes as long as reading a page of rows, and a scan of one index
    needs none of it. A session that runs many such scans therefore keeps their plans, with every other way to
    read switched off.
    """

    def __init__(self, driver: Driver) -> None:
        self.recent_scans = 0
        """How many of its last statements were index scans."""
        self._driver = driver
        self._is_ours = False
        self._lock_wait: int | None = 0
        """The session's `lock_timeout` while it reuses plans, 0 while it does not, or `None` if unknown."""

    async def take_over(self) -> None:
        """Apply our settings to a session that no one else uses. Any other session is left as it is."""
        self._is_ours = True
        await self._driver.execute(_SESSION_SETTINGS)

    async def prepare_for(self, lock_wait: int, *, index_scan: bool, at_once: bool = False) -> None:
        """Switch the settings before a statement, if it and the last few call for that.

        `at_once` is for a write, which takes longer to plan than a switch does. The settings for index scans
        also limit a wait for a lock to `lock_wait` milliseconds. A write cannot do that for its tables, which
        are locked before it runs.
        """
        self.recent_scans = self.recent_scans + (_SCANS_TO_SWITCH if at_once else 1) if index_scan else 0
        wanted = lock_wait if self.recent_scans >= _SCANS_TO_SWITCH else 0
        if self._is_ours and wanted != self._lock_wait:
            # Unknown, if this is cancelled.
            self._lock_wait = None
            await self._driver.execute(
                f"{_REUSE_PLANS}; SET lock_timeout = {wanted}" if wanted else _PLAN_EACH_TIME
            )
            self._lock_wait = wanted
