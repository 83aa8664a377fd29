"""On whose behalf, and within which limits, a read runs."""

from msgspec import Struct

from wowquery.model.caller import Caller
from wowquery.settings import Budget


class Access(Struct, frozen=True):
    caller: Caller | None
    """`None` for trusted code."""
    tenants: tuple[str, ...] | None
    """`None` for all of them."""
    budget: Budget
    entry: str = "in-process"
    """The name of the budget in the settings."""
    unbounded: bool = False
    cross_tenant: bool = False
    """A caller asked for a list of tenants, or for all."""
    revealed: bool = False
    strong: bool = False
    stale: bool = False
    fresh: bool = False
    """No replica may answer, as for a strong read."""
    without_bodies: bool = False
    """The command line gives up the event bodies that only trusted code gets, unless it is asked for them."""

    @property
    def gets_guarded_bodies(self) -> bool:
        return self.caller is None and not self.without_bodies

    def setting(self, key: str) -> str:
        """The full name of one of its budget's keys, for a message."""
        if self.unbounded and key == "timeout":
            return "wow.query.unbounded-timeout"
        return f"wow.query.budgets.{self.entry}.{key}"


NO_LIMITS = Budget(
    max_list_size=0,
    default_list_size=0,
    max_page_size=0,
    max_page_window=0,
    max_filter_nodes=0,
    max_filter_values=0,
    count_limit=0,
    allow_exact_count=True,
    max_residual_groups=0,
)
