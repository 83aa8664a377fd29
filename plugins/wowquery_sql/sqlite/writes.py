"""SQLite's atomic changes to logs and generations: appending, advancing, promoting, dropping and erasing.

Each reads and decides in Python while it holds the file's write lock, so nothing can change under it.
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
from wowquery_sql.sqlite.erasure_cleanup import clean_up_erasures
from wowquery_sql.sqlite.write_connection import SyncFetch
from wowquery_sql.stored.database import Command, InlineWrite, Insert, InsertBatch, LogWrite
from wowquery_sql.stored.ddl import parse_catalog
from wowquery_sql.stored.names import generation_tables, listed_tables
from wowquery_sql.stored.shared_tables import (
    CHECKPOINT_COLUMNS,
    SharedTables,
    checkpoint_from,
    checkpoint_values,
)
from wowquery_sql.text import escape

_MAX_VALUES_ON_LOOP = 4000
"""The most values that are inserted on the loop. A thread would wait for the GIL after each statement."""
_KEY_IN_JSON = "(tenant_id, aggregate_id) IN (SELECT value ->> 0, value ->> 1 FROM json_each(?))"

_ROWS_PER_STATEMENT = (500, 128, 32, 8, 2, 1)
_MAX_PARAMETERS = 32_766

_quote = SqliteDialect.sql.identifier_preparer.quote


class _GenerationRow(NamedTuple):
    """A generation's row in the table of checkpoints."""

    checkpoint: Checkpoint
    records_table: str
    history_table: str | None


