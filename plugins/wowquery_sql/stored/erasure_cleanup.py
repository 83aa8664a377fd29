"""Remembers which erasures have been scrubbed, so that of all the processes only one has to do it."""

from dataclasses import dataclass

import sqlalchemy as sa

from wowquery_sql.statements import inline
from wowquery_sql.stored.database import Command
from wowquery_sql.stored.shared_tables import Registry, number_operand, text_operand


@dataclass(frozen=True)
class Scrub:
    """One that is due."""

    registry: Registry
    model: str
    epochs: int
    """The sum of the generations' epochs and the log's last tombstone, which every erasure changes.

    A position alone would not do, since a copy outlives the restore of its log.
    """
    tables: list[str]
    """The generations' tables. Staged ones come first, so that a swap cannot take one past the scrub."""

    def done(self) -> Command:
        """Selects a row if another process has done it."""
        scrubs = self.registry.scrubs
        query = sa.select(inline(1)).where(scrubs.c.model == text_operand(0))
        query = query.where(scrubs.c.epochs.in_([number_operand(1), _epochs(self.registry)]))
        return self.registry.command(query, self.model, self.epochs)

    def record(self) -> Command:
        """Changes no row if another process has recorded it."""
        scrubs = self.registry.scrubs
        insert = sa.insert(scrubs).values(model=text_operand(0), epochs=number_operand(1))
        sql, parameters = self.registry.command(insert, self.model, self.epochs)
        differs = f"{self.registry.storage.quoted(scrubs.name)}.epochs <> excluded.epochs"
        update = f"UPDATE SET epochs = excluded.epochs WHERE {differs}"
        return Command(f"{sql} ON CONFLICT (model) DO {update}", parameters)


async def scrub_due(registry: Registry, model: str, erased: int) -> Scrub | None:
    if not erased:
        return None
    scrubs, own = registry.scrubs.c, registry.checkpoints.c
    recorded = sa.select(scrubs.epochs).where(scrubs.model == text_operand(0)).scalar_subquery()
    query = sa.select(_epochs(registry), recorded)
    [(epochs, scrubbed)] = await registry.database.read(*registry.command(query, model), urgent=True)
    if epochs == scrubbed:
        return None
    query = sa.select(own.records_table, own.history_table).where(own.model == text_operand(0))
    rows = await registry.database.read(*registry.command(query.order_by(own.id.desc()), model), urgent=True)
    return Scrub(registry, model, epochs, [name for row in rows for name in row if name])


def _epochs(registry: Registry) -> sa.ColumnElement[int]:
    def total(column: sa.Column[int]) -> sa.ColumnElement[int]:
        added = sa.func.coalesce(sa.func.sum(column), inline(0))
        return sa.select(added).where(column.table.c.model == text_operand(0)).scalar_subquery()

    return sa.cast(total(registry.checkpoints.c.epoch) + total(registry.heads.c.erased), sa.BigInteger)
