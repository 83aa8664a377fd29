"""The `Views` and `View` roles on SQL tables.

Each generation has its own table of records, and its checkpoint and lease are rows of shared tables. Reads
are the same on every server. Changes that must be atomic are made by the server's `SqlWrites`.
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
from wowquery_sql.stored.claims import ClaimTable, claimants_from
from wowquery_sql.stored.database import Command, Insert, InsertBatch, SqlWrites, TableUsage
from wowquery_sql.stored.ddl import TableDefinition
from wowquery_sql.stored.indexes import indexes_for
from wowquery_sql.stored.joins.records import JoiningRecords
from wowquery_sql.stored.layout import HistoryTable, RecordLayout
from wowquery_sql.stored.names import role_of, table_name
from wowquery_sql.stored.relation import EventRelation, StoredRelation
from wowquery_sql.stored.shared_tables import (
    CHECKPOINT_COLUMNS,
    HEAD_COLUMNS,
    SharedTables,
    checkpoint_from,
    number_operand,
    one_generation,
    text_operand,
)
from wowquery_sql.stored.storage import IndexDefinition
from wowquery_sql.text import escape, unescape

BULK = 200
"""The fewest commits that are taken for part of a bulk load."""
_FEW_COMMITS = 2000
"""Up to this position a generation's table counts as small."""
# Where the head and the record begin in a row of `load_with_head`, after the checkpoint.
_HEAD_AT = len(CHECKPOINT_COLUMNS)
_RECORD_AT = _HEAD_AT + len(HEAD_COLUMNS)


