"""What the compiler needs to know of a table: the SQL that gives each field, and how values are encoded.

`Relation` is implemented for our own tables in `stored.relation`, and for datasets in `datasets`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from sqlalchemy import ColumnElement, Double, FromClause, Select, cast
from sqlalchemy.types import TypeEngine

from wowquery.spi.plan import Comparison, Condition, Field, Search
from wowquery.stores.shared.keys import Steps, unchanged
from wowquery.stores.shared.references import SemiJoin

Sql: TypeAlias = ColumnElement[Any]
SelectSql: TypeAlias = Select[*tuple[Any, ...]]
Rows: TypeAlias = Sequence[Sequence[Any]]
ComparisonOrIn: TypeAlias = Comparison | Literal["in"]


def _as_double(value: Sql) -> Sql:
    return cast(value, Double)


@dataclass(frozen=True)
class SqlCodec:
    """Converts keys to and from one SQL type, so that the server orders them as the core does.

    `encode` and `decode` are never given a null. `as_float` gives the SQL that reads such a value as a float.
    """

    type: TypeEngine[Any]
    encode: Callable[[Any], Any] = unchanged
    decode: Callable[[Any], Any] = unchanged
    as_float: Callable[[Sql], Sql] = _as_double


@dataclass(frozen=True)
class TypedSql:
    """An SQL expression that gives a field's key or a computed value, with the codec of its values."""

    sql: Sql
    codec: SqlCodec
    nullable: bool = True
    prefix_key: Sql | None = None
    """For text that may be too long for an index, its indexed short form: see `text.to_prefix_key`."""
    native: "TypedSql | None" = None
    """The unconverted column, if it compares and sorts as the keys do. The table's own indexes serve it."""
    custom_test: Callable[[ComparisonOrIn, int], Sql | None] | None = None
    """Builds a comparison with a slot, where the usual one would be inexact or miss an index.

    It returns `None` to ask for the usual one.
    """


class SqlFields(Protocol):
    """Gives the SQL for the fields of a record, or of an element of one of its lists."""

    def resolve(self, field: Field) -> TypedSql:
        """The SQL that gives a scalar field's key."""

    def is_null(self, field: Field) -> Sql:
        """The SQL test that the field is null or absent."""

    def exists(self, field: Field) -> Sql:
        """The SQL test that the field is present, even if it is null."""

    def elements(self, field: Field, *, distinct: bool = False) -> tuple[FromClause, "SqlFields"]:
        """A table with a row for each element of a list field, and the fields of that element."""


class Relation(SqlFields, ABC):
    """A table of records as the compiler sees it: its fields, its key and its indexes."""

    source: FromClause
    """What the statement's FROM names."""
    record_columns: Sequence[Sql]
    """The columns from which `to_records` makes a record."""
    key: Sequence[Field]
    """The fields that identify a record."""
    tenant: Field | None = None
    """The field that leads every index."""
    row_id: Sql | None = None
    """The server's address of a row. With it, a query over all tenants can use the indexes too."""
    indexes: Sequence[Sequence[Steps]] = ()
    """The fields of each ordered index, after the tenant."""
    visible_where: Sequence[Sql] = ()
    """Terms that are added to every WHERE. A row that fails them is never shown."""
    converts_keys: bool = False
    """Whether keys are computed from the columns, at a cost for each use, rather than stored."""

    def is_indexed(self, field: Field) -> bool:
        """Whether an ordered index holds the field."""
        return any(field.steps in index for index in self.indexes)

    def semi_join(self, node: SemiJoin) -> Sql:
        """The SQL test for a condition on the other side of a reference, if the relation can join."""
        raise NotImplementedError

    @abstractmethod
    def to_records(self, rows: Rows) -> list[bytes]:
        """Turn rows that begin with `record_columns` into JSON records."""

    @abstractmethod
    def search(self, search: Search) -> Sql:
        """The SQL test for a full-text search."""

    @abstractmethod
    def candidates(self, condition: Condition) -> Sql | None:
        """A looser form of the condition that an index of list or map values can answer, if there is one."""

    @property
    @abstractmethod
    def snapshots(self) -> "Relation":
        """The relation that a `SnapshotMatches` condition joins to this one."""
