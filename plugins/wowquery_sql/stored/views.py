"""A store's generations.

One generation's tables.
"""

import secrets
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from weakref import WeakValueDictionary

import sqlalchemy as sa

from wowquery import StorageFailed, WowError
from wowquery.spi.store import (
    AggregateKey,
    Changes,
    Checkpoint,
    Generation,
    GenerationInfo,
    Head,
    Loaded,
    Records,
    StoredCommit,
    View,
    Views,
)
from wowquery.stores.shared.owners import OwnerLookups
from wowquery_sql.fields import Rows, SelectSql, Sql
from wowquery_sql.records import SqlRecords
from wowquery_sql.statements import Prepared, Values, operand
from wowquery_sql.stored.database import Batch, Command, Insert, Usage, Writes
from wowquery_sql.stored.ddl import Blueprint
from wowquery_sql.stored.indexes import planned_indexes
from wowquery_sql.stored.layout import HistoryTable, Layout
from wowquery_sql.stored.names import role_of, table_name
from wowquery_sql.stored.relation import EventRelation, StoredRelation
from wowquery_sql.stored.shared_tables import (
    CHECKPOINT_COLUMNS,
    HEAD_COLUMNS,
    Registry,
    checkpoint_from,
    number_operand,
    one_generation,
    text_operand,
)
from wowquery_sql.stored.storage import IndexPlan
from wowquery_sql.text import escape, unescape

BULK = 200
"""The fewest commits that are taken for part of a bulk load."""
_FEW_COMMITS = 2000
# Where these begin in a row that an append loads, after the checkpoint.
_HEAD = len(CHECKPOINT_COLUMNS)
_RECORD = _HEAD + len(HEAD_COLUMNS)


class SqlViews(Views):
    def __init__(self, registry: Registry, writes: Writes) -> None:
        self._registry = registry
        self._writes = writes
        self._opened: WeakValueDictionary[tuple[str, str], SqlView] = WeakValueDictionary()

    async def view(self, generation: Generation) -> "SqlView":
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

    async def _ensure(self, view: "SqlView") -> None:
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
    def _statements(self) -> "ViewStatements":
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


