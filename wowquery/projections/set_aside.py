"""The aggregates that a generation has set aside, because its code cannot apply one of their commits."""

import asyncio
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Final

import msgspec
from msgspec import Struct

from wowquery.errors import NotCaughtUp
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.log_reading import BATCH_SIZE
from wowquery.stores.roles import Log, View
from wowquery.stores.values import Checkpoint, SetAsideRecord

_COUNT_BITS = 32
"""`Checkpoint.set_aside` counts batches in these. The bits above are random, and tell one build's list from
another's, so that an erasure need not have every process read the whole list again."""


class AggregateSetAside(NotCaughtUp):
    """A call needs an aggregate that is set aside. Waiting does not help."""


class SetAsideEntry(Struct, frozen=True, gc=False, array_like=True):
    """One such aggregate. Its members up to `space` are those of its last commit that was passed over."""

    tenant: str
    id: str
    position: int
    version: int
    owner: str | None
    space: str | None
    failed_version: int
    reason: str

    @classmethod
    def after(cls, commit: StoredCommit, failed_version: int, reason: str) -> "SetAsideEntry":
        it = commit
        return cls(it.tenant, it.id, it.position, it.version, it.owner, it.space, failed_version, reason)

    @property
    def key(self) -> AggregateKey:
        return self.tenant, self.id

    def stored(self) -> SetAsideRecord:
        return SetAsideRecord(self.key, self.position, msgspec.json.encode(self))

    def describe(self, model: str) -> str:
        return (
            f"{model} {self.id!r} in tenant {self.tenant!r} is set aside, as this code cannot apply its "
            f"version {self.failed_version} ({self.reason})"
        )

    def error(self, model: str) -> AggregateSetAside:
        """For trusted code."""
        return AggregateSetAside(f"{self.describe(model)}: run code that can, or erase it")


NONE_SET_ASIDE: Final[Mapping[AggregateKey, SetAsideEntry]] = MappingProxyType({})

_decode = msgspec.json.Decoder(SetAsideEntry).decode


def next_count(checkpoint: Checkpoint) -> int:
    """The `set_aside` of the checkpoint after a batch that passed over commits."""
    return (checkpoint.set_aside or (1 + secrets.randbits(30)) << _COUNT_BITS) + 1


