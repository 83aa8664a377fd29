"""Compares what one reading of a source gives with what other readings have copied."""

from collections.abc import Mapping
from typing import Any

from msgspec import UNSET

from wowquery.errors import DecodeFailed
from wowquery.log.pending import PendingCommit
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.events import DeclaredEventCodec
from wowquery.model.commits import AggregateKey, Committed, StoredCommit
from wowquery.model.source import ClassifiedCommit, NeverDecoded, Position, Rereadable, ScopeUnknown
from wowquery.projections.log_reading import read_batch
from wowquery.projections.replay import AggregateErased
from wowquery.sources.checkpoint import UNTRACKED, Progress, code_of
from wowquery.sources.readings import OwnReading
from wowquery.stores.roles import Log

_AHEAD = 64
"""Commits of an aggregate to fetch along with one that is wanted."""


class Comparison:
    """For one batch of `size` commits."""

    def __init__(
        self,
        model: AggregateType[Any],
        log: Log,
        source: Rereadable,
        reading: OwnReading,
        others: Mapping[str, Progress],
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

    def was_read(self, entry: Position) -> bool:
        """By another reading. If not, a commit that is there already is one that the source repeats."""
        return any(self._source.has_passed(it.position, entry) for it in self._others.values())

    async def may_be_elsewhere(self, commit: Committed, entry: Position) -> bool:
        """Whether another reading may have put an aggregate that is missing into another tenant."""
        for id, other in self._others.items():
            if id == UNTRACKED:
                if self._has_named_tenant is None:
                    self._has_named_tenant = await self._log.has_named_tenant()
                may = self._has_named_tenant or commit.tenant is not UNSET
            else:
                may = self._reading.finds_tenants and (
                    not isinstance(commit, ClassifiedCommit) or commit.kind in other.taken
                )
            if may and self._source.has_passed(other.position, entry):
                return True
        return False

    async def stored(self, key: AggregateKey, version: int) -> StoredCommit:
        if (key, version) not in self._fetched:
            commits = await self._log.history(key, version - 1, min(self._size, _AHEAD))
            if commits and not self._fetched and self._size > 1:
                # The log has them in the source's order, but for aggregates that have moved.
                commits = [*commits, *await read_batch(self._log, commits[0].position, self._size)]
            self._fetched |= {(it.key, it.version): it for it in commits}
        if (commit := self._fetched.get((key, version))) is None:
            raise AggregateErased(f"an aggregate of {self._model.name} was erased while it was compared")
        return commit

    def is_mended(self, stored: StoredCommit, pending: PendingCommit) -> bool:
        """Whether a commit was copied unread or without its scope, and can now be copied properly."""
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

    def difference(self, stored: StoredCommit, pending: PendingCommit, entry: Position) -> str | None:
        """What differs. Events that either side cannot decode do not."""
        if stored.events != (given := pending.events.stored or pending.events.json) and any(
            # Its own code, or that of format 1, may have read an entry with classes that have changed since.
            code_of(id) not in (UNTRACKED, self._reading.code) and self._source.has_passed(it.position, entry)
            for id, it in self._others.items()
        ):
            sides = self._decoded(stored.events), self._decoded(given)
            if None not in sides and sides[0] != sides[1]:
                return "other events"
        for name in ("owner", "space"):
            holder = getattr(pending, name)
            if (holder is not None or stored.version == 1) and getattr(stored, name) != (holder or None):
                return f"another {name}"
        return None

    def _decoded(self, events: bytes) -> bytes | None:
        try:
            return self._model.event_codec.decode(events).json
        except DecodeFailed:
            return None
