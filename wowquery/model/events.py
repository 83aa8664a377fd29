"""Event classes, their revisions, and a commit's events in their stored form."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar, overload

import msgspec
from msgspec import Raw, Struct

from wowquery.errors import DecodeFailed, InvalidCommit, ModelError
from wowquery.model.annotations import Annotations
from wowquery.model.codec import Codec, Encoded, annotated_json
from wowquery.model.exact import encode_json
from wowquery.model.forms import Composite, Declared
from wowquery.model.refusal import as_cause, unreadable
from wowquery.model.shapes import Shape
from wowquery.model.shaping import Shaping
from wowquery.model.unset import Unset
from wowquery.model.upcasting import Upcast, upcast_json
from wowquery.model.zones import Zones

C = TypeVar("C", bound=type)

_HISTORY = "__wow_event__"


@dataclass(frozen=True)
class History:
    revision: int = 1
    former_names: tuple[str, ...] = ()
    upcast: Upcast | None = None


@overload
def event(cls: C, /) -> C: ...
@overload
def event(
    *, revision: int = 1, former_names: Sequence[str] = (), upcast: Upcast | None = None
) -> Callable[[C], C]: ...
def event(
    cls: Any = None, /, *, revision: int = 1, former_names: Sequence[str] = (), upcast: Upcast | None = None
) -> Any:
    """Say how an event class has changed since events of it were stored.

    `upcast(body, revision)` gets the JSON body of an event that was stored at an earlier revision, with its
    fractions as `Decimal`, and returns the body for the current one.
    """
    if type(revision) is not int or revision < 1:
        raise ModelError(f"an event's revision is {revision!r}: give a whole number, 1 or more")
    if upcast is not None and (revision == 1 or not callable(upcast)):
        raise ModelError(
            "upcast is a function that reads earlier revisions: give one, and a revision above 1"
        )
    names = (former_names,) if isinstance(former_names, str) else tuple(former_names)
    if not all(isinstance(name, str) and name for name in names):
        raise ModelError(f'former_names is {former_names!r}: give names as text, such as ["OrderPlaced"]')

    def mark(cls: C) -> C:
        if not isinstance(cls, type):
            raise ModelError(f"@event got {cls!r}: it goes on a class, and takes keywords such as revision=2")
        setattr(cls, _HISTORY, History(revision, names, upcast))
        return cls

    return mark if cls is None else mark(cls)


@dataclass(frozen=True)
class EventClass:
    name: str
    """`<context>.<aggregate>.<EventClass>`."""
    cls: type
    history: History
    declared: Declared


def read_event_classes(model: str, classes: Iterable[Any], annotations: Annotations) -> list[EventClass]:
    found = []
    for given in classes:
        match annotations.read(given, getattr(given, "__name__", "events")):
            case Declared(options=(Composite() as form,), nullable=False) as declared if (
                dict not in form.classes
            ):
                cls = form.library.cls
                # The event's name already says what a tag would, and outlives a renaming of the class.
                declared = replace(declared, options=(replace(form, tag=None),))
                name = f"{model}.{cls.__name__.partition('[')[0]}"
                found.append(EventClass(name, cls, vars(cls).get(_HISTORY, History()), declared))
            case _:
                raise ModelError(
                    f"{model} has the event {given!r}: give a dataclass, a msgspec Struct, an attrs class "
                    "or a pydantic model"
                )
    return found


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


class _StoredEvent(Struct, gc=False):
    name: str
    revision: int
    body: Raw
    zones: Zones = None
    unset: Unset | None = None


_decode_stored = msgspec.json.Decoder(list[_StoredEvent]).decode


class _ClassCodec:
    def __init__(self, event_class: EventClass, body: Shape, has_secrets: bool) -> None:
        self.name, self.history = event_class.name, event_class.history
        self._has_secrets = has_secrets
        self.codec = Codec[Any](event_class.declared, body, event_class.cls.__name__)
        self.opening = b'{"name":%b,"revision":%d,"body":' % (encode_json(self.name), self.history.revision)
        self._decode = self.codec.decoder("current")
        self._is_plain = True
        """Until msgspec turns out not to know the class."""

    def encode(self, event: Any, lenient: bool) -> "_Event":
        """The log keeps it sparse, so that `evolve` can tell which fields were left out."""
        body = self.codec.encode(event, lenient)
        return _Event(self, body, self.codec.sparse(event, body))

    def event(self, stored: _StoredEvent) -> Any:
        """The event that `stored` gives, without writing it again if it is stored as its class is now."""
        event = self._as_it_is(stored)
        return self._brought_up_to_date(stored).kept.copy if event is None else event

    def stored(self, stored: _StoredEvent) -> "_Event":
        event = self._as_it_is(stored)
        return self._brought_up_to_date(stored) if event is None else self.encode(event, lenient=True)

    def _as_it_is(self, stored: _StoredEvent) -> Any:
        """The event, if its body is just what it encodes as: nothing in it was filled in or renamed."""
        if self._is_plain and stored.revision == self.history.revision and not (stored.zones or stored.unset):
            try:
                event = self._decode(stored.body)
                return event if encode_json(event) == bytes(stored.body) else None
            except Exception as error:
                self._is_plain = not isinstance(error, TypeError)
        return None

    def _brought_up_to_date(self, stored: _StoredEvent) -> "_Event":
        revision, json, zones, unset = stored.revision, bytes(stored.body), stored.zones, stored.unset
        what, current = f"the event {self.name}, stored at revision {revision},", self.history.revision
        if revision > current:
            raise DecodeFailed(f"{what} is newer than this code's revision {current}: run the newer code")
        annotated = bool(zones or unset)
        if revision < current and self.history.upcast:
            try:
                json = upcast_json(self.history.upcast, json, revision, zones, unset, self.own_shape)
            except Exception as error:
                failure = DecodeFailed(f"{what} made its upcast fail with {type(error).__name__}")
                raise failure from as_cause(error, self._has_secrets)
            annotated = True
        else:
            json = annotated_json(json, zones, unset)
        try:
            return self.encode(self.codec.decoder("older", annotated)(json), lenient=True)
        except Exception as error:
            raise DecodeFailed(
                f"{what} does not fit its class ({unreadable(error)}): give new fields a default, or "
                "raise the revision and upcast it with @event"
            ) from None

    @cached_property
    def own_shape(self) -> Shape:
        return Shaping().shape([self.codec.declared])


class _Event(Struct, gc=False):
    codec: _ClassCodec
    body: Encoded[Any]
    kept: Encoded[Any]
    """The body as the log keeps it."""


class DeclaredEvents:
    """The codec of a model's declared event classes. `body` is the shape that they merge into."""

    def __init__(self, model: str, classes: Sequence[EventClass], body: Shape, has_secrets: bool) -> None:
        self._model = model
        self._by_class = {each.cls: _ClassCodec(each, body, has_secrets) for each in classes}
        self._by_name: dict[str, _ClassCodec] = {}
        for codec in self._by_class.values():
            for name in {self._full(name) for name in (codec.name, *codec.history.former_names)}:
                if self._by_name.setdefault(name, codec) is not codec:
                    raise ModelError(f"two event classes have or had the name {name}: rename one")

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
        return _joined([self._codec_of(each).stored(each) for each in self._parsed(stored)])

    def events(self, stored: bytes) -> list[Any]:
        return [self._codec_of(each).event(each) for each in self._parsed(stored)]

    def from_json(self, name: str, body: bytes) -> Any:
        if (codec := self._by_name.get(self._full(name))) is None:
            raise InvalidCommit.at("events", "unknown-type", self._unknown(name))
        try:
            return codec.codec.from_json(body)
        except Exception as error:
            refusal = unreadable(error).beneath(name.rpartition(".")[2])
            raise InvalidCommit.at(refusal.path, "invalid-value", refusal.reason) from None

    def shape_of(self, name: str) -> Shape | None:
        """Of one event's body alone, where another may give the same field another type."""
        codec = self._by_name.get(self._full(name))
        return None if codec is None else codec.own_shape

    def _parsed(self, stored: bytes) -> list[_StoredEvent]:
        try:
            return _decode_stored(stored)
        except msgspec.DecodeError as error:
            raise DecodeFailed(f"a commit of {self._model} is damaged: {unreadable(error)}") from None

    def _codec_of(self, stored: _StoredEvent) -> _ClassCodec:
        if (codec := self._by_name.get(stored.name) or self._by_name.get(self._full(stored.name))) is None:
            raise DecodeFailed(f"{self._unknown(stored.name)}, or name it in @event(former_names=...)")
        return codec

    def _full(self, name: str) -> str:
        return name if "." in name else f"{self._model}.{name}"

    def _not_an_event(self, given: object) -> str:
        if isinstance(given, type):
            return f"{given.__name__} is a class: give an instance of it, as in {given.__name__}(...)"
        return self._unknown(type(given).__name__)

    def _unknown(self, name: str) -> str:
        known = ", ".join(cls.__name__ for cls in self._by_class)
        return f"{name} is not one of the events of {self._model} ({known}): add its class to events"


def _joined(events: Sequence[_Event]) -> EncodedEvents:
    parts, keys, bodies, zones, differs = [], [], [], {}, False
    for number, each in enumerate(events):
        codec, body = each.codec, each.body
        parts.append(codec.opening + body.json)
        keys.append({"name": codec.name, "revision": codec.history.revision, "body": body.keys})
        bodies.append(each.kept)
        differs |= each.kept is not body
        if body.zones:
            zones[str(number)] = {"body": body.zones}
    stored = _array([_as_kept(each) for each in events]) if differs or zones else None
    return EncodedEvents(_array(parts), keys, bodies, stored, zones or None)


def _as_kept(event: _Event) -> bytes:
    kept = event.kept
    zones = b',"zones":%b' % encode_json(kept.zones) if kept.zones else b""
    unset = b',"unset":%b' % encode_json(kept.unset) if kept.unset else b""
    return event.codec.opening + kept.json + zones + unset


def _array(parts: Sequence[bytes]) -> bytes:
    return b"[%b}]" % b"},".join(parts) if parts else b"[]"
