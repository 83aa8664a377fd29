"""How the compiler reaches a table's fields, whoever laid the table out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from sqlalchemy import ColumnElement, Double, FromClause, Select, cast
from sqlalchemy.types import TypeEngine

from wowquery.spi.plan import Comparison, Condition, Field, Search
from wowquery.stores.shared.keys import Steps, unchanged

Sql: TypeAlias = ColumnElement[Any]
SelectSql: TypeAlias = Select[*tuple[Any, ...]]
Rows: TypeAlias = Sequence[Sequence[Any]]
ComparisonOrIn: TypeAlias = Comparison | Literal["in"]


def _as_double(value: Sql) -> Sql:
    return cast(value, Double)


@dataclass(frozen=True)
class SqlCodec:
    """One way to hold keys in SQL, such that the server orders them as the core does. It sees no nulls."""

    type: TypeEngine[Any]
    encode: Callable[[Any], Any] = unchanged
    decode: Callable[[Any], Any] = unchanged
    as_float: Callable[[Sql], Sql] = _as_double


@dataclass(frozen=True)
class TypedSql:
    """An expression whose values are keys, in the form that its codec gives them."""

    sql: Sql
    codec: SqlCodec
    nullable: bool = True
    brief: Sql | None = None
    """For text, its `text.abbreviated` form, which fits an index."""
    native: "TypedSql | None" = None
    """A bare column that compares and sorts as the keys do, so that its table's own indexes serve."""
    custom_test: Callable[[ComparisonOrIn, int], Sql | None] | None = None
    """Its own way to compare with a slot, where the plain one would be inexact or miss an index."""


class SqlFields(Protocol):
    """The fields of a record or of a list's element."""

    def resolve(self, field: Field) -> TypedSql: ...

    def is_null(self, field: Field) -> Sql: ...

    def exists(self, field: Field) -> Sql: ...

    def elements(self, field: Field, *, distinct: bool = False) -> tuple[FromClause, "SqlFields"]:
        """A row for each element of a list, and that element's fields."""


class Relation(SqlFields, ABC):
    """A table of records."""

    source: FromClause
    record_columns: Sequence[Sql]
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
    def to_records(self, rows: Rows) -> list[bytes]:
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
