"""What a read gives. Records leave it only through their masks.

An aggregate's commits, each with the state after it.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw

from wowquery.model.codec.exact import decode_json, encode_json
from wowquery.model.records import RecordCodec
from wowquery.model.results import Operator, RecordedEvent, ResultStruct
from wowquery.planning.projection import FieldSelector
from wowquery.planning.relative_times import RelativeTime


class RecordMasker(msgspec.Struct):
    """How one reader sees records."""

    record_type: RecordCodec[Any]
    revealed: bool
    bodies: bool

    def rows(self, records: Sequence[bytes]) -> list[Any]:
        return self.record_type.rows(records, self.revealed, self.bodies)

    def json(self, record: bytes) -> bytes:
        return self.record_type.json(record, self.revealed, self.bodies)


class Answer:
    """The answer to a query of any `kind`, as typed rows, as JSON, or as dicts and lists."""

    total: int | None = None
    """A count, or a page's total."""
    exact = False
    truncated = False
    """The default size cut a list short."""
    next_cursor: str | None = None
    groups: Sequence[dict[str, Any]] = ()
    relative_times: Sequence[RelativeTime] = ()
    """The filters, a policy's too, by which time alone can change it."""

    def __init__(
        self,
        kind: str,
        masking: RecordMasker,
        records: Sequence[bytes] = (),
        projector: FieldSelector | None = None,
    ) -> None:
        self.kind = kind
        self._masking = masking
        self._records = records
        self._projector = projector

    @property
    def size(self) -> int:
        """How many records it holds."""
        return len(self._records)

    def rows(self) -> list[Any]:
        """Typed, and so whole: a projection applies only to JSON."""
        return self._masking.rows(self._records)

    def records(self) -> list[bytes]:
        """Each as JSON: the stored bytes themselves, when nothing is masked or projected."""
        masked = self.whole_records()
        return masked if self._projector is None else list(map(self._projector, masked))

    def whole_records(self) -> list[bytes]:
        """Each as JSON, masked but not projected."""
        return list(map(self._masking.json, self._records))

    def json(self) -> bytes:
        match self.kind:
            case "single":
                return self.records()[0] if self._records else b"null"
            case "list":
                return self._list()
            case "paged":
                return encode_json({"total": self.total, "exact": self.exact, "list": Raw(self._list())})
            case "cursor":
                return encode_json({"list": Raw(self._list()), "nextCursor": self.next_cursor})
            case "count":
                return encode_json({"count": self.total, "exact": self.exact})
            case _:
                return encode_json(self.groups)

    def document(self) -> Any:
        """The JSON as dicts and lists, with fractions as `Decimal`."""
        return decode_json(self.json())

    def _list(self) -> bytes:
        return b"[%b]" % b",".join(self.records())


S_co = TypeVar("S_co", covariant=True)

_MEMBERS = msgspec.json.Decoder(dict[str, Raw])


class HistoryEntry(ResultStruct, Generic[S_co], frozen=True):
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


class HistoryAnswer:
    def __init__(
        self,
        commits: Sequence[tuple[bytes, bytes]],
        events: RecordMasker,
        snapshots: RecordMasker,
        truncated: bool,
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
