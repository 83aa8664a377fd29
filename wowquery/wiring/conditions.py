"""The conditions under which optional parts are wired."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from wowquery.settings import WowProperties


@dataclass(frozen=True)
class Condition:
    """A switch among the settings, which may depend on another."""

    key: str
    read: Callable[[WowProperties], bool]
    needs: Self | None = None

    def unmet(self, settings: WowProperties) -> str | None:
        """Why the part is not wired, if it is not."""
        if self.needs is not None and (reason := self.needs.unmet(settings)):
            return reason
        return None if self.read(settings) else f"{self.key} is off"

    def __call__(self, settings: WowProperties) -> str:
        return "off" if self.unmet(settings) else "on"


QUERIES = Condition("wow.query.enabled", lambda it: it.query.enabled)
COUNT_CACHE = Condition("wow.query.count-cache.enabled", lambda it: it.query.count_cache.enabled, QUERIES)
TOKENS = Condition("wow.http.jwt", lambda it: it.http.jwt.configured, QUERIES)
FOLLOWERS = Condition("wow.follow", lambda it: it.follow)
