"""The tables that all models share: the format's version, logs' heads and generations' checkpoints."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from wowquery.spi import Changes, Checkpoint, Generation, Head, StorageFailed, StoreContext
from wowquery_sql.bindings import Sql
from wowquery_sql.statements import Prepared, inline, operand
from wowquery_sql.stored.database import Batch, Command, Database, Insert
from wowquery_sql.stored.ddl import Blueprint, Ddl
from wowquery_sql.stored.names import ROLES, table_name
from wowquery_sql.stored.storage import Storage
from wowquery_sql.text import TEXT, escape, unescape

FORMAT = 1


def text_operand(slot: int) -> Sql:
    return operand(slot, TEXT.type, escape)


def number_operand(slot: int) -> Sql:
    return operand(slot, sa.BigInteger())


def checkpoint_from(row: Sequence[Any]) -> Checkpoint:
    """From a row that starts with `Registry.checkpoint_columns`."""
    return Checkpoint(row[0], unescape(row[1]), row[2], row[3], row[4] and unescape(row[4]))


class Registry:
    def __init__(self, database: Database, storage: Storage, context: StoreContext) -> None:
        self.database = database
        self.storage = storage
        self.ddl = Ddl(database, storage, context)
        self.prefix = context.properties.prefix
        self._store = context.name
        self._ready = False
        self._format, self.logs, self.generations = _tables(self.prefix)
        columns = self.generations.c
        self.checkpoint_columns = [
            columns.position,
            columns.mark,
            columns.epoch,
            columns.unkeyed,
            columns.error,
        ]
        self.one_generation = sa.and_(columns.model == text_operand(0), columns.id == text_operand(1))
        self._head = Insert(self.logs, ["model", "position", "source"], ["model"])
        self._checkpoint = Insert(
            self.generations, ["model", "id", "position", "mark", "unkeyed"], ["model", "id"]
        )

    def prepare(self, statement: sa.ClauseElement) -> Prepared:
        return Prepared(statement, self.storage.dialect.sql)

    def look_up(self, statement: sa.ClauseElement, *values: object) -> Command:
        """For a read of one row by its key."""
        sql, parameters = self.command(statement, *values)
        return Command(self.storage.dialect.walk + sql, parameters)

    def command(self, statement: sa.ClauseElement, *values: object) -> Command:
        """For a statement that is rarely run."""
        prepared = self.prepare(statement)
        return Command(prepared.sql, prepared.parameters(values))

    async def check_format(self) -> None:
        if "version" not in (await self.ddl.find(self._format)).columns:
            return
        [(found,)] = await self.database.fetch(
            *self.command(sa.select(sa.func.max(self._format.c.version))), True
        )
        if found is not None and found > FORMAT:
            raise StorageFailed(
                f"wow.stores.{self._store} holds stored format {found}, which is newer than this wowquery's "
                f"format {FORMAT}: upgrade wowquery"
            )

    async def ensure(self) -> None:
        """Not done on opening, since a store that only serves datasets is never written."""
        if not self._ready:
            version = self.command(sa.insert(self._format).values(version=inline(FORMAT)))
            await self.ddl.protect(await self._all_tables())
            await self.ddl.ensure(Blueprint(self._format, contents=[version]), "the format's version")
            await self.ddl.ensure(Blueprint(self.logs), "the logs' heads")
            await self.ddl.ensure(Blueprint(self.generations), "the checkpoints")
            self._ready = True

    async def _all_tables(self) -> set[str]:
        """Those of every model and generation, whether or not this process knows it."""
        tables = {self._format.name, self.logs.name, self.generations.name}
        for each in self.logs, self.generations:
            if set(each.c.keys()) <= set((await self.ddl.find(each)).columns):
                query = self.command(sa.select(each.c.model, each.c.get("id", sa.null())))
                for model, id_ in await self.database.fetch(*query, True):
                    tables.add(table_name(self.prefix, unescape(model), "commits"))
                    tables.update(
                        table_name(self.prefix, unescape(model), role, id_) for role in ROLES if id_
                    )
        return tables

    def head_batch(self, model: str, head: Head) -> Batch:
        return Batch(self._head, [[escape(model)], [head.position], [head.source]])

    def checkpoint_batch(self, generation: Generation, before: Checkpoint, changes: Changes) -> Batch:
        row = escape(generation.model), generation.id, changes.position, escape(changes.mark)
        return Batch(self._checkpoint, [[value] for value in (*row, before.unkeyed + changes.unkeyed)])

    def dropped(self, generation: Generation) -> StorageFailed:
        return StorageFailed(
            f"generation {generation.id} of {generation.model} was dropped from wow.stores.{self._store}: "
            "restart this process to build it again"
        )


def _tables(prefix: str) -> tuple[sa.Table, sa.Table, sa.Table]:
    def counter(name: str) -> sa.Column[int]:
        return sa.Column(name, sa.BigInteger, nullable=False, server_default=inline(0))

    metadata = sa.MetaData()
    return (
        sa.Table(f"{prefix}format", metadata, sa.Column("version", sa.BigInteger, nullable=False)),
        sa.Table(
            f"{prefix}logs",
            metadata,
            sa.Column("model", sa.Text, primary_key=True),
            counter("position"),
            sa.Column("source", sa.LargeBinary),
        ),
        sa.Table(
            f"{prefix}generations",
            metadata,
            sa.Column("model", sa.Text, primary_key=True),
            sa.Column("id", sa.Text, primary_key=True),
            *map(counter, ["position", "epoch", "unkeyed"]),
            sa.Column("mark", sa.Text, nullable=False, server_default=""),
            sa.Column("error", sa.Text),
            sa.Column("used", sa.Double, nullable=False, server_default=inline(0)),
            sa.Column("holder", sa.Text),
            sa.Column("held_until", sa.Double),
        ),
    )
