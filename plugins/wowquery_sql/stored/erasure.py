"""Removing aggregates from generations, knowing no more of them than their tables' names."""

from collections.abc import Collection

import sqlalchemy as sa

from wowquery.spi import AggregateKey
from wowquery_sql.statements import inline
from wowquery_sql.stored.database import Command, Session
from wowquery_sql.stored.ddl import inspect
from wowquery_sql.stored.names import ROLES, table_name
from wowquery_sql.stored.registry import Registry, text_operand


def deletions(registry: Registry, table: str, keys: Collection[AggregateKey]) -> list[Command]:
    tenant, id_ = sa.column("tenant_id", sa.Text), sa.column("aggregate_id", sa.Text)
    delete = registry.prepare(
        sa.delete(sa.table(table)).where(tenant == text_operand(0), id_ == text_operand(1))
    )
    return [Command(delete.sql, delete.parameters(key)) for key in keys]


async def from_generation(
    registry: Registry, session: Session, model: str, generation_id: str, keys: Collection[AggregateKey]
) -> list[Command]:
    commands: list[Command] = []
    for role in ROLES:
        table = table_name(registry.prefix, model, role, generation_id)
        found = await inspect(session.fetch, registry.storage, table)
        if found.columns:
            commands += deletions(registry, table, keys)
            commands += map(Command, registry.storage.scrub(table, found.companions))
    return commands


async def from_all_generations(
    registry: Registry, session: Session, model: str, keys: Collection[AggregateKey]
) -> list[Command]:
    """The session holds the model's lock."""
    generations = registry.generations
    of_model = generations.c.model == text_operand(0)
    ids = await session.fetch(
        *registry.command(sa.select(generations.c.id).where(of_model).with_for_update(), model)
    )
    raise_epochs = sa.update(generations).where(of_model).values(epoch=generations.c.epoch + inline(1))
    commands = [registry.command(raise_epochs, model)]
    for (generation_id,) in ids:
        commands += await from_generation(registry, session, model, generation_id, keys)
    return commands
