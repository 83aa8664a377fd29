"""The commits that share one write."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from wowquery.errors import (
    InvalidCommit,
    RequestConflict,
    StorageFailed,
    StorageUnavailable,
    VersionConflict,
    WowError,
)
from wowquery.log.pending import PendingCommit, Tenancy
from wowquery.log.tombstones import lasting_tombstone, request_digest, tombstone_targets
from wowquery.model.codec.events import EncodedEvents
from wowquery.model.commits import AggregateKey, Receipt, StoredCommit
from wowquery.model.identifiers import DEFAULT_TENANT
from wowquery.projections.follower import Follower
from wowquery.projections.log_reading import ALL_VERSIONS, commit_digest
from wowquery.projections.replay import Replay
from wowquery.projections.set_aside import SetAsideEntry
from wowquery.stores.roles import Inline, Log, Write, Written
from wowquery.stores.values import Changes, Loaded, StoredRow


class Start(Loaded):
    """What a batch starts from."""

    set_aside: Mapping[AggregateKey, SetAsideEntry]
    """Those of its aggregates whose records lack commits."""


class WriteBatch:
    """Checks and folds commits one by one, with no lock held. One that is refused leaves no trace in it.

    They are numbered from 1 until the store has given them their place in the log.
    """

    def __init__(
        self,
        log: Log,
        snapshots: Follower,
        events: Follower,
        tenancy: Tenancy,
        loaded: Start,
        load: Callable[[Collection[AggregateKey]], Awaitable[Start]],
        now: int,
    ) -> None:
        self.commits: list[StoredCommit] = []
        self.source = loaded.head.source
        """To be stored as the head's."""
        self.last_repeated = 0
        """The position of the last stored commit whose request it has met again."""
        self._model = snapshots.model
        self._log = log
        self._snapshots = snapshots
        self._events = events
        self._shares_bodies = events.view.shares_bodies
        self._tenancy = tenancy
        self._loaded = loaded
        self._load = load
        self._now = now
        # Not a bound method: a cycle would keep every batch's rows until a full collection.
        self.history = partial(_history, log, self.commits)
        self._replay = Replay(
            self._model, self.history, snapshots.cache, loaded.checkpoint.epoch, keeps_history=True
        )
        self._replay.start_from(loaded.records)
        self._unfolded: dict[AggregateKey, SetAsideEntry | StoredCommit] = {}
        """Where the log has the aggregates whose states are unknown."""
        self._unfolded.update(loaded.set_aside)
        self._has_rows = True
        """If not, the commits are stored alone, and the followers apply them or set them aside."""
        self._event_rows: list[StoredRow] = []
        self._tombstones: dict[AggregateKey, int] = {}
        self._requests: dict[tuple[str, str, str | None], StoredCommit] = {}
        self._own_requests: dict[tuple[str, str, str | None], StoredCommit] = {}
        self._erased_requests: Mapping[str, Receipt] = {}
        self._has_named_tenant = self._has_unchecked = False
        self._offset, self._is_stored = 0, False

    def assume(self, earlier: "WriteBatch") -> None:
        """Start from where a batch ends that is yet to be stored. Ask `follows` before this one is stored."""
        self._replay.aggregates |= {key: earlier._replay.aggregates[key] for key in earlier._replay.changed}
        self._requests |= earlier._own_requests
        self._has_named_tenant = earlier._has_named_tenant

    def follows(self, earlier: "WriteBatch") -> bool:
        """Whether the batch that it assumed was stored, with no other write between that and its own read."""
        checkpoint, end = self._loaded.checkpoint, earlier._offset + len(earlier.commits)
        if not (earlier._is_stored and checkpoint.position in (earlier._offset, end)):
            return False
        self._loaded = replace(self._loaded, checkpoint=replace(checkpoint, position=end))
        return True

    async def look_up(self, pending: Sequence[PendingCommit]) -> None:
        """Read what else it takes to check these commits."""
        head = self._loaded.head
        if any(each.omits_tenant for each in pending):
            self._has_named_tenant |= await self._tenancy.has_named(head.position)
        wanted = {(each.key, each.request_id) for each in pending if each.request_id is not None}
        if begun := [(*key, request_id) for key, request_id in wanted if key in self._replay.aggregates]:
            self._requests |= {(*it.key, it.request_id): it for it in await self._log.requests(begun)}
        if wanted and head.erased:
            self._erased_requests = await self._log.erased_requests([request_digest(*it) for it in wanted])

    @property
    def size(self) -> int:
        """The bytes of its events and states."""
        states = sum(len(aggregate.state) for aggregate in self._replay.aggregates.values())
        return states + sum(len(commit.events) for commit in self.commits)

    def version(self, key: AggregateKey) -> int:
        last = self._unfolded.get(key)
        return last.version if last else self._replay.version(key)

    async def attempt(self, pending: PendingCommit) -> Receipt | StoredCommit | WowError:
        """A new commit's own outcome. A failure of the store is not that, and ends the batch."""
        try:
            if pending.omits_tenant and self._has_named_tenant:
                raise self._tenancy.refusal(InvalidCommit)
            if self._unfolded and (entry := self._loaded.set_aside.get(pending.key)):
                raise entry.error(self._model.name)
            if pending.request_id is not None and (earlier := self._repeated(pending, pending.request_id)):
                return earlier
            return await self.add(pending, checked=True)
        except (StorageUnavailable, StorageFailed):
            raise
        except WowError as error:
            return await self._erased_meanwhile(pending) or error

    async def _erased_meanwhile(self, pending: PendingCommit) -> Receipt | None:
        """The log's first erasure may have taken this request since the snapshot was read."""
        if pending.request_id is None or self._loaded.head.erased:
            return None
        digest = request_digest(pending.key, pending.request_id)
        return (await self._log.erased_requests([digest])).get(digest)

    async def add(self, pending: PendingCommit, *, checked: bool = False) -> StoredCommit:
        """One that is not `checked` comes from another log, and is taken even if it cannot be applied."""
        tenant, id = key = pending.key
        before = self._unfolded.get(key) or self._replay.aggregates.get(key)
        version, owner, space = (before.version, before.owner, before.space) if before else (0, None, None)
        if pending.expected_version is not None and pending.expected_version != version:
            raise VersionConflict(
                f"{self._model.name} {id!r} is at version {version}, not {pending.expected_version}: "
                "load it and decide again"
            )
        commit = StoredCommit(
            len(self.commits) + 1,
            tenant,
            id,
            version + 1,
            self._now if pending.time is None else pending.time,
            owner if pending.owner is None else pending.owner or None,
            space if pending.space is None else pending.space or None,
            pending.operator,
            pending.request_id,
            pending.events.stored or pending.events.json,
        )
        if checked:
            await self._apply(commit, pending.events, checked=True)
            self._append(commit)
        else:
            await self._take(commit, lambda: pending.events)
        if pending.request_id is not None:
            self._own_requests[tenant, id, pending.request_id] = commit
        return commit

    async def load(self, keys: Collection[AggregateKey]) -> None:
        """Take in aggregates that it was not begun with."""
        loaded = await self._load(keys)
        self._replay.start_from(loaded.records)
        self._unfolded.update(loaded.set_aside)

    async def targets(self, keys: Collection[AggregateKey]) -> dict[AggregateKey, str | None]:
        """The `tombstone_targets` of those that are not in the log."""
        return await tombstone_targets(self._log, [key for key in keys if not self.version(key)])

    def remove(self, key: AggregateKey, moved_to: str | None) -> None:
        """Take out a followed aggregate, for good unless it goes to another tenant."""
        self.commits.append(lasting_tombstone(len(self.commits) + 1, key, self._now, moved_to))
        self._tombstones[key] = len(self.commits)
        self._replay.forget(key)
        self._unfolded.pop(key, None)

    async def adopt(self, tenant: str, commits: Sequence[StoredCommit]) -> None:
        """Store an aggregate's commits anew, in another tenant."""
        for commit in commits:
            moved = replace(commit, position=len(self.commits) + 1, tenant=tenant)
            await self._take(moved, partial(self._model.event_codec.decode, commit.events))

    def write(self) -> Write | None:
        """What stores it, unless there is nothing to store."""
        head, checkpoint = self._loaded.head, self._loaded.checkpoint
        write = Write(self._log, checkpoint.position, self.commits)
        if self.source is not None and self.source != head.source:
            write.source = head.source, self.source
        if not self.commits:
            return write if write.source else None
        rows = self._event_rows
        if self._tombstones:
            write.commits = [it for it in self.commits if it.position >= self._tombstones.get(it.key, 0)]
            kept = {commit.position for commit in write.commits}
            rows = [row for row in rows if row.position in kept]
        write.digest = commit_digest(self.commits[-1])
        if self._has_unchecked and self._has_rows and self._replay.unencodable(but=()):
            self._has_rows = False
        if not self._has_rows:
            return write
        inline = write.inline = [Inline(self._snapshots.view, self._replay.changes(), checkpoint.epoch)]
        # One that is being built may have its table locked, to make indexes.
        if self._events.checkpoint.cursor is None:
            inline.append(Inline(self._events.view, Changes(rows)))
        return write

    def end(self, written: Written | None) -> None:
        """With what the store made of it, or `None` if it is not stored."""
        if written is None:
            self._replay.cache_accumulators(None)
            return
        self._offset, self._is_stored = written.head.position - len(self.commits), True
        self._replay.cache_accumulators(self._offset if self._has_rows else None)
        cache, before = self._snapshots.cache, self._loaded.checkpoint
        after = written.checkpoints[0] if written.checkpoints else None
        if self._tombstones and after and cache.epoch == before.epoch:
            cache.observe(after.epoch, self._tombstones)
        if not self._has_named_tenant:
            self._tenancy.none_added(self._offset, written.head.position)

    def receipt(self, outcome: Receipt | StoredCommit) -> Receipt:
        """Once it is stored."""
        if isinstance(outcome, Receipt):
            return outcome
        return Receipt(outcome.version, outcome.position + self._offset)

    async def _take(self, commit: StoredCommit, events: Callable[[], EncodedEvents]) -> None:
        """Add a commit that has happened."""
        self._has_unchecked = True
        # The followers will fold the whole batch, and need the accumulators that are cached.
        self._has_rows &= not self._unfolded
        if self._has_rows:
            try:
                await self._apply(commit, events(), checked=False)
            except (StorageUnavailable, StorageFailed):
                raise
            except WowError:
                self._replay.forget(commit.key)
                self._has_rows = False
        if not self._has_rows:
            self._unfolded[commit.key] = commit
        self._append(commit)

    async def _apply(self, commit: StoredCommit, events: EncodedEvents, checked: bool) -> None:
        await self._replay.apply(commit, events.events, events if checked else None)
        record, keys = self._model.events.record(commit, events, self._shares_bodies)
        self._event_rows.append(StoredRow(record, keys, commit.position))

    def _append(self, commit: StoredCommit) -> None:
        self._has_named_tenant |= commit.tenant != DEFAULT_TENANT
        self.commits.append(commit)

    def _repeated(self, pending: PendingCommit, request_id: str) -> Receipt | StoredCommit | None:
        """The first outcome of a request that was made before."""
        request = (*pending.key, request_id)
        own = self._own_requests.get(request)
        if (earlier := own or self._requests.get(request)) is None:
            erased = self._erased_requests
            return erased.get(request_digest(pending.key, request_id)) if erased else None
        events = pending.events
        if earlier.events != events.json and self._model.event_codec.events(earlier.events) != events.events:
            raise RequestConflict(
                f"request {request_id!r} stored other events as version {earlier.version} of "
                f"{self._model.name} {earlier.id!r}: give each request an id of its own"
            )
        if own is not None:
            return own
        self.last_repeated = max(self.last_repeated, earlier.position)
        return Receipt(earlier.version, earlier.position)


async def _history(log: Log, unstored: Sequence[StoredCommit], key: AggregateKey) -> Sequence[StoredCommit]:
    """An aggregate's commits, those of the batch too."""
    own = [commit for commit in unstored if commit.id == key[1] and commit.tenant == key[0]]
    if removals := [number for number, commit in enumerate(own) if commit.is_tombstone]:
        return own[removals[-1] + 1 :]
    return [*await log.history(key, 0, own[0].version - 1 if own else ALL_VERSIONS), *own]
