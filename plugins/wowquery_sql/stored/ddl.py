"""Creates tables and indexes, or only checks that they exist, as the setting `wow.ddl` says.

It also closes the tables to the roles through which a host such as Supabase serves them publicly.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import sqlalchemy as sa

from wowquery import StorageFailed
from wowquery.spi.store import StoreContext
from wowquery_sql.fields import Rows
from wowquery_sql.statements import Values
from wowquery_sql.stored.database import Command, SqlDatabase, TableUsage
from wowquery_sql.stored.storage import IndexDefinition, SqlStorage

Fetch: TypeAlias = Callable[[str, Values], Awaitable[Rows]]

logger = logging.getLogger("wowquery.ddl")

NOTICE_AFTER = 5.0
_NOTICE_EVERY = 60.0
_REMEDY = 'and ddl is "validate": run `wowquery migrate`, as a user who may create it'


@dataclass(frozen=True)
class TableDefinition:
    """A table to create, with the indexes, first rows and other tables that are created in one go with it."""

    table: sa.Table
    indexes: Sequence[IndexDefinition] = ()
    initial_commands: Sequence[Command] = ()
    """Run once, in the transaction that creates the table."""
    other_tables: Sequence[sa.Table] = ()

    @property
    def tables(self) -> list[sa.Table]:
        return [self.table, *self.other_tables]


@dataclass(frozen=True)
class ExistingTable:
    """The names of what the server has of a table. A table that is missing has no columns."""

    columns: Sequence[str]
    indexes: Sequence[str]
    invalid: Sequence[str]
    """Indexes whose build was cut short."""
    companions: Sequence[str]
    """Tables that serve as its indexes."""

    def has(self, index: IndexDefinition) -> bool:
        return any(name.endswith(index.digest) for name in self.indexes)

    def lacks(self, indexes: Sequence[IndexDefinition]) -> list[IndexDefinition]:
        """Those of the indexes that the table does not have, each once."""
        return list({index.digest: index for index in indexes if not self.has(index)}.values())


def parse_catalog(catalog: Rows) -> ExistingTable:
    """Read the rows of `SqlStorage.catalog_query`."""
    names = defaultdict(list)
    for kind, name in catalog:
        names[kind].append(name)
    return ExistingTable(names["column"], names["index"], names["invalid"], names["companion"])


async def inspect_table(
    fetch: Fetch, storage: SqlStorage, table: str, *, companions: bool = True
) -> ExistingTable:
    """Ask the server's catalog for a table's columns, indexes and companion tables."""
    return parse_catalog(await fetch(storage.catalog_query(companions=companions), [table]))


class DdlRunner:
    """Creates (`auto`), checks (`validate`) or trusts (`none`) one store's tables and indexes."""

    def __init__(self, database: SqlDatabase, storage: SqlStorage, context: StoreContext) -> None:
        self._database = database
        self._storage = storage
        self._context = context

    async def find(self, table: sa.Table, indexes: Sequence[IndexDefinition] = ()) -> ExistingTable:
        """What the server has of a table. Companion tables are sought only if an index has one."""
        read, companions = partial(self._database.read, urgent=True), any(it.in_companion for it in indexes)
        return await inspect_table(read, self._storage, table.name, companions=companions)

    async def ensure(self, definition: TableDefinition, purpose: str, *, revoke: bool = True) -> bool:
        """Create or check a table and its indexes. `purpose` describes it in errors.

        Returns whether it had to be created. If so, its `initial_commands` have run, here or in another
        process.
        """
        found, mode = await self.find(definition.table, definition.indexes), self._context.ddl
        if created := mode == "auto" and not found.columns:
            with self._logging_delays(f"creating {definition.table.name}"):
                await self._database.run_ddl(self._creation(definition), unless_exists=definition.table.name)
            found = await self.find(definition.table, definition.indexes)
        if mode != "none":
            self._check(definition.table, found, purpose)
            for table in definition.other_tables:
                self._check(table, await self.find(table), purpose)
        if revoke:
            await self.revoke_public_grants([table.name for table in definition.tables])
        await self.add_indexes(definition.table, found.lacks(definition.indexes), purpose, "live")
        return created

    async def add_indexes(
        self, table: sa.Table, lacking: Sequence[IndexDefinition], purpose: str, usage: TableUsage
    ) -> None:
        """Create the indexes that a table lacks, or under `validate` raise an error that names one."""
        if lacking and self._context.ddl == "validate":
            raise StorageFailed(
                f"{self._about(table, purpose)} lacks the index on {lacking[0].description}, {_REMEDY}"
            )
        if lacking and self._context.ddl == "auto":
            with self._logging_delays(f"adding an index to {table.name}"):
                await self._database.add_indexes(table.name, lacking, usage)

    async def revoke_public_grants(self, tables: Collection[str]) -> None:
        """Close the tables to the roles of a host's public API, or refuse to use them."""
        query, names = self._storage.public_grants_query, [list(tables)]
        if query is None or not await self._database.read(query, names):
            return
        if self._context.ddl == "auto":
            with self._logging_delays("revoking grants"):
                await self._database.run_ddl(
                    [Command(sql) for sql in self._storage.revoke_statements(tables)]
                )
        if remedies := await self._database.read(query, names):
            raise StorageFailed(
                f"wow.stores.{self._context.name}: the roles anon or authenticated, which Supabase serves, "
                'have rights to its tables: as their owner, start once with wow.ddl = "auto", or run '
                + "; ".join(sorted(sql for (sql,) in remedies))
            )

    @contextmanager
    def _logging_delays(self, work: str) -> Iterator[None]:
        """Log warnings for as long as the work goes on, since it may rightly take hours."""

        later = asyncio.get_running_loop().call_later
        timer: asyncio.TimerHandle

        def notice() -> None:
            nonlocal timer
            logger.warning(
                "wow.stores.%s is still %s. It may be waiting for another process that changes tables, or "
                "for a transaction that was left open: look at the database's activity",
                self._context.name,
                work,
            )
            timer = later(_NOTICE_EVERY, notice)

        timer = later(NOTICE_AFTER, notice)
        try:
            yield
        finally:
            timer.cancel()

    def _about(self, table: sa.Table, purpose: str) -> str:
        return f"wow.stores.{self._context.name}: the table {table.name}, for {purpose},"

    def _check(self, table: sa.Table, found: ExistingTable, purpose: str) -> None:
        if not found.columns and self._context.ddl == "validate":
            raise StorageFailed(f"{self._about(table, purpose)} is missing, {_REMEDY}")
        if lost := [each.name for each in table.c if not each.system and each.name not in found.columns]:
            raise StorageFailed(
                f"{self._about(table, purpose)} lacks the columns {', '.join(lost)}: it was altered, or "
                f"belongs to something else. Restore it, or set wow.stores.{self._context.name}.prefix"
            )

    def _creation(self, definition: TableDefinition) -> list[Command]:
        storage, prefix = self._storage, self._context.properties.prefix
        tables = [storage.ddl(sa.schema.CreateTable(it, if_not_exists=True)) for it in definition.tables]
        indexes = [sql for index in definition.indexes for sql in index.statements(prefix)]
        revokes = storage.revoke_statements([table.name for table in definition.tables])
        return [
            *map(Command, [*tables, *indexes]),
            *definition.initial_commands,
            *map(Command, revokes),
        ]
