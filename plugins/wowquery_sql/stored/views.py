"""A store's generations."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

import sqlalchemy as sa

from wowquery.spi import AggregateKey, Generation, GenerationInfo, Schema
from wowquery_sql.statements import inline, operand
from wowquery_sql.stored import erasure
from wowquery_sql.stored.database import Batch, Command, Insert, Session
from wowquery_sql.stored.ddl import Blueprint, IndexPlan, inspect
from wowquery_sql.stored.indexes import planned_indexes
from wowquery_sql.stored.layout import Layout
from wowquery_sql.stored.names import ROLES, table_name
from wowquery_sql.stored.registry import Registry, checkpoint_from, text_operand
from wowquery_sql.stored.view import SqlView
from wowquery_sql.text import escape


def model_lock(model: str) -> str:
    return f"model {model}"


class SqlViews:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._database = registry.database
        self._table = registry.generations
        self._register = Insert(self._table, ["model", "id", "used"], ["model", "id"])

    async def view(self, generation: Generation) -> SqlView:
        await self._registry.ensure()
        snapshots = await self._ensure(generation, "snapshots", generation.snapshots)
        events = await self._ensure(generation, "events", generation.events)
        known = sa.select(self._table.c.id).where(self._registry.one_generation)
        if not await self._database.fetch(
            *self._registry.command(known, generation.model, generation.id), True
        ):
            row: list[list[object]] = [[escape(generation.model)], [generation.id], [time.time()]]
            async with self._database.session() as session:
                await session.commit(batches=[Batch(self._register, row)])
        return SqlView(self._registry, generation, snapshots, events)

    async def generations(self, model: str) -> Sequence[GenerationInfo]:
        await self._registry.ensure()
        columns = self._table.c
        query = sa.select(*self._registry.checkpoint_columns, columns.id, columns.used)
        query = query.where(columns.model == text_operand(0)).order_by(columns.id)
        rows = await self._database.fetch(*self._registry.command(query, model), True)
        return [
            GenerationInfo(row[-2], checkpoint_from(row), datetime.fromtimestamp(row[-1], UTC))
            for row in rows
        ]

    async def promote(self, staged: Generation, live: Generation) -> None:
        registry, model = self._registry, live.model
        async with self._database.session(model_lock(model)) as session:
            checkpoint, _ = [await self._lock(session, each) for each in (staged, live)]
            commands = await self._dropping(session, model, live.id)
            for role in ROLES:
                old, new = (table_name(registry.prefix, model, role, each.id) for each in (staged, live))
                commands += await self._renaming(session, old, new)
            taken = {
                column.name: operand(slot, column.type)
                for slot, column in enumerate(registry.checkpoint_columns, start=2)
            }
            update = sa.update(self._table).where(registry.one_generation)
            update = update.values({**taken, "epoch": self._table.c.epoch + inline(1)})
            commands += [
                registry.command(update, model, live.id, *checkpoint),
                self._forget(model, staged.id),
            ]
            await session.commit(commands)

    async def drop(self, model: str, generation_id: str) -> None:
        await self._registry.ensure()
        async with self._database.session(model_lock(model)) as session:
            tables = await self._dropping(session, model, generation_id)
            await session.commit([self._forget(model, generation_id), *tables])

    async def erase(self, model: str, key: AggregateKey) -> None:
        await self._registry.ensure()
        async with self._database.session(model_lock(model)) as session:
            commands = await erasure.from_all_generations(self._registry, session, model, [key])
            await session.commit(commands, erases=True)

    async def _ensure(
        self, generation: Generation, role: str, schema: Schema
    ) -> tuple[Layout, list[IndexPlan]]:
        registry = self._registry
        layout = Layout(
            registry.storage, schema, table_name(registry.prefix, generation.model, role, generation.id)
        )
        purpose = f"the {role} of {generation.model}"
        return layout, await registry.ddl.ensure(Blueprint(layout.table, planned_indexes(layout)), purpose)

    async def _lock(self, session: Session, generation: Generation) -> Sequence[object]:
        query = sa.select(*self._registry.checkpoint_columns).where(self._registry.one_generation)
        rows = await session.fetch(
            *self._registry.command(query.with_for_update(), generation.model, generation.id)
        )
        if not rows:
            raise self._registry.dropped(generation)
        return rows[0]

    def _forget(self, model: str, generation_id: str) -> Command:
        delete = sa.delete(self._table).where(self._registry.one_generation)
        return self._registry.command(delete, model, generation_id)

    async def _dropping(self, session: Session, model: str, generation_id: str) -> list[Command]:
        storage, names = self._registry.storage, []
        # Events first: a query that reads both tables locks them in that order.
        for role in reversed(ROLES):
            table = table_name(self._registry.prefix, model, role, generation_id)
            names += [table, *(await inspect(session.fetch, storage, table)).companions]
        return [Command(storage.ddl(sa.schema.DropTable(_named(name), if_exists=True))) for name in names]

    async def _renaming(self, session: Session, old: str, new: str) -> list[Command]:
        storage = self._registry.storage
        names = [old, *(await inspect(session.fetch, storage, old)).companions]
        return [
            Command(
                f"ALTER TABLE {storage.quoted(name)} RENAME TO {storage.quoted(new + name.removeprefix(old))}"
            )
            for name in names
        ]


def _named(name: str) -> sa.Table:
    return sa.Table(name, sa.MetaData())
