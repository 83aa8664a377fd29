"""Encodes a commit's events for the log, and decodes stored ones into the event classes of today's code.

Decoding follows renames, runs upcasts and drops ignored events. `EventCodec` is the protocol, and
`DeclaredEventCodec` implements it for the event classes that a model declares.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import msgspec
from msgspec import Raw, Struct

from wowquery.errors import DecodeFailed, InvalidCommit, ModelError
from wowquery.model.codec.exact import decode_json, encode_json
from wowquery.model.codec.side_data import Unset, Zones, with_side_data
from wowquery.model.codec.stored_bodies import StoredBody, rename_fields, upcast_event
from wowquery.model.codec.values import Codec, Encoded
from wowquery.model.event_classes import EventClass, StoredNames, short_name
from wowquery.model.schema.shape_builder import ShapeBuilder
from wowquery.model.schema.shapes import Shape
from wowquery.model.value_errors import from_decode_error, redacted, safe_cause


class EncodedEvents(Struct, gc=False):
    """The events of one commit, encoded both for the log and for its event record."""

    json: bytes
    """An array of `{name, revision, body}`, in the current names and revisions."""
    keys: list[dict[str, Any]]
    bodies: Sequence[Encoded[Any]]
    stored: bytes | None = None
    """What the log keeps, if that is not `json`."""
    zones: Zones = None
    """The named time zones of the datetimes in `json`."""

    @property
    def events(self) -> list[Any]:
        """The events, decoded again from their stored form. Each access makes new ones."""
        return [body.decode(body.json) for body in self.bodies]


class EventCodec(Protocol):
    """Turns the events of one aggregate type into what its log keeps, and back."""

    def encode(self, events: Sequence[Any], lenient: bool = False, max_size: int = 0) -> EncodedEvents:
        """Encode a new commit's events.

        `InvalidCommit` names the field that cannot be stored, or says that the JSON passes `max_size`.
        """

    def decode(self, stored: bytes) -> EncodedEvents:
        """Bring a commit's stored events up to date. `DecodeFailed` names the one that cannot be."""

    def events(self, stored: bytes) -> list[Any]:
        """The same as `decode(stored).events`, but faster, for a fold that needs no keys."""

    def from_json(self, name: str, body: bytes) -> Any:
        """Make an event from a user's JSON and its class's short or full name, or raise `InvalidCommit`."""


class StoredEvent(Struct, gc=False, omit_defaults=True):
    """One event as the log keeps it, with its body undecoded."""

    name: str
    revision: int
    body: Raw
    zones: Zones = None
    unset: Unset | None = None
    given: bytes | None = None
    """The body of a source's event that was imported undecoded. Its revision is 0 if the source has none."""


BodyObserver: TypeAlias = Callable[[EventClass, bytes], None]
"""Is called with each body that is not just as its class would store it, after any upcast."""

_decode_stored = msgspec.json.Decoder(list[StoredEvent]).decode


def undecoded_event_json(name: str, revision: int | None, body: bytes) -> bytes:
    """The events of a commit, for the log, when a source's one event is kept as the source gave it."""
    return encode_json([StoredEvent(name, revision or 0, Raw(b"{}"), given=body)])


