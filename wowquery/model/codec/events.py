"""A commit's events in their stored form, and how those that older code stored are brought up to date."""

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
    json: bytes
    """An array of `{name, revision, body}`, in the current names and revisions."""
    keys: list[dict[str, Any]]
    bodies: Sequence[Encoded[Any]]
    stored: bytes | None = None
    """What the log keeps, if that is not `json`."""
    zones: Zones = None
    """Those of `json`."""

    @property
    def events(self) -> list[Any]:
        """As they come back from their stored form. Each access makes new ones."""
        return [body.decode(body.json) for body in self.bodies]


class EventCodec(Protocol):
    def encode(self, events: Sequence[Any], lenient: bool = False, max_size: int = 0) -> EncodedEvents:
        """`InvalidCommit` names the field that cannot be stored, or says that the JSON passes `max_size`."""

    def decode(self, stored: bytes) -> EncodedEvents:
        """Bring a commit's stored events up to date. `DecodeFailed` names the one that cannot be."""

    def events(self, stored: bytes) -> list[Any]:
        """The `events` of what `decode` gives, for a fold that needs no more."""

    def from_json(self, name: str, body: bytes) -> Any:
        """An event from a user's JSON, by its class's name or its full name. Else `InvalidCommit`."""


class StoredEvent(Struct, gc=False, omit_defaults=True):
    name: str
    revision: int
    body: Raw
    zones: Zones = None
    unset: Unset | None = None
    given: bytes | None = None
    """A followed log's body that was copied undecoded. Its revision is 0 if that log has none."""


BodyObserver: TypeAlias = Callable[[EventClass, bytes], None]
"""Told of each body that is not just as its class would store it, after any upcast."""

_decode_stored = msgspec.json.Decoder(list[StoredEvent]).decode


def undecoded_event_json(name: str, revision: int | None, body: bytes) -> bytes:
    """What the log keeps of a followed log's event that is decoded each time it is read."""
    return encode_json([StoredEvent(name, revision or 0, Raw(b"{}"), given=body)])


class _ClassCodec:
    def __init__(self, event_class: EventClass, body: Shape, log: str, names: StoredNames | None) -> None:
        self.event_class, self.name, self.history = event_class, event_class.name, event_class.history
        self.codec = Codec[Any](event_class.declared, body, event_class.cls.__name__, self.history.dropped)
        self.opening = self._opening(self.name)
        self._stored_opening = self._opening(f"{log}.{names.event if names else short_name(self.name)}")
        self._field_names = names.fields if names else {}
        self.is_renamed = bool(self._field_names) or self._stored_opening != self.opening
        self._decode = self.codec.decoder("current")
        self._is_plain = not self._field_names
        """Until msgspec turns out not to know the class."""

    def encode(self, event: Any, lenient: bool) -> "_Event":
        """The log keeps it sparse, so that `evolve` can tell which fields were left out."""
        body = self.codec.encode(event, lenient)
        return _Event(self, body, self.codec.sparse(event, body))

    def as_it_is(self, stored: StoredEvent) -> Any:
        """The event, if its body is just what it encodes as: nothing in it was filled in or renamed."""
        if self._is_plain and stored.revision == self.history.revision and not (stored.zones or stored.unset):
            try:
                event = self._decode(stored.body)
                return event if encode_json(event) == bytes(stored.body) else None
            except Exception as error:
                self._is_plain = not isinstance(error, TypeError)
        return None

    def as_kept(self, kept: Encoded[Any]) -> bytes:
        """Its entry in the log, under the names that the log has, without the closing brace."""
        json, zones, unset = kept.json, kept.zones, kept.unset
        if self._field_names:
            body = StoredBody(decode_json(json), zones and deepcopy(zones), unset and deepcopy(unset))
            rename_fields(body, self.codec.declared, self._field_names)
            json, zones, unset = encode_json(body.value), body.zones, body.unset
        json += b',"zones":%b' % encode_json(zones) if zones else b""
        return self._stored_opening + json + (b',"unset":%b' % encode_json(unset) if unset else b"")

    @cached_property
    def own_shape(self) -> Shape:
        return ShapeBuilder().shape([self.codec.declared])

    def _opening(self, name: str) -> bytes:
        return b'{"name":%b,"revision":%d,"body":' % (encode_json(name), self.history.revision)