class SqliteWrites:
    """The `SqlWrites` of SQLite."""

    def __init__(self, shared: SharedTables, database: SqliteDatabase) -> None:
        self._shared = shared
        self._database = database
        self._quoted = shared.storage.quoted
        heads, checkpoints = self._quoted(shared.heads.name), self._quoted(shared.checkpoints.name)
        columns, placeholders = ", ".join(CHECKPOINT_COLUMNS), ", ".join("?" * len(CHECKPOINT_COLUMNS))
        self._last_sequence = f"SELECT coalesce(max(sequence), 0) FROM {heads}"
        self._head = (
            f"SELECT position, erased, source, holder <> ? AND held_until > {shared.storage.now}, "
            f"({self._last_sequence}) FROM {heads} WHERE model = ?"
        )
        self._set_head = (
            f"UPDATE {heads} SET position = ?, erased = ?, source = ?, sequence = ?, holder = NULL "
            "WHERE model = ?"
        )
        self._generations = (
            f"SELECT id, records_table, history_table, {columns} FROM {checkpoints} WHERE model = ?"
        )
        self._set_checkpoint = (
            f"UPDATE {checkpoints} SET ({columns}) = ({placeholders}) WHERE model = ? AND id = ?"
        )

    async def write(self, writes: Sequence[LogWrite], holder: str) -> list[Written] | None:
        def work(fetch: SyncFetch) -> tuple[list[Written] | None, list[Command]]:
            heads, sequence = [], 0
            for write in writes:
                if not (rows := fetch(self._head, (holder, write.model))):
                    raise self._shared.missing_head_error()
                position, erased, source, reserved, last = rows[0]
                sequence = max(sequence, last, write.kept_sequence)
                heads.append(head := Head(position, erased, source))
                if reserved or self._is_stale(fetch, write, head):
                    return None, []
            commands: list[Command] = []
            written = [
                self._append(fetch, *each, sequence + 1, commands) for each in zip(writes, heads, strict=True)
            ]
            erases = any(write.erased for write in writes)
            return written, commands if erases else _run_if_small(fetch, commands)

        return await self._database.write(work, append=True)

    async def advance(
        self, generation: Generation, before: Checkpoint, after: Checkpoint, batches: Sequence[InsertBatch]
    ) -> bool:
        model = escape(generation.model)
        commands = [command for batch in batches for command in _inserts(batch)]
        commands.append(self._update_checkpoint(model, generation.id, after))

        def work(fetch: SyncFetch) -> tuple[bool, list[Command]]:
            current = self._checkpoint(fetch, model, generation.id)
            if current is None or (current.position, current.epoch, current.cursor) != (
                before.position,
                before.epoch,
                before.cursor,
            ):
                return False, []
            return True, _run_if_small(fetch, commands)

        return await self._database.write(work)

    async def promote(self, staged: Generation, live: Generation) -> bool:
        model, shared = escape(live.model), self._shared

        def work(fetch: SyncFetch) -> tuple[bool, list[Command]]:
            new, old = (self._checkpoint(fetch, model, each.id) for each in (staged, live))
            if new is None or old is None or not new.can_replace(old):
                return False, []
            commands = self._drop_commands(fetch, live.model, live.id)
            tables = (generation_tables(shared.prefix, each.model, each.id) for each in (staged, live))
            for source, target in zip(*tables, strict=True):
                for name in self._with_companions(fetch, source):
                    renamed = self._quoted(target + name.removeprefix(source))
                    commands.append(Command(f"ALTER TABLE {self._quoted(name)} RENAME TO {renamed}"))
            commands.append(self._update_checkpoint(model, live.id, replace(new, epoch=old.epoch + 1)))
            return True, commands + shared.promote_commands(staged, live)

        return await self._database.write(work, changes_tables=True)

    async def drop(self, model: str, generation_id: str) -> bool:
        forget = self._shared.forget_commands(model, generation_id)
        return await self._database.write(
            lambda fetch: (True, self._drop_commands(fetch, model, generation_id) + forget),
            changes_tables=True,
        )

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        def work(fetch: SyncFetch) -> tuple[None, list[Command]]:
            if (found := self._all_generations(fetch, escape(model)).get(generation_id)) is None:
                return None, []
            current = found.checkpoint
            keys = [
                (escape(it.tenant), escape(it.id)) for it in tombstones if it.position > current.erased_up_to
            ]
            after = replace(current, epoch=current.epoch + 1, erased=tombstones[-1].position)
            commands = [
                *self._delete_commands(fetch, self._tables_of(found), keys),
                *self._delete_set_aside_commands(escape(model), {generation_id: found}, keys),
                self._update_checkpoint(escape(model), generation_id, after),
            ]
            return None, commands if keys else []

        await self._database.write(work)

    async def scrub(self, model: str, erased: int) -> None:
        await clean_up_erasures(self._shared, self._database, model, erased)

    async def high_water_mark(self, models: Sequence[str]) -> int:
        return int((await self._database.read(self._last_sequence, (), urgent=True))[0][0])

    async def probe(self, tables: Sequence[str]) -> None:
        await self._database.write(lambda fetch: (None, ()))

    async def analyse(self, table: str, columns: Sequence[str]) -> None:
        """Do nothing, since our tables in SQLite are planned without statistics."""

    def wait_for_erasures_commands(self, model: str) -> list[Command]:
        return []

    def _is_stale(self, fetch: SyncFetch, write: LogWrite, head: Head) -> bool:
        """Whether the log has changed since the write was folded, in a way that has it refused."""
        if write.source is not None and head.source != write.source[0]:
            return True
        if head.position != write.seen:
            if write.exact or write.source is not None:
                return True
            if any(
                self._has_later_commit(fetch, it, write.seen) for it in (write.commits, write.guards) if it
            ):
                return True
        return any(each.takes and not self._may_take(fetch, write.model, each, head) for each in write.inline)

    def _has_later_commit(self, fetch: SyncFetch, batch: InsertBatch, seen: int) -> bool:
        table = self._quoted(batch.insert.table.name)
        later = f"SELECT 1 FROM {table} NOT INDEXED WHERE position > ? AND {_KEY_IN_JSON} LIMIT 1"
        return bool(fetch(later, (seen, _as_json(_keys_in(batch)))))

    def _may_take(self, fetch: SyncFetch, model: str, inline: InlineWrite, head: Head) -> bool:
        """Whether the changes would be stored, and replace the claims of all who hold what they take."""
        claims = inline.claims
        if claims is None or not _accepts(self._checkpoint(fetch, model, inline.generation_id), inline, head):
            return False
        table = self._quoted(claims.insert.table.name)
        holders = (
            f"SELECT tenant_id, aggregate_id FROM {table} WHERE digest IN (SELECT value FROM json_each(?))"
        )
        return set(fetch(holders, (_as_json(inline.takes),))) <= set(_keys_in(claims))

    def _append(
        self, fetch: SyncFetch, write: LogWrite, before: Head, sequence: int, commands: list[Command]
    ) -> Written:
        """Add the statements of one log's write to `commands`, and return what it will have written."""
        model, base = write.model, before.position
        erased = base + write.erased if write.erased else before.erased
        head = Head(base + write.last, erased, before.source if write.source is None else write.source[1])
        generations, changed = self._all_generations(fetch, model), {}
        if write.erased and write.commits is not None:
            tables = [
                write.commits.insert.table.name,
                *(table for it in generations.values() for table in self._tables_of(it)),
            ]
            commands += self._delete_commands(fetch, tables, write.erased_keys)
            commands += self._delete_set_aside_commands(model, generations, write.erased_keys)
            changed = {id_: it.checkpoint for id_, it in generations.items()}
        batches = [batch for batch in (write.commits, write.erased_requests) if batch is not None]
        stored = set()
        for each in write.inline:
            current = found.checkpoint if (found := generations.get(each.generation_id)) else None
            if current and _accepts(current, each, before):
                digest = current.digest if write.digest is None else write.digest
                unkeyed = current.unkeyed + each.unkeyed
                changed[each.generation_id] = replace(
                    current, position=head.position, digest=digest, unkeyed=unkeyed
                )
                stored.add(each.generation_id)
                batches += each.batches
        if write.erased:
            changed = {id_: replace(it, epoch=it.epoch + 1, erased=erased) for id_, it in changed.items()}
        for batch in batches:
            commands += _inserts(batch, base, sequence)
        commands.append(Command(self._set_head, (head.position, erased, head.source, sequence, model)))
        commands += [self._update_checkpoint(model, id_, checkpoint) for id_, checkpoint in changed.items()]
        ids = (each.generation_id for each in write.inline)
        return Written(head, [changed[id_] if id_ in stored else None for id_ in ids])

    def _all_generations(self, fetch: SyncFetch, model: str) -> dict[str, _GenerationRow]:
        return {
            id_: _GenerationRow(checkpoint_from(checkpoint), records, history)
            for id_, records, history, *checkpoint in fetch(self._generations, (model,))
        }

    def _tables_of(self, generation: _GenerationRow) -> list[str]:
        return listed_tables(self._shared.prefix, generation.records_table, generation.history_table)

    def _checkpoint(self, fetch: SyncFetch, model: str, generation_id: str) -> Checkpoint | None:
        found = self._all_generations(fetch, model).get(generation_id)
        return None if found is None else found.checkpoint

    def _update_checkpoint(self, model: str, generation_id: str, checkpoint: Checkpoint) -> Command:
        return Command(self._set_checkpoint, (*checkpoint_values(checkpoint), model, generation_id))

    def _delete_commands(
        self, fetch: SyncFetch, tables: Sequence[str], keys: Sequence[AggregateKey]
    ) -> list[Command]:
        present = [it for it in tables if fetch("SELECT 1 FROM pragma_table_info(?)", (it,))]
        delete = "DELETE FROM {} WHERE tenant_id = ? AND aggregate_id = ?"
        return [Command(delete.format(self._quoted(table)), key) for table in present for key in keys]

    def _delete_set_aside_commands(
        self, model: str, generations: Mapping[str, _GenerationRow], keys: Sequence[AggregateKey]
    ) -> list[Command]:
        table = self._quoted(self._shared.set_aside.name)
        delete = f"DELETE FROM {table} WHERE model = ? AND tenant_id = ? AND aggregate_id = ? AND id = ?"
        ids = [id_ for id_, it in generations.items() if it.checkpoint.set_aside]
        return [Command(delete, (model, *key, id_)) for id_ in ids for key in keys]

    def _drop_commands(self, fetch: SyncFetch, model: str, generation_id: str) -> list[Command]:
        tables = generation_tables(self._shared.prefix, model, generation_id)
        names = (name for table in tables for name in self._with_companions(fetch, table))
        return [Command(f"DROP TABLE {self._quoted(name)}") for name in names]

    def _with_companions(self, fetch: SyncFetch, table: str) -> list[str]:
        """The names of a table and its companion tables, or none if it does not exist."""
        found = parse_catalog(fetch(self._shared.storage.catalog_query(companions=True), (table,)))
        return [table, *found.companions] if found.columns else []