class _ClassCodec:
    """The codec of one event class, with the names that the log has for it."""

    def __init__(self, event_class: EventClass, body: Shape, log: str, names: StoredNames | None) -> None:
        self.event_class, self.name, self.history = event_class, event_class.name, event_class.history
        self.codec = Codec[Any](event_class.declared, body, event_class.cls.__name__, self.history.dropped)
        self.json_prefix = self._json_prefix(self.name)
        self._stored_json_prefix = self._json_prefix(
            f"{log}.{names.event if names else short_name(self.name)}"
        )
        self._field_names = names.fields if names else {}
        self.is_renamed = bool(self._field_names) or self._stored_json_prefix != self.json_prefix
        self._decode = self.codec.decoder("current")
        self._has_fast_path = not self._field_names
        """Turned off if msgspec turns out not to know how to encode the class."""

    def encode(self, event: Any, lenient: bool) -> "_EncodedEvent":
        """Encode an event whole, and sparse for the log, so `evolve` can tell which fields were left out."""
        body = self.codec.encode(event, lenient)
        return _EncodedEvent(self, body, self.codec.sparse(event, body))

    def decode_if_current(self, stored: StoredEvent) -> Any:
        """The fast path: the event, if its body is just what it encodes as today, or else `None`."""
        if (
            self._has_fast_path
            and stored.revision == self.history.revision
            and not (stored.zones or stored.unset)
        ):
            try:
                event = self._decode(stored.body)
                return event if encode_json(event) == bytes(stored.body) else None
            except Exception as error:
                self._has_fast_path = not isinstance(error, TypeError)
        return None

    def log_entry(self, sparse_body: Encoded[Any]) -> bytes:
        """An event's JSON in the log, under the names that the log has, without the closing brace."""
        json, zones, unset = sparse_body.json, sparse_body.zones, sparse_body.unset
        if self._field_names:
            body = StoredBody(decode_json(json), zones and deepcopy(zones), unset and deepcopy(unset))
            rename_fields(body, self.codec.declared, self._field_names)
            json, zones, unset = encode_json(body.value), body.zones, body.unset
        json += b',"zones":%b' % encode_json(zones) if zones else b""
        return self._stored_json_prefix + json + (b',"unset":%b' % encode_json(unset) if unset else b"")

    @cached_property
    def own_shape(self) -> Shape:
        """The shape of this class alone, not merged with the model's other events."""
        return ShapeBuilder().shape([self.codec.declared])

    def _json_prefix(self, name: str) -> bytes:
        return b'{"name":%b,"revision":%d,"body":' % (encode_json(name), self.history.revision)


class _EncodedEvent(Struct, gc=False):
    """One encoded event, with the codec of its class."""

    codec: _ClassCodec
    body: Encoded[Any]
    sparse_body: Encoded[Any]
    """The body as the log keeps it, but under the current names."""


@dataclass(frozen=True)
class EventLogInfo:
    """What a `DeclaredEventCodec` has to know of its model's log."""

    names: Sequence[str]
    """The name that the log is stored under, then the model's former names."""
    ignored: Collection[str] = ()
    decode: Callable[[str, bytes], object] | None = None
    """A source's own function to decode an event from its name and body."""
    stored_names: Mapping[type, StoredNames] = field(default_factory=dict)
    earlier_fields: Mapping[type, Sequence[Collection[str]]] = field(default_factory=dict)
    """For a class with an upcast: the names of the fields of each version at a lower revision."""


