"""The table that says what has been written to each model's log."""

from functools import cached_property

import sqlalchemy as sa

from wowquery_sql.statements import Prepared, inline, operand
from wowquery_sql.stored.registry import Registry, text_operand


class Descriptions:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._table = registry.descriptions

    async def read(self, model: str) -> bytes | None:
        rows = await self._registry.read(self._read, [model], urgent=True)
        return bytes(rows[0][0]) if rows else None

    async def replace(self, model: str, before: bytes | None, after: bytes) -> bool:
        registry, table, new = self._registry, self._table, operand(1, sa.LargeBinary())
        if before is None:
            insert = sa.insert(table).values(model=text_operand(0), description=new)
            sql, parameters = registry.command(insert, model, after)
            sql += " ON CONFLICT (model) DO NOTHING RETURNING 1"
        else:
            same = table.c.model == text_operand(0), table.c.description == operand(2, sa.LargeBinary())
            update = sa.update(table).where(*same).values(description=new).returning(inline(1))
            sql, parameters = registry.command(update, model, after, before)
        return bool(await registry.database.execute(sql, parameters))

    @cached_property
    def _read(self) -> Prepared:
        columns = self._table.c
        return self._registry.prepare(sa.select(columns.description).where(columns.model == text_operand(0)))
