"""SQLite's writes. Each reads and decides while it holds the file's lock, so nothing can change under it.

Batches of rows as SQLite's statements.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from wowquery.spi.store import AggregateKey, Checkpoint, Generation, Head, StoredCommit, Written
from wowquery_sql.sqlite.database import SqliteDatabase
from wowquery_sql.sqlite.dialect import SqliteDialect
from wowquery_sql.sqlite.erasure_cleanup import scrub
from wowquery_sql.sqlite.write_connection import Fetch
from wowquery_sql.stored.database import Batch, Command, Insert, LogWrite
from wowquery_sql.stored.ddl import found_in
from wowquery_sql.stored.names import generation_tables
from wowquery_sql.stored.shared_tables import CHECKPOINT_COLUMNS, Registry, checkpoint_from, checkpoint_values
from wowquery_sql.text import escape

_BRIEF = 4000
"""The most values that are inserted on the loop. A thread would wait for the GIL after each statement."""
_AMONG = "(tenant_id, aggregate_id) IN (SELECT value ->> 0, value ->> 1 FROM json_each(?))"

_ROWS_PER_STATEMENT = (500, 128, 32, 8, 2, 1)
_MOST_PARAMETERS = 32_766


class _Generation(NamedTuple):
    checkpoint: Checkpoint
    tables: Sequence[str | None]


class SqliteWrites:
    def __init__(self, registry: Registry, database: SqliteDatabase) -> None:
        self._registry = registry
        self._database = database
        self._quoted = registry.storage.quoted
        heads, checkpoints = self._quoted(registry.heads.name), self._quoted(registry.checkpoints.name)
        columns, marks = ", ".join(CHECKPOINT_COLUMNS), ", ".join("?" * len(CHECKPOINT_COLUMNS))
        self._last_sequence = f"SELECT coalesce(max(sequence), 0) FROM {heads}"
        self._head = (
            f"SELECT position, erased, source, holder <> ? AND held_until > {registry.storage.now}, "
            f"({self._last_sequence}) FROM {heads} WHERE model = ?"
        )
        self._set_head = (
            f"UPDATE {heads} SET position = ?, erased = ?, source = ?, sequence = ?, holder = NULL "
            "WHERE model = ?"
        )
        self._generations = (
            f"SELECT id, records_table, history_table, {columns} FROM {checkpoints} WHERE model = ?"
        )
        self._set_checkpoint = f"UPDATE {checkpoints} SET ({columns}) = ({marks}) WHERE model = ? AND id = ?"

    async def write(self, writes: Sequence[LogWrite], holder: str) -> list[Written] | None:
        def work(fetch: Fetch) -> tuple[list[Written] | None, list[Command]]:
            heads, sequence = [], 0
            for write in writes:
                if not (rows := fetch(self._head, (holder, write.model))):
                    raise self._registry.headless()
                position, erased, source, reserved, sequence = rows[0]
                heads.append(head := Head(position, erased, source))
                if reserved or self._is_stale(fetch, write, head):
                    return None, []
            commands: list[Command] = []
            written = [
                self._append(fetch, *each, sequence + 1, commands) for each in zip(writes, heads, strict=True)
            ]
            erases = any(write.erased for write in writes)
            return written, commands if erases else _unless_brief(fetch, commands)

        return await self._database.write(work, append=True)

    async def advance(
        self, generation: Generation, before: Checkpoint, after: Checkpoint, batches: Sequence[Batch]
    ) -> bool:
        model = escape(generation.model)
        commands = [command for batch in batches for command in inserts(batch)]
        commands.append(self._storing(model, generation.id, after))

        def work(fetch: Fetch) -> tuple[bool, list[Command]]:
            now = self._checkpoint(fetch, model, generation.id)
            if now is None or (now.position, now.epoch, now.cursor) != (
                before.position,
                before.epoch,
                before.cursor,
            ):
                return False, []
            return True, _unless_brief(fetch, commands)

        return await self._database.write(work)

    async def promote(self, staged: Generation, live: Generation) -> bool:
        model, registry = escape(live.model), self._registry

        def work(fetch: Fetch) -> tuple[bool, list[Command]]:
            new, old = (self._checkpoint(fetch, model, each.id) for each in (staged, live))
            if new is None or old is None or not new.can_replace(old):
                return False, []
            commands = self._dropping(fetch, live.model, live.id)
            tables = (generation_tables(registry.prefix, each.model, each.id) for each in (staged, live))
            for source, target in zip(*tables, strict=True):
                for name in self._with_companions(fetch, source):
                    renamed = self._quoted(target + name.removeprefix(source))
                    commands.append(Command(f"ALTER TABLE {self._quoted(name)} RENAME TO {renamed}"))
            commands.append(self._storing(model, live.id, replace(new, epoch=old.epoch + 1)))
            return True, commands + registry.promoting(staged, live)

        return await self._database.write(work, changes_tables=True)

    async def drop(self, model: str, generation_id: str) -> bool:
        forget = self._registry.forgetting(model, generation_id)
        return await self._database.write(
            lambda fetch: (True, self._dropping(fetch, model, generation_id) + forget), changes_tables=True
        )

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        def work(fetch: Fetch) -> tuple[None, list[Command]]:
            if (found := self._all_generations(fetch, escape(model)).get(generation_id)) is None:
                return None, []
            now = found.checkpoint
            keys = [(escape(it.tenant), escape(it.id)) for it in tombstones if it.position > now.erased_up_to]
            after = replace(now, epoch=now.epoch + 1, erased=tombstones[-1].position)
            commands = [
                *self._deleting(fetch, found.tables, keys),
                *self._deleting_set_aside(escape(model), {generation_id: found}, keys),
                self._storing(escape(model), generation_id, after),
            ]
            return None, commands if keys else []

        await self._database.write(work)

    async def scrub(self, model: str, erased: int) -> None:
        await scrub(self._registry, self._database, model, erased)

    async def high_water_mark(self, models: Sequence[str]) -> int:
        return int((await self._database.read(self._last_sequence, (), urgent=True))[0][0])

    async def probe(self, tables: Sequence[str]) -> None:
        await self._database.write(lambda fetch: (None, ()))

    async def analyse(self, table: str, columns: Sequence[str]) -> None:
        """Its plans are chosen without statistics."""

    def after_erasures(self, model: str) -> list[Command]:
        return []

    def _is_stale(self, fetch: Fetch, write: LogWrite, head: Head) -> bool:
        if write.source is not None:
            return (head.source, head.position) != (write.source[0], write.seen)
        if write.commits is None or head.position <= write.seen:
            return False
        table, (_, tenants, ids, *_) = self._quoted(write.commits.insert.table.name), write.commits.columns
        later = f"SELECT 1 FROM {table} NOT INDEXED WHERE position > ? AND {_AMONG} LIMIT 1"
        return bool(fetch(later, (write.seen, _as_json(list(zip(tenants, ids, strict=True))))))

    def _append(
        self, fetch: Fetch, write: LogWrite, head: Head, sequence: int, commands: list[Command]
    ) -> Written:
        """It adds its statements to the commands."""
        model, base = write.model, head.position
        erased = base + write.erased if write.erased else head.erased
        head = Head(base + write.last, erased, head.source if write.source is None else write.source[1])
        generations, changed = self._all_generations(fetch, model), {}
        if write.erased and write.commits is not None:
            tables = [
                write.commits.insert.table.name,
                *(table for it in generations.values() for table in it.tables),
            ]
            commands += self._deleting(fetch, tables, write.erased_keys)
            commands += self._deleting_set_aside(model, generations, write.erased_keys)
            changed = {id_: it.checkpoint for id_, it in generations.items()}
        batches = [batch for batch in (write.commits, write.erased_requests) if batch is not None]
        stored = set()
        for each in write.inline:
            now = found.checkpoint if (found := generations.get(each.generation_id)) else None
            if now and now.position == base and now.cursor is None and each.epoch in (None, now.epoch):
                digest = now.digest if write.digest is None else write.digest
                unkeyed = now.unkeyed + each.unkeyed
                changed[each.generation_id] = replace(
                    now, position=head.position, digest=digest, unkeyed=unkeyed
                )
                stored.add(each.generation_id)
                batches += each.batches
        if write.erased:
            changed = {id_: replace(it, epoch=it.epoch + 1, erased=erased) for id_, it in changed.items()}
        for batch in batches:
            commands += inserts(batch, base, sequence)
        commands.append(Command(self._set_head, (head.position, erased, head.source, sequence, model)))
        commands += [self._storing(model, id_, checkpoint) for id_, checkpoint in changed.items()]
        ids = (each.generation_id for each in write.inline)
        return Written(head, [changed[id_] if id_ in stored else None for id_ in ids])

    def _all_generations(self, fetch: Fetch, model: str) -> dict[str, _Generation]:
        return {
            id_: _Generation(checkpoint_from(checkpoint), (records, history))
            for id_, records, history, *checkpoint in fetch(self._generations, (model,))
        }

    def _checkpoint(self, fetch: Fetch, model: str, generation_id: str) -> Checkpoint | None:
        found = self._all_generations(fetch, model).get(generation_id)
        return None if found is None else found.checkpoint

    def _storing(self, model: str, generation_id: str, checkpoint: Checkpoint) -> Command:
        return Command(self._set_checkpoint, (*checkpoint_values(checkpoint), model, generation_id))

    def _deleting(
        self, fetch: Fetch, tables: Sequence[str | None], keys: Sequence[AggregateKey]
    ) -> list[Command]:
        present = [it for it in tables if it and fetch("SELECT 1 FROM pragma_table_info(?)", (it,))]
        delete = "DELETE FROM {} WHERE tenant_id = ? AND aggregate_id = ?"
        return [Command(delete.format(self._quoted(table)), key) for table in present for key in keys]

    def _deleting_set_aside(
        self, model: str, generations: Mapping[str, _Generation], keys: Sequence[AggregateKey]
    ) -> list[Command]:
        table = self._quoted(self._registry.set_aside.name)
        delete = f"DELETE FROM {table} WHERE model = ? AND tenant_id = ? AND aggregate_id = ? AND id = ?"
        ids = [id_ for id_, it in generations.items() if it.checkpoint.set_aside]
        return [Command(delete, (model, *key, id_)) for id_ in ids for key in keys]

    def _dropping(self, fetch: Fetch, model: str, generation_id: str) -> list[Command]:
        tables = generation_tables(self._registry.prefix, model, generation_id)
        names = (name for table in tables for name in self._with_companions(fetch, table))
        return [Command(f"DROP TABLE {self._quoted(name)}") for name in names]

    def _with_companions(self, fetch: Fetch, table: str) -> list[str]:
        """None if it does not exist."""
        found = found_in(fetch(self._registry.storage.catalog(companions=True), (table,)))
        return [table, *found.companions] if found.columns else []


def _unless_brief(fetch: Fetch, commands: list[Command]) -> list[Command]:
    """Runs them now if they are brief, and otherwise returns them."""
    if sum(len(command.parameters) for command in commands) > _BRIEF:
        return commands
    for sql, parameters in commands:
        fetch(sql, parameters)
    return []


def _as_json(keys: Sequence[AggregateKey]) -> str:
    return msgspec.json.encode(keys).decode()


def inserts(batch: Batch, head: int = 0, sequence: int = 0) -> list[Command]:
    """Many rows to a statement, since a thread has to win the GIL back after each."""
    insert, columns = batch.insert, list(batch.columns)
    if head and insert.position:
        at = insert.columns.index(insert.position)
        columns[at] = [head + position for position in columns[at]]
    if insert.sequence:
        columns.append([sequence] * len(columns[0]))
    if len(columns[0]) == 1:
        return [Command(_insert_sql(insert, 1), [column[0] for column in columns])]
    width, values = len(columns), list(chain.from_iterable(zip(*columns, strict=True)))
    commands, start = [], 0
    for rows in _ROWS_PER_STATEMENT:
        while rows * width <= _MOST_PARAMETERS and (end := start + rows * width) <= len(values):
            commands.append(Command(_insert_sql(insert, rows), values[start:end]))
            start = end
    return commands


@lru_cache(maxsize=4096)
def _insert_sql(insert: Insert, rows: int) -> str:
    # By hand, since SQLAlchemy would take tens of milliseconds over thousands of parameters.
    quote = SqliteDialect.sql.identifier_preparer.quote
    values = ", ".join([f"({', '.join('?' * len(insert.targets))})"] * rows)
    # FAIL spares a journal for each statement. After a failure the whole transaction is rolled back anyway.
    return f"INSERT OR FAIL INTO {quote(insert.table.name)} {insert.clauses(quote, f'VALUES {values}')}"
