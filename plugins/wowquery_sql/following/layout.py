"""What a database's catalog says of an application's table, and the protocol of that database."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import sqlalchemy as sa

from wowquery.spi.source import Counter, GapLookup
from wowquery_sql.statements import Values

ColumnKind: TypeAlias = Literal["number", "boolean", "time", "date", "uuid", "other"]


class Column(NamedTuple):
    """One column of the table."""

    name: str
    type: str
    """Its type, as the database names it."""
    kind: ColumnKind
    is_always_number: bool
    """Whether the database keeps null and text out of it."""
    is_generated: bool
    """Whether the database numbers the rows in it."""


@dataclass(frozen=True)
class TableLayout:
    """A table's columns and unique keys."""

    name: str
    """The table's name, as SQL writes it."""
    relation: str
    """`table`, or what it is instead, such as `view`."""
    columns: Sequence[Column]
    keys: Sequence[frozenset[str]]
    """The columns of each unique index that covers all the rows."""
    ignores_case: bool = False
    has_rowid: bool = False

    @cached_property
    def flags(self) -> frozenset[str]:
        """The names of its boolean columns."""
        return frozenset(it.name for it in self.columns if it.kind == "boolean")

    def column(self, name: str) -> Column | None:
        """The column that a name means in a statement, if there is one."""
        form = str.lower if self.ignores_case else str
        return next((it for it in self.columns if form(it.name) == form(name)), None)

    def is_unique(self, column: Column) -> bool:
        """Whether the database keeps a column's values apart.

        A key may also have flags, as PostgreSQL demands of a table that is partitioned by one.
        """
        return column.is_generated or any(key - self.flags == {column.name} for key in self.keys)


class SourceDatabase(Protocol):
    """The database that holds the table: SQLite or PostgreSQL.

    It raises `StorageUnavailable` if it cannot be reached, and `ModelError` if the table does not fit.
    """

    @property
    def dialect(self) -> sa.Dialect: ...

    @property
    def gaps(self) -> GapLookup: ...

    @property
    def counter(self) -> Counter: ...

    async def fetch(self, sql: str, parameters: Values) -> Sequence[Any]:
        """Run a query. Each row is a sequence of values, whose `keys()` are their names."""

    async def layout(self) -> TableLayout:
        """Read the table's layout from the catalog."""

    def numbering(self, layout: TableLayout, name: str) -> str:
        """The SQL that gives the table a new column of this name, which numbers its rows."""

    async def aclose(self) -> None: ...
