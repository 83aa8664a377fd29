"""Compares the commits that this code makes of a source's entries with those that other code has imported.

New code goes through its source from the start. If every commit agrees, the log is kept, and old and new code
follow side by side. `BatchImport` asks here about each commit that the log already has.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import UNSET

from wowquery.errors import DecodeFailed
from wowquery.log.pending import PendingCommit
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.events import DeclaredEventCodec
from wowquery.model.commits import AggregateKey, Commit, StoredCommit
from wowquery.model.source import ClassifiedCommit, NeverDecoded, Position, Rereadable, ScopeUnknown
from wowquery.projections.log_reading import read_batch
from wowquery.projections.replay import AggregateErased
from wowquery.sources.checkpoint import UNTRACKED, ReadingProgress, code_of
from wowquery.sources.readings import OwnReading
from wowquery.stores.roles import Log

_FETCH_AHEAD = 64
"""Commits of an aggregate to fetch along with one that is wanted."""


class CommitComparison:
    """Compares one batch of `size` commits. `others` are the other readings that have begun, by id."""

    def __init__(
        self,
        model: AggregateType[Any],
        log: Log,
        source: Rereadable,
        reading: OwnReading,
        others: Mapping[str, ReadingProgress],
        size: int,
    ) -> None:
        self._model = model
        self._log = log
        self._source = source
        self._others = others
        self._reading = reading
        self._size = size
        self._fetched: dict[tuple[AggregateKey, int], StoredCommit] = {}
        self._has_named_tenant: bool | None = None

    def was_read_by_other(self, entry: Position) -> bool:
        """Whether another reading has read an entry. If not, a version that the log has is just a repeat."""
        return any(self._source.has_passed(it.position, entry) for it in self._others.values())

    def was_passed_over(self, entry: Position) -> bool:
        """For a commit that the log lacks: whether other code that picks entries has read its entry."""
        return self._reading.picks_entries and self.was_read_by_other(entry)

    async def may_be_elsewhere(self, commit: Commit, entry: Position) -> bool:
        """Whether another reading may have put an aggregate that is missing here into another tenant."""
        for id, other in self._others.items():
            if id == UNTRACKED:
                if self._has_named_tenant is None:
                    self._has_named_tenant = await self._log.has_named_tenant()
                has_tenant = commit.tenant is not UNSET
                may_differ = self._has_named_tenant or has_tenant
            else:
                may_differ = self._reading.finds_tenants and (
                    not isinstance(commit, ClassifiedCommit) or commit.kind in other.taken
                )
            if may_differ and self._source.has_passed(other.position, entry):
                return True
        return False

    async def stored_commit(self, key: AggregateKey, version: int) -> StoredCommit:
        """The log's commit of an aggregate at a version. The batch's later ones are fetched along with it."""
        if (key, version) not in self._fetched:
            commits = await self._log.history(key, version - 1, min(self._size, _FETCH_AHEAD))
            if commits and not self._fetched and self._size > 1:
                # The log is in the source's order, but for moved aggregates, so these are wanted next.
                commits = [*commits, *await read_batch(self._log, commits[0].position, self._size)]
            self._fetched |= {(it.key, it.version): it for it in commits}
        if (commit := self._fetched.get((key, version))) is None:
            raise AggregateErased(f"an aggregate of {self._model.name} was erased while it was compared")
        return commit

    def can_correct(self, stored: StoredCommit, pending: PendingCommit) -> bool:
        """Whether a commit was imported undecoded or without its scope, and this code can now do better."""
        given, codec = pending.events.stored or pending.events.json, self._model.event_codec
        if stored.events == given:
            return False
        try:
            codec.events(stored.events)
        except ScopeUnknown:
            return True
        except DecodeFailed as error:
            if isinstance(codec, DeclaredEventCodec):
                is_unread = any(it.given is not None for it in codec.parse(stored.events))
            else:
                is_unread = isinstance(error, NeverDecoded)
            return is_unread and self._decoded(given) is not None
        return False

    def needs_commit_before(self, stored: StoredCommit, pending: PendingCommit) -> bool:
        """Whether this code leaves out an owner or a space that other code may have given in this commit."""
        leaves_out = pending.owner is None or pending.space is None
        return self._reading.picks_entries and leaves_out and stored.version > 1

    def difference(
        self, stored: StoredCommit, before: StoredCommit | None, pending: PendingCommit, entry: Position
    ) -> str | None:
        """What the log's commit has that this code's has not, in words, or `None` if they agree.

        Events that either side cannot decode do not count as different. `before` is the aggregate's commit
        before it, if that is needed.
        """
        if stored.events != (given := pending.events.stored or pending.events.json) and any(
            # Only other code counts. The same code, or storage format 1, may have read the entry with event
            # classes that have changed since.
            code_of(id) not in (UNTRACKED, self._reading.code) and self._source.has_passed(it.position, entry)
            for id, it in self._others.items()
        ):
            sides = self._decoded(stored.events), self._decoded(given)
            if None not in sides and sides[0] != sides[1]:
                return "other events"
        for name in ("owner", "space"):
            wanted = getattr(pending, name)
            if wanted is None and before is not None:
                wanted = getattr(before, name) or ""
            if (wanted is not None or stored.version == 1) and getattr(stored, name) != (wanted or None):
                return f"another {name}"
        if self._reading.picks_entries:
            if pending.time not in (None, stored.time):
                return "another time"
            if (pending.operator, pending.request_id) != (stored.operator, stored.request_id):
                return "another operator or request id"
        return None

    def _decoded(self, events: bytes) -> bytes | None:
        try:
            return self._model.event_codec.decode(events).json
        except DecodeFailed:
            return None
