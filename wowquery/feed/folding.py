"""Turns a run of commits into changes to a generation."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from hashlib import blake2b
from typing import Any, TypeAlias

from msgspec.structs import replace

from wowquery.errors import NotCaughtUp, StorageFailed, StorageUnavailable, WowError
from wowquery.feed.aggregate import Aggregate, from_snapshot, step
from wowquery.feed.held import Held
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.model.events import EncodedEvents
from wowquery.model.fold import Skimming
from wowquery.stores.values import Changes, Row

Load: TypeAlias = Callable[[Collection[AggregateKey]], Awaitable[Mapping[AggregateKey, bytes]]]
History: TypeAlias = Callable[[AggregateKey], Awaitable[Sequence[StoredCommit]]]

_LARGE_STATE = 2048


class Stopped(NotCaughtUp):
    """A log cannot be followed any further."""

    def withheld(self, model: str) -> "Stopped":
        """For a caller, since the text may name any tenant's commit."""
        if str(self).endswith(sentence := restored(model)):
            return Stopped(f"{model} has stopped: the log that it follows is not the same, {sentence}")
        return Stopped(f"the follower of {model} has stopped: `wowquery status` says why")


class Erased(StorageUnavailable):
    """An aggregate left the log after its commits were read, and before its history was."""


def restored(model: str) -> str:
    return f"so it was restored or renumbered: run `wowquery rebuild {model}`"


def mark_of(commit: StoredCommit) -> str:
    identity = repr((commit.tenant, commit.id, commit.version, commit.time))
    return blake2b(identity.encode(), digest_size=8).hexdigest()