class SetAsideList:
    """This process's copy of one generation's list. It is read again only where a checkpoint differs."""

    def __init__(self, view: View, log: Log, on_outdated: Callable[[], None]) -> None:
        self.entries: dict[AggregateKey, SetAsideEntry] = {}
        self.may_have_any = False
        """Unless so, there is no need to `update` it or to look."""
        self.on_entries: Callable[[], None] = lambda: None
        """Told of each change that leaves it with entries."""
        self._tenants: dict[str, set[str]] = {}
        """The entries' ids."""
        self._view = view
        self._log = log
        self._on_outdated = on_outdated
        self._checkpoint = Checkpoint()
        """It has all the entries that there were at this one."""
        self._epoch = 0
        """It has lost no entry to an erasure after this one."""
        self._noticed = self._settled = 0
        self._lock = asyncio.Lock()

    @property
    def is_outdated(self) -> bool:
        return self._settled < self._noticed

    def any_entry(self, tenants: Collection[str] | None) -> SetAsideEntry | None:
        """An entry in one of the tenants, or with `None`, in any."""
        for tenant in self._tenants if tenants is None else tenants:
            if ids := self._tenants.get(tenant):
                return self.entries[tenant, next(iter(ids))]
        return None

    def note_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Take a checkpoint that this process has seen, which may be older than one that it saw before."""
        if checkpoint.cursor is None and not self._belongs_to(checkpoint):
            self._outdate()
            self._on_outdated()

    async def update(self) -> None:
        """Bring it up to every checkpoint that it has been told of."""
        if self._settled < (wanted := self._noticed):
            async with self._lock:
                while self._settled < wanted:
                    await self._read()

    async def among(
        self, keys: Iterable[AggregateKey], checkpoint: Checkpoint
    ) -> Mapping[AggregateKey, SetAsideEntry] | None:
        """The entries that go with rows read at a checkpoint, or `None` if those have to be read again."""
        if not checkpoint.set_aside:
            return NONE_SET_ASIDE
        if not self._belongs_to(checkpoint):
            self._outdate()
            await self.update()
            if not (_continues(checkpoint, self._checkpoint) and self._has_erasures_of(checkpoint)):
                return None
        return {key: self.entries[key] for key in keys if key in self.entries}

    def advanced(self, before: Checkpoint, after: Checkpoint, records: Sequence[SetAsideRecord]) -> None:
        """Take a batch that this process has stored, which spares reading it back."""
        if after.set_aside and self._belongs_to(before) and not self._lock.locked():
            self._add(each.record for each in records)
            self._settle(after, after.epoch)

    def _outdate(self) -> None:
        self._noticed += 1
        self.may_have_any = True

    def _belongs_to(self, checkpoint: Checkpoint) -> bool:
        count = checkpoint.set_aside
        return count == self._checkpoint.set_aside and (not count or self._has_erasures_of(checkpoint))

    def _has_erasures_of(self, checkpoint: Checkpoint) -> bool:
        epoch = checkpoint.epoch
        return epoch >= self._epoch and (epoch == self._checkpoint.epoch or not self.entries)

    async def _read(self) -> None:
        noticed, known, view = self._noticed, self._checkpoint, self._view
        now = last = await view.checkpoint()
        # A build does not go by position, so what it added cannot be asked for.
        follows = _continues(known, now) and (known.cursor is None or known.set_aside == now.set_aside)
        records: Sequence[bytes] = ()
        tombstones: Sequence[StoredCommit] = ()
        if now.set_aside and not (follows and self._belongs_to(now)):
            if not follows or now.set_aside != known.set_aside:
                records = await view.set_aside(known.position if follows else 0)
            if follows and now.epoch != known.epoch:
                tombstones = await self._tombstones(known.erased_up_to)
            if not _continues(now, last := await view.checkpoint()):
                # They may be those of a build that has just taken this one's place.
                return
        if not follows:
            self.entries, self._tenants = {}, {}
        self._add(records)
        self._remove(tombstones)
        self._settled = noticed
        self._settle(now, last.epoch)
        self.note_checkpoint(last)

    async def _tombstones(self, after: int) -> list[StoredCommit]:
        found = list(page := await self._log.tombstones(after, BATCH_SIZE))
        while len(page) == BATCH_SIZE:
            found += (page := await self._log.tombstones(page[-1].position, BATCH_SIZE))
        return found

    def _add(self, records: Iterable[bytes]) -> None:
        for entry in map(_decode, records):
            self._tenants.setdefault(entry.tenant, set()).add(entry.id)
            self.entries[entry.key] = entry

    def _remove(self, tombstones: Iterable[StoredCommit]) -> None:
        for each in tombstones:
            if (entry := self.entries.get(each.key)) and entry.position < each.position:
                del self.entries[each.key]
                self._tenants[each.tenant].remove(each.id)
                if not self._tenants[each.tenant]:
                    del self._tenants[each.tenant]

    def _settle(self, checkpoint: Checkpoint, epoch: int) -> None:
        self._checkpoint, self._epoch = checkpoint, epoch
        self.may_have_any = bool(self.entries) or self.is_outdated
        if self.entries:
            self.on_entries()


def _continues(earlier: Checkpoint, later: Checkpoint) -> bool:
    """Whether both have a list, of one build, and no backup was restored between them."""
    return (
        0 < earlier.set_aside <= later.set_aside
        and earlier.set_aside >> _COUNT_BITS == later.set_aside >> _COUNT_BITS
        and earlier.epoch <= later.epoch
    )
