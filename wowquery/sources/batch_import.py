"""Adds a source's commits to a batch, each once.

Keeps aggregates erased when a source is copied anew, and its code may give them other tenants.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from wowquery.errors import InvalidCommit, StorageFailed, StorageUnavailable, WowError
from wowquery.log.batch import WriteBatch
from wowquery.log.pending import PendingCommit, aggregate_key, imported
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, Committed, StoredCommit
from wowquery.model.source import ClassifiedCommit, Position, Rereadable, Rescoped
from wowquery.projections.log_reading import BATCH_SIZE
from wowquery.sources.checkpoint import FormerTenants
from wowquery.sources.comparison import Comparison
from wowquery.stores.roles import Log


class Unfit(Exception):
    """The source gave something that cannot be copied, and that must not be passed over."""


class Differs(Unfit):
    """Another reading made another commit of the same entry."""


class Arrival(NamedTuple):
    commit: Committed
    key: AggregateKey
    origin: AggregateKey
    """Its key before this commit."""
    entry: Position


def arrival(
    model: AggregateType[Any], fixed_tenant: str | None, commit: Committed, entry: Position
) -> Arrival:
    if not isinstance(commit, Committed):
        raise Unfit(f"its source gave a {type(commit).__name__}: give a Committed, or None")
    try:
        if type(commit.version) is not int or commit.version < 0 or (commit.erased and commit.events):
            raise InvalidCommit("versions are whole numbers that count from 1")
        key = aggregate_key(model, fixed_tenant, commit.id, commit.tenant)
        former = commit.former_tenant if isinstance(commit, Rescoped) else UNSET
        origin = key if former is UNSET else aggregate_key(model, fixed_tenant, commit.id, former)
        return Arrival(commit, key, origin, entry)
    except WowError as error:
        raise unfit(commit, error) from error


class Copying:
    """There is a `comparison` if other readings have been at work, and `erased` after a change of tenants."""

    def __init__(
        self,
        model: AggregateType[Any],
        batch: WriteBatch,
        comparison: Comparison | None,
        erased: "ErasedIds | None",
    ) -> None:
        self._model = model
        self._batch = batch
        self._comparison = comparison
        self._erased = erased
        self._targets: dict[AggregateKey, str | None] = {}
        self._looked_up: set[AggregateKey] = set()
        self._written: set[AggregateKey] = set()
        self._corrections: dict[AggregateKey, dict[int, StoredCommit]] = {}
        """Commits to replace, by version. They are gathered, since each rewrite costs a whole history."""

    async def take_all(self, arrivals: Sequence[Arrival], keys: Collection[AggregateKey]) -> None:
        """After `Unfit`, the batch must be given up."""
        self._looked_up |= set(keys)
        self._targets = await self._batch.targets(keys)
        for each in arrivals:
            try:
                await self._take(*each)
            except (StorageUnavailable, StorageFailed):
                raise
            except WowError as error:
                raise unfit(each.commit, error) from error
        for key in list(self._corrections):
            await self._move(key, key)

    async def _look_up(self, keys: Collection[AggregateKey]) -> None:
        """Find out, for many at once, what became of those that are not in the log."""
        new = {key for key in keys if key not in self._looked_up}
        if new:
            self._looked_up |= new
            await self._batch.load(new)
            self._targets |= await self._batch.targets(new)

    async def _take(
        self, commit: Committed, key: AggregateKey, origin: AggregateKey, entry: Position
    ) -> None:
        batch, found = self._batch, await self._whereabouts(origin)
        known = 0 if found is None else batch.version(found)
        is_scoped = not (isinstance(commit, ClassifiedCommit) and commit.unread is not None)
        if found is not None and 0 < commit.version <= known:
            if self._comparison and is_scoped and self._comparison.was_read(entry):
                await self._compare(self._comparison, commit, key, found, entry)
            return
        if found is not None and known and not is_scoped:
            # Code that could read the earlier commits may have moved it.
            key = found
        if found is None or commit.erased or (found != key and await self._whereabouts(key) is None):
            await self._erase({found or key, key})
            return
        if found != key and batch.version(key):
            if not known and commit.version <= batch.version(key):
                return
            raise _in_use(found)
        if not known:
            if self._erased and await self._erased.holds(key, entry):
                await self._erase({key})
                return
            if self._comparison and await self._comparison.may_be_elsewhere(commit, entry):
                raise _differs(commit, "no such aggregate in this tenant")
        if commit.version > known + 1:
            raise InvalidCommit(
                f"version {known + 1} is missing: once the source has it, or if the tenants have been "
                f"redefined, run `wowquery rebuild {self._model.name} --reread`"
            )
        if found in self._corrections:
            await self._move(found, found)
        await batch.add(imported(self._model, found if known else key, commit))
        self._written.add(key)
        if known and found != key:
            await self._move(found, key)

    async def _compare(
        self,
        comparison: Comparison,
        commit: Committed,
        key: AggregateKey,
        found: AggregateKey,
        entry: Position,
    ) -> None:
        if found in self._written:
            stored = (await self._batch.history(found))[commit.version - 1]
        else:
            stored = await comparison.stored(found, commit.version)
        pending = imported(self._model, key, commit)
        if comparison.is_mended(stored, pending):
            await self._correct(stored, pending)
            return
        difference = comparison.difference(stored, pending, entry)
        if key != found and (
            commit.version == self._batch.version(found) or await self._whereabouts(key) != found
        ):
            difference = "another tenant"
        if difference is not None:
            raise _differs(commit, difference)

    async def _correct(self, stored: StoredCommit, pending: PendingCommit) -> None:
        """Replace a commit that was copied unread, or without its scope."""
        found, key = stored.key, pending.key
        self._corrections.setdefault(found, {})[stored.version] = replace(
            stored,
            time=stored.time if pending.time is None else pending.time,
            owner=stored.owner if pending.owner is None else pending.owner or None,
            space=stored.space if pending.space is None else pending.space or None,
            events=pending.events.stored or pending.events.json,
        )
        if key == found:
            return
        if await self._whereabouts(key) is None:
            await self._erase({found})
        elif self._batch.version(key):
            raise _in_use(found)
        else:
            await self._move(found, key)

    async def _whereabouts(self, start: AggregateKey) -> AggregateKey | None:
        """Where it is now, by the tombstones that its moves left. `None` if it was erased."""
        key, passed = start, set()
        while key not in passed:
            await self._look_up([key])
            if self._batch.version(key):
                return key
            if key not in self._targets:
                break
            if (tenant := self._targets[key]) is None:
                return None
            passed.add(key)
            key = tenant, key[1]
        return start

    async def _move(self, origin: AggregateKey, key: AggregateKey) -> None:
        """Store an aggregate's commits anew, with their corrections."""
        corrections = self._corrections.pop(origin, {})
        commits = [corrections.get(it.version, it) for it in await self._batch.history(origin)]
        self._remove(origin, key[0])
        await self._batch.adopt(key[0], commits)
        self._written.add(key)

    async def _erase(self, keys: Collection[AggregateKey]) -> None:
        for key in keys:
            self._corrections.pop(key, None)
            if await self._whereabouts(key) is not None:
                self._remove(key, None)

    def _remove(self, key: AggregateKey, moved_to: str | None) -> None:
        self._batch.remove(key, moved_to)
        self._targets[key] = moved_to


def unfit(commit: Committed, error: WowError) -> Unfit:
    return Unfit(f"{_named(commit)}: {error}")


def _differs(commit: Committed, difference: str) -> Differs:
    return Differs(f"at {_named(commit)}, the copy has {difference}")


def _in_use(origin: AggregateKey) -> InvalidCommit:
    return InvalidCommit(f"it comes from tenant {origin[0]!r}, but its id is in use in this one")


def _named(commit: Committed) -> str:
    tenant = "" if commit.tenant is UNSET else f"tenant {str(commit.tenant)!r}, "
    return f"{tenant}id {str(commit.id)!r}, version {commit.version!r}"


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
            tombstones = await self._log.tombstones(self._seen, BATCH_SIZE)
            for it in tombstones:
                self._seen = it.position
                if it.request_id is None:
                    if it.position > self.former.log_end:
                        self._dropped.setdefault(it.id, set()).add(it.tenant)
                elif it.operator is None:
                    self._erased.setdefault(it.id, {}).setdefault(it.tenant, it.position)
                    self._dropped.get(it.id, set()).discard(it.tenant)
            self._is_current = len(tombstones) < BATCH_SIZE
