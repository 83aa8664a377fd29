"""Keeps aggregates erased when a source is copied anew, and its code may give them other tenants."""

from wowquery.errors import InvalidCommit
from wowquery.model.commits import AggregateKey
from wowquery.model.source import Position, Rereadable
from wowquery.projections.backlog import BATCH
from wowquery.sources.checkpoint import FormerTenants
from wowquery.stores.roles import Log


class ErasedIds:
    """A tombstone names the tenant that its aggregate had, so only the id is left to go by."""

    def __init__(self, log: Log, source: Rereadable, former: FormerTenants, are_unique: bool) -> None:
        self.former = former
        self._log = log
        self._source = source
        self._are_unique = are_unique
        self._erased: dict[str, dict[str, int]] = {}
        """For each id, the tenants in which it was erased, with the positions of those erasures."""
        self._dropped: dict[str, set[str]] = {}
        """For each id, the tenants that had it when the copy was dropped."""
        self._seen = 0
        self._is_current = False

    def expire(self) -> None:
        """The log may have new tombstones."""
        self._is_current = False

    async def holds(self, key: AggregateKey, entry: Position) -> bool:
        """Whether the aggregate that begins at an entry of the source is one that was erased."""
        if not self._source.has_passed(self.former.position, entry):
            return False
        await self._read_tombstones()
        tenant, id = key
        if id not in self._erased:
            return False
        if not (tenants := self._dropped.get(id)):
            return True
        earlier = [name for name, position in self._erased[id].items() if position <= self.former.log_end]
        if self._are_unique or tenant in tenants or len(self._erased[id]) >= 2 * len(earlier):
            return False
        raise InvalidCommit(
            f"this id was erased in {' and '.join(map(repr, earlier))} before the tenants were redefined, "
            "and lives in others, of which this may be one: find what each of the former is called now, "
            "and erase the id there"
        )

    async def _read_tombstones(self) -> None:
        while not self._is_current:
            tombstones = await self._log.tombstones(self._seen, BATCH)
            for it in tombstones:
                self._seen = it.position
                if it.request_id is None:
                    if it.position > self.former.log_end:
                        self._dropped.setdefault(it.id, set()).add(it.tenant)
                elif it.operator is None:
                    self._erased.setdefault(it.id, {}).setdefault(it.tenant, it.position)
                    self._dropped.get(it.id, set()).discard(it.tenant)
            self._is_current = len(tombstones) < BATCH
