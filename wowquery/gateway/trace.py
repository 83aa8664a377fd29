"""An aggregate's commits, each with the state after it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw

from wowquery.gateway.answers import Masking
from wowquery.model.results import Operator, RecordedEvent, Returnable

S_co = TypeVar("S_co", covariant=True)

_MEMBERS = msgspec.json.Decoder(dict[str, Raw])


class HistoryEntry(Returnable, Generic[S_co], frozen=True):
    """One commit. `owner_id`, `space_id`, `deleted` and `state` are the aggregate's just after it."""

    version: int
    time: datetime
    operator: Operator | None
    request_id: str | None
    events: list[RecordedEvent]
    owner_id: str | None
    space_id: str | None
    deleted: bool
    state: S_co


class Trace:
    def __init__(
        self, commits: Sequence[tuple[bytes, bytes]], events: Masking, snapshots: Masking, truncated: bool
    ) -> None:
        self._commits = commits
        self._events = events
        self._snapshots = snapshots
        self.truncated = truncated
        """The default list size cut it short."""

    def rows(self) -> list[HistoryEntry[Any]]:
        commits = self._events.rows([commit for commit, _ in self._commits])
        snapshots = self._snapshots.rows([snapshot for _, snapshot in self._commits])
        return [
            HistoryEntry(
                commit.version,
                commit.commit_time,
                commit.operator,
                commit.request_id,
                commit.events,
                commit.owner_id,
                commit.space_id,
                snapshot.deleted,
                snapshot.state,
            )
            for commit, snapshot in zip(commits, snapshots, strict=True)
        ]

    def json(self) -> bytes:
        """`{commits: [...]}`: each an event record, with `deleted` and `state` added."""
        return msgspec.json.encode({"commits": [self._members(*commit) for commit in self._commits]})

    def _members(self, commit: bytes, snapshot: bytes) -> dict[str, Raw]:
        after = _MEMBERS.decode(self._snapshots.json(snapshot))
        return _MEMBERS.decode(self._events.json(commit)) | {
            name: after[name] for name in ("deleted", "state")
        }
