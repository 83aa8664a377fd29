"""Records which erasures have been cleaned up after, so that only one of a store's processes does the work.

Deleted rows leave traces in files and in the planner's statistics, which `Views.scrub` must remove. How that
is done is in each server's own `erasure_cleanup` module.
"""

from dataclasses import dataclass

import sqlalchemy as sa

from wowquery_sql.statements import inline
from wowquery_sql.stored.database import Command
from wowquery_sql.stored.names import listed_tables
from wowquery_sql.stored.shared_tables import SharedTables, number_operand, text_operand


@dataclass(frozen=True)
class PendingCleanup:
    """A clean-up that is due for one model, and the statements that check and record it."""

    shared: SharedTables
    model: str
    epochs: int
    """The sum of the generations' epochs and the log's last tombstone, which every erasure changes.

    A position alone would not do, since a copy outlives the restore of its log.
    """
    tables: list[str]
    """The generations' tables. Staged ones come first, so that none escapes by being promoted."""

    def done(self) -> Command:
        """A query that selects a row if another process has done the clean-up."""
        cleanups = self.shared.cleanups
        query = sa.select(inline(1)).where(cleanups.c.model == text_operand(0))
        query = query.where(cleanups.c.epochs.in_([number_operand(1), _epochs(self.shared)]))
        return self.shared.command(query, self.model, self.epochs)

    def record(self) -> Command:
        """A statement that records the clean-up. It changes no row if another process has recorded it."""
        cleanups = self.shared.cleanups
        insert = sa.insert(cleanups).values(model=text_operand(0), epochs=number_operand(1))
        sql, parameters = self.shared.command(insert, self.model, self.epochs)
        differs = f"{self.shared.storage.quoted(cleanups.name)}.epochs <> excluded.epochs"
        update = f"UPDATE SET epochs = excluded.epochs WHERE {differs}"
        return Command(f"{sql} ON CONFLICT (model) DO {update}", parameters)


async def pending_cleanup(shared: SharedTables, model: str, erased: int) -> PendingCleanup | None:
    """The clean-up that a model needs, or `None`. `erased` is the position of its last tombstone, or 0."""
    if not erased:
        return None
    cleanups, own = shared.cleanups.c, shared.checkpoints.c
    recorded = sa.select(cleanups.epochs).where(cleanups.model == text_operand(0)).scalar_subquery()
    query = sa.select(_epochs(shared), recorded)
    [(epochs, cleaned_up)] = await shared.database.read(*shared.command(query, model), urgent=True)
    if epochs == cleaned_up:
        return None
    query = sa.select(own.records_table, own.history_table).where(own.model == text_operand(0))
    rows = await shared.database.read(*shared.command(query.order_by(own.id.desc()), model), urgent=True)
    tables = [name for row in rows for name in listed_tables(shared.prefix, *row)]
    return PendingCleanup(shared, model, epochs, tables)


def _epochs(shared: SharedTables) -> sa.ColumnElement[int]:
    def total(column: sa.Column[int]) -> sa.ColumnElement[int]:
        added = sa.func.coalesce(sa.func.sum(column), inline(0))
        return sa.select(added).where(column.table.c.model == text_operand(0)).scalar_subquery()

    return sa.cast(total(shared.checkpoints.c.epoch) + total(shared.heads.c.erased), sa.BigInteger)
