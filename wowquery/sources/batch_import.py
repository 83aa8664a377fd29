"""Adds one batch of a source's commits to a write, so that each is in the log once.

A commit is usually its aggregate's next version. But it may be one that the log has already, belong to an
erased aggregate, or move its aggregate to another tenant. A move leaves a tombstone that names the new
tenant, and stores the whole history again there.
"""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from wowquery.errors import InvalidCommit, StorageFailed, StorageUnavailable, WowError
from wowquery.log.batch import WriteBatch
from wowquery.log.pending import PendingCommit, scope_after
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, Commit, StoredCommit
from wowquery.model.source import ClassifiedCommit, Position, Removed, Rereadable
from wowquery.model.uuids import canonical
from wowquery.projections.log_reading import tombstone_pages
from wowquery.sources.checkpoint import FormerTenants
from wowquery.sources.comparison import CommitComparison
from wowquery.sources.errors import CommitDiffers, describe, failed_at
from wowquery.sources.incoming import IncomingCommit
from wowquery.sources.unversioned import FollowerVersions
from wowquery.stores.roles import Log


class BatchImport:
    """Fills one `WriteBatch` with a source's commits.

    It has a `comparison` if other readings have imported anything, and `erased` after a reimport that may
    have changed tenants.
    """

    def __init__(
        self,
        model: AggregateType[Any],
        batch: WriteBatch,
        versions: FollowerVersions,
        comparison: CommitComparison | None,
        erased: "ErasedIds | None",
    ) -> None:
        self._model = model
        self._batch = batch
        self._versions = versions
        self._comparison = comparison
        self._erased = erased
        self._tombstone_targets: dict[AggregateKey, str | None] = {}
        self._looked_up: set[AggregateKey] = set()
        self._written: set[AggregateKey] = set()
        """The aggregates that have commits in this batch."""
        self._corrections: dict[AggregateKey, dict[int, StoredCommit]] = {}
        """Commits to replace, by version. They are gathered, since each rewrite costs a whole history."""

    async def add_all(self, incoming: Sequence[IncomingCommit], keys: Collection[AggregateKey]) -> None:
        """Add the commits, whose present and former keys are `keys`. After `ImportFailed`, drop the batch."""
        self._looked_up |= set(keys)
        self._tombstone_targets = await self._batch.tombstone_targets(keys)
        await self._versions.prefetch(incoming)
        for each in incoming:
            try:
                await self._add(each)
            except (StorageUnavailable, StorageFailed):
                raise
            except WowError as error:
                raise failed_at(each.commit, error) from error
        for key in list(self._corrections):
            await self._move(key, key)

    async def _look_up(self, keys: Collection[AggregateKey]) -> None:
        """Load aggregates that the batch has not met, and the tombstones of those that are not in the log."""
        new = {key for key in keys if key not in self._looked_up}
        if new:
            self._looked_up |= new
            await self._batch.load(new)
            self._tombstone_targets |= await self._batch.tombstone_targets(new)

    async def _add(self, incoming: IncomingCommit) -> None:
        """Add one commit and make any move that it asks for, unless it is in the log or erased."""
        commit, key, former_key, entry, version, _ = incoming
        if isinstance(commit, Removed):
            if self._batch.version(key):
                self._batch.add_plain_tombstone(key)
                self._versions.note_rewritten(key)
            return
        batch, current = self._batch, await self._current_key(former_key)
        version_in_log = 0 if current is None else batch.version(current)
        if version is None:
            version = await self._versions.version_of(incoming, current or key)
        is_scoped = not (isinstance(commit, ClassifiedCommit) and commit.unread is not None)
        if current is not None and 0 < version <= version_in_log:
            # The log has this version already.
            if self._comparison and is_scoped and self._comparison.was_read_by_other(entry):
                await self._compare(self._comparison, incoming, version, current)
            return
        if current is not None and version_in_log and not is_scoped:
            # This code cannot tell its tenant, so it stays wherever code that could has moved it.
            key = current
        if current is None or version == 0 or (current != key and await self._current_key(key) is None):
            # It was erased under its old key or its new one, or the source erases it now.
            await self._erase({current or key, key})
            return
        if current != key and batch.version(key):
            # The key that it moves to is taken: by itself if this is a repeat, or else by another aggregate.
            version = incoming.version or await self._versions.version_of(incoming, key)
            if not version_in_log and version <= batch.version(key):
                return
            raise _id_in_use(current)
        if not version_in_log:
            # It is new to the log, at least in this tenant.
            if self._erased and await self._erased.is_erased(key, entry):
                await self._erase({key})
                return
            if self._comparison and await self._comparison.may_be_elsewhere(commit, entry):
                raise _differs_at(commit, "no such aggregate in this tenant")
        if self._comparison and self._comparison.was_passed_over(entry):
            raise _differs_at(commit, "no such commit")
        if version > version_in_log + 1:
            raise InvalidCommit(
                f"version {version_in_log + 1} is missing: once the source has it, or if the tenants have "
                f"been redefined, run `wowquery rebuild {self._model.name} --reread`"
            )
        if current in self._corrections:
            await self._move(current, current)
        pending = incoming.pending(self._model, current if version_in_log else key)
        added = await batch.add(pending)
        self._written.add(key)
        if incoming.version is None:
            self._versions.note_added(added)
            if history := await self._versions.history_with_late(incoming, added, pending):
                await self._store_again(current, current, history)
                if not (isinstance(commit, ClassifiedCommit) and commit.has_final_tenant):
                    # It stays in the tenant of its last entry. This one's leads there, as if it had moved on.
                    if await self._current_key(key) != current:
                        self._remove(key, current[0])
                    return
        if version_in_log and current != key:
            await self._move(current, key)

    async def _compare(
        self, comparison: CommitComparison, incoming: IncomingCommit, version: int, current: AggregateKey
    ) -> None:
        """Check a commit that another reading imported, and correct it if that one could not read it."""
        key = incoming.key
        stored, pending = await self._stored(comparison, current, version), incoming.pending(self._model, key)
        if comparison.can_correct(stored, pending):
            await self._correct(stored, pending)
            return
        before = None
        if comparison.needs_commit_before(stored, pending):
            before = await self._stored(comparison, current, version - 1)
        difference = comparison.difference(stored, before, pending, incoming.entry)
        if key != current and (
            version == self._batch.version(current) or await self._current_key(key) != current
        ):
            difference = "another tenant"
        if difference is not None:
            raise _differs_at(incoming.commit, difference)

    async def _stored(self, comparison: CommitComparison, key: AggregateKey, version: int) -> StoredCommit:
        if key in self._written:
            return (await self._batch.history(key))[version - 1]
        return await comparison.stored_commit(key, version)

    async def _correct(self, stored: StoredCommit, pending: PendingCommit) -> None:
        """Replace a commit that was imported undecoded or without its scope. That may move its aggregate."""
        current, key = stored.key, pending.key
        self._corrections.setdefault(current, {})[stored.version] = replace(
            stored,
            time=stored.time if pending.time is None else pending.time,
            owner=scope_after(stored.owner, pending.owner),
            space=scope_after(stored.space, pending.space),
            events=pending.events.stored or pending.events.json,
        )
        if key == current:
            return
        if await self._current_key(key) is None:
            await self._erase({current})
        elif self._batch.version(key):
            raise _id_in_use(current)
        else:
            await self._move(current, key)

    async def _current_key(self, start: AggregateKey) -> AggregateKey | None:
        """An aggregate's key now, by the tombstones that its moves left, or `None` if it was erased."""
        key, visited = start, set()
        while key not in visited:
            await self._look_up([key])
            if self._batch.version(key):
                return key
            if key not in self._tombstone_targets:
                break
            if (tenant := self._tombstone_targets[key]) is None:
                return None
            visited.add(key)
            key = tenant, key[1]
        return start

    async def _move(self, former_key: AggregateKey, key: AggregateKey) -> None:
        """Store an aggregate's history again under `key`, which may be the same, with its corrections."""
        corrections = self._corrections.pop(former_key, {})
        commits = [corrections.get(it.version, it) for it in await self._batch.history(former_key)]
        await self._store_again(former_key, key, commits)

    async def _store_again(
        self, former_key: AggregateKey, key: AggregateKey, commits: Sequence[StoredCommit]
    ) -> None:
        self._remove(former_key, key[0])
        self._versions.note_rewritten(key)
        await self._batch.add_moved(key[0], commits)
        self._written.add(key)

    async def _erase(self, keys: Collection[AggregateKey]) -> None:
        """Give each of these keys a lasting tombstone, unless it leads to one already."""
        for key in keys:
            self._corrections.pop(key, None)
            if await self._current_key(key) is not None:
                self._remove(key, None)

    def _remove(self, key: AggregateKey, moved_to: str | None) -> None:
        self._batch.add_tombstone(key, moved_to)
        self._tombstone_targets[key] = moved_to
        self._versions.note_rewritten(key)


