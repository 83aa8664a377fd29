"""The erasures of tenants that have been asked for and are not finished, as each store of logs keeps them.

One names its tenant, and the position that each of the store's logs had then. It covers the tenant's
aggregates that began at or before those positions.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Final, TypeAlias

import msgspec

from wowquery.projections.log_reading import read_batch
from wowquery.stores.roles import Log, Logs

DESCRIPTION: Final = "(tenant erasures)"
"""The name of the description that holds them. No model can have it."""

Positions: TypeAlias = Mapping[str, int]
"""A position in each of some logs, by the log's name."""
PendingErasures: TypeAlias = Mapping[str, Positions]
"""By tenant."""

_decode = msgspec.json.Decoder(dict[str, dict[str, int]]).decode


async def read_pending(logs: Logs) -> PendingErasures:
    """A store's pending erasures."""
    return _decode(await logs.description(DESCRIPTION) or b"{}")


async def change_pending(logs: Logs, change: Callable[[PendingErasures], PendingErasures]) -> None:
    """Store a change of them, which is worked out again if another process stores one first."""
    while True:
        stored = await logs.description(DESCRIPTION)
        changed = change(pending := _decode(stored or b"{}"))
        if changed == pending or await logs.replace_description(
            DESCRIPTION, stored, msgspec.json.encode(changed)
        ):
            return


class VanishingTenants:
    """Tells a projection of which tenants nothing will be left, so that it need not fold their rows again
    after each batch of their tombstones. `logs` are its sources', by name.
    """

    def __init__(self, store: Logs, logs: Mapping[str, Log]) -> None:
        self._store = store
        self._logs = logs
        self._searched: dict[tuple[str, str, int], int] = {}
        """By tenant, log and the erasure's position: up to where that log has no newer aggregate of it."""

    async def among(self, tenants: Iterable[str], ends: Positions) -> set[str]:
        """Those tenants all of whose aggregates up to these positions are covered by a pending erasure."""
        if not (pending := await read_pending(self._store)):
            self._searched.clear()
        found = pending.keys() & tenants
        for tenant in list(found):
            for name, end in ends.items():
                if await self._has_newer(tenant, name, pending[tenant].get(name, 0), end):
                    found.discard(tenant)
        return found

    async def _has_newer(self, tenant: str, name: str, since: int, end: int) -> bool:
        after = self._searched.get((tenant, name, since), since)
        while after < end and (commits := await read_batch(self._logs[name], after)):
            if any(it.tenant == tenant and it.version == 1 and it.position <= end for it in commits):
                return True
            after = self._searched[tenant, name, since] = min(commits[-1].position, end)
        return False
