"""Keeps an application's events in our log as it stored them, and decodes them with its mapper.

So its transcodings, compression and upcasts apply as they do in the application.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from json import loads
from typing import Any, Literal, NamedTuple, Protocol, TypeVar
from uuid import UUID

import msgspec
from eventsourcing.domain import Aggregate
from eventsourcing.persistence import Mapper, StoredEvent
from eventsourcing.utils import get_topic
from msgspec import Struct

from wowquery import DecodeFailed, InvalidCommit, WowError
from wowquery.log.pending import undecodable_events
from wowquery.model.codec.events import EncodedEvents, EventCodec
from wowquery.model.codec.values import Encoded
from wowquery.model.source import NeverDecoded, ScopeUnknown
from wowquery.model.value_errors import redacted
from wowquery_eventsourcing.fold import event_name
from wowquery_eventsourcing.introspection import EventBodies

T = TypeVar("T")


class UnscopedEvent(NamedTuple):
    """An event that is imported without its tenant, owner and space, which this code could not find."""

    event: StoredEvent


class SalvagedFields(NamedTuple):
    """The fields that could be read of an event that the mapper cannot decode."""

    timestamp: datetime | None
    aggregate_topic: str


class _OriginalEvent(Struct, gc=False):
    """The fields of the library's `StoredEvent`, but for its topic."""

    id: str
    is_uuid: bool
    version: int
    state: bytes


class _LoggedEvent(Struct, gc=False, omit_defaults=True):
    """One event as our log stores it."""

    name: str
    """The topic."""
    revision: int
    body: _OriginalEvent
    lacks: Literal["decoding", "scope"] | None = None
    """What the code that imported it could not work out."""


_decode_logged = msgspec.json.Decoder(tuple[_LoggedEvent]).decode


class DecodesEvents(Protocol):
    """All that decoding needs of the library's mapper."""

    def to_domain_event(self, stored: StoredEvent, /) -> Any:
        """The domain event for a stored one."""


def decode_event(mapper: DecodesEvents, stored: StoredEvent) -> Any:
    """Decode a stored event with the mapper. A failure is `DecodeFailed`, and quotes no value."""
    try:
        return mapper.to_domain_event(stored)
    except Exception as error:
        raise DecodeFailed(f"the mapper raised {type(error).__name__} on {stored.topic}") from redacted(error)


def salvage_fields(mapper: Mapper[Any], stored: StoredEvent) -> SalvagedFields:
    """Read what can be read of an event that the mapper cannot decode.

    If only its class is missing, the mapper decodes it as one of the library's. If a transcoding is missing,
    it is read as plain JSON.
    """
    with suppress(Exception):
        event: Any = mapper.to_domain_event(replace(stored, topic=get_topic(Aggregate.Created)))
        return SalvagedFields(event.timestamp, getattr(event, "originator_topic", ""))
    with suppress(Exception):
        state = mapper.cipher.decrypt(stored.state) if mapper.cipher else stored.state
        fields = loads(mapper.compressor.decompress(state) if mapper.compressor else state)
        time = fields.get("timestamp")
        time = time["_data_"] if isinstance(time, dict) else time
        timestamp = datetime.fromisoformat(time) if isinstance(time, str) else None
        return SalvagedFields(timestamp, fields.get("originator_topic", ""))
    return SalvagedFields(None, "")


class MapperCodec:
    """The event codec of a followed model.

    It encodes the library's `StoredEvent`, which goes into the log as it is. Decoding gives the domain event
    for the fold, and its *body* for the event records: the fields that can be queried. `declared` is the
    codec of those bodies.
    """

    def __init__(self, model: str, mapper: Mapper[Any], bodies: EventBodies, declared: EventCodec) -> None:
        self._model = model
        self._mapper = mapper
        self._bodies = bodies
        self._declared = declared

    def with_bodies_by(self, declared: EventCodec) -> "MapperCodec":
        """The same codec with another codec for the bodies."""
        return MapperCodec(self._model, self._mapper, self._bodies, declared)

    def encode(self, events: Sequence[Any], lenient: bool = False, max_size: int = 0) -> EncodedEvents:
        """Encode a commit's one event. One that cannot be decoded, or has no scope, is kept and marked so.

        It has already happened and is never refused, so `lenient` and `max_size` make no difference.
        """
        [given] = events
        event = given.event if isinstance(given, UnscopedEvent) else given
        id_ = event.originator_id
        original = _OriginalEvent(str(id_), isinstance(id_, UUID), event.originator_version, event.state)
        if isinstance(given, UnscopedEvent):
            return undecodable_events(
                self, msgspec.json.encode([_LoggedEvent(event.topic, 1, original, "scope")])
            )
        try:
            return self._encoded(event, msgspec.json.encode([_LoggedEvent(event.topic, 1, original)]))
        except WowError:
            return undecodable_events(
                self, msgspec.json.encode([_LoggedEvent(event.topic, 1, original, "decoding")])
            )

    def decode(self, stored: bytes) -> EncodedEvents:
        return self._read(stored, lambda event: self._encoded(event, stored))

    def events(self, stored: bytes) -> list[Any]:
        return [self._read(stored, self._known_event)]

    def from_json(self, name: str, body: bytes) -> Any:
        """Refuse, since nothing can be appended to a followed model."""
        raise InvalidCommit(f"{self._model} follows another log: write to that one")

    def _read(self, stored: bytes, read: Callable[[StoredEvent], T]) -> T:
        """Rebuild the `StoredEvent` from the log's bytes, and give it to `read`."""
        try:
            [logged] = _decode_logged(stored)
        except msgspec.DecodeError:
            raise DecodeFailed(f"a commit of {self._model} was not imported from this application") from None
        if logged.lacks == "scope":
            # The event may have moved the aggregate. To apply it now could show the result to a former owner.
            raise ScopeUnknown(
                f"{logged.name} was imported by code that could not decode or apply it, or an event before "
                "it, and so lacks its scope: follow with code that can, or run "
                f"`wowquery rebuild {self._model}`"
            )
        original = logged.body
        id_ = UUID(original.id) if original.is_uuid else original.id
        try:
            return read(StoredEvent(id_, original.version, logged.name, original.state))
        except (DecodeFailed, InvalidCommit) as error:
            raise (NeverDecoded if logged.lacks else DecodeFailed)(str(error)) from error.__cause__

    def _known_event(self, event: StoredEvent) -> Any:
        domain_event = decode_event(self._mapper, event)
        self._bodies.require(domain_event)
        return domain_event

    def _encoded(self, event: StoredEvent, stored: bytes) -> EncodedEvents:
        domain_event = self._known_event(event)
        if (body := self._bodies.of(domain_event)) is not None:
            shown = self._declared.encode([body], lenient=True)
            json, keys = shown.json, shown.keys
        else:
            # The class is unknown and has no fields, so only its name is recorded.
            keys = [{"name": f"{self._model}.{event_name(domain_event)}", "revision": 1, "body": {}}]
            json = msgspec.json.encode(keys)
        # Each fold decodes a domain event of its own, since applying one may change it.
        for_fold = Encoded(event.state, None, 0, lambda _: decode_event(self._mapper, event))
        return EncodedEvents(json, keys, [for_fold], stored)