class ErasedIds:
    """Keeps aggregates erased through a reimport whose code may give them other tenants.

    A tombstone names the tenant that its aggregate had before, so only the id is left to go by. If that
    is a UUID, the new code may spell it in another way.
    """

    def __init__(self, log: Log, source: Rereadable, former: FormerTenants, ids_are_unique: bool) -> None:
        self.former = former
        self._log = log
        self._source = source
        self._ids_are_unique = ids_are_unique
        self._erased: dict[str, dict[str, int]] = {}
        """For each id, the tenants in which it was erased, with the positions of those erasures."""
        self._dropped: dict[str, set[str]] = {}
        """For each id, the tenants that had it when the reimport dropped it."""
        self._read_up_to = 0
        self._is_current = False

    def expire(self) -> None:
        """Note that the log may have new tombstones, which are read when they are next needed."""
        self._is_current = False

    async def is_erased(self, key: AggregateKey, entry: Position) -> bool:
        """Whether the aggregate that begins at an entry of the source is one that was erased.

        Raises `InvalidCommit` if its id was in several tenants, and it cannot be told which of them this is.
        """
        if not self._source.has_passed(self.former.position, entry):
            return False
        await self._read_tombstones()
        tenant, id = key[0], canonical(key[1])
        if id not in self._erased:
            return False
        if not (tenants := self._dropped.get(id)):
            return True
        earlier = [name for name, position in self._erased[id].items() if position <= self.former.log_end]
        # It is safe once each earlier erasure has been repeated under the new tenants.
        if self._ids_are_unique or tenant in tenants or len(self._erased[id]) >= 2 * len(earlier):
            return False
        raise InvalidCommit(
            f"this id was erased in {' and '.join(map(repr, earlier))} before the tenants were redefined, "
            "and lives in others, of which this may be one: find what each of the former is called now, "
            "and erase the id there"
        )

    async def _read_tombstones(self) -> None:
        if self._is_current:
            return
        async for tombstones in tombstone_pages(self._log, self._read_up_to):
            for it in tombstones:
                self._read_up_to, id = it.position, canonical(it.id)
                if it.request_id is None:
                    # A plain tombstone, which a reimport left.
                    if it.position > self.former.log_end:
                        self._dropped.setdefault(id, set()).add(it.tenant)
                elif it.operator is None:
                    # A lasting tombstone that names no new tenant: an erasure.
                    self._erased.setdefault(id, {}).setdefault(it.tenant, it.position)
                    self._dropped.get(id, set()).discard(it.tenant)
        self._is_current = True


def _differs_at(commit: Commit, difference: str) -> CommitDiffers:
    return CommitDiffers(f"at {describe(commit)}, the log has {difference}")


def _id_in_use(former_key: AggregateKey) -> InvalidCommit:
    return InvalidCommit(f"it comes from tenant {former_key[0]!r}, but its id is in use in this one")
