"""Creates, updates or checks tables, as `wow.ddl` says."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import sqlalchemy as sa

from wowquery.spi import StorageFailed, StoreContext
from wowquery_sql.bindings import Rows
from wowquery_sql.statements import Values
from wowquery_sql.stored.database import Command, Database
from wowquery_sql.stored.names import index_name
from wowquery_sql.stored.storage import Build, Storage

Fetch: TypeAlias = Callable[[str, Values], Awaitable[Rows]]

logger = logging.getLogger("wowquery.ddl")

NOTICE_AFTER = 5.0
_NOTICE_EVERY = 60.0


@dataclass(frozen=True)
class IndexPlan:
    definition: str
    """A digest of what it holds. An index whose name ends with it is this one."""
    about: str
    build: Build


@dataclass(frozen=True)
class Blueprint:
    table: sa.Table
    indexes: Sequence[IndexPlan] = ()
    contents: Sequence[Command] = ()
    """Run when the table is created."""


@dataclass(frozen=True)
class Found:
    """What the server has of a table. One that is missing has no columns."""

    columns: Sequence[str]
    indexes: Sequence[str]
    invalid: Sequence[str]
    companions: Sequence[str]

    def has(self, plan: IndexPlan) -> bool:
        return any(name.endswith(plan.definition) for name in self.indexes)

    def lacks(self, blueprint: Blueprint) -> list[IndexPlan]:
        return list({plan.definition: plan for plan in blueprint.indexes if not self.has(plan)}.values())


async def inspect(fetch: Fetch, storage: Storage, table: str) -> Found:
    names = defaultdict(list)
    for kind, name in await fetch(storage.catalog, [table]):
        names[kind].append(name)
    return Found(names["column"], names["index"], names["invalid"], names["companion"])


class Ddl:
    def __init__(self, database: Database, storage: Storage, context: StoreContext) -> None:
        self._database = database
        self._storage = storage
        self._context = context

    async def find(self, table: sa.Table) -> Found:
        return await inspect(
            lambda sql, values: self._database.fetch(sql, values, True), self._storage, table.name
        )

    async def ensure(self, blueprint: Blueprint, purpose: str) -> list[IndexPlan]:
        """Returns the indexes that the table has afterwards."""
        found, mode = await self.find(blueprint.table), self._context.ddl
        if mode == "auto" and not found.columns:
            with self._noticed(f"creating {blueprint.table.name}"):
                await self._create(blueprint)
            found = await self.find(blueprint.table)
        if mode != "none":
            self._check(blueprint, found, purpose)
        await self.protect([blueprint.table.name])
        if mode == "auto" and found.lacks(blueprint):
            with self._noticed(f"adding an index to {blueprint.table.name}"):
                await self._add_indexes(blueprint)
            return list(blueprint.indexes)
        return [plan for plan in blueprint.indexes if found.has(plan)]

    async def protect(self, tables: Collection[str]) -> None:
        """Close the tables to the roles of a host's public API, or refuse to use them."""
        exposure, names = self._storage.exposure, [list(tables)]
        if exposure is None or not await self._database.fetch(exposure, names, True):
            return
        if self._context.ddl == "auto":
            with self._noticed("revoking grants"):
                async with self._database.session("ddl") as session:
                    await session.commit([Command(sql) for sql in self._storage.protection(tables)])
        if remedies := await self._database.fetch(exposure, names, True):
            raise StorageFailed(
                f"wow.stores.{self._context.name}: the roles anon or authenticated, which Supabase serves, "
                'have rights to its tables: as their owner, start once with wow.ddl = "auto", or run '
                + "; ".join(sorted(sql for (sql,) in remedies))
            )

    @contextmanager
    def _noticed(self, work: str) -> Iterator[None]:
        """Logs that it is going on, since it may rightly take hours."""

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

    def _check(self, blueprint: Blueprint, found: Found, purpose: str) -> None:
        table = f"wow.stores.{self._context.name}: the table {blueprint.table.name}, for {purpose},"
        remedy = 'and ddl is "validate": start once with wow.ddl = "auto", as a user who may create it'
        if not found.columns:
            raise StorageFailed(f"{table} is missing, {remedy}")
        if lost := [
            each.name for each in blueprint.table.c if not each.system and each.name not in found.columns
        ]:
            raise StorageFailed(
                f"{table} lacks the columns {', '.join(lost)}: it was altered, or belongs to something else. "
                f"Restore it, or set wow.stores.{self._context.name}.prefix"
            )
        if self._context.ddl == "validate" and (lacking := found.lacks(blueprint)):
            raise StorageFailed(f"{table} lacks the index on {lacking[0].about}, {remedy}")

    async def _create(self, blueprint: Blueprint) -> None:
        async with self._database.session("ddl") as session:
            found = await inspect(session.fetch, self._storage, blueprint.table.name)
            if not found.columns:
                create = Command(self._storage.ddl(sa.schema.CreateTable(blueprint.table)))
                indexes = self._build(found.lacks(blueprint), in_use=False)
                protection = map(Command, self._storage.protection([blueprint.table.name]))
                await session.commit([create, *protection, *indexes, *blueprint.contents])

    async def _add_indexes(self, blueprint: Blueprint) -> None:
        async with self._database.index_session(blueprint.table.name) as session:
            found = await inspect(session.fetch, self._storage, blueprint.table.name)
            lacking = found.lacks(blueprint)
            definitions = tuple(plan.definition for plan in lacking)
            leftovers = [self._storage.quoted(name) for name in found.invalid if name.endswith(definitions)]
            drops = [Command(f"DROP INDEX CONCURRENTLY {name}") for name in leftovers]
            await session.commit([*drops, *self._build(lacking, in_use=True)])

    def _build(self, plans: Sequence[IndexPlan], *, in_use: bool) -> list[Command]:
        prefix = self._context.properties.prefix
        return [
            Command(sql) for plan in plans for sql in plan.build(index_name(prefix, plan.definition), in_use)
        ]
