"""A store's generations."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from weakref import WeakValueDictionary

import sqlalchemy as sa

from wowquery import StorageFailed
from wowquery.spi.store import Checkpoint, Generation, GenerationInfo, StoredCommit, Views
from wowquery_sql.bindings import Sql
from wowquery_sql.statements import Prepared, operand
from wowquery_sql.stored.database import Command
from wowquery_sql.stored.registry import (
    Registry,
    checkpoint_from,
    number_operand,
    one_generation,
    text_operand,
)
from wowquery_sql.stored.view import SqlView, ViewStatements
from wowquery_sql.stored.writes import Writes
from wowquery_sql.text import unescape


class SqlViews(Views):
    def __init__(self, registry: Registry, writes: Writes) -> None:
        self._registry = registry
        self._writes = writes
        self._opened: WeakValueDictionary[tuple[str, str], SqlView] = WeakValueDictionary()

    async def view(self, generation: Generation) -> SqlView:
        registry, joined, snapshots = self._registry, generation.snapshots, None
        await registry.ensure()
        if joined is not None:
            snapshots = self._opened.get((joined.model, joined.id)) or await self.view(joined)
        view = SqlView(registry, self._writes, self._statements, generation, snapshots)
        try:
            await self._ensure(view)
        except StorageFailed:
            # Its tables may have been dropped or promoted since they were found.
            await self._ensure(view)
        await view.find_indexes()
        self._opened[generation.model, generation.id] = view
        return view

    async def generations(self, model: str) -> Sequence[GenerationInfo]:
        await self._registry.ensure()
        rows = await self._registry.read(self._generations, [model], urgent=True)
        return [GenerationInfo(row[-2], checkpoint_from(row), max(0.0, row[-1])) for row in rows]

    async def checkpoints(self, generations: Sequence[Generation]) -> Sequence[Checkpoint | None]:
        await self._registry.ensure()
        names = [(each.model, each.id) for each in generations]
        rows = await self._registry.read(self._checkpoints, [names], urgent=True)
        found = {(unescape(row[-2]), row[-1]): checkpoint_from(row) for row in rows}
        return list(map(found.get, names))

    async def touch(self, generations: Sequence[Generation]) -> None:
        if generations:
            await self._registry.ensure()
            await self._registry.execute(self._touch, [[(each.model, each.id) for each in generations]])

    async def promote(self, staged: Generation, live: Generation) -> bool:
        if await self._writes.promote(staged, live):
            if view := self._opened.get((live.model, live.id)):
                await view.find_indexes()
            return True
        for each, checkpoint in zip((staged, live), await self.checkpoints([staged, live]), strict=True):
            if checkpoint is None:
                raise self._registry.dropped(each)
        return False

    async def drop(self, model: str, generation_id: str) -> bool:
        await self._registry.ensure()
        return await self._writes.drop(model, generation_id)

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        if tombstones:
            await self._registry.ensure()
            await self._writes.erase(model, generation_id, tombstones)

    async def scrub(self, model: str, erased: int) -> None:
        await self._registry.ensure()
        await self._writes.scrub(model, erased)

    async def _ensure(self, view: SqlView) -> None:
        registry, generation, blueprint = self._registry, view.generation, view.blueprint
        register = self._registration(generation, [table.name for table in blueprint.tables])
        # A checkpoint that has outlived its table does not describe a new one.
        contents = [*registry.forgetting(generation.model, generation.id), *register]
        created = await registry.ddl.ensure(replace(blueprint, contents=contents), view.purpose)
        if not created and await self.checkpoints([generation]) == [None]:
            # It fails if the table is gone, and otherwise keeps it from being dropped meanwhile.
            hold = Command(f"SELECT 1 FROM {registry.storage.quoted(blueprint.table.name)} LIMIT 0")
            await registry.database.define([hold, *register])

    def _registration(self, generation: Generation, tables: Sequence[str]) -> list[Command]:
        records, history, *_ = *tables, None
        values = generation.model, generation.id, secrets.randbelow(2**48), records, history
        inserts = [Command(each.sql, each.parameters(values)) for each in self._register]
        return [*inserts, *self._writes.after_erasures(generation.model)]

    @cached_property
    def _statements(self) -> ViewStatements:
        return ViewStatements(self._registry)

    @cached_property
    def _register(self) -> list[Prepared]:
        registry = self._registry

        def insert(table: sa.Table, **values: Sql) -> Prepared:
            row = sa.select(text_operand(0), text_operand(1), *values.values())
            missing = row.where(~sa.exists().where(one_generation(table)))
            return registry.prepare(sa.insert(table).from_select(["model", "id", *values], missing))

        tables = {"records_table": operand(3, sa.Text()), "history_table": operand(4, sa.Text())}
        return [
            insert(registry.checkpoints, epoch=number_operand(2), **tables),
            insert(registry.leases, used=registry.storage.now),
        ]

    @cached_property
    def _generations(self) -> Prepared:
        registry = self._registry
        own, leases = registry.checkpoints.c, registry.leases.c
        query = sa.select(*registry.checkpoint_columns, own.id, registry.storage.now - leases.used)
        query = query.where(own.model == text_operand(0), leases.model == own.model, leases.id == own.id)
        return registry.prepare(query.order_by(own.id), walk=True)

    @cached_property
    def _checkpoints(self) -> Prepared:
        registry, table = self._registry, self._registry.checkpoints
        query = sa.select(*registry.checkpoint_columns, table.c.model, table.c.id).where(
            self._is_named(table)
        )
        return registry.prepare(query, walk=True)

    @cached_property
    def _touch(self) -> Prepared:
        registry, table = self._registry, self._registry.leases
        # In one order, so that two of these cannot wait for each other.
        same = table.alias()
        locked = (
            sa.select(same.c.model, same.c.id).where(self._is_named(same)).order_by(same.c.model, same.c.id)
        )
        update = sa.update(table).where(sa.tuple_(table.c.model, table.c.id).in_(locked.with_for_update()))
        return registry.prepare(update.values(used=registry.storage.now), walk=True)

    def _is_named(self, table: sa.FromClause) -> Sql:
        """Whether a row's model and id are among those in slot 0."""
        wanted, name = self._registry.storage.wanted(2)
        return sa.tuple_(table.c.model, table.c.id).in_(sa.select(*name).select_from(wanted))
