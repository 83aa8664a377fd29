"""Keeps an application's events as it stored them, and reads them only through its mapper."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

import msgspec
from eventsourcing.persistence import Mapper, StoredEvent
from msgspec import Struct

from wowquery import DecodeFailed, InvalidCommit
from wowquery.spi import Encoded, EncodedEvents, EventCodec, withheld
from wowquery_eventsourcing.bodies import Bodies


class _Original(Struct, gc=False):
    id: str
    is_uuid: bool
    version: int
    state: bytes


class _Kept(Struct, gc=False):
    name: str
    """The topic."""
    revision: int
    body: _Original


_decode_kept = msgspec.json.Decoder(tuple[_Kept]).decode


def decoded(mapper: Mapper[Any], stored: StoredEvent) -> Any:
    try:
        return mapper.to_domain_event(stored)
    except Exception as error:
        raise DecodeFailed(f"the mapper raised {type(error).__name__} on {stored.topic}") from withheld(error)


class MapperCodec:
    """Takes a `StoredEvent`, which goes into the log. Records get its body, and folds the domain event."""

    def __init__(self, model: str, mapper: Mapper[Any], bodies: Bodies, declared: EventCodec) -> None:
        self._model = model
        self._mapper = mapper
        self._bodies = bodies
        self._declared = declared

    def encode(self, events: Sequence[Any], lenient: bool = False, max_size: int = 0) -> EncodedEvents:
        [event] = events
        id_ = event.originator_id
        original = _Original(str(id_), isinstance(id_, UUID), event.originator_version, event.state)
        return self._encoded(event, msgspec.json.encode([_Kept(event.topic, 1, original)]))

    def decode(self, stored: bytes) -> EncodedEvents:
        return self._encoded(self._original(stored), stored)

    def events(self, stored: bytes) -> list[Any]:
        return [decoded(self._mapper, self._original(stored))]

    def _original(self, stored: bytes) -> StoredEvent:
        try:
            [kept] = _decode_kept(stored)
        except msgspec.DecodeError:
            raise DecodeFailed(f"a commit of {self._model} was not copied from this application") from None
        body = kept.body
        return StoredEvent(UUID(body.id) if body.is_uuid else body.id, body.version, kept.name, body.state)

    def from_json(self, name: str, body: bytes) -> Any:
        raise InvalidCommit(f"{self._model} follows another log: write to that one")

    def _encoded(self, event: StoredEvent, stored: bytes) -> EncodedEvents:
        domain_event = decoded(self._mapper, event)
        if (body := self._bodies.of(domain_event)) is not None:
            shown = self._declared.encode([body], lenient=True)
            json, keys = shown.json, shown.keys
        else:
            keys = [{"name": f"{self._model}.{type(domain_event).__name__}", "revision": 1, "body": {}}]
            json = msgspec.json.encode(keys)
        fresh = Encoded(event.state, None, 0, lambda _: decoded(self._mapper, event))
        return EncodedEvents(json, keys, [fresh], stored)
