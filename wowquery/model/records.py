"""Builds the records that stores keep, and turns them into a reader's answer: masked JSON, or typed rows.

`RecordCodec` does the masking and decoding. Its subclasses here add the layouts of an aggregate type's two
kinds of record: snapshots, and one event record for each commit.
"""

import gc
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final, Generic, TypeAlias, TypeVar

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import force_setattr

from wowquery.errors import DecodeFailed
from wowquery.model.codec.decoders import DecoderCompiler, JsonOrigin
from wowquery.model.codec.events import EncodedEvents
from wowquery.model.codec.exact import encode_json
from wowquery.model.codec.side_data import Zones, holds_instants, with_zones
from wowquery.model.codec.values import Encoded
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.model.event_classes import EventClass
from wowquery.model.masking.masker import Masker
from wowquery.model.named_queries.hidden_values import HiddenValueDecoderCompiler
from wowquery.model.results import EventRecord, Operator, RecordedEvent, Snapshot
from wowquery.model.schema.declared_types import DeclaredType
from wowquery.model.schema.shapes import ListOf, Object, Scalar, Schema, Shape
from wowquery.model.value_errors import from_decode_error

R = TypeVar("R")
DecodePage: TypeAlias = Callable[[bytes], list[Any]]

_LARGE_PAGE = 16 * 1024
"""The bytes of JSON that make about enough objects to set off a garbage collection."""

ZONES: Final = "(zones)"
"""The name of a record's first member, if its datetimes have named zones. No reader gets that member."""
_ZONES_PREFIX = b'{"%b":{' % ZONES.encode()


class _RecordZones(msgspec.Struct, gc=False):
    """Picks the time zones out of a record."""

    zones: msgspec.Raw = msgspec.field(name=ZONES)


_decode_zones = msgspec.json.Decoder(_RecordZones).decode


def zoned_record(record: dict[str, Any], member: str, zones: Zones) -> bytes:
    """A record's JSON, with the zones of one of its members."""
    return encode_json({ZONES: {member: zones}, **record})


