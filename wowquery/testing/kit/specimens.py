"""A model whose state holds every kind of value in every kind of place."""

from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal
from uuid import UUID

from wowquery import DELETED, AggregateType, Epoch, Index, Text


class Colour(Enum):
    """Its values and its names are in different orders."""

    RED = "a-red"
    GREEN = "b-green"
    BLUE = "c-blue"


@dataclass(frozen=True, kw_only=True)
class Scalars:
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
class Line(Scalars):
    tags: list[str] | None = None
    parts: list[Scalars] = field(default_factory=list)
    note: Annotated[str, Text()] | None = None


@dataclass(frozen=True, kw_only=True)
class Card:
    kind: Literal["card"] = "card"
    number: int | None = None


@dataclass(frozen=True, kw_only=True)
class Cash:
    kind: Literal["cash"] = "cash"
    amount: Decimal | None = None


@dataclass(frozen=True)
class Tree:
    name: str
    parent: "Tree | None" = None
    children: "list[Tree]" = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Specimen(Scalars):
    status: Annotated[str, Index(then=["state.amount"])] = "NEW"
    inner: Scalars | None = None
    named: dict[str, Scalars] = field(default_factory=dict)
    labels: dict[str, str | None] | None = None
    lines: list[Line] | None = None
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
    state: Specimen


@dataclass(frozen=True)
class Removed: ...


def _evolve(state: Specimen | None, event: Became | Removed) -> Any:
    return event.state if isinstance(event, Became) else DELETED


specimens = AggregateType(
    "kit.specimen",
    state=Specimen,
    events=[Became, Removed],
    evolve=_evolve,
    indexes=[["state.text"], ["state.number"], ["state.at"], ["state.tags"], ["state.lines.text"]],
)


def each(name: str, /, **values: Any) -> dict[str, Specimen]:
    """Specimens by id that differ in one field."""
    return {id: Specimen(**{name: value}) for id, value in values.items()}


def utc(text: str) -> datetime:
    return datetime.fromisoformat(f"{text}Z")
