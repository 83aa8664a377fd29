"""A model's log, and the transaction that appends to it."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager

import sqlalchemy as sa

from wowquery.spi import AggregateKey, Changes, Checkpoint, Head, StoredCommit, View
from wowquery_sql.statements import Prepared, Values
from wowquery_sql.stored import erasure
from wowquery_sql.stored.commits import CommitTable, any_named, commits_from
from wowquery_sql.stored.database import Command, Session
from wowquery_sql.stored.registry import Registry, checkpoint_from, text_operand
from wowquery_sql.stored.view import SqlView
from wowquery_sql.stored.views import model_lock

_ALL = 2**62


class SqlLogs:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def log(self, model: str) -> "SqlLog":
        await self._registry.ensure()
        log = SqlLog(self._registry, model)
        await self._registry.ddl.ensure(log.commits.blueprint, f"the log of {model}")
        return log


class SqlLog:
    def __init__(self, registry: Registry, model: str) -> None:
        self.registry = registry
        self.model = model
        self.commits = CommitTable(registry, model)
        self._database = registry.database
        logs, generations = registry.logs, registry.generations
        head = logs.c.position, logs.c.source
        self._head = registry.look_up(sa.select(*head).where(logs.c.model == text_operand(0)), model)
        both = generations.outerjoin(logs, logs.c.model == generations.c.model)
        standing = (
            sa.select(*registry.checkpoint_columns, *head).select_from(both).where(registry.one_generation)
        )
        # The row's lock is what keeps `View.advance` out.
        self._standing = registry.prepare(standing.with_for_update(of=generations))

    async def head(self) -> Head:
        rows = await self._database.fetch(*self._head, True)
        return Head(*rows[0]) if rows else Head()

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._fetch(self.commits.read, (min(after, _ALL), min(limit, _ALL)))

    async def history(self, key: AggregateKey, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._fetch(self.commits.history, (*key, min(after, _ALL), min(limit, _ALL)))

    async def size(self) -> int:
        return int((await self._database.fetch(*self.commits.size, True))[0][0])

    async def has_named_tenant(self) -> bool:
        return any_named(await self._database.fetch(*self.commits.end_tenants, True))

    @asynccontextmanager
    async def transaction(self, view: View) -> AsyncIterator["SqlTransaction"]:
        assert isinstance(view, SqlView)
        async with self._database.session(model_lock(self.model), append=True) as session:
            rows = await session.fetch(
                self._standing.sql, self._standing.parameters((self.model, view.generation.id))
            )
            if not rows:
                raise self.registry.dropped(view.generation)
            *checkpoint, position, source = rows[0]
            yield SqlTransaction(
                self, view, session, Head(position or 0, source), checkpoint_from(checkpoint)
            )

    async def _fetch(self, query: Prepared, values: Values) -> list[StoredCommit]:
        return commits_from(await self._database.fetch(query.sql, query.parameters(values), True))


class SqlTransaction:
    def __init__(
        self, log: SqlLog, view: SqlView, session: Session, head: Head, checkpoint: Checkpoint
    ) -> None:
        self.head = head
        self.checkpoint = checkpoint
        self._log = log
        self._view = view
        self._session = session

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        return await self._view.load_within(self._session, keys)

    async def read(self, after: int, limit: int) -> Sequence[StoredCommit]:
        return await self._fetch(self._log.commits.read, (after, limit))

    async def history(self, key: AggregateKey) -> Sequence[StoredCommit]:
        return await self._fetch(self._log.commits.history, (*key, -1, _ALL))

    async def has_named_tenant(self) -> bool:
        return any_named(await self._session.fetch(*self._log.commits.end_tenants))

    async def requests(self, wanted: Collection[tuple[str, str, str]]) -> Sequence[StoredCommit]:
        return await self._fetch(self._log.commits.requests, [wanted]) if wanted else []

    async def commit(self, commits: Sequence[StoredCommit], head: Head, changes: Changes) -> None:
        log, view = self._log, self._view
        tombstones = {commit.key: commit.position for commit in commits if commit.version == 0}
        removals = await view.removals(
            self._session, [key for key in changes.erased if key not in tombstones]
        )
        if tombstones:
            commits = [commit for commit in commits if commit.position >= tombstones.get(commit.key, 0)]
            removals += await self._erasing(tombstones)
        batches = [
            *([log.commits.batch(commits)] if commits else []),
            *view.row_batches(changes),
            log.registry.head_batch(log.model, head),
            log.registry.checkpoint_batch(view.generation, self.checkpoint, changes),
        ]
        commands = removals + view.analysis(self.checkpoint, changes)
        await self._session.commit(commands, batches, erases=bool(removals))

    async def _erasing(self, keys: Collection[AggregateKey]) -> list[Command]:
        log = self._log
        from_log = erasure.deletions(log.registry, log.commits.table.name, keys)
        return from_log + await erasure.from_all_generations(log.registry, self._session, log.model, keys)

    async def _fetch(self, query: Prepared, values: Values) -> list[StoredCommit]:
        return commits_from(await self._session.fetch(query.sql, query.parameters(values)))
