"""What the gateway returns: the `Answer` to a query, and the `HistoryAnswer` for one aggregate.

Both hold records as the store gave them, and mask them for the reader whenever they are taken out.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import astuple

from wowquery.model.codec.exact import decode_json, encode_json
from wowquery.model.commits import AggregateKey
from wowquery.model.records import RecordCodec
from wowquery.model.results import IncludedTargets, Operator, RecordedEvent, ResultStruct, SnapshotWithRefs
from wowquery.planning.projection import FieldSelector

S_co = TypeVar("S_co", covariant=True)

_MEMBERS = msgspec.json.Decoder(dict[str, Raw])


class RecordMasker(msgspec.Struct):
    """Masks stored records for one reader."""

    codec: RecordCodec[Any]
    revealed: bool
    """The reader sees `display` values."""
    bodies: bool
    """The reader gets the bodies of events."""

    def rows(self, records: Sequence[bytes]) -> list[Any]:
        """Decode records into masked, typed rows."""
        return self.codec.rows(records, self.revealed, self.bodies)

    def json(self, record: bytes) -> bytes:
        """Return one record as masked JSON."""
        return self.codec.json(record, self.revealed, self.bodies)

    def all_json(self, records: Sequence[bytes]) -> list[bytes]:
        """Return each record as masked JSON."""
        return self.codec.all_json(records, self.revealed, self.bodies)


class IncludedRecords(msgspec.Struct):
    """The targets of one included reference, for all the records of an answer.

    Each target is masked and decoded once, however many records name it.
    """

    name: str
    many: bool
    """The reference is a list of ids."""
    keys: Sequence[Sequence[AggregateKey | None]]
    """For each of the answer's records, the keys of the targets that it names."""
    found: Mapping[AggregateKey, bytes]
    """The stored records of the targets that the reader sees."""
    masker: RecordMasker

    def rows(self) -> list[Any]:
        """Return what each of the answer's rows has under this name in its `refs`."""
        return self._for_each_record(self.masker.rows(list(self.found.values())))

    def json(self) -> list[Any]:
        """Return what `rows` does, with each target as JSON."""
        return self._for_each_record([Raw(self.masker.json(record)) for record in self.found.values()])

    def _for_each_record(self, targets: Sequence[object]) -> list[Any]:
        by_key: dict[AggregateKey | None, object] = dict(zip(self.found, targets, strict=True))
        target_of = by_key.get
        if self.many:
            return [list(map(target_of, keys)) for keys in self.keys]
        return [target_of(key) for (key,) in self.keys]


class Answer:
    """The answer to a query of any `kind`, as typed rows, as JSON, or as dicts and lists."""

    total: int | None = None
    """A count, or a page's total."""
    exact = False
    """`total` is the true count, and not the limit at which counting stopped."""
    truncated = False
    """`default-list-size` cut a list short."""
    next_cursor: str | None = None
    groups: Sequence[dict[str, Any]] = ()
    """The result of an `aggregate` query."""
    included: Sequence[IncludedRecords] = ()
    """The targets of each reference in the query's `include`."""

    def __init__(
        self,
        kind: str,
        masker: RecordMasker,
        records: Sequence[bytes] = (),
        projector: FieldSelector | None = None,
    ) -> None:
        self.kind = kind
        self._masker = masker
        self._records = records
        self._projector = projector

    @property
    def size(self) -> int:
        """How many records the answer holds."""
        return len(self._records)

    @property
    def included_size(self) -> int:
        """How many targets its records name, whether or not the reader sees them."""
        return sum(len(keys) for each in self.included for keys in each.keys)

    def rows(self) -> list[Any]:
        """Return the records as typed rows. These are whole: a projection applies only to JSON."""
        rows = self._masker.rows(self._records)
        if not self.included:
            return rows
        refs = self._refs([each.rows() for each in self.included])
        return [SnapshotWithRefs(*astuple(row), its) for row, its in zip(rows, refs, strict=True)]  # type: ignore[call-arg]

    def records(self) -> list[bytes]:
        """Return each record as JSON: the stored bytes themselves, when nothing is masked or projected."""
        masked = self.whole_records()
        return masked if self._projector is None else list(map(self._projector, masked))

    def whole_records(self) -> list[bytes]:
        """Return each record as JSON, masked but not projected, with its `refs` if any are included."""
        masked = self._masker.all_json(self._records)
        if not self.included:
            return masked
        refs = map(encode_json, self._refs([each.json() for each in self.included]))
        return [b'%b,"refs":%b}' % (record[:-1], its) for record, its in zip(masked, refs, strict=True)]

    def json(self) -> bytes:
        """Return the whole answer as HTTP sends it, in the form of its `kind`."""
        match self.kind:
            case "single":
                return self.records()[0] if self._records else b"null"
            case "list":
                return self._json_array()
            case "paged":
                return encode_json(
                    {"total": self.total, "exact": self.exact, "list": Raw(self._json_array())}
                )
            case "cursor":
                return encode_json({"list": Raw(self._json_array()), "nextCursor": self.next_cursor})
            case "count":
                return encode_json({"count": self.total, "exact": self.exact})
            case _:
                return encode_json(self.groups)

    def document(self) -> Any:
        """Return `json()` as dicts and lists, with fractions as `Decimal`."""
        return decode_json(self.json())

    def _refs(self, columns: Sequence[Sequence[object]]) -> list[IncludedTargets]:
        """Turn the targets for each reference into the `refs` for each record."""
        refs = [IncludedTargets() for _ in self._records]
        for reference, column in zip(self.included, columns, strict=True):
            for its, target in zip(refs, column, strict=True):
                its[reference.name] = target
        return refs

    def _json_array(self) -> bytes:
        return b"[%b]" % b",".join(self.records())


class HistoryEntry(ResultStruct, Generic[S_co], frozen=True):
    """One commit of an aggregate, as `history` returns it.

    `owner_id`, `space_id`, `deleted` and `state` are the aggregate's just after the commit.
    """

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
    """Some of one aggregate's commits, each held as its event record and the snapshot after it."""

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
        """`default-list-size` cut the history short."""

    def rows(self) -> list[HistoryEntry[Any]]:
        """Return the commits as typed entries."""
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
        """Return `{commits: [...]}`: each an event record, with `deleted` and `state` added."""
        return msgspec.json.encode({"commits": [self._commit_json(*commit) for commit in self._commits]})

    def _commit_json(self, commit: bytes, snapshot: bytes) -> dict[str, Raw]:
        after = _MEMBERS.decode(self._snapshots.json(snapshot))
        return _MEMBERS.decode(self._events.json(commit)) | {
            name: after[name] for name in ("deleted", "state")
        }
