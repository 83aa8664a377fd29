"""What logs and generations ask of a driver. Every method raises only `WowError`.

The changes that each server makes atomic in its own way, and their rows as it is given them.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from msgspec import Struct
from sqlalchemy import Table

from wowquery.spi.store import AggregateKey, Checkpoint, Generation, StoredCommit, Written
from wowquery_sql.fields import Rows
from wowquery_sql.records import QueryRunner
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


class InlineWrite(Struct, gc=False):
    """An `Inline`, as rows."""

    generation_id: str
    epoch: int | None
    unkeyed: int
    batches: Sequence[Batch]


class LogWrite(Struct, gc=False):
    """A `Write`, as rows. Its text is escaped, and its positions count from the log's head."""

    model: str
    seen: int
    source: tuple[bytes | None, bytes] | None
    commits: Batch | None
    last: int
    """The position of its last commit, or 0."""
    digest: str | None
    """Not escaped. `None` if it has no commits."""
    erased: int
    """The position of its last tombstone, or 0."""
    erased_keys: Sequence[AggregateKey]
    erased_requests: Batch | None
    inline: Sequence[InlineWrite]


class Session(Protocol):
    """A transaction that changes tables. Leaving it without `commit` writes nothing."""

    async def fetch(self, sql: str, parameters: Values) -> Rows: ...

    async def commit(self, commands: Sequence[Command] = ()) -> None: ...


class Database(QueryRunner, Protocol):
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


class Writes(Protocol):
    """Each method does what the role's method of that name does. The shared tables exist."""

    async def write(self, writes: Sequence[LogWrite], holder: str) -> list[Written] | None: ...

    async def advance(
        self, generation: Generation, before: Checkpoint, after: Checkpoint, batches: Sequence[Batch]
    ) -> bool:
        """It also gives False if the generation has no checkpoint."""

    async def promote(self, staged: Generation, live: Generation) -> bool:
        """It also gives False if either has no checkpoint."""

    async def drop(self, model: str, generation_id: str) -> bool: ...

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None: ...

    async def scrub(self, model: str, erased: int) -> None: ...

    async def high_water_mark(self, models: Sequence[str]) -> int: ...

    async def probe(self, tables: Sequence[str]) -> None:
        """The tables are those of the logs that are open."""

    async def analyse(self, table: str, columns: Sequence[str]) -> None:
        """Give the planner statistics of these columns, if it uses any."""

    def after_erasures(self, model: str) -> list[Command]:
        """What makes a transaction that adds a generation wait for an erasure that would overlook it."""
