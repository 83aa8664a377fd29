"""Keeps an application's events as it stored them, and reads them only through its mapper."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from json import loads
from typing import Any, Literal, NamedTuple, TypeVar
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
from wowquery_eventsourcing.introspection import EventBodies

T = TypeVar("T")


class UnscopedEvent(NamedTuple):
    """An event whose tenant, owner and space this code could not find."""

    event: StoredEvent


class SalvagedFields(NamedTuple):
    """What can be read of an event that the mapper cannot decode."""

    timestamp: datetime | None
    aggregate_topic: str


class _Original(Struct, gc=False):
    id: str
    is_uuid: bool
    version: int
    state: bytes


class _Kept(Struct, gc=False, omit_defaults=True):
    name: str
    """The topic."""
    revision: int
    body: _Original
    lacks: Literal["decoding", "scope"] | None = None
    """What the code that copied it could not do."""


_decode_kept = msgspec.json.Decoder(tuple[_Kept]).decode


def decode_event(mapper: Mapper[Any], stored: StoredEvent) -> Any:
    try:
        return mapper.to_domain_event(stored)
    except Exception as error:
        raise DecodeFailed(f"the mapper raised {type(error).__name__} on {stored.topic}") from redacted(error)


def salvage_fields(mapper: Mapper[Any], stored: StoredEvent) -> SalvagedFields:
    """By the mapper if only its class is missing, and as plain JSON if a transcoding is."""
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
    """Takes a `StoredEvent`, which goes into the log. Records get its body, and folds the domain event."""

    def __init__(self, model: str, mapper: Mapper[Any], bodies: EventBodies, declared: EventCodec) -> None:
        self._model = model
        self._mapper = mapper
        self._bodies = bodies
        self._declared = declared

    def with_bodies_by(self, declared: EventCodec) -> "MapperCodec":
        return MapperCodec(self._model, self._mapper, self._bodies, declared)

    def encode(self, events: Sequence[Any], lenient: bool = False, max_size: int = 0) -> EncodedEvents:
        [given] = events
        event = given.event if isinstance(given, UnscopedEvent) else given
        id_ = event.originator_id
        original = _Original(str(id_), isinstance(id_, UUID), event.originator_version, event.state)
        if isinstance(given, UnscopedEvent):
            return undecodable_events(self, msgspec.json.encode([_Kept(event.topic, 1, original, "scope")]))
        try:
            return self._encoded(event, msgspec.json.encode([_Kept(event.topic, 1, original)]))
        except WowError:
            return undecodable_events(
                self, msgspec.json.encode([_Kept(event.topic, 1, original, "decoding")])
            )

    def decode(self, stored: bytes) -> EncodedEvents:
        return self._read(stored, lambda event: self._encoded(event, stored))

    def events(self, stored: bytes) -> list[Any]:
        return [self._read(stored, self._known_event)]

    def from_json(self, name: str, body: bytes) -> Any:
        raise InvalidCommit(f"{self._model} follows another log: write to that one")

    def _read(self, stored: bytes, read: Callable[[StoredEvent], T]) -> T:
        try:
            [kept] = _decode_kept(stored)
        except msgspec.DecodeError:
            raise DecodeFailed(f"a commit of {self._model} was not copied from this application") from None
        if kept.lacks == "scope":
            # Code that can read it must not show what follows from it to those who had the aggregate before.
            raise ScopeUnknown(
                f"{kept.name} was copied by code that could not decode or apply it, or an event before it, "
                f"and so lacks its scope: follow with code that can, or run `wowquery rebuild {self._model}`"
            )
        body = kept.body
        id_ = UUID(body.id) if body.is_uuid else body.id
        try:
            return read(StoredEvent(id_, body.version, kept.name, body.state))
        except (DecodeFailed, InvalidCommit) as error:
            raise (NeverDecoded if kept.lacks else DecodeFailed)(str(error)) from error.__cause__

    def _known_event(self, event: StoredEvent) -> Any:
        domain_event = decode_event(self._mapper, event)
        self._bodies.require(type(domain_event))
        return domain_event

    def _encoded(self, event: StoredEvent, stored: bytes) -> EncodedEvents:
        domain_event = self._known_event(event)
        if (body := self._bodies.of(domain_event)) is not None:
            shown = self._declared.encode([body], lenient=True)
            json, keys = shown.json, shown.keys
        else:
            keys = [{"name": f"{self._model}.{type(domain_event).__name__}", "revision": 1, "body": {}}]
            json = msgspec.json.encode(keys)
        fresh = Encoded(event.state, None, 0, lambda _: decode_event(self._mapper, event))
        return EncodedEvents(json, keys, [fresh], stored)
