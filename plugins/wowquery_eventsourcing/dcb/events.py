"""A DCB event as the functions that are given to `follow` get it, and as one event of an aggregate's stream.

A *decision* is the library's word for the object that its mapper decodes from an event's bytes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, TypeAlias
from uuid import UUID

import msgspec
from eventsourcing.dcb.api import DCBEvent, DCBSequencedEvent
from eventsourcing.dcb.domain import Decision, InitialDecision
from eventsourcing.persistence import Notification, StoredEvent

from wowquery import DecodeFailed
from wowquery.model.identifiers import Identifier
from wowquery.model.value_errors import redacted
from wowquery_eventsourcing.fold import event_name
from wowquery_eventsourcing.introspection import EventBodies

Decode: TypeAlias = Callable[[DCBEvent], Any]
"""Gives an event's decision, or `None` if the application has none."""

_ID_TYPES: dict[str, Callable[[str], Identifier]] = {"str": str, "int": int, "uuid": UUID}


class LogEvent:
    """An event as `ids` gets it. Its decision is decoded only if it is asked for."""

    def __init__(self, event: DCBEvent, decode: Decode) -> None:
        self.type, self.data, self.tags = event.type, event.data, list(event.tags)
        self._event = event
        self._decode = decode

    @cached_property
    def decision(self) -> Any:
        try:
            return self._decode(self._event)
        except Exception as error:
            raise DecodeFailed(
                f"the function given as ids needs its decision, but decoding {self.type} raised "
                f"{type(error).__name__}: deploy code that can read it, or go by its tags"
            ) from redacted(error)


@dataclass
class AggregateEvent:
    """An event as it is applied to one of its aggregates, whose id is `originator_id`."""

    originator_id: Identifier
    type: str
    data: bytes
    tags: list[str]
    decision: Any

    @property
    def timestamp(self) -> datetime | None:
        """The decision's own time, if it has one. The log records none."""
        time = getattr(self.decision, "timestamp", None)
        return time if isinstance(time, datetime) else None


@event_name.register
def _name(event: AggregateEvent) -> str:
    return event.type if event.decision is None else type(event.decision).__name__


class _State(msgspec.Struct, array_like=True, gc=False):
    """What a stream's event has as its `state`. The imported log stores it."""

    id_type: Literal["str", "int", "uuid"]
    tags: list[str]
    data: bytes


_decode_state = msgspec.msgpack.Decoder(_State).decode


def in_stream(entry: DCBSequencedEvent, id: Identifier) -> Notification:
    """An event as one of an aggregate's stream. Its position stands for its version, as both rise."""
    event = entry.event
    id_type: Any = "uuid" if isinstance(id, UUID) else "int" if isinstance(id, int) else "str"
    return Notification(
        id=entry.position,
        originator_id=str(id),
        originator_version=entry.position,
        topic=event.type,
        state=msgspec.msgpack.encode(_State(id_type, event.tags, event.data or b"")),
    )


def data_of(stored: StoredEvent) -> bytes:
    """The application's own bytes in an event that `in_stream` made."""
    return _decode_state(stored.state).data


class StreamMapper:
    """Stands for the library's mapper of streams: it decodes what `in_stream` made."""

    def __init__(self, decode: Decode) -> None:
        self._decode = decode

    def to_domain_event(self, stored: StoredEvent) -> AggregateEvent:
        state = _decode_state(stored.state)
        id = _ID_TYPES[state.id_type](str(stored.originator_id))
        decision = self._decode(DCBEvent(stored.topic, state.data, state.tags))
        return AggregateEvent(id, stored.topic, state.data, state.tags, decision)


def json_decoder(classes: Sequence[type]) -> Decode:
    """For an application with no mapper: reads an event's bytes as JSON, if a class has its type's name."""
    decoders = {cls.__name__: msgspec.json.Decoder[Any](cls).decode for cls in classes}
    return lambda event: decoders[event.type](event.data or b"{}") if event.type in decoders else None


def applies_itself(cls: type) -> bool:
    """Whether a class of decision has code of its own that changes the objects it is applied to."""
    return issubclass(cls, Decision) and (
        cls.apply is not Decision.apply or cls.mutate not in (Decision.mutate, InitialDecision.mutate)
    )


class DecisionBodies(EventBodies):
    """The bodies of decisions. Tags are in none, since they cannot be masked.

    Any event may carry an aggregate's tag, so one of an unknown class is recorded by its name alone. It is
    refused only if it applies itself, as a change to that code would go unnoticed.
    """

    def require(self, domain_event: Any) -> None:
        if applies_itself(type(domain_event.decision)):
            super().require(domain_event.decision)

    def of(self, domain_event: Any) -> object | None:
        return super().of(domain_event.decision)
