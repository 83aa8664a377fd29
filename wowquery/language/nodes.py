"""The base class of the query tree's nodes, and the types that their members share.

A node's fields are the members of its JSON form, in snake case, and their annotations say what the parser
accepts. A field named `op`, `type` or `kind` is its *tag*, which tells the nodes of a union apart. A node's
class name is also the name of its schema in the OpenAPI document.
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
"""A value that a field is compared with. JSON text gives only `str`, `bool`, `int` and `Decimal`. Numbers are
finite."""
Id: TypeAlias = str | int | UUID
Name: TypeAlias = Annotated[str, Meta(min_length=1)]
"""A field's path, or an alias."""
Positive: TypeAlias = Annotated[int, Meta(ge=1)]
NonEmpty: TypeAlias = Annotated[tuple[T, ...], Meta(min_length=1)]
ZoneName = NewType("ZoneName", str)
"""An IANA time zone name, or an offset such as `+05:30`."""
Comparator: TypeAlias = Literal["eq", "ne", "gt", "gte", "lt", "lte"]
Direction: TypeAlias = Literal["asc", "desc"]

UTC_NAME = ZoneName("UTC")
MAX_DEPTH = 32
"""How deeply the nodes of a query may nest."""


class QueryNode(Struct, frozen=True, rename="camel"):
    """An immutable part of a query. In JSON its members are in camel case."""


class Sort(QueryNode, frozen=True):
    """One term of a sort: a field's path, or an alias in an aggregate query, and a direction.

    Build one with `F.state.total.asc()` or `.desc()`. Nulls come first ascending and last descending.
    """

    field: Name
    direction: Direction = "asc"


class Misuse(MalformedQuery, TypeError):
    """Raised when Python code uses `F` in a way that would silently lose a condition, such as `a and b`."""