class _Event(Struct, gc=False):
    codec: _ClassCodec
    body: Encoded[Any]
    kept: Encoded[Any]
    """The body as the log keeps it, but under the current names."""


@dataclass(frozen=True)
class EventLogInfo:
    """What a codec has to know of its model's log."""

    names: Sequence[str]
    """The name that it is stored under, then the model's former ones."""
    ignored: Collection[str] = ()
    decode: Callable[[str, bytes], object] | None = None
    """A followed log's own way to read an event."""
    stored_names: Mapping[type, StoredNames] = field(default_factory=dict)
    earlier_fields: Mapping[type, Sequence[Collection[str]]] = field(default_factory=dict)
    """For a class with an upcast: the names of the fields of each version at a lower revision."""


class DeclaredEventCodec:
    """The codec of a model's declared event classes. `body` is the shape that they merge into."""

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
                raise InvalidCommit.at("events", "unknown-type", self._not_an_event(each))
            encoded.append(event := codec.encode(each, lenient))
            size += len(codec.opening) + len(event.body.json)
            if size > max_size > 0:
                raise InvalidCommit.at(
                    "events",
                    "size-out-of-range",
                    f"they come to {size} bytes of JSON or more, above {max_size}: split the commit, "
                    "keep large values elsewhere, or raise wow.max-commit-size",
                )
        return _joined(encoded)

    def decode(self, stored: bytes) -> EncodedEvents:
        events = []
        for each in self.parse(stored):
            if (codec := self._by_name.get(each.name)) and (event := codec.as_it_is(each)) is not None:
                events.append(codec.encode(event, lenient=True))
            else:
                events += self._brought_up_to_date(each)
        return _joined(events, stored)

    def events(self, stored: bytes) -> list[Any]:
        events = []
        for each in self.parse(stored):
            events += self.read(each)
        return events

    def parse(self, stored: bytes) -> list[StoredEvent]:
        try:
            return _decode_stored(stored)
        except msgspec.DecodeError as error:
            raise DecodeFailed(f"a commit of {self._model} is damaged: {from_decode_error(error)}") from None

    def read(self, stored: StoredEvent, notice: BodyObserver | None = None) -> list[Any]:
        """The events that one stored event stands for now. Raises `DecodeFailed`."""
        if (codec := self._by_name.get(stored.name)) and (event := codec.as_it_is(stored)) is not None:
            return [event]
        return [each.kept.copy for each in self._brought_up_to_date(stored, notice)]

    def reads_differently_each_time(self, stored: StoredEvent) -> bool:
        first, second = ([each.body.json for each in self._brought_up_to_date(stored)] for _ in range(2))
        return first != second

    def from_json(self, name: str, body: bytes) -> Any:
        if (codec := self._by_name.get(name)) is None:
            raise InvalidCommit.at("events", "unknown-type", self._unknown(name))
        try:
            return codec.codec.from_json(body)
        except Exception as error:
            refusal = from_decode_error(error).prefixed(short_name(name))
            raise InvalidCommit.at(refusal.path, "invalid-value", refusal.reason) from None

    def shape_of(self, name: str) -> Shape | None:
        """Of one event's body alone, where another may give the same field another type."""
        codec = self._by_name.get(name)
        return None if codec is None else codec.own_shape

    def _brought_up_to_date(self, stored: StoredEvent, notice: BodyObserver | None = None) -> list[_Event]:
        # The model's name in a stored one may be any that it has had.
        name = (
            short_name(stored.name) if stored.given is None else stored.name.removeprefix(f"{self._model}.")
        )
        if name in self._log.ignored:
            return []
        if stored.given is not None and (decode := self._log.decode):
            try:
                return [self._declared(decode(stored.name, stored.given), f"decode, given {name},")]
            except DecodeFailed:
                raise
            except Exception as error:
                raise DecodeFailed(f"decode, given {name}, raised {type(error).__name__}") from redacted(
                    error
                )
        if (codec := self._by_name.get(stored.name) or self._by_name.get(name)) is None:
            raise DecodeFailed(
                f"{self._unknown(name)}, or run the newer code that wrote it. If it was renamed, write "
                f'@event(former_names=["{name}"]); if no state depends on it, ignore_events=["{name}"]'
            )
        return self._read_by(codec, stored, notice)

    def _read_by(self, codec: _ClassCodec, stored: StoredEvent, notice: BodyObserver | None) -> list[_Event]:
        current, upcast, zones, unset = (
            codec.history.revision,
            codec.history.upcast,
            stored.zones,
            stored.unset,
        )
        revision, json = (
            stored.revision or current,
            bytes(stored.body) if stored.given is None else stored.given,
        )
        what = f"the event {short_name(stored.name)}, stored at revision {revision},"
        if revision > current:
            raise DecodeFailed(
                f"{what} is newer than this code's revision {current}: run the newer code, or write "
                f"@event(revision={revision + 1}, upcast=...) to read it"
            )
        if not stored.revision and self._fits_earlier_revision(codec, json):
            raise DecodeFailed(
                f"the event {short_name(stored.name)} was copied unread, and may be of an earlier revision: "
                "give the source a column of revisions, and run `wowquery rebuild`"
            )
        if upcast := upcast if revision < current else None:
            try:
                parts = upcast_event(upcast, json, revision, zones, unset, codec.own_shape)
            except Exception as error:
                failure = DecodeFailed(f"{what} made its upcast fail with {type(error).__name__}")
                raise failure from safe_cause(error, self._has_secrets)
            decode = codec.codec.decoder("older", annotated=True)
        else:
            parts = [with_side_data(json, zones, unset)]
            decode = codec.codec.decoder("older" if stored.given is None else "given", bool(zones or unset))
        events = []
        for part in parts:
            if type(part) is not bytes:
                events.append(self._declared(part, f"{what} has an upcast that"))
                continue
            try:
                if notice:
                    notice(codec.event_class, part)
                events.append(codec.encode(decode(part), lenient=True))
            except Exception as error:
                way_out = "mend its upcast" if upcast else f"write @event(revision={current + 1}, upcast=...)"
                raise DecodeFailed(
                    f"{what} does not fit its class ({from_decode_error(error)}): {way_out}, or give new "
                    "fields a constant default"
                ) from None
        return events

    def _fits_earlier_revision(self, codec: _ClassCodec, json: bytes) -> bool:
        with suppress(msgspec.DecodeError):
            names = {*msgspec.json.decode(json, type=dict[str, Raw])}
            return any(map(names.issubset, self._log.earlier_fields.get(codec.event_class.cls, ())))
        return False

    def _declared(self, event: object, what: str) -> _Event:
        if (codec := self._by_class.get(type(event))) is None:
            raise DecodeFailed(f"{what} returned a {type(event).__name__}, and {self._not_an_event(event)}")
        try:
            return codec.encode(event, lenient=True)
        except InvalidCommit as error:
            raise DecodeFailed(f"{what} returned an event that cannot be stored: {error}") from None

    def _not_an_event(self, given: object) -> str:
        if isinstance(given, type):
            return f"{given.__name__} is a class: give an instance of it, as in {given.__name__}(...)"
        return self._unknown(type(given).__name__)

    def _unknown(self, name: str) -> str:
        known = ", ".join(cls.__name__ for cls in self._by_class)
        return f"{name} is not one of the events of {self._model} ({known}): add its class to events"


def _joined(events: Sequence[_Event], stored: bytes | None = None) -> EncodedEvents:
    parts, keys, bodies, zones, differs = [], [], [], {}, False
    for number, each in enumerate(events):
        codec, body = each.codec, each.body
        parts.append(codec.opening + body.json)
        keys.append({"name": codec.name, "revision": codec.history.revision, "body": body.keys})
        bodies.append(each.kept)
        differs |= each.kept is not body or codec.is_renamed
        if body.zones:
            zones[str(number)] = {"body": body.zones}
    if stored is None and (differs or zones):
        stored = _array([each.codec.as_kept(each.kept) for each in events])
    return EncodedEvents(_array(parts), keys, bodies, stored, zones or None)


def _array(parts: Sequence[bytes]) -> bytes:
    return b"[%b}]" % b"},".join(parts) if parts else b"[]"
