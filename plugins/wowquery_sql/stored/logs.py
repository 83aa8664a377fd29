"""A store's logs.

The table of one model's commits.

The table that says what has been written to each model's log.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from msgspec.structs import astuple

from wowquery import Receipt, StorageFailed
from wowquery.spi.store import (
    DEFAULT_TENANT,
    AggregateKey,
    Head,
    Loaded,
    Log,
    Logs,
    StoredCommit,
    View,
    Write,
    Written,
)
from wowquery.stores.shared.encoding import short_digest
from wowquery_sql.fields import Rows, SelectSql, Sql, TypedSql
from wowquery_sql.statements import Prepared, Values, inline, operand
from wowquery_sql.stored.database import Batch, Command, InlineWrite, Insert, LogWrite, Writes
from wowquery_sql.stored.ddl import Blueprint
from wowquery_sql.stored.names import table_name
from wowquery_sql.stored.shared_tables import Registry, number_operand, text_operand
from wowquery_sql.stored.storage import IndexPlan
from wowquery_sql.stored.views import BULK, SqlView
from wowquery_sql.text import TEXT, escape, is_plain, unescape

_ALL = 2**62

_TEXT_COLUMNS = (1, 2, 5, 6, 7, 8)


class SqlLogs(Logs):
    def __init__(self, registry: Registry, writes: Writes) -> None:
        self._registry = registry
        self._database = registry.database
        self._writes = writes
        self._descriptions = Descriptions(registry)
        self._tables: set[str] = set()

    @cached_property
    def _statements(self) -> "LogStatements":
        return LogStatements(self._registry)

    async def log(self, model: str) -> "SqlLog":
        await self._registry.ensure()
        log, statement = SqlLog(self._registry, self._statements, model), self._statements.register
        register = [Command(statement.sql, statement.parameters([model]))]
        blueprint = replace(log.commits.blueprint, contents=register)
        created = await self._registry.ddl.ensure(blueprint, f"the log of {model}")
        headless = not created and model not in await _heads(self._registry, self._statements, [model])
        if headless and await self.has_log(model):
            await self._database.define(register)
        self._tables.add(blueprint.table.name)
        return log

    async def has_log(self, model: str) -> bool:
        return bool((await self._registry.ddl.find(CommitTable(self._registry, model).table)).columns)

    async def description(self, model: str) -> bytes | None:
        await self._registry.ensure()
        return await self._descriptions.read(model)

    async def replace_description(self, model: str, before: bytes | None, after: bytes) -> bool:
        await self._registry.ensure()
        return await self._descriptions.replace(model, before, after)

    async def heads(self, models: Sequence[str]) -> Sequence[Head]:
        await self._registry.ensure()
        found = await _heads(self._registry, self._statements, models)
        return [found.get(model) or Head() for model in models]

    async def write(self, writes: Sequence[Write], holder: str) -> Sequence[Written] | None:
        if not writes:
            return []
        given = list(map(_as_rows, writes))
        try:
            written = await self._writes.write(given, escape(holder))
        except StorageFailed:
            if not await _leave_out_dropped(writes, given):
                raise
            written = await self._writes.write(given, escape(holder))
        if written is None:
            return None
        for write, result in zip(writes, written, strict=True):
            if len(write.commits) >= BULK:
                await _analyse(write, result)
        return written

    async def high_water_mark(self, models: Sequence[str]) -> int:
        await self._registry.ensure()
        return await self._writes.high_water_mark(models)

    async def probe(self) -> None:
        await self._registry.ensure()
        await self._writes.probe(sorted(self._tables))


class SqlLog(Log):
    def __init__(self, registry: Registry, statements: "LogStatements", model: str) -> None:
        self.model = model
        self.commits = CommitTable(registry, model)
        self.statements = statements
        self._registry = registry
        self._database = registry.database

    async def head(self) -> Head:
        return (await _heads(self._registry, self.statements, [self.model])).get(self.model) or Head()

    async def load(self, snapshots: View, keys: Collection[AggregateKey]) -> Loaded:
        assert isinstance(snapshots, SqlView)
        return await snapshots.load_with_head(keys)

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._commits(self.commits.read, (min(after, _ALL), min(limit, _ALL)))

    async def tombstones(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._commits(self.commits.tombstones, (min(after, _ALL), min(limit, _ALL)))

    async def history(self, key: AggregateKey, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._commits(self.commits.history, (*key, min(after, _ALL), min(limit, _ALL)))

    async def histories(self, after: tuple[str, str, int], up_to: int, limit: int) -> Sequence[StoredCommit]:
        tenant, id_, version = after
        values = tenant, id_, min(version, _ALL), min(up_to, _ALL), min(limit, _ALL)
        return await self._commits(self.commits.histories, values)

    async def first_after(self, key: AggregateKey, time: int) -> int | None:
        rows = await self._registry.read(self.commits.first_after, (*key, max(-_ALL, min(time, _ALL))))
        return int(rows[0][0]) if rows else None

    async def requests(self, wanted: Collection[tuple[str, str, str]]) -> Sequence[StoredCommit]:
        return await self._commits(self.commits.requests, [wanted], urgent=True) if wanted else []

    async def erased_requests(self, digests: Collection[str]) -> Mapping[str, Receipt]:
        if not digests:
            return {}
        rows = await self._registry.read(self.statements.erased_requests, (self.model, digests), urgent=True)
        return {unescape(digest): Receipt(version, position) for digest, version, position in rows}

    async def size(self) -> int:
        return int((await self._registry.read(self.commits.size, ()))[0][0])

    async def has_named_tenant(self) -> bool:
        [ends] = await self._registry.read(self.commits.end_tenants, (), urgent=True)
        return any(tenant not in (None, DEFAULT_TENANT) for tenant in ends)

    async def reserve(self, holder: str, seconds: float) -> bool:
        if not seconds:
            # Each write that is refused asks, and seldom has anything to give up.
            holders = await self._registry.read(self.statements.holder, [self.model], urgent=True)
            if not holders or holders[0][0] != escape(holder):
                return not holders
        return bool(await self._registry.execute(self.statements.reserve, (self.model, holder, seconds)))

    async def _commits(self, query: Prepared, values: Values, *, urgent: bool = False) -> list[StoredCommit]:
        return commits_from(await self._registry.read(query, values, urgent=urgent))


class LogStatements:
    """Those on the shared tables, which serve every log. Each has a model, or several, in slot 0."""

    def __init__(self, registry: Registry) -> None:
        heads, requests, among = registry.heads, registry.erased_requests, registry.storage.dialect.in_list
        own = heads.c.model == text_operand(0)
        found = sa.select(heads.c.model, *registry.head_columns).where(among(heads.c.model, TEXT, 0))
        self.heads = registry.prepare(found, walk=True)
        missing = sa.select(text_operand(0)).where(~sa.exists().where(own))
        self.register = registry.prepare(sa.insert(heads).from_select(["model"], missing))
        holder = sa.select(heads.c.holder).where(own, heads.c.held_until > registry.storage.now)
        self.holder = registry.prepare(holder.where(heads.c.holder.is_not(None)), walk=True)
        self.reserve = registry.prepare(registry.holding(heads, own, 1), walk=True)
        receipts = sa.select(requests.c.digest, requests.c.version, requests.c.position)
        receipts = receipts.where(requests.c.model == text_operand(0), among(requests.c.digest, TEXT, 1))
        self.erased_requests = registry.prepare(receipts, walk=True)
        self.keep_requests = Insert(requests, requests.c.keys(), ["model", "digest"], replaces=False)


class CommitTable:
    """Each statement is compiled when it is first used."""

    def __init__(self, registry: Registry, model: str) -> None:
        storage = registry.storage
        self._registry = registry
        self.table = table = _table(table_name(registry.prefix, model, "commits"), storage.text_type)
        self._insert = Insert(table, table.c.keys()[:-1], position="position", sequence="sequence")
        request = table.c.tenant_id, table.c.aggregate_id, table.c.request_id
        self._is_tombstone = table.c.version == inline(0)
        self._is_commit = table.c.version > inline(0)

        def index(name: str, about: str, columns: Sequence[Sql], where: Sql) -> IndexPlan:
            fields = [TypedSql(column, TEXT, nullable=False) for column in columns]
            return IndexPlan(short_digest(name), about, storage.ordered_index(table, fields, where))

        indexes = [
            index("requests", "request ids", request, table.c.request_id.is_not(None)),
            index("tombstones", "tombstones", [table.c.position], self._is_tombstone),
        ]
        self.blueprint = Blueprint(table, indexes)

    def batch(self, commits: Sequence[StoredCommit]) -> Batch:
        """Without `sequence`, which the write draws."""
        columns: list[Sequence[Any]] = list(zip(*map(astuple, commits), strict=True))
        columns.pop()
        _convert_text(columns, escape)
        return Batch(self._insert, columns)

    @cached_property
    def read(self) -> Prepared:
        return self._walk(self._by_position())

    @cached_property
    def tombstones(self) -> Prepared:
        return self._walk(self._by_position().where(self._is_tombstone))

    @cached_property
    def history(self) -> Prepared:
        version = self.table.c.version
        later = self._of_aggregate(self.table).where(version > number_operand(2))
        return self._walk(later.order_by(version).limit(number_operand(3)))

    @cached_property
    def histories(self) -> Prepared:
        columns = self.table.c
        key = columns.tenant_id, columns.aggregate_id, columns.version
        later = sa.tuple_(*key) > sa.tuple_(text_operand(0), text_operand(1), number_operand(2))
        # As a sum, which no index answers.
        reached = columns.position + inline(0) <= number_operand(3)
        query = sa.select(self.table).where(later, reached, self._is_commit)
        return self._walk(query.order_by(*key).limit(number_operand(4)))

    @cached_property
    def first_after(self) -> Prepared:
        columns = self.table.c
        later = self._of_aggregate(columns.version).where(self._is_commit, columns.time > number_operand(2))
        return self._walk(later.order_by(columns.version).limit(inline(1)))

    @cached_property
    def size(self) -> Prepared:
        return self._registry.prepare(sa.select(sa.func.count()).where(self._is_commit))

    @cached_property
    def end_tenants(self) -> Prepared:
        """The two ends of the index. `<>` would read every commit of a log that has one tenant."""
        tenant = self.table.c.tenant_id
        ends = sa.select(tenant).where(self._is_commit).limit(inline(1))
        return self._walk(sa.select(*(ends.order_by(it).scalar_subquery() for it in (tenant, tenant.desc()))))

    @cached_property
    def requests(self) -> Prepared:
        table, storage = self.table, self._registry.storage
        wanted, (tenant, id_, request) = storage.wanted(3)
        # A range in order rules out the index of versions, in which it would read a whole history.
        own = table.c.tenant_id == tenant, table.c.aggregate_id == id_
        position = sa.select(table.c.position).where(*own, table.c.request_id.between(request, request))
        position = position.order_by(table.c.request_id).correlate(wanted).limit(inline(1))
        positions = sa.select(position.scalar_subquery()).select_from(wanted)
        return self._walk(sa.select(table).where(storage.dialect.in_subquery(table.c.position, positions)))

    def _by_position(self) -> SelectSql:
        position = self.table.c.position
        return (
            sa.select(self.table)
            .where(position > number_operand(0))
            .order_by(position)
            .limit(number_operand(1))
        )

    def _of_aggregate(self, selected: sa.Table | Sql) -> SelectSql:
        columns = self.table.c
        return sa.select(selected).where(
            columns.tenant_id == text_operand(0), columns.aggregate_id == text_operand(1)
        )

    def _walk(self, query: SelectSql) -> Prepared:
        return self._registry.prepare(query, walk=True)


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


async def _heads(registry: Registry, statements: LogStatements, models: Sequence[str]) -> dict[str, Head]:
    rows = await registry.read(statements.heads, [models], urgent=True)
    return {unescape(model): Head(*head) for model, *head in rows}


def _as_rows(write: Write) -> LogWrite:
    log, commits, requests = write.log, write.commits, None
    assert isinstance(log, SqlLog)
    model, tombstones = escape(log.model), [commit for commit in commits if not commit.version]
    if write.erased_requests:
        rows = [
            (model, escape(digest), it.version, it.position) for digest, it in write.erased_requests.items()
        ]
        requests = Batch(log.statements.keep_requests, list(zip(*rows, strict=True)))
    inline_writes = []
    for view, changes, epoch in write.inline:
        assert isinstance(view, SqlView)
        inline_writes.append(InlineWrite(view.generation.id, epoch, changes.unkeyed, view.batches(changes)))
    return LogWrite(
        model=model,
        seen=write.seen,
        source=write.source,
        commits=log.commits.batch(commits) if commits else None,
        last=commits[-1].position if commits else 0,
        digest=write.digest if commits else None,
        erased=tombstones[-1].position if tombstones else 0,
        erased_keys=[(escape(each.tenant), escape(each.id)) for each in tombstones],
        erased_requests=requests,
        inline=inline_writes,
    )


async def _leave_out_dropped(writes: Sequence[Write], given: Sequence[LogWrite]) -> bool:
    """A statement fails if it so much as names a table that was dropped. Returns whether one did."""
    found = False
    for write, rows in zip(writes, given, strict=True):
        for (view, _, _), inline_write in zip(write.inline, rows.inline, strict=True):
            if isinstance(view, SqlView) and inline_write.batches and await view.is_dropped():
                # No checkpoint has this epoch, even if the generation is made again meanwhile.
                inline_write.batches, inline_write.epoch, found = (), -1, True
    return found


async def _analyse(write: Write, written: Written) -> None:
    for each, checkpoint in zip(write.inline, written.checkpoints, strict=True):
        if checkpoint is not None and isinstance(each.view, SqlView):
            await each.view.analyse_if_grown(checkpoint.position - len(write.commits), checkpoint.position)


def commits_from(rows: Rows) -> list[StoredCommit]:
    if not rows:
        return []
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
    _convert_text(columns, unescape)
    return list(map(StoredCommit, *columns))


def _convert_text(columns: list[Sequence[Any]], convert: Callable[[str], str]) -> None:
    for number in _TEXT_COLUMNS:
        if not is_plain(columns[number]):
            columns[number] = [text and convert(text) for text in columns[number]]


def _table(name: str, text: sa.Text) -> sa.Table:
    """Its columns are in the order of `StoredCommit`'s fields."""
    # Only a key of exactly this type is SQLite's own row address.
    position = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    return sa.Table(
        name,
        sa.MetaData(),
        sa.Column("position", position, primary_key=True, autoincrement=False),
        sa.Column("tenant_id", text, nullable=False),
        sa.Column("aggregate_id", text, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("time", sa.BigInteger, nullable=False),
        *(sa.Column(each, text) for each in ("owner_id", "space_id", "operator", "request_id")),
        sa.Column("events", sa.LargeBinary, nullable=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.UniqueConstraint("tenant_id", "aggregate_id", "version"),
    )
