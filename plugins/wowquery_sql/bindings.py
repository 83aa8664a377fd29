"""How the compiler reaches a table's fields, whoever laid the table out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from sqlalchemy import ColumnElement, Double, FromClause, Select, cast
from sqlalchemy.types import TypeEngine

from wowquery.spi.plan import Comparison, Condition, Field, Search
from wowquery.stores.shared.encoding import Steps, unchanged

Sql: TypeAlias = ColumnElement[Any]
Query: TypeAlias = Select[*tuple[Any, ...]]
Rows: TypeAlias = Sequence[Sequence[Any]]
Test: TypeAlias = Comparison | Literal["in"]


def _as_double(value: Sql) -> Sql:
    return cast(value, Double)


@dataclass(frozen=True)
class Codec:
    """One way to hold keys in SQL, such that the server orders them as the core does. It sees no nulls."""

    type: TypeEngine[Any]
    encode: Callable[[Any], Any] = unchanged
    decode: Callable[[Any], Any] = unchanged
    as_float: Callable[[Sql], Sql] = _as_double


@dataclass(frozen=True)
class Binding:
    """An expression whose values are keys, in the form that its codec gives them."""

    sql: Sql
    codec: Codec
    nullable: bool = True
    brief: Sql | None = None
    """For text, its `text.abbreviated` form, which fits an index."""
    native: "Binding | None" = None
    """A bare column that compares and sorts as the keys do, so that its table's own indexes serve."""
    test: Callable[[Test, int], Sql | None] | None = None
    """Its own way to compare with a slot, where the plain one would be inexact or miss an index."""


class Fields(Protocol):
    """The fields of a record or of a list's element."""

    def bind(self, field: Field) -> Binding: ...

    def is_null(self, field: Field) -> Sql: ...

    def exists(self, field: Field) -> Sql: ...

    def elements(self, field: Field, *, distinct: bool = False) -> tuple[FromClause, "Fields"]:
        """A row for each element of a list, and that element's fields."""


class Relation(Fields, ABC):
    """A table of records."""

    source: FromClause
    record: Sequence[Sql]
    """What to select for `finish`."""
    key: Sequence[Field]
    tenant: Field | None = None
    """The field that leads every index."""
    row_id: Sql | None = None
    """The server's address of a row. With it, a query over all tenants can use the indexes too."""
    indexes: Sequence[Sequence[Steps]] = ()
    """The fields of each ordered index, after the tenant."""
    shown: Sequence[Sql] = ()
    """What a row must meet to be a record at all."""
    converts_keys: bool = False
    """Whether its keys are worked out from what it holds, at a cost for each use."""

    @abstractmethod
    def finish(self, rows: Rows) -> list[bytes]:
        """The JSON records of rows that begin with `record`."""

    @abstractmethod
    def search(self, search: Search) -> Sql: ...

    @abstractmethod
    def candidates(self, condition: Condition) -> Sql | None:
        """A condition that this one implies and an index of lists or maps can answer, if there is one."""

    @property
    @abstractmethod
    def snapshots(self) -> "Relation":
        """What `SnapshotMatches` joins."""