class SqlViews(Views):
    """All the generations of one SQL store."""

    def __init__(self, shared: SharedTables, writes: SqlWrites) -> None:
        self._shared = shared
        self._writes = writes
        self._opened: WeakValueDictionary[tuple[str, str], SqlView] = WeakValueDictionary()

    async def view(self, generation: Generation) -> "SqlView":
        shared, joined, snapshots = self._shared, generation.snapshots, None
        await shared.ensure()
        if joined is not None:
            snapshots = self._opened.get((joined.model, joined.id)) or await self.view(joined)
        view = SqlView(shared, self._writes, self._statements, generation, snapshots)
        try:
            await self._ensure(view)
        except StorageFailed:
            # Its tables may have been dropped or promoted since they were found.
            await self._ensure(view)
        await view.find_indexes()
        self._opened[generation.model, generation.id] = view
        return view

    async def generations(self, model: str) -> Sequence[GenerationInfo]:
        await self._shared.ensure()
        rows = await self._shared.read(self._generations, [model], urgent=True)
        return [GenerationInfo(row[-2], checkpoint_from(row), max(0.0, row[-1])) for row in rows]

    async def checkpoints(self, generations: Sequence[Generation]) -> Sequence[Checkpoint | None]:
        await self._shared.ensure()
        names = [(each.model, each.id) for each in generations]
        rows = await self._shared.read(self._checkpoints, [names], urgent=True)
        found = {(unescape(row[-2]), row[-1]): checkpoint_from(row) for row in rows}
        return list(map(found.get, names))

    async def touch(self, generations: Sequence[Generation]) -> None:
        if generations:
            await self._shared.ensure()
            await self._shared.execute(self._touch, [[(each.model, each.id) for each in generations]])

    async def promote(self, staged: Generation, live: Generation) -> bool:
        if await self._writes.promote(staged, live):
            if view := self._opened.get((live.model, live.id)):
                await view.find_indexes()
            return True
        for each, checkpoint in zip((staged, live), await self.checkpoints([staged, live]), strict=True):
            if checkpoint is None:
                raise self._shared.dropped_error(each)
        return False

    async def drop(self, model: str, generation_id: str) -> bool:
        await self._shared.ensure()
        return await self._writes.drop(model, generation_id)

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        if tombstones:
            await self._shared.ensure()
            await self._writes.erase(model, generation_id, tombstones)

    async def scrub(self, model: str, erased: int) -> None:
        await self._shared.ensure()
        await self._writes.scrub(model, erased)

    async def _ensure(self, view: "SqlView") -> None:
        """Create or check the view's tables, and its rows in the shared tables."""
        shared, generation, definition = self._shared, view.generation, view.definition
        register = self._registration(generation, [table.name for table in definition.tables])
        # A checkpoint that has outlived its table does not describe a new one.
        initial_commands = [*shared.forget_commands(generation.model, generation.id), *register]
        created = await shared.ddl.ensure(
            replace(definition, initial_commands=initial_commands), view.purpose
        )
        if not created and await self.checkpoints([generation]) == [None]:
            # This read fails if the table is gone, and otherwise keeps it from being dropped meanwhile.
            hold = Command(f"SELECT 1 FROM {shared.storage.quoted(definition.table.name)} LIMIT 0")
            await shared.database.run_ddl([hold, *register])

    def _registration(self, generation: Generation, tables: Sequence[str]) -> list[Command]:
        """The commands that add a generation's checkpoint and lease, if they are missing."""
        records, history, *_ = *tables, None
        values = generation.model, generation.id, secrets.randbelow(2**48), records, history
        inserts = [Command(each.sql, each.parameters(values)) for each in self._register]
        return [*inserts, *self._writes.wait_for_erasures_commands(generation.model)]

    @cached_property
    def _statements(self) -> "ViewStatements":
        return ViewStatements(self._shared)

    @cached_property
    def _register(self) -> list[Prepared]:
        shared = self._shared

        def insert(table: sa.Table, **values: Sql) -> Prepared:
            row = sa.select(text_operand(0), text_operand(1), *values.values())
            missing = row.where(~sa.exists().where(one_generation(table)))
            return shared.prepare(sa.insert(table).from_select(["model", "id", *values], missing))

        tables = {"records_table": operand(3, sa.Text()), "history_table": operand(4, sa.Text())}
        return [
            insert(shared.checkpoints, epoch=number_operand(2), **tables),
            insert(shared.leases, used=shared.storage.now),
        ]

    @cached_property
    def _generations(self) -> Prepared:
        shared = self._shared
        own, leases = shared.checkpoints.c, shared.leases.c
        query = sa.select(*shared.checkpoint_columns, own.id, shared.storage.now - leases.used)
        query = query.where(own.model == text_operand(0), leases.model == own.model, leases.id == own.id)
        return shared.prepare(query.order_by(own.id), index_scan=True)

    @cached_property
    def _checkpoints(self) -> Prepared:
        shared, table = self._shared, self._shared.checkpoints
        query = sa.select(*shared.checkpoint_columns, table.c.model, table.c.id).where(self._is_named(table))
        return shared.prepare(query, index_scan=True)

    @cached_property
    def _touch(self) -> Prepared:
        shared, table = self._shared, self._shared.leases
        # The rows are locked in one order, so that two of these statements cannot deadlock.
        same = table.alias()
        locked = (
            sa.select(same.c.model, same.c.id).where(self._is_named(same)).order_by(same.c.model, same.c.id)
        )
        update = sa.update(table).where(sa.tuple_(table.c.model, table.c.id).in_(locked.with_for_update()))
        return shared.prepare(update.values(used=shared.storage.now), index_scan=True)

    def _is_named(self, table: sa.FromClause) -> Sql:
        """Whether a row's model and id are among those in slot 0."""
        wanted, name = self._shared.storage.tuples_table(2)
        return sa.tuple_(table.c.model, table.c.id).in_(sa.select(*name).select_from(wanted))


