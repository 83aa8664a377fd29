"""Adds a source's commits to a batch, each once."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from msgspec import UNSET

from wowquery.errors import InvalidCommit, StorageFailed, StorageUnavailable, WowError
from wowquery.log.batch import Batch
from wowquery.log.pending import imported, key_of
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, Committed
from wowquery.model.source import Rescoped


class Unfit(Exception):
    """The source gave something that cannot be copied, and that must not be passed over."""


class Arrival(NamedTuple):
    commit: Committed
    key: AggregateKey
    origin: AggregateKey
    """Its key before this commit."""


def arrival(model: AggregateType[Any], fixed_tenant: str | None, commit: Committed) -> Arrival:
    if not isinstance(commit, Committed):
        raise Unfit(f"its source gave a {type(commit).__name__}: give a Committed, or None")
    try:
        if type(commit.version) is not int or commit.version < 0 or (commit.erased and commit.events):
            raise InvalidCommit("versions are whole numbers that count from 1")
        key = key_of(model, fixed_tenant, commit.id, commit.tenant)
        former = commit.former_tenant if isinstance(commit, Rescoped) else UNSET
        return Arrival(
            commit, key, key if former is UNSET else key_of(model, fixed_tenant, commit.id, former)
        )
    except WowError as error:
        raise unfit(commit, error) from error


class Copying:
    def __init__(self, model: AggregateType[Any], batch: Batch) -> None:
        self._model = model
        self._batch = batch
        self._targets: dict[AggregateKey, str | None] = {}
        self._looked_up: set[AggregateKey] = set()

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

    async def _look_up(self, keys: Collection[AggregateKey]) -> None:
        """Find out, for many at once, what became of those that are not in the log."""
        new = {key for key in keys if key not in self._looked_up}
        if new:
            self._looked_up |= new
            await self._batch.load(new)
            self._targets |= await self._batch.targets(new)

    async def _take(self, commit: Committed, key: AggregateKey, origin: AggregateKey) -> None:
        batch, found = self._batch, await self._whereabouts(origin)
        known = 0 if found is None else batch.version(found)
        if 0 < commit.version <= known:
            return
        if found is None or commit.erased or (found != key and await self._whereabouts(key) is None):
            for each in {found or key, key}:
                if await self._whereabouts(each) is not None:
                    self._remove(each, None)
            return
        if found != key and batch.version(key):
            if not known and commit.version <= batch.version(key):
                return
            raise InvalidCommit(f"it comes from tenant {found[0]!r}, but its id is in use in this one")
        if commit.version > known + 1:
            raise InvalidCommit(
                f"version {known + 1} is missing: once the source has it, or if the tenants have been "
                f"redefined, run `wowquery rebuild {self._model.name} --reread`"
            )
        await batch.add(imported(self._model, found if known else key, commit))
        if known and found != key:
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
        commits = await self._batch.history(origin)
        self._remove(origin, key[0])
        await self._batch.adopt(key[0], commits)

    def _remove(self, key: AggregateKey, moved_to: str | None) -> None:
        self._batch.remove(key, moved_to)
        self._targets[key] = moved_to


def unfit(commit: Committed, error: WowError) -> Unfit:
    tenant = "" if commit.tenant is UNSET else f"tenant {str(commit.tenant)!r}, "
    return Unfit(f"{tenant}id {str(commit.id)!r}, version {commit.version!r}: {error}")
