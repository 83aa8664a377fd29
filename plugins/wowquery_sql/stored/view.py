"""One generation's tables."""

import time
from collections.abc import Collection, Mapping, Sequence

import sqlalchemy as sa

from wowquery.spi import AggregateKey, Changes, Checkpoint, Generation, OwnerLookups, Records
from wowquery_sql.bindings import Rows
from wowquery_sql.records import SqlRecords
from wowquery_sql.statements import operand
from wowquery_sql.stored import erasure
from wowquery_sql.stored.database import Batch, Command, Session
from wowquery_sql.stored.ddl import IndexPlan
from wowquery_sql.stored.layout import Layout
from wowquery_sql.stored.registry import Registry, checkpoint_from, text_operand
from wowquery_sql.stored.relation import StoredRelation
from wowquery_sql.text import escape, unescape

_BULK = 200


class SqlView:
    def __init__(
        self,
        registry: Registry,
        generation: Generation,
        snapshots: tuple[Layout, Sequence[IndexPlan]],
        events: tuple[Layout, Sequence[IndexPlan]],
    ) -> None:
        self.generation = generation
        self._registry = registry
        self._database = registry.database
        self._snapshots, self._events = snapshots[0], events[0]
        relation, dialect = StoredRelation(*snapshots), registry.storage.dialect
        self.snapshots: Records = SqlRecords(self._database, dialect, relation)
        self.events: Records = SqlRecords(self._database, dialect, StoredRelation(*events, relation))
        if not dialect.has_statistics:
            self.events = OwnerLookups(self.events, self.snapshots, slow_joins=False)
            self.snapshots = OwnerLookups(self.snapshots, self.snapshots, slow_joins=False)

        self._name = generation.model, generation.id
        checkpoint = sa.select(*registry.checkpoint_columns).where(registry.one_generation)
        self._checkpoint = registry.look_up(checkpoint, *self._name)
        self._lock = registry.command(checkpoint.with_for_update(), *self._name)
        table, (wanted, (tenant, id_)) = self._snapshots.table, registry.storage.wanted(2)
        # A subquery for each key calls for an index, whatever the statistics say. Asking for a range in order
        # rules out those that hold the id behind other fields, and would be read through for it.
        ids = table.c.aggregate_id
        record = sa.select(table.c.record).where(table.c.tenant_id == tenant, ids.between(id_, id_))
        record = record.order_by(ids)
        self._load = registry.prepare(sa.select(tenant, id_, record.scalar_subquery()).select_from(wanted))

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        rows = await self._database.fetch(*self._checkpoint, fresh)
        if not rows and not fresh:
            # A replica that has not heard of the generation has none of its rows either.
            await self.checkpoint()
            return Checkpoint()
        return self._found(rows)

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        return _by_key(await self._database.fetch(self._load.sql, self._load.parameters([keys]), True))

    async def load_within(
        self, session: Session, keys: Collection[AggregateKey]
    ) -> Mapping[AggregateKey, bytes]:
        return _by_key(await session.fetch(self._load.sql, self._load.parameters([keys]))) if keys else {}

    async def advance(self, since: int, changes: Changes) -> bool:
        batches = self.row_batches(changes)
        async with self._database.session() as session:
            checkpoint = self._found(await session.fetch(*self._lock))
            if checkpoint.position != since:
                return False
            batches.append(self._registry.checkpoint_batch(self.generation, checkpoint, changes))
            removals = await self.removals(session, changes.erased)
            await session.commit(
                removals + self.analysis(checkpoint, changes), batches, erases=bool(removals)
            )
        return True

    def row_batches(self, changes: Changes) -> list[Batch]:
        tables = (self._snapshots, changes.snapshots), (self._events, changes.events)
        return [layout.batch(rows) for layout, rows in tables if rows]

    def analysis(self, before: Checkpoint, changes: Changes) -> list[Command]:
        """A bulk load outruns autovacuum, so it takes statistics itself each time it has grown 16-fold."""
        grown = changes.position.bit_length() // 4 > before.position.bit_length() // 4
        if not (grown and before.position and len(changes.events) >= _BULK):
            return []
        return [Command(sql) for layout in (self._snapshots, self._events) for sql in layout.analysis()]

    async def removals(self, session: Session, keys: Collection[AggregateKey]) -> list[Command]:
        return await erasure.from_generation(self._registry, session, *self._name, keys) if keys else []

    async def lease(self, holder: str, seconds: float) -> bool:
        registry, now = self._registry, self._registry.storage.now
        columns = registry.generations.c
        held = sa.select(columns.holder, columns.held_until > now).where(registry.one_generation)
        async with self._database.session() as session:
            rows = await session.fetch(*registry.command(held.with_for_update(), *self._name))
            if not rows:
                raise registry.dropped(self.generation)
            if rows[0][1] and rows[0][0] != escape(holder):
                return False
            take = self._update().values(
                holder=text_operand(2), held_until=now + operand(3, sa.Double(), float)
            )
            await session.commit([registry.command(take, *self._name, holder, seconds)])
        return True

    async def report(self, error: str | None) -> None:
        update = self._update().values(error=operand(2, sa.Text()), used=operand(3, sa.Double()))
        text = error and escape(error.encode(errors="backslashreplace").decode())
        async with self._database.session() as session:
            await session.commit([self._registry.command(update, *self._name, text, time.time())])

    def _update(self) -> sa.Update:
        return sa.update(self._registry.generations).where(self._registry.one_generation)

    def _found(self, rows: Rows) -> Checkpoint:
        if not rows:
            raise self._registry.dropped(self.generation)
        return checkpoint_from(rows[0])


def _by_key(rows: Rows) -> dict[AggregateKey, bytes]:
    return {(unescape(tenant), unescape(id_)): record for tenant, id_, record in rows if record is not None}