def _run_if_small(fetch: SyncFetch, commands: list[Command]) -> list[Command]:
    """Run the commands now, on the loop, if they are small. Returns those that are left for the thread."""
    if sum(len(command.parameters) for command in commands) > _MAX_VALUES_ON_LOOP:
        return commands
    for sql, parameters in commands:
        fetch(sql, parameters)
    return []


def _accepts(checkpoint: Checkpoint | None, inline: InlineWrite, head: Head) -> bool:
    """Whether a generation can take the changes: it is built, level with the log, and of their epoch."""
    if checkpoint is None or checkpoint.position != head.position:
        return False
    return checkpoint.cursor is None and inline.epoch in (None, checkpoint.epoch)


def _keys_in(batch: InsertBatch) -> list[AggregateKey]:
    """The aggregate of each of a batch's rows."""
    at = batch.insert.columns.index("tenant_id")
    return list(zip(batch.columns[at], batch.columns[at + 1], strict=True))


def _as_json(values: Sequence[object]) -> str:
    return msgspec.json.encode(values).decode()


def _inserts(batch: InsertBatch, head: int = 0, sequence: int = 0) -> list[Command]:
    """The statements that store a batch, with `head` added to its positions."""
    insert, columns = batch.insert, list(batch.columns)
    if insert.replaces_sets:
        delete = Command(
            f"DELETE FROM {_quote(insert.table.name)} WHERE {_KEY_IN_JSON}", [_as_json(_keys_in(batch))]
        )
        members = [row for row in zip(*columns, strict=True) if row[-1] is not None]
        return [delete, *_insert_commands(insert, list(zip(*members, strict=True)))] if members else [delete]
    if head and insert.position:
        at = insert.columns.index(insert.position)
        columns[at] = [head + position for position in columns[at]]
    if insert.keeps_sequences:
        columns[-1] = [kept or sequence for kept in columns[-1]]
    elif insert.sequence:
        columns.append([sequence] * len(columns[0]))
    return _insert_commands(insert, columns)


def _insert_commands(insert: Insert, columns: Sequence[Sequence[object]]) -> list[Command]:
    """INSERTs of many rows each, since a thread has to win the GIL back after each statement."""
    if len(columns[0]) == 1:
        return [Command(_insert_sql(insert, 1), [column[0] for column in columns])]
    width, values = len(columns), list(chain.from_iterable(zip(*columns, strict=True)))
    commands, start = [], 0
    for rows in _ROWS_PER_STATEMENT:
        while rows * width <= _MAX_PARAMETERS and (end := start + rows * width) <= len(values):
            commands.append(Command(_insert_sql(insert, rows), values[start:end]))
            start = end
    return commands


@lru_cache(maxsize=4096)
def _insert_sql(insert: Insert, rows: int) -> str:
    # By hand, since SQLAlchemy would take tens of milliseconds over thousands of parameters.
    values = ", ".join([f"({', '.join('?' * len(insert.targets))})"] * rows)
    # FAIL spares a journal for each statement. After a failure the whole transaction is rolled back anyway.
    return f"INSERT OR FAIL INTO {_quote(insert.table.name)} {insert.clauses(_quote, f'VALUES {values}')}"
