"""Changes a store from format 1 to format 2, in place.

Each step is one transaction, chosen from what the tables hold while the lock is held. So any number of
processes can share the work, and any of them can be killed. Format 1's `generations` and `logs` tables list
what is left to do. Meanwhile the format's table holds both versions: format 1 code refuses the higher one,
and this code goes by the lower.
"""

import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import sqlalchemy as sa

from wowquery_sql.fields import Rows
from wowquery_sql.statements import inline, operand
from wowquery_sql.stored.database import Command, DdlConnection
from wowquery_sql.stored.ddl import ExistingTable, inspect_table
from wowquery_sql.stored.logs import CommitTable
from wowquery_sql.stored.names import table_name
from wowquery_sql.stored.shared_tables import SharedTables, number_operand, one_generation, text_operand
from wowquery_sql.text import unescape

logger = logging.getLogger("wowquery.migration")

BATCH = 10_000
"""How many positions of a log one transaction numbers."""

_BELOW_NEW_COMMITS = 10**18
_LOWEST = -(2**62)
_TABLES = {
    "sqlite": "SELECT name FROM sqlite_master WHERE type = 'table'",
    "postgresql": "SELECT relname FROM pg_class WHERE relkind = 'r' AND pg_table_is_visible(oid)",
}


async def migrate(shared: SharedTables) -> None:
    """Take steps until the store is in format 2, along with any other process that is doing so."""
    await _take_step(shared, _Step.begin)
    await shared.ddl.ensure(shared.definition(), "heads and checkpoints")
    while await _take_step(shared, _Step.advance):
        pass


async def _take_step(shared: SharedTables, choose: Callable[["_Step"], Awaitable[Sequence[Command]]]) -> bool:
    """Run one step under the DDL lock. Returns False if the migration had already ended."""
    async with shared.database.ddl_connection() as connection:
        step = _Step(shared, connection)
        if 1 not in await step.versions():
            return False
        await connection.commit(await choose(step))
    return True


