"""What logs and generations ask of a driver. Every method raises only `WowError`."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from sqlalchemy import Table

from wowquery_sql.bindings import Rows
from wowquery_sql.records import Reader
from wowquery_sql.statements import Values


class Command(NamedTuple):
    sql: str
    parameters: Values = ()


@dataclass(frozen=True, eq=False)
class Insert:
    """Adds rows to a table. With a `key`, a row replaces those columns of the one that has its key."""

    table: Table
    columns: Sequence[str]
    key: Sequence[str] = ()


class Batch(NamedTuple):
    insert: Insert
    columns: Sequence[Sequence[Any]]
    """The values of each column, for one row or more."""


class Session(Protocol):
    """A write transaction. Leaving it without `commit` writes nothing."""

    async def fetch(self, sql: str, parameters: Values) -> Rows: ...

    async def commit(
        self, commands: Sequence[Command] = (), batches: Sequence[Batch] = (), *, erases: bool = False
    ) -> None:
        """Run the commands, then the batches. If it `erases`, nothing removed should stay on the disk."""


class Database(Reader, Protocol):
    async def open(self) -> None: ...

    async def close(self) -> None: ...

    def session(
        self, lock: str | None = None, *, append: bool = False
    ) -> AbstractAsyncContextManager[Session]:
        """Sessions that name one lock exclude each other, in every process."""

    def index_session(self, table: str) -> AbstractAsyncContextManager[Session]:
        """One at a time, for adding indexes to a table that is in use. It need not be atomic."""
