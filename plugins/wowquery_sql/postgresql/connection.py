"""One connection, and what is at its other end.

A pooler in transaction mode gives each transaction whichever session is free. Behind one, nothing may outlast
a transaction: no setting, no lock and no named statement.

The settings of a session, by which its statements are planned.

One plan for all values suits neither a small tenant beside a large one nor a table that grows, so statements
are planned at each call. That takes as long as reading a page of rows, and a walk along one index needs none
of it. A session that runs many walks therefore keeps their plans, with every other way to read switched off.
"""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeAlias, cast

import asyncpg

from wowquery_sql.fields import Rows
from wowquery_sql.postgresql.scripts import STAGE
from wowquery_sql.statements import Values, inline

Driver: TypeAlias = "asyncpg.Connection[Any]"

CONNECT_TIMEOUT = 10.0

_PEER = "SELECT pg_backend_pid(), pg_is_in_recovery(), current_setting('transaction_read_only') = 'on'"
_ARRAYS = "SELECT NULL::int2[], NULL::float8[], NULL::numeric[], NULL::bytea[]"

WALK = "/* walk */ "
"""Begins a statement that is best read along one index, whatever its values."""

_EACH_TIME = (
    "SET plan_cache_mode = force_custom_plan; RESET enable_seqscan; RESET enable_sort; RESET lock_timeout"
)
_ONCE = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_sort = off"
_SESSION = "; ".join(
    [
        _EACH_TIME,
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
_WALKS_TO_SWITCH = 8
"""A switch costs a round trip, and so does the switch back."""


@dataclass(frozen=True, slots=True)
class Peer:
    """What a connection was found to lead to."""

    pooled: bool
    standby: bool
    read_only: bool
    found_at: float


class Connection:
    peer: Peer

    def __init__(self, driver: Driver, search_path: str | None = None) -> None:
        self.driver = driver
        self.local_settings = ""
        """To follow each `BEGIN`: the settings that a pooler's session cannot keep."""
        self._search_path = search_path
        self._knows_arrays = False
        # asyncpg has no public way to stop naming statements once it has connected.
        self._switches = cast(Any, driver)
        self._names_statements: bool = self._switches._stmt_cache_enabled

    async def open(self, *, pooled: bool | None = None, timeout: float | None = CONNECT_TIMEOUT) -> None:
        """Find the peer. If that fails, the connection is closed."""
        self._switches._stmt_cache_enabled = False
        try:
            async with asyncio.timeout(timeout):
                [(pid, standby, read_only)] = await self.driver.fetch(_PEER)
                # A pooler makes up the process id that it announces.
                pooled = pid != self.driver.get_server_pid() if pooled is None else pooled
                self.resume(Peer(pooled, standby, read_only, monotonic()))
                await self._set_search_path()
        except BaseException as error:
            self.driver.terminate()
            if isinstance(error, TimeoutError):
                raise TimeoutError(
                    "it ran no statement in time, as when a pooler has no free session"
                ) from None
            raise

    def resume(self, peer: Peer) -> None:
        """In the place of `open`, for a driver whose peer is known."""
        self.peer = peer
        self._switches._stmt_cache_enabled = self._names_statements and not peer.pooled

    def restore(self) -> None:
        """Leave the driver as its owner had it."""
        self._switches._stmt_cache_enabled = self._names_statements

    async def fetch(self, sql: str, parameters: Values, *, read_only: bool = False) -> Rows:
        """One read. If it fails, it may leave a transaction open."""
        enclosed = read_only or (self.peer.pooled and self._needs_one_session(parameters))
        if enclosed:
            await self.driver.execute(f"BEGIN READ ONLY{self.local_settings}")
        rows: list[Any] = await self.driver.fetch(sql, *parameters)
        if enclosed:
            await self.driver.execute("ROLLBACK")
        return rows

    async def prepare_to_write(self) -> None:
        """Behind a pooler, have asyncpg look up the types of a write's arrays, which takes one session."""
        if self.peer.pooled and not self._knows_arrays:
            await self.fetch(_ARRAYS, (), read_only=True)
            self._knows_arrays = True

    async def script(self, sql: str, staged: Sequence[str | None] = (), settings: str = "") -> list[str]:
        """Statements in one message, and so one transaction. Returns what they raise at the level INFO.

        Texts are staged before it, which takes no lock. `settings` are commands that each follow a semicolon.
        If it fails, it may leave a transaction open.
        """
        told: list[str] = []

        def note(_: object, message: Any) -> None:
            if message.severity_en == "INFO":
                told.append(message.message)

        # Each statement must see what a lock's last holder wrote, whatever the server's default is.
        level = f"TRANSACTION ISOLATION LEVEL READ COMMITTED{self.local_settings}{settings}"
        if staged:
            await self.driver.execute(f"START {level}")
            await self.driver.execute(STAGE, staged)
        self.driver.add_log_listener(note)
        try:
            await self.driver.execute(f"{sql}; COMMIT" if staged else f"SET LOCAL {level}; {sql}")
        finally:
            self.driver.remove_log_listener(note)
        return told

    def _needs_one_session(self, parameters: Values) -> bool:
        """To look up an array's type, asyncpg changes a setting of the session and changes it back."""
        return bool(self.local_settings) or any(
            isinstance(each, Collection) and not isinstance(each, str | bytes) for each in parameters
        )

    async def _set_search_path(self) -> None:
        """Not sent on connecting, since poolers refuse it there, or drop it."""
        if self._search_path is not None:
            statement = f"SELECT set_config('search_path', {inline(self._search_path)}, {self.peer.pooled})"
            if self.peer.pooled:
                self.local_settings = f"; {statement}"
            else:
                await self.driver.execute(statement)


class Tuning:
    def __init__(self, driver: Driver) -> None:
        self.walks = 0
        """How many of its last statements were walks."""
        self._driver = driver
        self._is_ours = False
        self._lock_wait: int | None = 0
        """That of the settings for walks, or 0 under the others."""

    async def take_over(self) -> None:
        """For a session that no one else uses."""
        self._is_ours = True
        await self._driver.execute(_SESSION)

    async def prepare_for(self, lock_wait: int, *, walk: bool, at_once: bool = False) -> None:
        """`at_once` is for a write, which takes longer to plan than a switch does.

        The settings for walks also limit a wait for a lock to these milliseconds. A write cannot do that for
        its tables, which are locked before it runs.
        """
        self.walks = self.walks + (_WALKS_TO_SWITCH if at_once else 1) if walk else 0
        wanted = lock_wait if self.walks >= _WALKS_TO_SWITCH else 0
        if self._is_ours and wanted != self._lock_wait:
            # Unknown, if this is cancelled.
            self._lock_wait = None
            await self._driver.execute(f"{_ONCE}; SET lock_timeout = {wanted}" if wanted else _EACH_TIME)
            self._lock_wait = wanted
