"""A batch of commits on its way into one write: each is checked against its aggregate and folded into rows.

`LogWriter` begins and stores a batch. Appends, `append_all` and the import of a source fill it.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from wowquery.errors import (
    InvalidCommit,
    NotCaughtUp,
    RequestConflict,
    StorageFailed,
    StorageUnavailable,
    VersionConflict,
    WowError,
)
from wowquery.log.claims import BatchClaims
from wowquery.log.pending import NamedTenantCheck, PendingCommit, scope_after
from wowquery.log.tombstones import lasting_tombstone, request_digest, tombstone, tombstone_targets
from wowquery.model.codec.events import EncodedEvents
from wowquery.model.commits import AggregateKey, Receipt, StoredCommit
from wowquery.model.identifiers import DEFAULT_TENANT
from wowquery.projections.batch_applier import BatchApplier
from wowquery.projections.follower import Follower
from wowquery.projections.log_reading import ALL_VERSIONS, commit_digest
from wowquery.projections.replay import FoldedAggregate, Replay
from wowquery.projections.set_aside import SetAsideEntry
from wowquery.stores.roles import Inline, Log, Write, Written
from wowquery.stores.values import Changes, HistorySnapshot, Loaded, StoredRow


class LoadedAggregates(Loaded):
    """What a batch starts from: the log's head, and its aggregates' snapshots with their checkpoint."""

    set_aside: Mapping[AggregateKey, SetAsideEntry]
    """The aggregates among them that are set aside, so that their snapshots lack commits."""


class Savepoint(NamedTuple):
    """What a batch held before some commits were added, as far as those can change it."""

    commits: int
    has_named_tenant: bool
    aggregates: dict[AggregateKey, FoldedAggregate | None]
    history: dict[AggregateKey, list[HistorySnapshot]]


class WriteBatch:
    """The commits that share one write, with the snapshots and event records that they produce.

    Commits are checked and folded one by one, with no lock held, and one that is refused leaves no trace.
    Their positions count from 1 until the store has given them their place in the log.
    """

    def __init__(
        self,
        log: Log,
        snapshots: Follower[BatchApplier],
        events: Follower,
        tenant_check: NamedTenantCheck,
        keys: Collection[AggregateKey],
        loaded: LoadedAggregates,
        load: Callable[[Collection[AggregateKey]], Awaitable[LoadedAggregates]],
        now: int,
    ) -> None:
        self.commits: list[StoredCommit] = []
        self.source_checkpoint = loaded.head.source
        """How far the model's source is imported, as JSON. It is stored with the commits."""
        self.last_repeated_position = 0
        """The highest position of a stored commit whose request was repeated in this batch."""
        self._model = snapshots.applier.model
        self._log = log
        self._snapshots = snapshots
        self._events = events
        self._shares_bodies = events.view.shares_bodies
        """Whether the store reads an event record's JSON from the log, so that its row needs none."""
        self._tenant_check = tenant_check
        self._loaded = loaded
        self._load = load
        self._now = now
        # Not a bound method: a cycle would keep every batch's rows until a full collection.
        self.history = partial(_history_with_unstored, log, self.commits)
        self._replay = Replay(
            self._model, self.history, snapshots.applier.cache, loaded.checkpoint.epoch, keeps_history=True
        )
        self._replay.start_from(loaded.records)
        self.claims = BatchClaims(self._model, keys, self._replay.aggregates) if self._model.unique else None
        """`None` unless the model has unique constraints."""
        self._guards: list[AggregateKey] = []
        self._unfolded: dict[AggregateKey, SetAsideEntry | StoredCommit] = {}
        """The aggregates whose states are unknown, each with what gives its version, owner and space."""
        self._unfolded.update(loaded.set_aside)
        self._has_rows = True
        """Whether rows are stored with the commits. If not, the followers apply them or set them aside."""
        self._event_rows: list[StoredRow] = []
        self._tombstones: dict[AggregateKey, int] = {}
        """The position of each tombstone. Its aggregate's earlier commits in the batch are dropped."""
        self._stored_requests: dict[tuple[str, str, str | None], StoredCommit] = {}
        """Commits before this batch, by tenant, id and request id."""
        self._batch_requests: dict[tuple[str, str, str | None], StoredCommit] = {}
        self._erased_requests: Mapping[str, Receipt] = {}
        self._has_named_tenant = self._has_imported = False
        self._is_stored = False
        self._offset = 0
        """Once it is stored: what to add to a position in the batch to get that in the log."""

    def continue_from(self, earlier: "WriteBatch") -> None:
        """Start from the states in which an earlier batch ends, while that one is still being stored.

        Call `confirm_continuation` before this batch is stored.
        """
        self._replay.aggregates |= {key: earlier._replay.aggregates[key] for key in earlier._replay.changed}
        self._stored_requests |= earlier._batch_requests
        self._has_named_tenant = earlier._has_named_tenant

    def confirm_continuation(self, earlier: "WriteBatch") -> bool:
        """Whether the earlier batch was stored, with no other write between it and this batch's load.

        If so, this batch is moved to just after it in the log. If not, it has to be folded again.
        """
        checkpoint, end = self._loaded.checkpoint, earlier._offset + len(earlier.commits)
        if not (earlier._is_stored and checkpoint.position in (earlier._offset, end)):
            return False
        self._loaded = replace(self._loaded, checkpoint=replace(checkpoint, position=end))
        return True

    async def prefetch(self, pending: Sequence[PendingCommit]) -> None:
        """Read what the checks of these commits need: the stored commits with their request ids, and whether
        the log has any tenant but the default.
        """
        head = self._loaded.head
        if any(each.omits_tenant for each in pending):
            self._has_named_tenant |= await self._tenant_check.has_named_tenant(head.position)
        wanted = {(it.key, it.request_id) for it in pending if it.request_id and not it.is_new_request}
        if of_existing := [
            (*key, request_id) for key, request_id in wanted if key in self._replay.aggregates
        ]:
            self._stored_requests |= {
                (*it.key, it.request_id): it for it in await self._log.requests(of_existing)
            }
        if wanted and head.erased:
            self._erased_requests = await self._log.erased_requests([request_digest(*it) for it in wanted])

    @property
    def size(self) -> int:
        """The bytes of JSON in the batch's events and states."""
        states = sum(len(aggregate.state) for aggregate in self._replay.aggregates.values())
        return states + sum(len(commit.events) for commit in self.commits)

    def version(self, key: AggregateKey) -> int:
        """An aggregate's version after the batch's commits so far, or 0 if it does not exist."""
        last = self._unfolded.get(key)
        return last.version if last else self._replay.version(key)

    async def try_add(self, pending: PendingCommit) -> Receipt | StoredCommit | WowError:
        """Add an appended commit and return it, or return the error for which it is refused.

        A repeated request adds nothing, and gets its first outcome. A failure of the store is raised, since
        it ends the whole batch.
        """
        savepoint = self.claims and self.savepoint([pending.key])
        try:
            outcome = await self.add_appended(pending)
            if savepoint:
                self.check_claims(savepoint)
        except (StorageUnavailable, StorageFailed):
            raise
        except WowError as error:
            if savepoint:
                self.roll_back(savepoint)
            return await self._receipt_if_just_erased(pending) or error
        return outcome

    async def add_appended(self, pending: PendingCommit) -> Receipt | StoredCommit:
        """As `try_add`, but a refusal is raised, and unique values are left to `check_claims`."""
        if pending.omits_tenant and self._has_named_tenant:
            raise self._tenant_check.missing_tenant_error(InvalidCommit)
        if self._unfolded and (entry := self._loaded.set_aside.get(pending.key)):
            raise entry.error(self._model.name)
        if pending.request_id is not None and (earlier := self.first_outcome(pending)):
            return earlier
        return await self.add(pending, is_append=True)

    def savepoint(self, keys: Collection[AggregateKey]) -> Savepoint:
        """Note how the batch stands, before commits of these aggregates are added."""
        aggregates, changed = self._replay.aggregates, self._replay.changed
        return Savepoint(
            len(self.commits),
            self._has_named_tenant,
            {key: aggregates.get(key) for key in keys},
            {key: changed[key][:] for key in keys if key in changed},
        )

    def roll_back(self, savepoint: Savepoint) -> None:
        """Take out the commits that were added since a savepoint."""
        for commit in self.commits[savepoint.commits :]:
            self._batch_requests.pop((*commit.key, commit.request_id), None)
        del self.commits[savepoint.commits :], self._event_rows[savepoint.commits :]
        self._has_named_tenant = savepoint.has_named_tenant
        for key, aggregate in savepoint.aggregates.items():
            self._replay.forget(key)
            if aggregate is not None:
                self._replay.aggregates[key] = aggregate
        self._replay.changed |= savepoint.history

    def check_claims(self, savepoint: Savepoint) -> None:
        """Raise `NotUnique` if the commits since a savepoint take a value that another aggregate has."""
        if self.claims:
            self.require_known_claims(self.claims.take(savepoint.aggregates))

    def require_known_claims(self, tenants: Collection[str]) -> None:
        """Raise `NotCaughtUp` if one of these tenants has an aggregate whose unique values are unknown."""
        if self._loaded.checkpoint.set_aside and self._snapshots.set_aside.any_entry(tenants):
            raise NotCaughtUp(
                f"a value of {self._model.name} cannot be checked for uniqueness while an aggregate of its "
                "tenant is set aside: `wowquery status` lists those"
            )

    def guard(self, key: AggregateKey, version: int, record: bytes | None) -> None:
        """Raise `VersionConflict` unless an aggregate still has this snapshot, and hold the write to that.

        The record is compared too, as a redaction or an erasure may leave the version as it was.
        """
        if (now := self.version(key)) != version or self._loaded.records.get(key) != record:
            raise VersionConflict(
                f"{self._model.name} {key[1]!r} has changed since version {version} was loaded: "
                "try again, or give the command more attempts",
                version=now,
            )
        self._guards.append(key)

    async def _receipt_if_just_erased(self, pending: PendingCommit) -> Receipt | None:
        """The receipt of a repeated request whose aggregate was erased after the batch was loaded.

        `prefetch` has looked for erased requests only if the log had a tombstone by then.
        """
        if pending.request_id is None or self._loaded.head.erased:
            return None
        digest = request_digest(pending.key, pending.request_id)
        return (await self._log.erased_requests([digest])).get(digest)

    async def add(self, pending: PendingCommit, *, is_append: bool = False) -> StoredCommit:
        """Add a commit as its aggregate's next version.

        If `is_append`, it may be refused. Any other commit is imported from a source. It has already
        happened, so it is added even if it cannot be folded.
        """
        tenant, id = key = pending.key
        before = self._unfolded.get(key) or self._replay.aggregates.get(key)
        version, owner, space = (before.version, before.owner, before.space) if before else (0, None, None)
        if pending.expected_version is not None and pending.expected_version != version:
            raise VersionConflict(
                f"{self._model.name} {id!r} is at version {version}, not {pending.expected_version}: "
                + ("load it and decide again" if pending.expected_version else "it exists already"),
                version=version,
            )
        commit = StoredCommit(
            len(self.commits) + 1,
            tenant,
            id,
            version + 1,
            self._now if pending.time is None else pending.time,
            scope_after(owner, pending.owner),
            scope_after(space, pending.space),
            pending.operator,
            pending.request_id,
            pending.events.stored or pending.events.json,
        )
        if is_append:
            await self._fold(commit, pending.events, is_append=True)
            self._append(commit)
        else:
            await self._add_imported(commit, lambda: pending.events)
        if pending.request_id is not None:
            self._batch_requests[tenant, id, pending.request_id] = commit
        return commit

    async def load(self, keys: Collection[AggregateKey]) -> None:
        """Load more aggregates than those that the batch was begun with."""
        loaded = await self._load(keys)
        self._replay.start_from(loaded.records)
        self._unfolded.update(loaded.set_aside)

    async def tombstone_targets(self, keys: Collection[AggregateKey]) -> dict[AggregateKey, str | None]:
        """For each of these that has left the log: the tenant that it moved to, or `None` if erased."""
        return await tombstone_targets(self._log, [key for key in keys if not self.version(key)])

    def add_tombstone(self, key: AggregateKey, moved_to: str | None) -> None:
        """Remove an imported aggregate from its tenant: for good, unless it moves to another."""
        self._remove(lasting_tombstone(len(self.commits) + 1, key, self._now, moved_to))

    def add_plain_tombstone(self, key: AggregateKey) -> None:
        """Remove an imported aggregate, and leave its id free."""
        self._remove(tombstone(len(self.commits) + 1, key, self._now))

    def _remove(self, by: StoredCommit) -> None:
        self.commits.append(by)
        self._tombstones[key := by.key] = len(self.commits)
        self._replay.forget(key)
        self._unfolded.pop(key, None)

    async def add_moved(self, tenant: str, commits: Sequence[StoredCommit]) -> None:
        """Add an aggregate's whole history again, in the tenant that it moves to."""
        for commit in commits:
            moved = replace(commit, position=len(self.commits) + 1, tenant=tenant)
            await self._add_imported(moved, partial(self._model.event_codec.decode, commit.events))

    def to_write(self) -> Write | None:
        """The `Write` that stores the batch, or `None` if there is nothing to store."""
        head, checkpoint = self._loaded.head, self._loaded.checkpoint
        write = Write(self._log, checkpoint.position, self.commits)
        if self.source_checkpoint is not None and self.source_checkpoint != head.source:
            write.source = head.source, self.source_checkpoint
        if self._guards:
            write.guards = list({*self._guards} - self._replay.changed.keys())
        if not self.commits:
            return write if write.source or write.guards else None
        rows = self._event_rows
        if self._tombstones:
            write.commits = [it for it in self.commits if it.position >= self._tombstones.get(it.key, 0)]
            kept = {commit.position for commit in write.commits}
            rows = [row for row in rows if row.position in kept]
        write.digest = commit_digest(self.commits[-1])
        if self._has_imported and self._has_rows:
            unencodable = self._replay.encode_changed(excluding=())
            self._has_rows = not unencodable
        if not self._has_rows:
            return write
        changes, taken = self._replay.changes(), set[str]()
        if self.claims:
            changes.claims, taken = self.claims.changes(self._replay.changed)
        inline = write.inline = [Inline(self._snapshots.view, changes, checkpoint.epoch, taken)]
        # Event records that are being built may have their table locked, to make indexes.
        if self._events.checkpoint.cursor is None:
            inline.append(Inline(self._events.view, Changes(rows)))
        return write

    def finish(self, written: Written | None) -> None:
        """Cache the folded states for the next append, given the write's outcome: `None` if it was not
        stored.
        """
        if written is None:
            self._replay.cache_accumulators(None)
            return
        self._offset, self._is_stored = written.head.position - len(self.commits), True
        self._replay.cache_accumulators(self._offset if self._has_rows else None)
        cache, before = self._snapshots.applier.cache, self._loaded.checkpoint
        if not self._tombstones:
            self._snapshots.writes.add_own(before, self._offset, self.commits)
        after = written.checkpoints[0] if written.checkpoints else None
        if self._tombstones and after and cache.epoch == before.epoch:
            cache.set_epoch(after.epoch, self._tombstones)
        if not self._has_named_tenant:
            self._tenant_check.note_default_tenant_only(self._offset, written.head.position)

    def receipt(self, outcome: Receipt | StoredCommit) -> Receipt:
        """The receipt for what `try_add` returned. Call it once the batch is stored."""
        if isinstance(outcome, Receipt):
            return outcome
        return Receipt(outcome.version, outcome.position + self._offset)

    async def _add_imported(self, commit: StoredCommit, events: Callable[[], EncodedEvents]) -> None:
        """Add a commit that cannot be refused. If it cannot be folded, the batch is stored without rows."""
        self._has_imported = True
        # If any state is unknown, the followers will fold the whole batch. So fold no more of it here,
        # which would use up the cached states that they need.
        self._has_rows &= not self._unfolded
        if self._has_rows:
            try:
                await self._fold(commit, events(), is_append=False)
            except (StorageUnavailable, StorageFailed):
                raise
            except WowError:
                self._replay.forget(commit.key)
                self._has_rows = False
        if not self._has_rows:
            self._unfolded[commit.key] = commit
        self._append(commit)

    async def _fold(self, commit: StoredCommit, events: EncodedEvents, is_append: bool) -> None:
        """Fold a commit into its aggregate's state, and make its event record."""
        await self._replay.apply(commit, events.events, events if is_append else None)
        record, keys = self._model.events.record(commit, events, self._shares_bodies)
        self._event_rows.append(StoredRow(record, keys, commit.position))

    def _append(self, commit: StoredCommit) -> None:
        self._has_named_tenant |= commit.tenant != DEFAULT_TENANT
        self.commits.append(commit)

    def first_outcome(self, pending: PendingCommit) -> Receipt | StoredCommit | None:
        """The outcome that a commit's request id had the first time, or `None` if it is new.

        Raises `RequestConflict` if it stored other events then, unless those were redacted since.
        """
        if (request_id := pending.request_id) is None:
            return None
        request = (*pending.key, request_id)
        in_batch = self._batch_requests.get(request)
        if (earlier := in_batch or self._stored_requests.get(request)) is None:
            erased = self._erased_requests
            return erased.get(request_digest(pending.key, request_id)) if erased else None
        events = pending.events
        if (
            earlier.events != events.json
            and self._model.event_codec.events(earlier.events) != events.events
            and request_digest(pending.key, request_id) not in self._erased_requests
        ):
            raise RequestConflict(
                f"request {request_id!r} stored other events as version {earlier.version} of "
                f"{self._model.name} {earlier.id!r}: give each request an id of its own"
            )
        if in_batch is not None:
            return in_batch
        self.last_repeated_position = max(self.last_repeated_position, earlier.position)
        return Receipt(earlier.version, earlier.position)


async def _history_with_unstored(
    log: Log, unstored: Sequence[StoredCommit], key: AggregateKey
) -> Sequence[StoredCommit]:
    """An aggregate's commits: those in the log, and then those that the batch has yet to store."""
    in_batch = [commit for commit in unstored if commit.id == key[1] and commit.tenant == key[0]]
    if removals := [number for number, commit in enumerate(in_batch) if commit.is_tombstone]:
        return in_batch[removals[-1] + 1 :]
    return [*await log.history(key, 0, in_batch[0].version - 1 if in_batch else ALL_VERSIONS), *in_batch]
