"""The model for tests of queries. Its state, a `Specimen`, has every type of value in every kind of place."""

from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal
from uuid import UUID

from wowquery import DELETED, AggregateType, Epoch, Index, Text


class Colour(Enum):
    """An enum whose values and names are in different orders."""

    RED = "a-red"
    GREEN = "b-green"
    BLUE = "c-blue"


@dataclass(frozen=True, kw_only=True)
class Scalars:
    """A field of each scalar type."""

    text: str | None = None
    number: int | None = None
    divisor: int | None = None
    real: float | None = None
    amount: Decimal | None = None
    flag: bool | None = None
    at: datetime | None = None
    until: datetime | None = None
    day: date | None = None
    clock: time | None = None
    span: timedelta | None = None
    uuid: UUID | None = None
    colour: Colour | None = None
    stamp: Annotated[int, Epoch("seconds")] | None = None


@dataclass(frozen=True, kw_only=True)
class SpecimenLine(Scalars):
    """An element of a list, with lists of its own."""

    tags: list[str] | None = None
    parts: list[Scalars] = field(default_factory=list)
    note: Annotated[str, Text()] | None = None


@dataclass(frozen=True, kw_only=True)
class Card:
    """One class of a tagged union."""

    kind: Literal["card"] = "card"
    number: int | None = None


@dataclass(frozen=True, kw_only=True)
class Cash:
    """The other class of that union."""

    kind: Literal["cash"] = "cash"
    amount: Decimal | None = None


@dataclass(frozen=True)
class Tree:
    """A recursive type."""

    name: str
    parent: "Tree | None" = None
    children: "list[Tree]" = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Specimen(Scalars):
    """The state: scalars, and objects, maps, lists and unions of them."""

    status: Annotated[str, Index(then=["state.amount"])] = "NEW"
    inner: Scalars | None = None
    named: dict[str, Scalars] = field(default_factory=dict)
    labels: dict[str, str | None] | None = None
    lines: list[SpecimenLine] | None = None
    tags: list[str] | None = None
    numbers: list[int | None] | None = None
    amounts: list[Decimal] | None = None
    mixed: int | str | None = None
    payment: Card | Cash | None = None
    tree: Tree | None = None
    blob: bytes | None = None
    title: Annotated[str, Text()] | None = None
    body: Annotated[str, Text()] | None = None


@dataclass(frozen=True)
class Became:
    """An event that sets the whole state."""

    state: Specimen


@dataclass(frozen=True)
class Removed:
    """An event that deletes the aggregate."""


def _evolve(state: Specimen | None, event: Became | Removed) -> Any:
    return event.state if isinstance(event, Became) else DELETED


specimens = AggregateType(
    "kit.specimen",
    state=Specimen,
    events=[Became, Removed],
    evolve=_evolve,
    indexes=[["state.text"], ["state.number"], ["state.at"], ["state.tags"], ["state.lines.text"]],
)


def varying(name: str, /, **values: Any) -> dict[str, Specimen]:
    """Specimens by id, which differ in the field of this name."""
    return {id: Specimen(**{name: value}) for id, value in values.items()}


def utc(text: str) -> datetime:
    """An ISO date and time, read as UTC."""
    return datetime.fromisoformat(f"{text}Z")
