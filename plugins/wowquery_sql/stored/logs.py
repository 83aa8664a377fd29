"""The `Logs` and `Log` roles on SQL tables.

Each model's commits are in a table of their own, and its head and description are rows of shared tables.
Reads are the same on every server. A write is encoded as rows here, and stored by the server's `SqlWrites`.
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
    CommitHeader,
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
from wowquery_sql.stored.database import Command, InlineWrite, Insert, InsertBatch, LogWrite, SqlWrites
from wowquery_sql.stored.ddl import TableDefinition
from wowquery_sql.stored.names import table_name
from wowquery_sql.stored.shared_tables import SharedTables, number_operand, text_operand
from wowquery_sql.stored.storage import IndexDefinition
from wowquery_sql.stored.views import BULK, SqlView
from wowquery_sql.text import TEXT, escape, is_plain, unescape

_MAX_INT = 2**62
"""A cap on positions, versions and limits, which keeps them within a server's integers."""

_TEXT_COLUMNS = (1, 2, 5, 6, 7, 8)
"""Where the text columns are in a table of commits."""


class SqlLogs(Logs):
    """All the logs of one SQL store."""

    def __init__(self, shared: SharedTables, writes: SqlWrites) -> None:
        self._shared = shared
        self._database = shared.database
        self._writes = writes
        self._descriptions = _DescriptionTable(shared)
        self._tables: set[str] = set()

    @cached_property
    def _statements(self) -> "LogStatements":
        return LogStatements(self._shared)

    async def log(self, model: str) -> "SqlLog":
        await self._shared.ensure()
        log, statement = SqlLog(self._shared, self._statements, model), self._statements.register
        register = [Command(statement.sql, statement.parameters([model]))]
        definition = replace(log.commits.definition, initial_commands=register)
        created = await self._shared.ddl.ensure(definition, f"the log of {model}")
        lacks_head = not created and model not in await _heads(self._shared, self._statements, [model])
        if lacks_head and await self.has_log(model):
            await self._database.run_ddl(register)
        self._tables.add(definition.table.name)
        return log

    async def has_log(self, model: str) -> bool:
        return bool((await self._shared.ddl.find(CommitTable(self._shared, model).table)).columns)

    async def names(self) -> Sequence[str]:
        shared = self._shared
        if await shared.check_format() is None:
            return []
        await shared.ensure()
        names = sa.union(sa.select(shared.heads.c.model), sa.select(shared.descriptions.c.model))
        return sorted(unescape(name) for (name,) in await shared.database.read(*shared.command(names)))

    async def description(self, model: str) -> bytes | None:
        await self._shared.ensure()
        return await self._descriptions.read(model)

    async def replace_description(self, model: str, before: bytes | None, after: bytes) -> bool:
        await self._shared.ensure()
        return await self._descriptions.replace(model, before, after)

    async def heads(self, models: Sequence[str]) -> Sequence[Head]:
        await self._shared.ensure()
        found = await _heads(self._shared, self._statements, models)
        return [found.get(model) or Head() for model in models]

    async def write(self, writes: Sequence[Write], holder: str) -> Sequence[Written] | None:
        if not writes:
            return []
        encoded = list(map(_encode, writes))
        try:
            written = await self._writes.write(encoded, escape(holder))
        except StorageFailed:
            if not await _leave_out_dropped(writes, encoded):
                raise
            if any(each.takes and not each.batches for write in encoded for each in write.inline):
                return None
            written = await self._writes.write(encoded, escape(holder))
        if written is None:
            return None
        for write, result in zip(writes, written, strict=True):
            if len(write.commits) >= BULK:
                await _analyse(write, result)
        return written

    async def high_water_mark(self, models: Sequence[str]) -> int:
        await self._shared.ensure()
        return await self._writes.high_water_mark(models)

    async def probe(self) -> None:
        await self._shared.ensure()
        await self._writes.probe(sorted(self._tables))