class Folding:
    """Gathers what commits change. A commit that fails leaves it as it was."""

    def __init__(self, model: AggregateType[Any], load: Load, history: History, held: Held) -> None:
        self._model = model
        self._load = load
        self._history = history
        self._held = held
        self._era = held.era
        self._erased: list[AggregateKey] = []
        self._events: dict[AggregateKey, list[Row]] = {}
        self._loaded: set[AggregateKey] = set()
        self._unkeyed = 0
        self._last: StoredCommit | None = None
        self.skims = False
        """Encode a large state only at `settle`, not at each commit. A failure then spoils the whole."""
        self._skimmed: dict[AggregateKey, StoredCommit] = {}
        self.size = 0
        """The bytes of the records that it has made."""
        self.aggregates: dict[AggregateKey, Aggregate] = {}

    async def load(self, keys: Collection[AggregateKey]) -> None:
        if wanted := set(keys) - self._loaded:
            self._loaded |= wanted
            for key, record in (await self._load(wanted)).items():
                self.aggregates[key] = from_snapshot(self._model, record)

    async def follow(self, commit: StoredCommit) -> None:
        """Apply a commit that is in the log."""
        try:
            await self._follow(commit)
        except (StorageUnavailable, StorageFailed):
            raise
        except WowError as error:
            raise Stopped(
                f"{self._model.name} stopped at position {commit.position} (tenant {commit.tenant!r}, "
                f"id {commit.id!r}, version {commit.version}): {error}"
            ) from error
        self._last = commit

    async def apply(self, commit: StoredCommit, events: EncodedEvents, *, lenient: bool) -> None:
        """Apply an aggregate's next commit."""
        key = commit.key
        before = self.aggregates.get(key)
        if before is not None and before.accumulator is None and not self._model.fold.resumes:
            await self._revive(key, before)
        if not lenient:
            self._model.admit(commit.id, before and before.accumulator, events)
        fold = self._model.fold
        if (
            self.skims
            and before
            and before.row
            and len(before.state) > _LARGE_STATE
            and isinstance(fold, Skimming)
        ):
            before.accumulator = fold.skim(before.accumulator, events.events)
            before.version, before.owner, before.space = commit.version, commit.owner, commit.space
            self._skimmed[key] = commit
        else:
            self._step(before, commit, events, lenient=lenient)
        self._record(commit, events)

    def settle(self) -> None:
        while self._skimmed:
            key, commit = self._skimmed.popitem()
            self._step(self.aggregates[key], commit, EncodedEvents(b"[]", [], []), lenient=True)

    def changes(self) -> Changes | None:
        if self._last is None:
            return None
        snapshots = [aggregate.row for aggregate in self.aggregates.values() if aggregate.row is not None]
        events = [row for rows in self._events.values() for row in rows]
        last = self._last
        return Changes(self._erased, snapshots, events, last.position, mark_of(last), self._unkeyed)

    def hold(self) -> None:
        """Keep the accumulators, once the changes are stored."""
        if not self._model.fold.resumes:
            for key, aggregate in self.aggregates.items():
                if aggregate.accumulator is not None:
                    self._held.keep(key, replace(aggregate, row=None), self._era)
            if self._erased and self._last is not None:
                for key in set(self._erased) - self.aggregates.keys():
                    self._held.drop(key)
                self._held.dropped(self._last.position)

    def _step(
        self, before: Aggregate | None, commit: StoredCommit, events: EncodedEvents, *, lenient: bool
    ) -> None:
        after = self.aggregates[commit.key] = step(self._model, before, commit, events, lenient=lenient)
        self._unkeyed += after.unkeyed
        if before is None or before.row is None:
            self.size += len(after.state)

    async def _follow(self, commit: StoredCommit) -> None:
        if commit.is_tombstone:
            self._erase(commit)
            return
        known = self.aggregates.get(commit.key)
        version = known.version if known else 0
        if commit.version > version + 1:
            await self._restore(commit)
            return
        events = self._model.event_codec.decode(commit.events)
        if commit.version > version:
            await self.apply(commit, events, lenient=True)
        else:
            # A store with no transactions can be left with a snapshot that is ahead of its event records.
            self._record(commit, events)

    def _erase(self, tombstone: StoredCommit) -> None:
        key = tombstone.key
        self._erased.append(key)
        self._forget(key)
        self._held.drop(key)

    def _forget(self, key: AggregateKey) -> None:
        for each in (self.aggregates, self._events, self._skimmed):
            each.pop(key, None)

    async def _restore(self, commit: StoredCommit) -> None:
        """Fold an aggregate anew, because an erasure, finished or not, took its rows."""
        history = [it for it in await self._history(commit.key) if not it.is_tombstone]
        if commit in history:
            self._forget(commit.key)
            for earlier in history[: commit.version]:
                await self.apply(earlier, self._model.event_codec.decode(earlier.events), lenient=True)

    async def _revive(self, key: AggregateKey, aggregate: Aggregate) -> None:
        """Give an aggregate that was read from its snapshot an accumulator, folding what is not held."""
        version, model = aggregate.version, self._model
        held = self._held.take(
            key, lambda it: it.first_time == aggregate.first_time and it.version <= version
        )
        if held and (held.version, held.state) == (version, aggregate.state):
            aggregate.accumulator, aggregate.position = held.accumulator, held.position
            return
        commits = [commit for commit in await self._history(key) if 0 < commit.version <= version]
        if len(commits) != version:
            raise Erased(f"an aggregate of {model.name} was erased while it was replayed")
        accumulator, done = None, 0
        if held and held.version < version and commits[held.version - 1].position == held.position:
            accumulator, done = held.accumulator, held.version
        for commit in commits[done:]:
            accumulator = model.fold.apply(
                accumulator, model.event_codec.decode(commit.events).events
            ).accumulator
        aggregate.accumulator, aggregate.position = accumulator, commits[-1].position

    def _record(self, commit: StoredCommit, events: EncodedEvents) -> None:
        record, keys = self._model.events.record(commit, events)
        self.size += len(record)
        self._events.setdefault(commit.key, []).append(Row(record, keys, commit.position))
        self._last = commit
