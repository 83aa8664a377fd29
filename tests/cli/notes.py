"""The model that the commands are tried on."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Annotated

from wowquery import DELETED, AggregateType, Index, Sensitive


@dataclass(frozen=True)
class Note:
    text: Annotated[str, Index()]
    amount: Decimal
    phone: Annotated[str, Sensitive(keep_suffix=4)]
    tags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Written:
    text: str
    amount: Decimal
    phone: str = "5550001234"


@dataclass(frozen=True)
class Added:
    amount: Decimal


@dataclass(frozen=True)
class Tagged:
    tag: str


@dataclass(frozen=True)
class Removed: ...


def evolve(note, event):
    match event:
        case Written():
            return Note(event.text, event.amount, event.phone)
        case Added():
            return replace(note, amount=note.amount + event.amount)
        case Tagged():
            return replace(note, tags=[*note.tags, event.tag])
    return DELETED


notes = AggregateType("desk.note", state=Note, events=[Written, Added, Tagged, Removed], evolve=evolve)
