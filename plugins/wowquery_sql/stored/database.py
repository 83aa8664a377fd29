"""What logs and generations ask of a driver. Every method raises only `WowError`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from sqlalchemy import Table

from wowquery_sql.bindings import Rows
from wowquery_sql.records import Reader
from wowquery_sql.statements import Values
from wowquery_sql.stored.storage import IndexPlan

Usage: TypeAlias = Literal["building", "small", "live"]
"""Of a table. No append writes to one that is being built, and a small one is indexed in a moment."""


class Command(NamedTuple):
    sql: str
    parameters: Values = ()


@dataclass(frozen=True, eq=False)
class Insert:
    """Adds rows to a table. With a `key`, a row replaces the one that has its key, or gives way to it."""

    table: Table
    columns: Sequence[str]
    key: Sequence[str] = ()
    replaces: bool = True
    position: str | None = None
    """The one of the columns to which a write adds its log's position."""
    sequence: str | None = None
    """A further column, for the write's sequence."""

    @property
    def targets(self) -> Sequence[str]:
        return [*self.columns, self.sequence] if self.sequence else self.columns

    def clauses(self, quote: Callable[[str], str], rows: str) -> str:
        """What follows the table's name, around the SQL that gives the rows."""
        sql = f"({', '.join(map(quote, self.targets))}) {rows}"
        if not self.key:
            return sql
        others = (quote(name) for name in self.columns if name not in self.key)
        update = "UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in others)
        key = ", ".join(map(quote, self.key))
        return f"{sql} ON CONFLICT ({key}) DO {update if self.replaces else 'NOTHING'}"


class Batch(NamedTuple):
    insert: Insert
    columns: Sequence[Sequence[Any]]
    """The values of each column, for one row or more."""


class Session(Protocol):
    """A transaction that changes tables. Leaving it without `commit` writes nothing."""

    async def fetch(self, sql: str, parameters: Values) -> Rows: ...

    async def commit(self, commands: Sequence[Command] = ()) -> None: ...


class Database(Reader, Protocol):
    """`read` and `execute` end within the write timeout. The other methods take as long as they need."""

    @property
    def schema(self) -> str | None:
        """What statements must qualify their tables with, if anything. It is known once it is open."""

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    async def read(self, sql: str, parameters: Values, *, fresh: bool = True, urgent: bool = False) -> Rows:
        """An `urgent` read looks rows up by their keys, and waits behind no query."""

    async def execute(self, sql: str, parameters: Values) -> Rows:
        """One statement that changes a few rows, in a transaction of its own."""

    async def define(self, commands: Sequence[Command], unless_exists: str | None = None) -> None:
        """Run them in one transaction, apart from all other such calls, unless that table exists."""

    async def add_indexes(self, table: str, plans: Sequence[IndexPlan], usage: Usage) -> None:
        """Those that no other process adds first, each in a transaction of its own."""

    def session(self) -> AbstractAsyncContextManager[Session]:
        """It excludes other sessions and `define`, in every process."""
