"""The aggregates that a generation has set aside, because its code cannot apply one of their commits.

The list is stored with the generation's rows, and each process keeps it in memory to refuse the reads and
appends that need such an aggregate. `Checkpoint.set_aside` changes with the list, so it is read only then.
"""

import asyncio
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wowquery.errors import NotCaughtUp, WowError
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.log_reading import tombstone_pages
from wowquery.projections.polling import log_without_cause_text
from wowquery.stores.roles import Log, View
from wowquery.stores.values import Checkpoint, SetAsideRecord

_COUNT_BITS = 32
"""The low bits of `Checkpoint.set_aside`, which count the batches that skipped commits. The bits above are
random, and tell one build's list from another's, so that an erasure need not have every process read the
whole list again."""
SOURCE_MARK = "\udc00"
"""Ends the key of a source aggregate's entry. No id has it, since it is not valid Unicode."""
_MOST_REASONS = 100
_LONGEST_REASON = 500


class AggregateSetAside(NotCaughtUp):
    """A call needs an aggregate that is set aside. Waiting does not help."""


class SetAsideEntry(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """One set-aside aggregate: which commit failed and why. It is stored as a JSON array.

    `position`, `version`, `owner` and `space` are those of the last commit that was skipped.
    """

    tenant: str
    id: str
    position: int
    version: int
    owner: str | None
    space: str | None
    failed_version: int
    reason: str
    is_source: bool = False
    """In a projection: whether it is an aggregate of a source, and not a row."""

    @classmethod
    def at_commit(cls, commit: StoredCommit, failed_version: int, reason: str) -> "SetAsideEntry":
        """The entry of an aggregate whose last skipped commit is this one."""
        it = commit
        return cls(it.tenant, it.id, it.position, it.version, it.owner, it.space, failed_version, reason)

    @property
    def key(self) -> AggregateKey:
        """What a list has it under. A source aggregate's is never that of a row, whatever the row's id."""
        return self.tenant, self.id + SOURCE_MARK if self.is_source else self.id

    def cleared(self) -> "SetAsideEntry":
        """The entry to store in this one's place once its aggregate is no longer set aside."""
        return replace(self, failed_version=0, reason="")

    def to_record(self) -> SetAsideRecord:
        """The form in which a store keeps the entry."""
        return SetAsideRecord(self.key, self.position, msgspec.json.encode(self))

    def describe(self, model: str) -> str:
        """A sentence that names the aggregate, the version that failed and the reason."""
        return (
            f"{model} {self.id!r} in tenant {self.tenant!r} is set aside, as this code cannot apply its "
            f"version {self.failed_version} ({self.reason})"
        )

    def error(self, model: str) -> AggregateSetAside:
        """The error for a call that needs this aggregate. It names the tenant, so it is for trusted code."""
        return AggregateSetAside(f"{self.describe(model)}: run code that can, or erase it")


NONE_SET_ASIDE: Final[Mapping[AggregateKey, SetAsideEntry]] = MappingProxyType({})

_decode = msgspec.json.Decoder(SetAsideEntry).decode


def moved_to_position(record: SetAsideRecord, position: int) -> SetAsideRecord:
    """An entry's record, as if the last commit that was skipped were at another position."""
    return replace(_decode(record.record), position=position).to_record()


def reason_of(error: WowError) -> str:
    """An error's text, as an entry keeps it."""
    return str(error).encode(errors="backslashreplace").decode()[:_LONGEST_REASON]


def next_set_aside_count(checkpoint: Checkpoint) -> int:
    """The value of `Checkpoint.set_aside` after a batch that skipped commits."""
    return (checkpoint.set_aside or (1 + secrets.randbits(30)) << _COUNT_BITS) + 1


class SetAsideList:
    """One generation's set-aside aggregates, as this process knows them.

    It is read from the store again only when a checkpoint shows that it has changed. With the `log` of its
    aggregates, what an erasure removes is found from the tombstones. Without one, the list is read whole.
    """

    def __init__(self, view: View, log: Log | None) -> None:
        self.entries: dict[AggregateKey, SetAsideEntry] = {}
        self.may_have_any = False
        """False while the list is known to be empty, so that reads need neither `update` nor search it."""
        self.on_entries: Callable[[], None] = lambda: None
        """Called after each change that leaves the list with entries."""
        self.on_outdated: Callable[[], None] = lambda: None
        """Called when a checkpoint shows a change, to have someone call `update`."""
        self._ids_by_tenant: dict[str, set[str]] = {}
        self._view = view
        self._log = log
        self._checkpoint = Checkpoint()
        """The checkpoint up to which the list has all the entries."""
        self._epoch = 0
        """The latest epoch whose erasures may have removed entries from the list."""
        self._changes_seen = 0
        self._changes_read = 0
        self._lock = asyncio.Lock()

    @property
    def is_outdated(self) -> bool:
        """Whether a checkpoint has shown a change that `update` has yet to read."""
        return self._changes_read < self._changes_seen

    def any_entry(self, tenants: Collection[str] | None) -> SetAsideEntry | None:
        """Some entry in one of these tenants, or with `None`, in any tenant."""
        for tenant in self._ids_by_tenant if tenants is None else tenants:
            if ids := self._ids_by_tenant.get(tenant):
                return self.entries[tenant, next(iter(ids))]
        return None

    def note_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Mark the list outdated unless it matches a checkpoint, which may be older than the last one."""
        if checkpoint.cursor is None and not self._matches(checkpoint):
            self._mark_outdated()
            self.on_outdated()

    async def update(self) -> None:
        """Read the changes that the checkpoints so far have shown."""
        if self._changes_read < (wanted := self._changes_seen):
            async with self._lock:
                while self._changes_read < wanted:
                    await self._read()

    async def entries_at(
        self, keys: Iterable[AggregateKey], checkpoint: Checkpoint
    ) -> Mapping[AggregateKey, SetAsideEntry] | None:
        """The entries of these aggregates that go with rows which were read at a checkpoint.

        `None` says that the list cannot be matched with that checkpoint, so the rows have to be read again.
        """
        if not checkpoint.set_aside:
            return NONE_SET_ASIDE
        if not self._matches(checkpoint):
            self._mark_outdated()
            await self.update()
            if not (_continues(checkpoint, self._checkpoint) and self._has_erasures_of(checkpoint)):
                return None
        return {key: self.entries[key] for key in keys if key in self.entries}

    def note_own_batch(
        self, before: Checkpoint, after: Checkpoint, records: Sequence[SetAsideRecord]
    ) -> None:
        """Add the entries of a batch that this process has stored, which spares reading them back."""
        if after.set_aside and self._matches(before) and not self._lock.locked():
            self._add(each.record for each in records)
            self._set_checkpoint(after, after.epoch)

    def _mark_outdated(self) -> None:
        self._changes_seen += 1
        self.may_have_any = True

    def _matches(self, checkpoint: Checkpoint) -> bool:
        """Whether the entries in memory are those that the generation had at a checkpoint."""
        count = checkpoint.set_aside
        return count == self._checkpoint.set_aside and (not count or self._has_erasures_of(checkpoint))

    def _has_erasures_of(self, checkpoint: Checkpoint) -> bool:
        """Whether the entries reflect the erasures up to a checkpoint, and no later one."""
        epoch = checkpoint.epoch
        return epoch >= self._epoch and (epoch == self._checkpoint.epoch or not self.entries)

    async def _read(self) -> None:
        """Read the list from the store: only what has changed, if it is still that of the same build."""
        seen, known, view = self._changes_seen, self._checkpoint, self._view
        now = last = await view.checkpoint()
        # A build does not go by position, so what it added cannot be asked for.
        is_incremental = _continues(known, now) and (known.cursor is None or known.set_aside == now.set_aside)
        is_incremental &= self._log is not None or now.epoch == known.epoch
        records: Sequence[bytes] = ()
        tombstones: Sequence[StoredCommit] = ()
        if now.set_aside and not (is_incremental and self._matches(now)):
            if not is_incremental or now.set_aside != known.set_aside:
                records = await view.set_aside(known.position if is_incremental else 0)
            if is_incremental and self._log is not None and now.epoch != known.epoch:
                pages = tombstone_pages(self._log, known.erased_up_to)
                tombstones = [each async for page in pages for each in page]
            if not _continues(now, last := await view.checkpoint()):
                # The records may be those of a rebuild that has just taken this generation's place.
                return
        if not is_incremental:
            self.entries, self._ids_by_tenant = {}, {}
        self._add(records)
        self._remove(tombstones)
        self._changes_read = seen
        self._set_checkpoint(now, last.epoch)
        self.note_checkpoint(last)

    def _add(self, records: Iterable[bytes]) -> None:
        for entry in map(_decode, records):
            self._ids_by_tenant.setdefault(entry.tenant, set()).add(entry.key[1])
            self.entries[entry.key] = entry
            if not entry.failed_version:
                self._discard(entry)

    def _remove(self, tombstones: Iterable[StoredCommit]) -> None:
        """Drop the entries of erased aggregates."""
        for each in tombstones:
            if (entry := self.entries.get(each.key)) and entry.position < each.position:
                self._discard(entry)

    def _discard(self, entry: SetAsideEntry) -> None:
        del self.entries[entry.key]
        self._ids_by_tenant[entry.tenant].remove(entry.key[1])
        if not self._ids_by_tenant[entry.tenant]:
            del self._ids_by_tenant[entry.tenant]

    def _set_checkpoint(self, checkpoint: Checkpoint, epoch: int) -> None:
        self._checkpoint, self._epoch = checkpoint, epoch
        self.may_have_any = bool(self.entries) or self.is_outdated
        if self.entries:
            self.on_entries()


def _continues(earlier: Checkpoint, later: Checkpoint) -> bool:
    """Whether both checkpoints have a list, of the same build, and no backup was restored between them."""
    return (
        0 < earlier.set_aside <= later.set_aside
        and earlier.set_aside >> _COUNT_BITS == later.set_aside >> _COUNT_BITS
        and earlier.epoch <= later.epoch
    )


class SetAsideLogger:
    """Logs each reason for which a model's aggregates are set aside, once."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._logged: set[str] = set()

    def log(self, entry: SetAsideEntry, error: WowError) -> None:
        if (reason := reason_of(error)) not in self._logged and len(self._logged) < _MOST_REASONS:
            self._logged.add(reason)
            log_without_cause_text(
                f"{entry.describe(self._model)}. `wowquery status` lists any others", error
            )
