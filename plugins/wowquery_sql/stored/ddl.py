"""Creates, updates or checks tables, as `wow.ddl` says."""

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
from wowquery_sql.stored.database import Command, Database, Usage
from wowquery_sql.stored.storage import IndexPlan, Storage

Fetch: TypeAlias = Callable[[str, Values], Awaitable[Rows]]

logger = logging.getLogger("wowquery.ddl")

NOTICE_AFTER = 5.0
_NOTICE_EVERY = 60.0
_REMEDY = 'and ddl is "validate": run `wowquery migrate`, as a user who may create it'


@dataclass(frozen=True)
class Blueprint:
    table: sa.Table
    indexes: Sequence[IndexPlan] = ()
    contents: Sequence[Command] = ()
    """Run when the table is created."""
    beside: Sequence[sa.Table] = ()
    """Other tables, which are created with it."""

    @property
    def tables(self) -> list[sa.Table]:
        return [self.table, *self.beside]


@dataclass(frozen=True)
class Found:
    """What the server has of a table. One that is missing has no columns."""

    columns: Sequence[str]
    indexes: Sequence[str]
    invalid: Sequence[str]
    companions: Sequence[str]

    def has(self, plan: IndexPlan) -> bool:
        return any(name.endswith(plan.definition) for name in self.indexes)

    def lacks(self, plans: Sequence[IndexPlan]) -> list[IndexPlan]:
        return list({plan.definition: plan for plan in plans if not self.has(plan)}.values())


def found_in(catalog: Rows) -> Found:
    names = defaultdict(list)
    for kind, name in catalog:
        names[kind].append(name)
    return Found(names["column"], names["index"], names["invalid"], names["companion"])


async def inspect(fetch: Fetch, storage: Storage, table: str, *, companions: bool = True) -> Found:
    return found_in(await fetch(storage.catalog(companions=companions), [table]))


class Ddl:
    def __init__(self, database: Database, storage: Storage, context: StoreContext) -> None:
        self._database = database
        self._storage = storage
        self._context = context

    async def find(self, table: sa.Table, plans: Sequence[IndexPlan] = ()) -> Found:
        """It looks for companion tables only if one of the plans has one."""
        read, companions = partial(self._database.read, urgent=True), any(it.in_companion for it in plans)
        return await inspect(read, self._storage, table.name, companions=companions)

    async def ensure(self, blueprint: Blueprint, purpose: str, *, protect: bool = True) -> bool:
        """Whether its table was missing. If so, its contents have been run, here or by another process."""
        found, mode = await self.find(blueprint.table, blueprint.indexes), self._context.ddl
        if created := mode == "auto" and not found.columns:
            with self._noticed(f"creating {blueprint.table.name}"):
                await self._database.define(self._creation(blueprint), unless_exists=blueprint.table.name)
            found = await self.find(blueprint.table, blueprint.indexes)
        if mode != "none":
            self._check(blueprint.table, found, purpose)
            for table in blueprint.beside:
                self._check(table, await self.find(table), purpose)
        if protect:
            await self.protect([table.name for table in blueprint.tables])
        await self.add_indexes(blueprint.table, found.lacks(blueprint.indexes), purpose, "live")
        return created

    async def add_indexes(
        self, table: sa.Table, lacking: Sequence[IndexPlan], purpose: str, usage: Usage
    ) -> None:
        if lacking and self._context.ddl == "validate":
            raise StorageFailed(
                f"{self._about(table, purpose)} lacks the index on {lacking[0].about}, {_REMEDY}"
            )
        if lacking and self._context.ddl == "auto":
            with self._noticed(f"adding an index to {table.name}"):
                await self._database.add_indexes(table.name, lacking, usage)

    async def protect(self, tables: Collection[str]) -> None:
        """Close the tables to the roles of a host's public API, or refuse to use them."""
        exposure, names = self._storage.exposure, [list(tables)]
        if exposure is None or not await self._database.read(exposure, names):
            return
        if self._context.ddl == "auto":
            with self._noticed("revoking grants"):
                await self._database.define([Command(sql) for sql in self._storage.protection(tables)])
        if remedies := await self._database.read(exposure, names):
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

    def _about(self, table: sa.Table, purpose: str) -> str:
        return f"wow.stores.{self._context.name}: the table {table.name}, for {purpose},"

    def _check(self, table: sa.Table, found: Found, purpose: str) -> None:
        if not found.columns and self._context.ddl == "validate":
            raise StorageFailed(f"{self._about(table, purpose)} is missing, {_REMEDY}")
        if lost := [each.name for each in table.c if not each.system and each.name not in found.columns]:
            raise StorageFailed(
                f"{self._about(table, purpose)} lacks the columns {', '.join(lost)}: it was altered, or "
                f"belongs to something else. Restore it, or set wow.stores.{self._context.name}.prefix"
            )

    def _creation(self, blueprint: Blueprint) -> list[Command]:
        storage, prefix = self._storage, self._context.properties.prefix
        tables = [storage.ddl(sa.schema.CreateTable(it, if_not_exists=True)) for it in blueprint.tables]
        indexes = [sql for plan in blueprint.indexes for sql in plan.statements(prefix)]
        protection = storage.protection([table.name for table in blueprint.tables])
        return [*map(Command, [*tables, *indexes]), *blueprint.contents, *map(Command, protection)]
