"""The I/O that each server implements for `stored`, and the values that are passed to it.

`SqlDatabase` runs statements. `SqlWrites` makes the changes that each server has to make atomic in its own
way. Every method raises only `WowError`.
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
from wowquery_sql.stored.storage import IndexDefinition

TableUsage: TypeAlias = Literal["building", "small", "live"]
"""How a table is in use. No append writes to one that is being built, and a small one is soon indexed."""


class Command(NamedTuple):
    """A statement's SQL and its parameters, ready to run."""

    sql: str
    parameters: Values = ()


@dataclass(frozen=True, eq=False)
class Insert:
    """Describes an INSERT into one table, for any number of rows.

    With a `key` it is an upsert: a row replaces the one that has its key, or is dropped if not `replaces`.
    """

    table: Table
    columns: Sequence[str]
    key: Sequence[str] = ()
    replaces: bool = True
    position: str | None = None
    """The column whose values count from the log's head, so that the write has to add the head's position."""
    sequence: str | None = None
    """The column that the write fills with its sequence. If it is one of `columns`, only where that is 0."""
    replaces_sets: bool = False
    """Whether its rows are a tenant, an id and a member of that aggregate's set, and replace the whole set.
    An empty set is given as a null member, which is not stored."""

    @property
    def keeps_sequences(self) -> bool:
        """Whether rows may come with a sequence of their own."""
        return self.sequence in self.columns

    @property
    def targets(self) -> Sequence[str]:
        """The names of all the columns that are written."""
        return [*self.columns, self.sequence] if self.sequence and not self.keeps_sequences else self.columns

    def clauses(self, quote: Callable[[str], str], rows: str) -> str:
        """The SQL after the table's name: the columns, then `rows`, then any ON CONFLICT clause."""
        sql = f"({', '.join(map(quote, self.targets))}) {rows}"
        if not self.key:
            return sql
        others = (quote(name) for name in self.columns if name not in self.key)
        update = "UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in others)
        key = ", ".join(map(quote, self.key))
        return f"{sql} ON CONFLICT ({key}) DO {update if self.replaces else 'NOTHING'}"


class InsertBatch(NamedTuple):
    """Rows to insert into one table, held by column."""

    insert: Insert
    columns: Sequence[Sequence[Any]]
    """The values of each column, for one row or more."""


class InlineWrite(Struct, gc=False):
    """An `Inline` encoded as rows: the changes to one generation that are stored along with their commits."""

    generation_id: str
    epoch: int | None
    unkeyed: int
    batches: Sequence[InsertBatch]
    takes: Sequence[str]
    """Digests in its batch of claims."""

    @property
    def claims(self) -> InsertBatch | None:
        """The one of its batches that replaces aggregates' claims."""
        return next((batch for batch in self.batches if batch.insert.replaces_sets), None)


class LogWrite(Struct, gc=False):
    """A `Write` to one log, encoded as rows.

    Its text is escaped, and its positions count from the log's head.
    """

    model: str
    seen: int
    source: tuple[bytes | None, bytes] | None
    commits: InsertBatch | None
    last: int
    """The position of its last commit, or 0."""
    digest: str | None
    """The digest of its last commit, not escaped, or `None` if it has no commits."""
    erased: int
    """The position of its last tombstone, or 0."""
    erased_keys: Sequence[AggregateKey]
    erased_requests: InsertBatch | None
    inline: Sequence[InlineWrite]
    guards: InsertBatch | None
    """The tenants and ids of its guards, as columns of the table of commits. They are not inserted."""
    exact: bool
    kept_sequence: int
    """The highest sequence that one of its commits keeps, or 0 if none is above that."""


class DdlConnection(Protocol):
    """A connection in a transaction that changes tables. Leaving it without `commit` writes nothing."""

    async def fetch(self, sql: str, parameters: Values) -> Rows: ...

    async def commit(self, commands: Sequence[Command] = ()) -> None:
        """Run the commands, and commit."""


class SqlDatabase(QueryRunner, Protocol):
    """A store's connections to its server.

    `read` and `execute` end within the write timeout. The other methods take as long as they need.
    """

    @property
    def schema(self) -> str | None:
        """The schema that statements must qualify their tables with, if any. It is known after `open`."""

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    async def read(self, sql: str, parameters: Values, *, fresh: bool = True, urgent: bool = False) -> Rows:
        """Run one of the store's own reads, as against a caller's query.

        Unless `fresh`, a replica may answer. An `urgent` read looks rows up by their keys, and waits behind
        no query.
        """

    async def execute(self, sql: str, parameters: Values) -> Rows:
        """Run one statement that changes a few rows, in a transaction of its own."""

    async def run_ddl(self, commands: Sequence[Command], unless_exists: str | None = None) -> None:
        """Run the commands in one transaction under the DDL lock, unless the table `unless_exists` exists."""

    async def add_indexes(self, table: str, indexes: Sequence[IndexDefinition], usage: TableUsage) -> None:
        """Create those of the indexes that no other process creates first, each in its own transaction."""

    def ddl_connection(self) -> AbstractAsyncContextManager[DdlConnection]:
        """Take the DDL lock, which keeps out `run_ddl` and other such connections in every process."""


class SqlWrites(Protocol):
    """The changes to logs and generations that each server makes atomic in its own way.

    A method with the name of one of `Logs`, `Views` or `View` does what that one does. The shared tables
    exist before any is called.
    """

    async def write(self, writes: Sequence[LogWrite], holder: str) -> list[Written] | None: ...

    async def advance(
        self, generation: Generation, before: Checkpoint, after: Checkpoint, batches: Sequence[InsertBatch]
    ) -> bool:
        """As `View.advance`, but it gives False if the generation has no checkpoint."""

    async def promote(self, staged: Generation, live: Generation) -> bool:
        """As `Views.promote`, but it gives False if either generation has no checkpoint."""

    async def drop(self, model: str, generation_id: str) -> bool: ...

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None: ...

    async def scrub(self, model: str, erased: int) -> None: ...

    async def high_water_mark(self, models: Sequence[str]) -> int: ...

    async def probe(self, tables: Sequence[str]) -> None:
        """As `Logs.probe`, given the names of the tables of the logs that are open."""

    async def analyse(self, table: str, columns: Sequence[str]) -> None:
        """Give the planner statistics of these columns, if it uses any."""

    def wait_for_erasures_commands(self, model: str) -> list[Command]:
        """Commands that make adding a generation wait for an erasure that would miss it."""