class SqlView(View):
    """One generation in an SQL store.

    Where a method fails or finds nothing, it calls `checkpoint`, which raises if the generation was dropped.
    """

    def __init__(
        self,
        shared: SharedTables,
        writes: SqlWrites,
        statements: "ViewStatements",
        generation: Generation,
        snapshots: "SqlView | None",
    ) -> None:
        self.generation = generation
        self._shared = shared
        self._writes = writes
        self._statements = statements
        self._name = generation.model, generation.id

        role = role_of(generation)
        self.purpose = f"the {role} of {generation.model}"
        name = table_name(shared.prefix, generation.model, role, generation.id)
        self._layout = RecordLayout(shared.storage, generation.schema, name)
        self._indexes = indexes_for(self._layout)
        self.shares_bodies = generation.beside_log and role == "events"
        self._history = self._claims = None
        if generation.beside_log and role == "snapshots":
            self._history = HistoryTable(shared, generation)
            if generation.has_claims:
                self._claims = ClaimTable(shared, self._history.table.name)

        if role == "events":
            joined = None if snapshots is None else snapshots._relation
            self._relation: StoredRelation = EventRelation(self._layout, shared, generation, joined)
            self._sql_records = SqlRecords(shared.database, shared.storage.dialect, self._relation)
        else:
            self._relation = StoredRelation(self._layout, shared.version_of(generation))
            self._sql_records = JoiningRecords(shared.database, shared.storage, self._relation)
        self.records: Records = self._sql_records
        if not shared.storage.dialect.has_statistics:
            owners = self._sql_records if snapshots is None else snapshots._sql_records
            self.records = OwnerLookups(self._sql_records, owners, slow_joins=False)

    @property
    def definition(self) -> TableDefinition:
        """The definition of its tables, with only the indexes that a query cannot do without."""
        other_tables = [each.table for each in (self._history, self._claims) if each is not None]
        return TableDefinition(
            self._layout.table,
            [index for index in self._indexes if index.required],
            other_tables=other_tables,
        )

    async def find_indexes(self) -> list[IndexDefinition]:
        """Look up which indexes exist, have queries use those, and return the ones that are lacking."""
        lacking = (await self._shared.ddl.find(self._layout.table, self._indexes)).lacks(self._indexes)
        # A query that counts on an index which is yet to be built is only slow, unless it names its table.
        expected = self._shared.context.ddl != "none"
        unusable = {index.digest for index in lacking if index.in_companion or not expected}
        self._use_indexes([index for index in self._indexes if index.digest not in unusable])
        return lacking

    async def create_indexes(self) -> None:
        checkpoint, ddl = await self.checkpoint(), self._shared.ddl
        usage: TableUsage = "building"
        if checkpoint.cursor is None:
            usage = "small" if checkpoint.position <= _FEW_COMMITS else "live"
        await ddl.add_indexes(self._layout.table, await self.find_indexes(), self.purpose, usage)
        if self._shared.context.ddl == "auto":
            self._use_indexes(self._indexes)
        if usage == "building" and checkpoint.position >= BULK:
            await self._analyse()

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        query = self._statements.checkpoint
        rows = await self._shared.database.read(
            query.sql, query.parameters(self._name), fresh=fresh, urgent=fresh
        )
        if rows:
            return checkpoint_from(rows[0])
        if fresh:
            raise self._shared.dropped_error(self.generation)
        # A replica that has not heard of the generation has none of its rows either.
        await self.checkpoint()
        return Checkpoint()

    async def is_dropped(self) -> bool:
        return not await self._shared.read(self._statements.checkpoint, self._name, urgent=True)

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        return _by_key(await self._read(self._load, [keys]))

    async def load_with_head(self, keys: Collection[AggregateKey]) -> Loaded:
        """What `Log.load` returns: the snapshots, the checkpoint and the log's head, from one statement."""
        if len(keys) == 1:
            [key] = keys
            rows = await self._read(self._load_one, (*self._name, *key), urgent=True)
            records = {key: rows[0][_RECORD_AT]} if rows and rows[0][_RECORD_AT] is not None else {}
        else:
            rows = await self._read(self._load_many, (keys, *self._name), urgent=True)
            records = _by_key([row[_RECORD_AT:] for row in rows])
            rows = [row for row in rows if row[0] is not None]
        if not rows:
            raise self._shared.dropped_error(self.generation)
        position, erased, source = rows[0][_HEAD_AT:_RECORD_AT]
        return Loaded(Head(position or 0, erased or 0, source), checkpoint_from(rows[0]), records)

    async def history_snapshot(self, key: AggregateKey, version: int) -> bytes | None:
        if self._history is None:
            await self.checkpoint()
            return None
        rows = await self._read(self._history.latest, (*key, min(version, 2**62)))
        return bytes(rows[0][0]) if rows else None

    async def claimants(self, digests: Collection[str]) -> Mapping[str, Sequence[AggregateKey]]:
        if self._claims is None:
            await self.checkpoint()
            return {}
        return claimants_from(await self._read(self._claims.holders, [digests], urgent=True))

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
        if not (taken := await self._shared.execute(self._statements.lease, (*self._name, holder, seconds))):
            await self.checkpoint()
        return bool(taken)

    def batches(self, changes: Changes) -> list[InsertBatch]:
        """Encode changes as rows for its tables."""
        batches = [self._layout.batch(changes.rows)] if changes.rows else []
        if changes.history and self._history is not None:
            batches.append(self._history.batch(changes.history))
        if changes.claims and self.generation.beside_log:
            assert self._claims is not None, "the generation does not say that it has claims"
            batches.append(self._claims.batch(changes.claims))
        if changes.set_aside:
            model, id_ = escape(self.generation.model), self.generation.id
            rows = [
                (model, *map(escape, each.key), id_, each.position, each.record) for each in changes.set_aside
            ]
            batches.append(InsertBatch(self._statements.put_set_aside, list(zip(*rows, strict=True))))
        return batches

    async def analyse_if_grown(self, before: int, after: int) -> None:
        """Gather statistics each time a bulk load, which outruns autovacuum, has grown 16-fold."""
        if before and after.bit_length() // 4 > before.bit_length() // 4:
            await self._analyse()

    async def _analyse(self) -> None:
        # The rows are stored, whatever becomes of their statistics.
        with suppress(WowError):
            await self._writes.analyse(self._layout.table.name, self._layout.key_columns)

    def _use_indexes(self, indexes: Sequence[IndexDefinition]) -> None:
        if self._relation.use_indexes(indexes):
            self._sql_records.forget_statements()

    async def _read(self, query: Prepared, values: Values, *, urgent: bool = False) -> Rows:
        try:
            return await self._shared.database.read(query.sql, query.parameters(values), urgent=urgent)
        except StorageFailed:
            # Raises a clearer error if the generation was dropped.
            await self.checkpoint()
            raise

    @cached_property
    def _load(self) -> Prepared:
        return self._shared.prepare(self._records_by_key())

    @cached_property
    def _load_one(self) -> Prepared:
        record = self._record(text_operand(2), text_operand(3))
        return self._shared.prepare(self._checkpoint_and_head(0).add_columns(record), index_scan=True)

    @cached_property
    def _load_many(self) -> Prepared:
        """Selects a row for the checkpoint and the head, and one for each key."""
        checkpoint_and_head, wanted = self._checkpoint_and_head(1), self._records_by_key()
        padded = wanted.with_only_columns(
            *(sa.null() for _ in checkpoint_and_head.selected_columns), *wanted.selected_columns
        )
        first = checkpoint_and_head.add_columns(sa.null(), sa.null(), sa.null())
        return self._shared.prepare(sa.union_all(first, padded), index_scan=True)

    def _checkpoint_and_head(self, slot: int) -> SelectSql:
        """Selects the checkpoint's columns and the head's."""
        shared = self._shared
        checkpoints, heads = shared.checkpoints, shared.heads
        both = checkpoints.outerjoin(heads, heads.c.model == checkpoints.c.model)
        query = sa.select(*shared.checkpoint_columns, *shared.head_columns).select_from(both)
        return query.where(one_generation(checkpoints, slot))

    def _records_by_key(self) -> SelectSql:
        """Selects the tenant, the id and the record for each key in slot 0."""
        wanted, (tenant, id_) = self._shared.storage.tuples_table(2)
        return sa.select(tenant, id_, self._record(tenant, id_)).select_from(wanted)

    def _record(self, tenant: Sql, id_: Sql) -> Sql:
        # A subquery for each key makes the planner use an index, whatever the statistics say. Asking for an
        # ordered range rules out the indexes that hold the id behind other fields, which it would scan.
        columns = self._layout.table.c
        found = sa.select(columns.record).where(
            columns.tenant_id == tenant, columns.aggregate_id.between(id_, id_)
        )
        return found.order_by(columns.aggregate_id).scalar_subquery()


class ViewStatements:
    """The statements on the shared tables that serve every view. Their first slots are a model and an id."""

    def __init__(self, shared: SharedTables) -> None:
        checkpoint = sa.select(*shared.checkpoint_columns).where(one_generation(shared.checkpoints))
        self.checkpoint = shared.prepare(checkpoint, index_scan=True)
        leases = shared.leases
        self.lease = shared.prepare(shared.take_lease(leases, one_generation(leases), 2), index_scan=True)
        self._shared = shared
        names = shared.set_aside.c.keys()
        self.put_set_aside = Insert(shared.set_aside, names, names[:4])

    @cached_property
    def set_aside(self) -> Prepared:
        table = self._shared.set_aside
        later = one_generation(table), table.c.position > number_operand(2)
        return self._shared.prepare(sa.select(table.c.record).where(*later), index_scan=True)


def _by_key(rows: Rows) -> dict[AggregateKey, bytes]:
    return {(unescape(tenant), unescape(id_)): record for tenant, id_, record in rows if record is not None}
