"""The settings of a session, by which its statements are planned.

One plan for all values suits neither a small tenant beside a large one nor a table that grows, so statements
are planned at each call. That takes as long as reading a page of rows, and a walk along one index needs none
of it. A session that runs many walks therefore keeps their plans, with every other way to read switched off.
"""

from wowquery_sql.postgresql.connection import Driver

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