class RecordCodec(ABC, Generic[R]):
    """Masks and decodes the stored records of one schema.

    In its methods, `revealed` unmasks `display` values, and `bodies=False` leaves out the bodies of events.
    """

    origins: tuple[JsonOrigin, ...] = ("current", "lenient")
    """The ways to decode a page, which are tried in turn."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._may_be_zoned = schema.kind != "dataset" and holds_instants(schema.root)
        maskers = [Masker(revealed) for revealed in (False, True)]
        self._maskers = [masker if masker.hides_anything(schema.root) else None for masker in maskers]
        self._masks = [masker and masker.mask(schema.root) for masker in self._maskers]
        self._decoders: dict[tuple[object, ...], DecodePage] = {}

    def rows(self, records: Sequence[bytes], revealed: bool, bodies: bool = True) -> list[R]:
        """The records as masked, typed rows."""
        return self._rows(records, revealed, DecoderCompiler)

    def json(self, record: bytes, revealed: bool, bodies: bool = True) -> bytes:
        """A record as the masked JSON that a reader gets."""
        if mask := self._masks[revealed]:
            return encode_json(mask(record))
        if record.startswith(_ZONES_PREFIX):
            return b"{" + record[len(_ZONES_PREFIX) + len(_decode_zones(record).zones) :]
        return record

    def all_json(self, records: Sequence[bytes], revealed: bool, bodies: bool = True) -> list[bytes]:
        """`json` of each record. Most are sent as they are stored, and then cost no call."""
        if self._masks[revealed] or not bodies:
            return [self.json(record, revealed, bodies) for record in records]
        return [self.json(it, revealed) if it.startswith(_ZONES_PREFIX) else it for it in records]

    def row_for_handler(self, record: bytes, revealed: bool) -> R:
        """A row with a `HiddenValue` for each masked value, so a handler cannot take the mask for it."""
        return self._rows([record], revealed, HiddenValueDecoderCompiler)[0]

    def unmasked(self, record: bytes) -> R:
        """A row with its real values. It is for commands and for folding, never for a reader."""
        return self._rows([record], None, DecoderCompiler)[0]

    @abstractmethod
    def page_decoder(self, compiler: DecoderCompiler) -> DecodePage:
        """Compile the function that turns a JSON array of records into rows."""

    def _rows(
        self, records: Sequence[bytes], revealed: bool | None, compiler: type[DecoderCompiler]
    ) -> list[R]:
        """Mask and decode records. `revealed` is `None` for no masking at all."""
        masker, mask = (None, None) if revealed is None else (self._maskers[revealed], self._masks[revealed])
        page = encode_json([mask(record) for record in records]) if mask else b"[%b]" % b",".join(records)
        zones = self._may_be_zoned and {
            str(number): msgspec.json.decode(_decode_zones(record).zones)
            for number, record in enumerate(records)
            if record.startswith(_ZONES_PREFIX)
        }
        return self._decode(with_zones(page, zones) if zones else page, compiler, masker, bool(zones))

    def _decode(
        self, page: bytes, compiler: type[DecoderCompiler], masker: Masker | None, zoned: bool
    ) -> list[R]:
        # The collector is paused: nothing in a page is garbage yet, and a pass takes as long as decoding.
        paused = len(page) > _LARGE_PAGE and gc.isenabled()
        if paused:
            gc.disable()
        try:
            for origin in self.origins:
                if (decode := self._decoders.get(key := (compiler, origin, masker, zoned))) is None:
                    decode = self._decoders[key] = self.page_decoder(compiler(origin, masker, zoned))
                try:
                    return decode(page)
                except Exception as error:
                    invalid = from_decode_error(error)
        finally:
            if paused:
                gc.enable()
        invalid.path = invalid.path.partition(".")[2]
        raise DecodeFailed(f"a record of {self.schema.model} does not fit its type: {invalid}")


S = TypeVar("S")

SNAPSHOT_KEY: Final = ("tenantId", "aggregateId")
EVENTS_KEY: Final = ("tenantId", "aggregateId", "version")


def _system_shapes(*names: str) -> dict[str, Shape]:
    """The shapes of the named fields that wowquery itself puts in records."""
    shapes: Mapping[str, Shape] = {
        **{name: Scalar("text", identifier=True) for name in ("tenantId", "aggregateId")},
        **{
            name: Scalar("text", nullable=True, identifier=True)
            for name in ("ownerId", "spaceId", "requestId")
        },
        **{
            name: Scalar("instant", millis=True) for name in ("firstEventTime", "lastEventTime", "commitTime")
        },
        "version": Scalar("integer"),
        "deleted": Scalar("boolean"),
        "operator": Object({"id": Scalar("text", identifier=True)}, nullable=True),
    }
    return {name: shapes[name] for name in names}


def snapshot_root(state: Shape) -> Object:
    """The shape of a snapshot whose state has this shape."""
    system = _system_shapes(
        *EVENTS_KEY, "ownerId", "spaceId", "deleted", "firstEventTime", "lastEventTime", "operator"
    )
    return Object(system | {"state": state})


def events_root(names: Sequence[str], body: Object) -> Object:
    """The shape of an event record. `body` has the fields of all the events, so each may be missing."""
    body = replace(body, members={name: replace(each, optional=True) for name, each in body.members.items()})
    event = Object(
        {"name": Scalar("text", enum=tuple(names) or None), "revision": Scalar("integer"), "body": body}
    )
    system = _system_shapes(*EVENTS_KEY, "commitTime", "requestId", "ownerId", "spaceId", "operator")
    return Object(system | {"events": ListOf(event)})


class StoredSnapshot(Struct, frozen=True, gc=False):
    """The parts of a stored snapshot that folding the next commit needs. Times are epoch milliseconds."""

    version: int
    owner: str | None = field(name="ownerId")
    space: str | None = field(name="spaceId")
    first_time: int = field(name="firstEventTime")
    deleted: bool
    raw_state: Raw = field(name="state")
    zones: dict[str, Zones] = field(name=ZONES, default_factory=dict)

    @property
    def state(self) -> bytes:
        return bytes(self.raw_state)


class _RecordKey(Struct, rename="camel", gc=False):
    """Picks the tenant and the id out of a record."""

    tenant_id: str
    aggregate_id: str


_decode_stored = msgspec.json.Decoder(StoredSnapshot).decode
_decode_key = msgspec.json.Decoder(_RecordKey).decode


def key_of_record(record: bytes) -> AggregateKey:
    """The tenant and the id in a snapshot record."""
    key = _decode_key(record)
    return key.tenant_id, key.aggregate_id


class SnapshotCodec(RecordCodec[Snapshot[S]], Generic[S]):
    """Builds the snapshot records of an aggregate type, and decodes them into `Snapshot` rows."""

    def __init__(self, schema: Schema, state: DeclaredType) -> None:
        super().__init__(schema)
        self._state = state

    def record(
        self, commit: StoredCommit, first_time_ms: int, deleted: bool, state: Encoded[S]
    ) -> tuple[bytes, dict[str, Any]]:
        """The JSON and the keys of the snapshot after a commit."""
        record = {
            "tenantId": commit.tenant,
            "aggregateId": commit.id,
            "version": commit.version,
            "ownerId": commit.owner,
            "spaceId": commit.space,
            "deleted": deleted,
            "firstEventTime": first_time_ms,
            "lastEventTime": commit.time,
            "operator": None if commit.operator is None else {"id": commit.operator},
            "state": Raw(state.json),
        }
        json = zoned_record(record, "state", state.zones) if state.zones else encode_json(record)
        record["firstEventTime"] = first_time_ms * 1000
        record["lastEventTime"] = commit.time * 1000
        record["state"] = state.keys
        return json, record

    def stored(self, record: bytes) -> StoredSnapshot:
        """Parse a record for folding, leaving its state undecoded."""
        return _decode_stored(record)

    def page_decoder(self, compiler: DecoderCompiler) -> DecodePage:
        # An aggregate has no state while all its events are ones that this code drops.
        state = replace(self._state, nullable=True) if compiler.is_lenient else self._state
        wire, build = compiler.compile(state, self.schema.root.members["state"])
        decode: DecodePage = msgspec.json.Decoder(list[Snapshot[wire]]).decode  # type: ignore[valid-type]
        if build is None:
            return decode

        def decode_and_build(page: bytes) -> list[Any]:
            rows = decode(page)
            for row in rows:
                force_setattr(row, "state", build(row.state))
            return rows

        return decode_and_build


class _EventHeading(Struct, gc=False):
    """An event without its body."""

    name: str
    revision: int


class _UndecodedEvent(_EventHeading, gc=False):
    """An event whose body is still JSON."""

    body: Raw


class _WireEventRecord(Struct, Generic[S], rename="camel", gc=False):
    """An event record whose events are decoded only as far as `S`."""

    tenant_id: str
    aggregate_id: str
    version: int
    commit_time: int
    request_id: str | None
    owner_id: str | None
    space_id: str | None
    operator: Operator | None
    events: list[S]


_decode_headings = msgspec.json.Decoder(_WireEventRecord[_EventHeading]).decode
_decode_commits = msgspec.json.Decoder(list[_WireEventRecord[_UndecodedEvent]]).decode
_decode_rows = msgspec.json.Decoder(EventRecord).decode


def event_record(commit: StoredCommit) -> bytes:
    """The JSON event record of a commit whose events are shown just as the log keeps them."""
    return encode_json(_event_fields(commit, commit.events))


def _event_fields(commit: StoredCommit, events: bytes) -> dict[str, Any]:
    return {
        "tenantId": commit.tenant,
        "aggregateId": commit.id,
        "version": commit.version,
        "commitTime": commit.time,
        "requestId": commit.request_id,
        "ownerId": commit.owner,
        "spaceId": commit.space,
        "operator": None if commit.operator is None else {"id": commit.operator},
        "events": Raw(events),
    }


class EventRecordCodec(RecordCodec[EventRecord]):
    """Builds the event records of an aggregate type, and decodes them into `EventRecord` rows.

    The body of an event whose class is not among `classes` is read as plain JSON.
    """

    def __init__(self, schema: Schema, classes: Sequence[EventClass], body: Shape) -> None:
        super().__init__(schema)
        self.classes = classes
        self.body = body

    def record(
        self, commit: StoredCommit, events: EncodedEvents, shares_bodies: bool = False
    ) -> tuple[bytes, dict[str, Any]]:
        """The JSON and the keys of a commit's event record.

        With `shares_bodies`, the JSON is empty if `event_record` can make it from the log, so that a store
        need not keep it twice.
        """
        record = _event_fields(commit, events.json)
        if events.zones:
            json = zoned_record(record, "events", events.zones)
        else:
            json = b"" if shares_bodies and events.json == commit.events else encode_json(record)
        record["commitTime"] = commit.time * 1000
        record["events"] = events.keys
        return json, record

    def rows(self, records: Sequence[bytes], revealed: bool, bodies: bool = True) -> list[EventRecord]:
        if bodies:
            return super().rows(records, revealed)
        return [_decode_rows(self.json(record, revealed, bodies)) for record in records]

    def json(self, record: bytes, revealed: bool, bodies: bool = True) -> bytes:
        return super().json(record, revealed) if bodies else encode_json(_decode_headings(record))

    def page_decoder(self, compiler: DecoderCompiler) -> DecodePage:
        decoders = {each.name: compiler.compile(each.declared, self.body).decoder() for each in self.classes}

        def row(commit: _WireEventRecord[_UndecodedEvent]) -> EventRecord:
            events = [
                RecordedEvent(
                    each.name, each.revision, decoders.get(each.name, msgspec.json.decode)(each.body)
                )
                for each in commit.events
            ]
            return EventRecord(*msgspec.structs.astuple(commit)[:-1], events=events)  # type: ignore[misc]

        return lambda page: [row(commit) for commit in _decode_commits(page)]
