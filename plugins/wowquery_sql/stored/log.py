"""A store's logs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import sqlalchemy as sa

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
from wowquery_sql.statements import Prepared, Values
from wowquery_sql.stored.commits import CommitTable, commits_from
from wowquery_sql.stored.database import Batch, Command, Insert
from wowquery_sql.stored.descriptions import Descriptions
from wowquery_sql.stored.registry import Registry, text_operand
from wowquery_sql.stored.view import BULK, SqlView
from wowquery_sql.stored.writes import InlineWrite, LogWrite, Writes
from wowquery_sql.text import TEXT, escape, unescape

_ALL = 2**62


class LogStatements:
    """Those on the shared tables, which serve every log. Each has a model, or several, in slot 0."""

    def __init__(self, registry: Registry) -> None:
        heads, requests, among = registry.heads, registry.erased_requests, registry.storage.dialect.among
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


class SqlLogs(Logs):
    def __init__(self, registry: Registry, writes: Writes) -> None:
        self._registry = registry
        self._database = registry.database
        self._writes = writes
        self._descriptions = Descriptions(registry)
        self._tables: set[str] = set()

    @cached_property
    def _statements(self) -> LogStatements:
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
    def __init__(self, registry: Registry, statements: LogStatements, model: str) -> None:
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
    inline = []
    for view, changes, epoch in write.inline:
        assert isinstance(view, SqlView)
        inline.append(InlineWrite(view.generation.id, epoch, changes.unkeyed, view.batches(changes)))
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
        inline=inline,
    )


async def _leave_out_dropped(writes: Sequence[Write], given: Sequence[LogWrite]) -> bool:
    """A statement fails if it so much as names a table that was dropped. Returns whether one did."""
    found = False
    for write, rows in zip(writes, given, strict=True):
        for (view, _, _), inline in zip(write.inline, rows.inline, strict=True):
            if isinstance(view, SqlView) and inline.batches and await view.is_dropped():
                # No checkpoint has this epoch, even if the generation is made again meanwhile.
                inline.batches, inline.epoch, found = (), -1, True
    return found


async def _analyse(write: Write, written: Written) -> None:
    for each, checkpoint in zip(write.inline, written.checkpoints, strict=True):
        if checkpoint is not None and isinstance(each.view, SqlView):
            await each.view.analyse_if_grown(checkpoint.position - len(write.commits), checkpoint.position)
