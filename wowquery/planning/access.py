"""On whose behalf, and within which limits, a read runs."""

from dataclasses import fields
from typing import Any

from msgspec import Struct

from wowquery.model.caller import Caller
from wowquery.settings import Budget


class Access(Struct, frozen=True):
    """Who is reading, in which tenants, under which budget and with which options.

    A reader holds one, and passes it to the gateway with every query.
    """

    caller: Caller | None
    """`None` for trusted code."""
    tenants: tuple[str, ...] | None
    """The tenants that it may read. `None` for all of them."""
    budget: Budget
    entry: str = "in-process"
    """The way by which the read came in, such as `http`. It names the budget in the settings."""
    unbounded: bool = False
    """Trusted code has lifted the budget."""
    cross_tenant: bool = False
    """A caller asked for a list of tenants, or for all."""
    revealed: bool = False
    """`display` values are not masked."""
    strong: bool = False
    """The read first waits until its generation has every commit in the log."""
    stale: bool = False
    """The read accepts a generation whose follower has stopped or is behind."""
    fresh: bool = False
    """No replica may answer, as for a strong read."""
    without_bodies: bool = False
    """Trusted code gives up the guarded event bodies, as the command line does without `--bodies`."""
    models: frozenset[str] | None = None
    """The models that a reference may lead to, or come from. `None` for all of them."""

    @property
    def gets_guarded_bodies(self) -> bool:
        """Whether this reader may see event bodies that could hold secrets. Only trusted code may."""
        return self.caller is None and not self.without_bodies

    def setting(self, key: str) -> str:
        """Returns the full name of the setting behind one of the budget's keys, for a message."""
        if self.unbounded and key == "timeout":
            return "wow.query.unbounded-timeout"
        return f"wow.query.budgets.{self.entry}.{key}"


_ZEROS: dict[str, Any] = {limit.name: 0 for limit in fields(Budget) if type(limit.default) is int}
NO_LIMITS = Budget(**_ZEROS, allow_exact_count=True)
"""The budget for the library's own queries and for policies. A limit of 0 is no limit."""
