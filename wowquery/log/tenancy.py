"""Notices a forgotten `tenant=`, which would reach another aggregate than the one that was meant."""

from wowquery.errors import WowError
from wowquery.model.identifiers import DEFAULT_TENANT
from wowquery.stores.roles import Log


class Tenancy:
    """Knows whether a type has aggregates in a named tenant: any but the default one."""

    def __init__(self, model: str, log: Log) -> None:
        self._log = log
        self._model = model
        self._none_at = 0
        """A position at which the log had none, so that a type without tenants seldom asks its store."""

    async def has_named(self, head: int) -> bool:
        if head != self._none_at:
            if await self._log.has_named_tenant():
                return True
            self._none_at = head
        return False

    def none_added(self, since: int, head: int) -> None:
        """Note that the commits between two positions are all in the default tenant."""
        if since == self._none_at:
            self._none_at = head

    def refusal(self, error: type[WowError]) -> WowError:
        return error.at(
            "tenant",
            "tenant-required",
            f"is left out, but {self._model} has named tenants: "
            f'give the aggregate\'s tenant, or "{DEFAULT_TENANT}" for the default one',
        )