class DeclaredEventCodec:
    """The `EventCodec` of a model's declared event classes. `body` is the shape that they merge into."""

    def __init__(
        self, model: str, classes: Sequence[EventClass], body: Shape, has_secrets: bool, log: EventLogInfo
    ) -> None:
        self._model = model
        self._has_secrets = has_secrets
        self._log = log
        self._by_class = {
            each.cls: _ClassCodec(each, body, log.names[0], log.stored_names.get(each.cls))
            for each in classes
        }
        self._by_name: dict[str, _ClassCodec] = {}
        for codec in self._by_class.values():
            for name in (short_name(codec.name), *codec.history.former_names):
                if self._by_name.setdefault(name, codec) is not codec:
                    raise ModelError(
                        f"two event classes have or had the name {name}: rename one, or move "
                        "former_names from their base to the one that reads those events"
                    )
                if name in log.ignored:
                    raise ModelError(f"{model} both reads and ignores {name}: take it out of ignore_events")
                self._by_name |= {f"{each}.{name}": codec for each in (model, *log.names)}

    def encode(self, events: Sequence[Any], lenient: bool = False, max_size: int = 0) -> EncodedEvents:
        if type(events) not in (list, tuple) and (
            not isinstance(events, Sequence) or type(events) in self._by_class
        ):
            raise InvalidCommit.at(
                "events", "invalid-value", f"is of type {type(events).__name__}: give a list"
            )
        if not events:
            raise InvalidCommit.at("events", "invalid-value", "is empty: a commit holds at least one event")
        encoded, size = [], 0
        for each in events:
            if (codec := self._by_class.get(type(each))) is None:
                raise InvalidCommit.at("events", "unknown-type", self._not_an_event_message(each))
            encoded.append(event := codec.encode(each, lenient))
            size += len(codec.json_prefix) + len(event.body.json)
            if size > max_size > 0:
                raise InvalidCommit.at(
                    "events",
                    "size-out-of-range",
                    f"they come to {size} bytes of JSON or more, above {max_size}: split the commit, "
                    "keep large values elsewhere, or raise wow.max-commit-size",
                )
        return _join(encoded)

    def decode(self, stored: bytes) -> EncodedEvents:
        events = []
        for each in self.parse(stored):
            codec = self._by_name.get(each.name)
            if codec and (event := codec.decode_if_current(each)) is not None:
                events.append(codec.encode(event, lenient=True))
            else:
                events += self._upgrade(each)
        return _join(events, stored)

    def events(self, stored: bytes) -> list[Any]:
        events = []
        for each in self.parse(stored):
            events += self.read(each)
        return events

    def parse(self, stored: bytes) -> list[StoredEvent]:
        """Split a commit's stored JSON into its events, leaving their bodies undecoded."""
        try:
            return _decode_stored(stored)
        except msgspec.DecodeError as error:
            raise DecodeFailed(f"a commit of {self._model} is damaged: {from_decode_error(error)}") from None

    def read(self, stored: StoredEvent, observe: BodyObserver | None = None) -> list[Any]:
        """The events, of any number, that one stored event stands for now. Raises `DecodeFailed`."""
        codec = self._by_name.get(stored.name)
        if codec and (event := codec.decode_if_current(stored)) is not None:
            return [event]
        return [each.sparse_body.copy for each in self._upgrade(stored, observe)]

    def reads_differently_each_time(self, stored: StoredEvent) -> bool:
        """Whether reading a stored event twice gives different events, as when an upcast reads a clock."""
        first, second = ([each.body.json for each in self._upgrade(stored)] for _ in range(2))
        return first != second

    def from_json(self, name: str, body: bytes) -> Any:
        if (codec := self._by_name.get(name)) is None:
            raise InvalidCommit.at("events", "unknown-type", self._unknown_event_message(name))
        try:
            return codec.codec.from_json(body)
        except Exception as error:
            invalid = from_decode_error(error).prefixed(short_name(name))
            raise InvalidCommit.at(invalid.path, "invalid-value", invalid.reason) from None

    def shape_of(self, name: str) -> Shape | None:
        """The shape of one event's body alone, as another event may give the same field another type."""
        codec = self._by_name.get(name)
        return None if codec is None else codec.own_shape

    def _upgrade(self, stored: StoredEvent, observe: BodyObserver | None = None) -> list[_EncodedEvent]:
        """Bring one stored event up to date: drop it, or read it by its class or the source's `decode`."""
        # The model's name in a stored one may be any that it has had.
        name = (
            short_name(stored.name) if stored.given is None else stored.name.removeprefix(f"{self._model}.")
        )
        if name in self._log.ignored:
            return []
        if stored.given is not None and (decode := self._log.decode):
            try:
                return [self._encode_returned(decode(stored.name, stored.given), f"decode, given {name},")]
            except DecodeFailed:
                raise
            except Exception as error:
                failure = DecodeFailed(f"decode, given {name}, raised {type(error).__name__}")
                raise failure from redacted(error)
        if (codec := self._by_name.get(stored.name) or self._by_name.get(name)) is None:
            raise DecodeFailed(
                f"{self._unknown_event_message(name)}, or run the newer code that wrote it. If it was "
                f'renamed, write @event(former_names=["{name}"]); if no state depends on it, '
                f'ignore_events=["{name}"]'
            )
        return self._upgrade_with(codec, stored, observe)

    def _upgrade_with(
        self, codec: _ClassCodec, stored: StoredEvent, observe: BodyObserver | None
    ) -> list[_EncodedEvent]:
        """Decode one stored event with its class, after the upcast if it is of an earlier revision."""
        current, zones, unset = codec.history.revision, stored.zones, stored.unset
        revision = stored.revision or current
        json = bytes(stored.body) if stored.given is None else stored.given
        what = f"the event {short_name(stored.name)}, stored at revision {revision},"
        if revision > current:
            raise DecodeFailed(
                f"{what} is newer than this code's revision {current}: run the newer code, or write "
                f"@event(revision={revision + 1}, upcast=...) to read it"
            )
        if not stored.revision and self._fits_earlier_revision(codec, json):
            raise DecodeFailed(
                f"the event {short_name(stored.name)} was imported undecoded, and may be of an earlier "
                "revision: give the source a column of revisions, and run `wowquery rebuild`"
            )
        upcast = codec.history.upcast if revision < current else None
        if upcast:
            try:
                parts = upcast_event(upcast, json, revision, zones, unset, codec.own_shape)
            except Exception as error:
                failure = DecodeFailed(f"{what} made its upcast fail with {type(error).__name__}")
                raise failure from safe_cause(error, self._has_secrets)
            decode = codec.codec.decoder("older", has_side_data=True)
        else:
            parts = [with_side_data(json, zones, unset)]
            decode = codec.codec.decoder("older" if stored.given is None else "given", bool(zones or unset))
        events = []
        for part in parts:
            if type(part) is not bytes:
                events.append(self._encode_returned(part, f"{what} has an upcast that"))
                continue
            try:
                if observe:
                    observe(codec.event_class, part)
                events.append(codec.encode(decode(part), lenient=True))
            except Exception as error:
                way_out = "mend its upcast" if upcast else f"write @event(revision={current + 1}, upcast=...)"
                raise DecodeFailed(
                    f"{what} does not fit its class ({from_decode_error(error)}): {way_out}, or give new "
                    "fields a constant default"
                ) from None
        return events

    def _fits_earlier_revision(self, codec: _ClassCodec, json: bytes) -> bool:
        """Whether a body that has no revision has only fields that an earlier revision of its class had."""
        with suppress(msgspec.DecodeError):
            names = {*msgspec.json.decode(json, type=dict[str, Raw])}
            return any(map(names.issubset, self._log.earlier_fields.get(codec.event_class.cls, ())))
        return False

    def _encode_returned(self, event: object, what: str) -> _EncodedEvent:
        """Encode an event that an upcast or a source's `decode` returned. An error calls that `what`."""
        if (codec := self._by_class.get(type(event))) is None:
            raise DecodeFailed(
                f"{what} returned a {type(event).__name__}, and {self._not_an_event_message(event)}"
            )
        try:
            return codec.encode(event, lenient=True)
        except InvalidCommit as error:
            raise DecodeFailed(f"{what} returned an event that cannot be stored: {error}") from None

    def _not_an_event_message(self, given: object) -> str:
        if isinstance(given, type):
            return f"{given.__name__} is a class: give an instance of it, as in {given.__name__}(...)"
        return self._unknown_event_message(type(given).__name__)

    def _unknown_event_message(self, name: str) -> str:
        known = ", ".join(cls.__name__ for cls in self._by_class)
        return f"{name} is not one of the events of {self._model} ({known}): add its class to events"


def _join(events: Sequence[_EncodedEvent], stored: bytes | None = None) -> EncodedEvents:
    """Put a commit's encoded events together. `stored` is their JSON in the log, if they came from there."""
    parts, keys, bodies, zones, differs = [], [], [], {}, False
    for number, each in enumerate(events):
        codec, body = each.codec, each.body
        parts.append(codec.json_prefix + body.json)
        keys.append({"name": codec.name, "revision": codec.history.revision, "body": body.keys})
        bodies.append(each.sparse_body)
        differs |= each.sparse_body is not body or codec.is_renamed
        if body.zones:
            zones[str(number)] = {"body": body.zones}
    if stored is None and (differs or zones):
        stored = _json_array([each.codec.log_entry(each.sparse_body) for each in events])
    return EncodedEvents(_json_array(parts), keys, bodies, stored, zones or None)


def _json_array(parts: Sequence[bytes]) -> bytes:
    """Join objects that each lack their closing brace."""
    return b"[%b}]" % b"},".join(parts) if parts else b"[]"
