"""What the nodes of the query tree share.

A node's fields are the members of its JSON form, in snake case, and their annotations say what the parser
accepts. A field named `op`, `type` or `kind` tells the nodes of a union apart.
"""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal, NewType, TypeAlias, TypeVar
from uuid import UUID

from msgspec import Meta, Struct

from wowquery.errors import MalformedQuery

T = TypeVar("T")

Number: TypeAlias = int | float | Decimal
Operand: TypeAlias = str | bool | int | float | Decimal | datetime | date | time | timedelta | UUID | Enum
"""JSON text gives only `str`, `bool`, `int` and `Decimal`. Numbers are finite."""
Id: TypeAlias = str | int | UUID
Name: TypeAlias = Annotated[str, Meta(min_length=1)]
Positive: TypeAlias = Annotated[int, Meta(ge=1)]
NonEmpty: TypeAlias = Annotated[tuple[T, ...], Meta(min_length=1)]
ZoneName = NewType("ZoneName", str)
"""A name that `zones.zone` knows."""
Comparator: TypeAlias = Literal["eq", "ne", "gt", "gte", "lt", "lte"]
Direction: TypeAlias = Literal["asc", "desc"]

UTC_NAME = ZoneName("UTC")
MAX_DEPTH = 32
"""How deeply the nodes of a query may nest."""


class QueryNode(Struct, frozen=True, rename="camel"): ...


class Sort(QueryNode, frozen=True):
    field: Name
    direction: Direction = "asc"


class Misuse(MalformedQuery, TypeError):
    """Python code used a filter or a field in a way that would lose a condition."""