class _Step:
    """Works out the commands of one of the migration's transactions, from what the tables hold now."""

    def __init__(self, shared: SharedTables, connection: DdlConnection) -> None:
        self._shared = shared
        self._connection = connection
        self._storage = shared.storage
        self._command = shared.command
        self._server = shared.storage.dialect.sql.name
        self._logs = self._table("logs", "model", "position", "source")
        self._generations = self._table("generations", "model", "id")

    async def versions(self) -> set[int]:
        return {version for (version,) in await self._fetch(sa.select(self._shared.format))}

    async def begin(self) -> list[Command]:
        """Shut out format 1 code, and mark the migration as begun."""
        if 2 in await self.versions():
            return []
        table, generations, logs = self._shared.format, self._generations, self._logs
        commands: list[Command] = []
        if (await self._inspect(generations.name)).columns:
            # Each format 1 write starts by reading this column. Those under way are waited for.
            commands.append(self._alter(generations.name, "RENAME COLUMN mark TO migrating"))
            # A log has no row of its own until its first commit.
            empty = sa.select(generations.c.model).except_(sa.select(logs.c.model))
            commands.append(self._command(sa.insert(logs).from_select(["model"], empty)))
        if self._server == "postgresql":
            commands.append(self._alter(table.name, "ADD PRIMARY KEY (version)"))
            return [*commands, self._add_version(2)]
        commands += [self._drop(table.name), Command(self._storage.ddl(sa.schema.CreateTable(table)))]
        return [*commands, self._add_version(1), self._add_version(2)]

    async def advance(self) -> list[Command]:
        """The next piece of work. Generations are dropped first, which frees the space that the logs need."""
        if generation := await self._first(self._generations):
            return await self._drop_generation(unescape(generation[0]), generation[1])
        if log := await self._first(self._logs):
            return await self._advance_log(unescape(log[0]), log[1], log[2])
        table = self._shared.format
        return [
            *await self._drop_unlisted(),
            self._drop(self._generations.name),
            self._drop(self._logs.name),
            self._command(sa.delete(table).where(table.c.version == inline(1))),
        ]

    async def _drop_generation(self, model: str, generation_id: str) -> list[Command]:
        forget = sa.delete(self._generations).where(one_generation(self._generations))
        commands = [self._command(forget, model, generation_id)]
        # Events first: a query that reads both tables locks them in that order.
        for role in ("events", "snapshots"):
            name = table_name(self._shared.prefix, model, role, generation_id)
            commands += map(self._drop, [name, *(await self._inspect(name)).companions])
        return commands

    async def _advance_log(self, model: str, end: int, source: bytes | None) -> list[Command]:
        """The next step for one log. Meanwhile its new head says up to where commits have a sequence."""
        commits, heads = CommitTable(self._shared, model), self._shared.heads
        found = await self._inspect(commits.table.name)
        forget = self._command(sa.delete(self._logs).where(self._logs.c.model == text_operand(0)), model)
        if not found.columns:
            # The store holds only a copy of this model.
            return [forget]
        if "sequence" not in found.columns:
            return [
                self._alter(commits.table.name, "ADD COLUMN sequence BIGINT NOT NULL DEFAULT 0"),
                self._command(sa.insert(heads).values(model=text_operand(0)), model),
            ]
        own = heads.c.model == text_operand(0)
        [(done,)] = await self._fetch(sa.select(heads.c.position).where(own), model)
        logger.info("migrating the log of %s", model, extra={"progress": (done, end)})
        if done < end:
            reached = min(done + BATCH, end)
            move = sa.update(heads).where(own).values(position=number_operand(1))
            return [await self._number(commits.table, done, reached), self._command(move, model, reached)]
        columns = commits.table.c
        tombstone = sa.select(sa.func.max(columns.position)).where(columns.version == inline(0))
        erased = sa.func.coalesce(tombstone.scalar_subquery(), inline(0))
        finish = sa.update(heads).where(own).values(erased=erased, source=operand(1, sa.LargeBinary()))
        return [*self._complete(commits, found), self._command(finish, model, source), forget]

    async def _number(self, table: sa.Table, after: int, up_to: int) -> Command:
        """Give some commits their sequence: each one's time, raised as needed to keep the log's order."""
        position = table.c.position
        last = sa.select(table.c.sequence - position).where(position <= number_operand(0))
        before = await self._fetch(last.order_by(position.desc()).limit(inline(1)), after)
        floor = number_operand(2)
        timed = table.c.time * inline(1000) - position - inline(_BELOW_NEW_COMMITS)
        offset = sa.func.max(sa.case((timed > floor, timed), else_=floor)).over(order_by=position)
        within = position > number_operand(0), position <= number_operand(1)
        batch = sa.select(position, (position + offset).label("sequence")).where(*within).subquery()
        update = sa.update(table).where(*within, position == batch.c.position)
        update = update.values(sequence=batch.c.sequence)
        return self._command(update, after, up_to, before[0][0] if before else _LOWEST)

    def _complete(self, commits: CommitTable, found: ExistingTable) -> list[Command]:
        indexes = found.lacks(commits.definition.indexes)
        commands = [Command(sql) for index in indexes for sql in index.statements(self._shared.prefix)]
        if self._server == "postgresql":
            commands.append(self._alter(commits.table.name, "ALTER COLUMN sequence DROP DEFAULT"))
        return commands

    async def _drop_unlisted(self) -> list[Command]:
        """Drop the empty tables of a format 1 start that was cut short before it stored its model's name."""
        prefix = self._shared.prefix
        names = [name for (name,) in await self._connection.fetch(_TABLES[self._server], ())]
        stores = {name.removesuffix("format") for name in names if name.endswith("format")}
        commands: list[Command] = []
        for name in names:
            owners = {each for each in stores if name.startswith(each)}
            if owners == {prefix} and re.search("_[0-9a-f]{10}$", name):
                found = await self._inspect(name)
                if _is_format_1(found) and not await self._holds_rows(name):
                    commands += map(self._drop, [name, *found.companions])
        return commands

    async def _first(self, table: sa.Table) -> Sequence[Any] | None:
        if not (await self._inspect(table.name)).columns:
            return None
        rows = await self._fetch(sa.select(table).order_by(table.c.model).limit(inline(1)))
        return rows[0] if rows else None

    async def _holds_rows(self, name: str) -> bool:
        return bool(await self._connection.fetch(f"SELECT 1 FROM {self._storage.quoted(name)} LIMIT 1", ()))

    async def _inspect(self, name: str) -> ExistingTable:
        return await inspect_table(self._connection.fetch, self._storage, name)

    async def _fetch(self, query: sa.ClauseElement, *values: object) -> Rows:
        return await self._connection.fetch(*self._command(query, *values))

    def _add_version(self, version: int) -> Command:
        return self._command(sa.insert(self._shared.format).values(version=inline(version)))

    def _table(self, name: str, *columns: str) -> sa.Table:
        return sa.Table(self._shared.prefix + name, sa.MetaData(), *map(sa.Column, columns))

    def _alter(self, name: str, change: str) -> Command:
        return Command(f"ALTER TABLE {self._storage.quoted(name)} {change}")

    def _drop(self, name: str) -> Command:
        return Command(f"DROP TABLE IF EXISTS {self._storage.quoted(name)}")


def _is_format_1(found: ExistingTable) -> bool:
    columns = set(found.columns)
    is_log = "events" in columns and "sequence" not in columns
    return {"tenant_id", "aggregate_id"} <= columns and (is_log or {"document", "record"} <= columns)