class SqlView(View):
    def __init__(
        self,
        registry: Registry,
        writes: Writes,
        statements: "ViewStatements",
        generation: Generation,
        snapshots: "SqlView | None",
    ) -> None:
        self.generation = generation
        self._registry = registry
        self._writes = writes
        self._statements = statements
        self._name = generation.model, generation.id

        role = role_of(generation)
        self.purpose = f"the {role} of {generation.model}"
        name = table_name(registry.prefix, generation.model, role, generation.id)
        self._layout = Layout(registry.storage, generation.schema, name)
        self._plans = planned_indexes(self._layout)
        self.shares_bodies = generation.beside_log and role == "events"
        self._history = None
        if generation.beside_log and role == "snapshots":
            self._history = HistoryTable(registry, generation)

        self._relation: StoredRelation = StoredRelation(self._layout)
        if role == "events":
            joined = None if snapshots is None else snapshots._relation
            self._relation = EventRelation(self._layout, registry, generation, joined)
        self._queried = SqlRecords(registry.database, registry.storage.dialect, self._relation)
        self.records: Records = self._queried
        if not registry.storage.dialect.has_statistics:
            owners = self._queried if snapshots is None else snapshots._queried
            self.records = OwnerLookups(self._queried, owners, slow_joins=False)

    @property
    def blueprint(self) -> Blueprint:
        """With only the indexes that a query cannot do without."""
        beside = [] if self._history is None else [self._history.table]
        return Blueprint(self._layout.table, [plan for plan in self._plans if plan.required], beside=beside)

    async def find_indexes(self) -> list[IndexPlan]:
        """Have queries use those that there are, and return the others."""
        lacking = (await self._registry.ddl.find(self._layout.table, self._plans)).lacks(self._plans)
        # A query that counts on an index which is yet to be built is only slow, unless it names its table.
        expected = self._registry.context.ddl != "none"
        unusable = {plan.definition for plan in lacking if plan.in_companion or not expected}
        self._use([plan for plan in self._plans if plan.definition not in unusable])
        return lacking

    async def create_indexes(self) -> None:
        checkpoint, ddl = await self.checkpoint(), self._registry.ddl
        usage: Usage = "building"
        if checkpoint.cursor is None:
            usage = "small" if checkpoint.position <= _FEW_COMMITS else "live"
        await ddl.add_indexes(self._layout.table, await self.find_indexes(), self.purpose, usage)
        if self._registry.context.ddl == "auto":
            self._use(self._plans)
        if usage == "building" and checkpoint.position >= BULK:
            await self._analyse()

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        query = self._statements.checkpoint
        rows = await self._registry.database.read(
            query.sql, query.parameters(self._name), fresh=fresh, urgent=fresh
        )
        if rows:
            return checkpoint_from(rows[0])
        if fresh:
            raise self._registry.dropped(self.generation)
        # A replica that has not heard of the generation has none of its rows either.
        await self.checkpoint()
        return Checkpoint()

    async def is_dropped(self) -> bool:
        return not await self._registry.read(self._statements.checkpoint, self._name, urgent=True)

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        return _by_key(await self._read(self._load, [keys]))

    async def load_with_head(self, keys: Collection[AggregateKey]) -> Loaded:
        if len(keys) == 1:
            [key] = keys
            rows = await self._read(self._load_one, (*self._name, *key), urgent=True)
            records = {key: rows[0][_RECORD]} if rows and rows[0][_RECORD] is not None else {}
        else:
            rows = await self._read(self._load_many, (keys, *self._name), urgent=True)
            records = _by_key([row[_RECORD:] for row in rows])
            rows = [row for row in rows if row[0] is not None]
        if not rows:
            raise self._registry.dropped(self.generation)
        position, erased, source = rows[0][_HEAD:_RECORD]
        return Loaded(Head(position or 0, erased or 0, source), checkpoint_from(rows[0]), records)

    async def history_snapshot(self, key: AggregateKey, version: int) -> bytes | None:
        if self._history is None:
            await self.checkpoint()
            return None
        rows = await self._read(self._history.latest, (*key, min(version, 2**62)))
        return bytes(rows[0][0]) if rows else None

    async def set_aside(self, after: int) -> Sequence[bytes]:
        rows = await self._read(self._statements.set_aside, (*self._name, after), urgent=after > 0)
        if not rows:
            await self.checkpoint()
        return [record for (record,) in rows]

    async def advance(self, before: Checkpoint, after: Checkpoint, changes: Changes) -> bool:
        try:
            advanced = await self._writes.advance(self.generation, before, after, self.batches(changes))
        except StorageFailed:
            await self.checkpoint()
            raise
        if not advanced:
            await self.checkpoint()
        elif len(changes.rows) >= BULK:
            await self.analyse_if_grown(before.position, after.position)
        return advanced

    async def lease(self, holder: str, seconds: float) -> bool:
        if not (
            taken := await self._registry.execute(self._statements.lease, (*self._name, holder, seconds))
        ):
            await self.checkpoint()
        return bool(taken)

    def batches(self, changes: Changes) -> list[Batch]:
        batches = [self._layout.batch(changes.rows)] if changes.rows else []
        if changes.history and self._history is not None:
            batches.append(self._history.batch(changes.history))
        if changes.set_aside:
            model, id_ = escape(self.generation.model), self.generation.id
            rows = [(model, *map(escape, it.key), id_, it.position, it.record) for it in changes.set_aside]
            batches.append(Batch(self._statements.put_set_aside, list(zip(*rows, strict=True))))
        return batches

    async def analyse_if_grown(self, before: int, after: int) -> None:
        """A bulk load outruns autovacuum, so it takes statistics itself each time it has grown 16-fold."""
        if before and after.bit_length() // 4 > before.bit_length() // 4:
            await self._analyse()

    async def _analyse(self) -> None:
        # The rows are stored, whatever becomes of their statistics.
        with suppress(WowError):
            await self._writes.analyse(self._layout.table.name, self._layout.key_columns)

    def _use(self, indexes: Sequence[IndexPlan]) -> None:
        if self._relation.use(indexes):
            self._queried.forget_statements()

    async def _read(self, query: Prepared, values: Values, *, urgent: bool = False) -> Rows:
        try:
            return await self._registry.database.read(query.sql, query.parameters(values), urgent=urgent)
        except StorageFailed:
            # If its table is gone because it was dropped, this says so.
            await self.checkpoint()
            raise

    @cached_property
    def _load(self) -> Prepared:
        return self._registry.prepare(self._wanted())

    @cached_property
    def _load_one(self) -> Prepared:
        record = self._record(text_operand(2), text_operand(3))
        return self._registry.prepare(self._standing(0).add_columns(record), walk=True)

    @cached_property
    def _load_many(self) -> Prepared:
        """A row for the checkpoint and the head, and one for each key."""
        standing, wanted = self._standing(1), self._wanted()
        padded = wanted.with_only_columns(
            *(sa.null() for _ in standing.selected_columns), *wanted.selected_columns
        )
        first = standing.add_columns(sa.null(), sa.null(), sa.null())
        return self._registry.prepare(sa.union_all(first, padded), walk=True)

    def _standing(self, slot: int) -> SelectSql:
        """The checkpoint's columns and the head's."""
        registry = self._registry
        checkpoints, heads = registry.checkpoints, registry.heads
        both = checkpoints.outerjoin(heads, heads.c.model == checkpoints.c.model)
        query = sa.select(*registry.checkpoint_columns, *registry.head_columns).select_from(both)
        return query.where(one_generation(checkpoints, slot))

    def _wanted(self) -> SelectSql:
        wanted, (tenant, id_) = self._registry.storage.wanted(2)
        return sa.select(tenant, id_, self._record(tenant, id_)).select_from(wanted)

    def _record(self, tenant: Sql, id_: Sql) -> Sql:
        # A subquery for each key calls for an index, whatever the statistics say. Asking for a range in order
        # rules out those that hold the id behind other fields, and would be read through for it.
        columns = self._layout.table.c
        found = sa.select(columns.record).where(
            columns.tenant_id == tenant, columns.aggregate_id.between(id_, id_)
        )
        return found.order_by(columns.aggregate_id).scalar_subquery()


class ViewStatements:
    """Those on the shared tables, which serve every view. Each has a model and an id in its first slots."""

    def __init__(self, registry: Registry) -> None:
        checkpoint = sa.select(*registry.checkpoint_columns).where(one_generation(registry.checkpoints))
        self.checkpoint = registry.prepare(checkpoint, walk=True)
        leases = registry.leases
        self.lease = registry.prepare(registry.holding(leases, one_generation(leases), 2), walk=True)
        self._registry = registry
        names = registry.set_aside.c.keys()
        self.put_set_aside = Insert(registry.set_aside, names, names[:4])

    @cached_property
    def set_aside(self) -> Prepared:
        table = self._registry.set_aside
        later = one_generation(table), table.c.position > number_operand(2)
        return self._registry.prepare(sa.select(table.c.record).where(*later), walk=True)


def _by_key(rows: Rows) -> dict[AggregateKey, bytes]:
    return {(unescape(tenant), unescape(id_)): record for tenant, id_, record in rows if record is not None}