class SqlLog(Log):
    """One model's log."""

    def __init__(self, shared: SharedTables, statements: "LogStatements", model: str) -> None:
        self.model = model
        self.commits = CommitTable(shared, model)
        self.statements = statements
        self._shared = shared

    async def head(self) -> Head:
        return (await _heads(self._shared, self.statements, [self.model])).get(self.model) or Head()

    async def load(self, snapshots: View, keys: Collection[AggregateKey]) -> Loaded:
        assert isinstance(snapshots, SqlView)
        return await snapshots.load_with_head(keys)

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._commits(self.commits.read, (min(after, _MAX_INT), min(limit, _MAX_INT)))

    async def headers(self, after: int, limit: int) -> Sequence[CommitHeader]:
        values = min(after, _MAX_INT), min(limit, _MAX_INT)
        rows = await self._shared.read(self.commits.headers, values, urgent=True)
        return [CommitHeader(at, unescape(tenant), unescape(id_), *rest) for at, tenant, id_, *rest in rows]

    async def tombstones(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._commits(self.commits.tombstones, (min(after, _MAX_INT), min(limit, _MAX_INT)))

    async def history(self, key: AggregateKey, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._commits(self.commits.history, (*key, min(after, _MAX_INT), min(limit, _MAX_INT)))

    async def histories(self, after: tuple[str, str, int], up_to: int, limit: int) -> Sequence[StoredCommit]:
        tenant, id_, version = after
        values = tenant, id_, min(version, _MAX_INT), min(up_to, _MAX_INT), min(limit, _MAX_INT)
        return await self._commits(self.commits.histories, values)

    async def first_after(self, key: AggregateKey, time: int) -> int | None:
        rows = await self._shared.read(self.commits.first_after, (*key, max(-_MAX_INT, min(time, _MAX_INT))))
        return int(rows[0][0]) if rows else None

    async def requests(self, wanted: Collection[tuple[str, str, str]]) -> Sequence[StoredCommit]:
        return await self._commits(self.commits.requests, [wanted], urgent=True) if wanted else []

    async def erased_requests(self, digests: Collection[str]) -> Mapping[str, Receipt]:
        if not digests:
            return {}
        query = self.statements.erased_requests
        return _receipts_from(await self._shared.read(query, (self.model, digests), urgent=True))

    async def all_erased_requests(self, after: str, limit: int) -> Mapping[str, Receipt]:
        query = self.statements.all_erased_requests
        return _receipts_from(await self._shared.read(query, (self.model, after, min(limit, _MAX_INT))))

    async def size(self) -> int:
        return int((await self._shared.read(self.commits.size, ()))[0][0])

    async def has_named_tenant(self) -> bool:
        [ends] = await self._shared.read(self.commits.end_tenants, (), urgent=True)
        return any(tenant not in (None, DEFAULT_TENANT) for tenant in ends)

    async def reserve(self, holder: str, seconds: float) -> bool:
        if not seconds:
            # Read first: every refused write gives up its reservation, and it seldom has one.
            holders = await self._shared.read(self.statements.holder, [self.model], urgent=True)
            if not holders or holders[0][0] != escape(holder):
                return not holders
        return bool(await self._shared.execute(self.statements.reserve, (self.model, holder, seconds)))

    async def _commits(self, query: Prepared, values: Values, *, urgent: bool = False) -> list[StoredCommit]:
        return _commits_from(await self._shared.read(query, values, urgent=urgent))


class LogStatements:
    """The statements on the shared tables that serve every log. Each has a model, or several, in slot 0."""

    def __init__(self, shared: SharedTables) -> None:
        heads, requests, in_list = shared.heads, shared.erased_requests, shared.storage.dialect.in_list
        own = heads.c.model == text_operand(0)
        found = sa.select(heads.c.model, *shared.head_columns).where(in_list(heads.c.model, TEXT, 0))
        self.heads = shared.prepare(found, index_scan=True)
        missing = sa.select(text_operand(0)).where(~sa.exists().where(own))
        self.register = shared.prepare(sa.insert(heads).from_select(["model"], missing))
        holder = sa.select(heads.c.holder).where(own, heads.c.held_until > shared.storage.now)
        self.holder = shared.prepare(holder.where(heads.c.holder.is_not(None)), index_scan=True)
        self.reserve = shared.prepare(shared.take_lease(heads, own, 1), index_scan=True)
        digest = requests.c.digest
        receipts = sa.select(digest, requests.c.version, requests.c.position)
        receipts = receipts.where(requests.c.model == text_operand(0))
        self.erased_requests = shared.prepare(receipts.where(in_list(digest, TEXT, 1)), index_scan=True)
        later = receipts.where(digest > text_operand(1)).order_by(digest).limit(number_operand(2))
        self.all_erased_requests = shared.prepare(later, index_scan=True)
        self.keep_requests = Insert(requests, requests.c.keys(), ["model", "digest"], replaces=False)


class CommitTable:
    """The table of one model's commits, and the queries on it.

    A query serves the `Log` method of the same name, and is compiled when it is first used.
    """

    def __init__(self, shared: SharedTables, model: str) -> None:
        storage = shared.storage
        self._shared = shared
        self.table = table = _define_table(table_name(shared.prefix, model, "commits"), storage.text_type)
        self._insert = Insert(table, table.c.keys()[:-1], position="position", sequence="sequence")
        self._exact_insert = replace(self._insert, columns=table.c.keys())
        self._keys = Insert(table, ["tenant_id", "aggregate_id"])
        request = table.c.tenant_id, table.c.aggregate_id, table.c.request_id
        self._is_tombstone = table.c.version <= inline(0)
        self._is_commit = table.c.version > inline(0)

        def index(name: str, description: str, columns: Sequence[Sql], where: Sql) -> IndexDefinition:
            fields = [TypedSql(column, TEXT, nullable=False) for column in columns]
            return IndexDefinition(
                short_digest(name), description, storage.ordered_index(table, fields, where)
            )

        indexes = [
            index("requests", "request ids", request, table.c.request_id.is_not(None)),
            index("erasures and redactions", "tombstones", [table.c.position], self._is_tombstone),
        ]
        self.definition = TableDefinition(table, indexes)

    def batch(self, commits: Sequence[StoredCommit], *, exact: bool) -> InsertBatch:
        """Encode commits for insertion. Unless `exact`, their `sequence` is left for the write to draw."""
        columns: list[Sequence[Any]] = list(zip(*map(astuple, commits), strict=True))
        _convert_text(columns, escape)
        return InsertBatch(self._exact_insert, columns) if exact else InsertBatch(self._insert, columns[:-1])

    def keys(self, keys: Sequence[AggregateKey]) -> InsertBatch:
        """Encode aggregates' keys as two of its columns."""
        return InsertBatch(self._keys, [list(map(escape, column)) for column in zip(*keys, strict=True)])

    @cached_property
    def read(self) -> Prepared:
        return self._prepare_scan(self._by_position())

    @cached_property
    def headers(self) -> Prepared:
        columns = list(self.table.c)[: len(CommitHeader.__struct_fields__)]
        return self._prepare_scan(self._by_position().with_only_columns(*columns))

    @cached_property
    def tombstones(self) -> Prepared:
        return self._prepare_scan(self._by_position().where(self._is_tombstone))

    @cached_property
    def history(self) -> Prepared:
        version = self.table.c.version
        later = self._of_aggregate(self.table).where(version > number_operand(2))
        return self._prepare_scan(later.order_by(version).limit(number_operand(3)))

    @cached_property
    def histories(self) -> Prepared:
        columns = self.table.c
        key = columns.tenant_id, columns.aggregate_id, columns.version
        later = sa.tuple_(*key) > sa.tuple_(text_operand(0), text_operand(1), number_operand(2))
        # Adding 0 keeps the server from choosing the index of positions.
        reached = columns.position + inline(0) <= number_operand(3)
        query = sa.select(self.table).where(later, reached, self._is_commit)
        return self._prepare_scan(query.order_by(*key).limit(number_operand(4)))

    @cached_property
    def first_after(self) -> Prepared:
        columns = self.table.c
        later = self._of_aggregate(columns.version).where(self._is_commit, columns.time > number_operand(2))
        return self._prepare_scan(later.order_by(columns.version).limit(inline(1)))

    @cached_property
    def size(self) -> Prepared:
        return self._shared.prepare(sa.select(sa.func.count()).where(self._is_commit))

    @cached_property
    def end_tenants(self) -> Prepared:
        """Selects the least and the greatest tenant. `<>` would read every commit of a one-tenant log."""
        tenant = self.table.c.tenant_id
        ends = sa.select(tenant).where(self._is_commit).limit(inline(1))
        return self._prepare_scan(
            sa.select(*(ends.order_by(it).scalar_subquery() for it in (tenant, tenant.desc())))
        )

    @cached_property
    def requests(self) -> Prepared:
        table, storage = self.table, self._shared.storage
        wanted, (tenant, id_, request) = storage.tuples_table(3)
        # Asking for an ordered range rules out the index of versions, where a whole history would be read.
        own = table.c.tenant_id == tenant, table.c.aggregate_id == id_
        position = sa.select(table.c.position).where(*own, table.c.request_id.between(request, request))
        position = position.order_by(table.c.request_id).correlate(wanted).limit(inline(1))
        positions = sa.select(position.scalar_subquery()).select_from(wanted)
        return self._prepare_scan(
            sa.select(table).where(storage.dialect.in_subquery(table.c.position, positions))
        )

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

    def _prepare_scan(self, query: SelectSql) -> Prepared:
        return self._shared.prepare(query, index_scan=True)


class _DescriptionTable:
    """Reads and replaces descriptions: the JSON that says what has been written to each model's log."""

    def __init__(self, shared: SharedTables) -> None:
        self._shared = shared
        self._table = shared.descriptions

    async def read(self, model: str) -> bytes | None:
        rows = await self._shared.read(self._read, [model], urgent=True)
        return bytes(rows[0][0]) if rows else None

    async def replace(self, model: str, before: bytes | None, after: bytes) -> bool:
        shared, table, new = self._shared, self._table, operand(1, sa.LargeBinary())
        if before is None:
            insert = sa.insert(table).values(model=text_operand(0), description=new)
            sql, parameters = shared.command(insert, model, after)
            sql += " ON CONFLICT (model) DO NOTHING RETURNING 1"
        else:
            same = table.c.model == text_operand(0), table.c.description == operand(2, sa.LargeBinary())
            update = sa.update(table).where(*same).values(description=new).returning(inline(1))
            sql, parameters = shared.command(update, model, after, before)
        return bool(await shared.database.execute(sql, parameters))

    @cached_property
    def _read(self) -> Prepared:
        columns = self._table.c
        return self._shared.prepare(sa.select(columns.description).where(columns.model == text_operand(0)))


async def _heads(shared: SharedTables, statements: LogStatements, models: Sequence[str]) -> dict[str, Head]:
    rows = await shared.read(statements.heads, [models], urgent=True)
    return {unescape(model): Head(*head) for model, *head in rows}


def _encode(write: Write) -> LogWrite:
    log, commits, requests = write.log, write.commits, None
    assert isinstance(log, SqlLog)
    model, tombstones = escape(log.model), [commit for commit in commits if commit.version <= 0]
    if write.erased_requests:
        rows = [
            (model, escape(digest), it.version, it.position) for digest, it in write.erased_requests.items()
        ]
        requests = InsertBatch(log.statements.keep_requests, list(zip(*rows, strict=True)))
    inline_writes = []
    for view, changes, epoch, takes in write.inline:
        assert isinstance(view, SqlView)
        batches, taken = view.batches(changes), [*map(escape, takes)]
        inline_writes.append(InlineWrite(view.generation.id, epoch, changes.unkeyed, batches, taken))
    return LogWrite(
        model=model,
        seen=write.seen,
        source=write.source,
        commits=log.commits.batch(commits, exact=write.exact) if commits else None,
        last=commits[-1].position if commits else 0,
        digest=write.digest if commits else None,
        erased=tombstones[-1].position if tombstones else 0,
        erased_keys=[(escape(each.tenant), escape(each.id)) for each in tombstones],
        erased_requests=requests,
        inline=inline_writes,
        guards=log.commits.keys(write.guards) if write.guards else None,
        exact=write.exact,
        kept_sequence=write.kept_sequence,
    )


async def _leave_out_dropped(writes: Sequence[Write], encoded: Sequence[LogWrite]) -> bool:
    """Take the rows of dropped generations out of the encoded writes. Returns whether there were any.

    A statement fails if it so much as names a table that was dropped.
    """
    found = False
    for write, rows in zip(writes, encoded, strict=True):
        for (view, *_), inline_write in zip(write.inline, rows.inline, strict=True):
            if isinstance(view, SqlView) and inline_write.batches and await view.is_dropped():
                # No checkpoint has this epoch, even if the generation is made again meanwhile.
                inline_write.batches, inline_write.epoch, found = (), -1, True
    return found


async def _analyse(write: Write, written: Written) -> None:
    """Refresh the planner's statistics of the tables that a bulk write has grown."""
    for each, checkpoint in zip(write.inline, written.checkpoints, strict=True):
        if checkpoint is not None and isinstance(each.view, SqlView):
            await each.view.analyse_if_grown(checkpoint.position - len(write.commits), checkpoint.position)


def _receipts_from(rows: Rows) -> dict[str, Receipt]:
    return {unescape(digest): Receipt(version, position) for digest, version, position in rows}


def _commits_from(rows: Rows) -> list[StoredCommit]:
    """Decode the rows of a table of commits."""
    if not rows:
        return []
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
    _convert_text(columns, unescape)
    return list(map(StoredCommit, *columns))


def _convert_text(columns: list[Sequence[Any]], convert: Callable[[str], str]) -> None:
    for number in _TEXT_COLUMNS:
        if not is_plain(columns[number]):
            columns[number] = [text and convert(text) for text in columns[number]]


def _define_table(name: str, text: sa.Text) -> sa.Table:
    """Define a table of commits. Its columns are in the order of `StoredCommit`'s fields."""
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
