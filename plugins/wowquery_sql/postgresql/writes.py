"""PostgreSQL's atomic changes to logs and generations: appending, advancing, promoting, dropping and erasing.

Each locks and commits in one message, so a client that stops holds no lock. All take their locks in one
order: tables, then heads by name, then checkpoints. A change that must see all that was committed while it
waited is a PL/pgSQL block, in which each statement sees the tables anew.
"""

from collections.abc import Sequence
from functools import cached_property
from time import perf_counter
from typing import Any

import asyncpg
import msgspec
from msgspec.structs import replace

from wowquery import StorageFailed, StorageUnavailable
from wowquery.spi.store import Checkpoint, Generation, StoredCommit, Written
from wowquery_sql.fields import Rows
from wowquery_sql.postgresql.connection import INDEX_SCAN_HINT
from wowquery_sql.postgresql.database import PostgresDatabase, lock_wait
from wowquery_sql.postgresql.ddl import BRIEF_LOCK_WAIT
from wowquery_sql.postgresql.erasure_cleanup import clean_up_erasures
from wowquery_sql.postgresql.errors import is_lock_timeout
from wowquery_sql.postgresql.scripts import (
    do_block,
    execute_steps,
    for_each_table,
    literal,
    lock_steps,
    maintenance_lock_steps,
    names_query,
    with_literals,
)
from wowquery_sql.postgresql.storage import sequence_name
from wowquery_sql.postgresql.write_statements import (
    REFUSED,
    RETRY,
    QualifiedNames,
    advance_command,
    check_and_write_sql,
    write_command,
    written_from,
)
from wowquery_sql.stored.database import Command, InsertBatch, LogWrite
from wowquery_sql.stored.names import DIGEST_LENGTH, claims_table, generation_tables
from wowquery_sql.stored.shared_tables import CHECKPOINT_COLUMNS, SharedTables
from wowquery_sql.text import escape

_AUTOVACUUM_WAIT = 1500
"""Milliseconds. Autovacuum gives way to whoever has waited for `deadlock_timeout`, a second by default."""
_VARIABLES = "_table text; _tenants text[]; _ids text[]; _refused boolean; _found record; _live record;"


class PostgresWrites:
    """The `SqlWrites` of PostgreSQL."""

    def __init__(self, shared: SharedTables, database: PostgresDatabase) -> None:
        self._shared = shared
        self._database = database

    async def write(self, writes: Sequence[LogWrite], holder: str) -> list[Written] | None:
        began, waited, deadline = perf_counter(), self._database.is_full, self._database.deadline()
        erases = any(write.erased for write in writes)
        if kept := max(write.kept_sequence for write in writes):
            await self._raise_sequence(kept, deadline)
        row = await (self._write_in_block if erases else self._write)(writes, holder, deadline)
        if row[0] == REFUSED:
            return None
        self._shared.context.on_append(max(0.0, perf_counter() - began - row[1]), waited)
        written = written_from(row, writes)
        return list(map(_with_raised_epochs, writes, written)) if erases else written

    async def advance(
        self, generation: Generation, before: Checkpoint, after: Checkpoint, batches: Sequence[InsertBatch]
    ) -> bool:
        name, deadline = (escape(generation.model), generation.id), self._database.deadline()
        command = advance_command(self._names, name, before, after, batches, lock_wait(deadline))
        return bool(await self._database.execute(*command, deadline))

    async def promote(self, staged: Generation, live: Generation) -> bool:
        shared, checkpoints, quoted = self._shared, self._names.checkpoints, self._shared.storage.quoted
        sources, targets = (generation_tables(shared.prefix, each.model, each.id) for each in (staged, live))
        renames = [
            f"ALTER TABLE IF EXISTS {quoted(a)} RENAME TO {quoted(b)}"
            for a, b in zip(sources, targets, strict=True)
        ]
        forget = map(with_literals, shared.promote_commands(staged, live))
        taken = ("_live.epoch + 1" if it == "epoch" else f"_found.{it}" for it in CHECKPOINT_COLUMNS)
        steps = f"""
            SELECT * INTO _live FROM {checkpoints} WHERE {_is_generation(live.model, live.id)} FOR UPDATE;
            SELECT * INTO _found FROM {checkpoints} WHERE {_is_generation(live.model, staged.id)} FOR UPDATE;
            IF _found.cursor IS NULL AND _found.error IS NULL AND _found.id IS NOT NULL AND (
                _live.error IS NOT NULL
                OR _found.position >= _live.position
                AND greatest(_found.position, _found.erased) >= _live.erased
            ) THEN
                {execute_steps([self._drop_sql(targets), *renames, *forget])}
                UPDATE {checkpoints} SET ({", ".join(CHECKPOINT_COLUMNS)}) = ({", ".join(taken)})
                WHERE {_is_generation(live.model, live.id)};
                RAISE INFO 'done';
            END IF;
        """
        return await self._with_tables_locked([*sources, *targets], steps)

    async def drop(self, model: str, generation_id: str) -> bool:
        tables = generation_tables(self._shared.prefix, model, generation_id)
        forget = map(with_literals, self._shared.forget_commands(model, generation_id))
        return await self._with_tables_locked(
            tables, f"{execute_steps([self._drop_sql(tables), *forget])} RAISE INFO 'done';"
        )

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        checkpoints, own = self._names.checkpoints, _is_generation(model, generation_id)
        last = tombstones[-1].position
        columns = list(
            zip(*((escape(it.tenant), escape(it.id), it.position) for it in tombstones), strict=True)
        )
        steps = f"""
            {lock_steps(self._tables_of(own), "ROW EXCLUSIVE")}
            SELECT greatest(position, erased) AS passed INTO _found FROM {checkpoints} WHERE {own} FOR UPDATE;
            IF {last:d} > _found.passed THEN
                SELECT array_agg(tenant), array_agg(id) INTO _tenants, _ids
                FROM unnest($1::text[], $2::text[], $3::int8[]) AS it (tenant, id, position)
                WHERE position > _found.passed;
                {_delete_steps(self._tables_of(own))}
                {self._delete_set_aside_steps(own)}
                UPDATE {checkpoints} SET epoch = epoch + 1, erased = {last:d} WHERE {own};
            END IF;
        """
        await self._database.script(Command(do_block(steps, _VARIABLES), columns))

    async def scrub(self, model: str, erased: int) -> None:
        await clean_up_erasures(self._shared, self._database, model, erased)

    async def high_water_mark(self, models: Sequence[str]) -> int:
        deadline = self._database.deadline()
        # A write that drew a lower number did so earlier, and holds its heads until it ends.
        stored = f"{INDEX_SCAN_HINT}SELECT coalesce(max(sequence), 0) FROM {self._names.heads}"
        [(sequence,)] = await self._database.read(stored, (), urgent=True)
        await self._wait_for_writers(list(map(escape, models)), deadline)
        return int(sequence)

    async def probe(self, tables: Sequence[str]) -> None:
        names, deadline = self._names, self._database.deadline()
        rights = {
            names.heads: "UPDATE",
            names.checkpoints: "UPDATE",
            **{names.of(it): "INSERT" for it in tables},
        }
        steps = [_unless_granted("table", name, right) for name, right in rights.items()]
        steps.append(_unless_granted("sequence", names.sequence, "USAGE"))
        steps.append(f"LOCK TABLE {', '.join(rights)} IN ROW EXCLUSIVE MODE;")
        if grants := await self._database.script(Command(do_block(" ".join(steps))), deadline, stores=False):
            raise StorageFailed(
                f"wow.stores.{self._shared.context.name}: this user may not append: run {grants[0]}"
            )
        await self._wait_for_writers(None, deadline)

    async def analyse(self, table: str, columns: Sequence[str]) -> None:
        named = ", ".join(map(self._shared.storage.quoted, columns))
        await self._database.script(Command(f"ANALYZE (SKIP_LOCKED) {self._names.of(table)} ({named})"))

    def wait_for_erasures_commands(self, model: str) -> list[Command]:
        return [Command(f"SELECT FROM {self._names.heads} WHERE model = $1::text FOR SHARE", [escape(model)])]

    @cached_property
    def _names(self) -> QualifiedNames:
        shared, schema, quoted = self._shared, self._database.schema, self._shared.storage.quoted
        qualifier = "" if schema is None else f"{quoted(schema)}."
        names = shared.heads.name, shared.checkpoints.name, sequence_name(shared.heads)
        return QualifiedNames(qualifier, *(qualifier + quoted(name) for name in names))

    async def _write(self, writes: Sequence[LogWrite], holder: str, deadline: float) -> Sequence[Any]:
        """Store a write that erases nothing, as one statement. Returns the row that it selects."""
        collided = False
        while True:
            command = write_command(self._names, writes, holder, lock_wait(deadline))
            try:
                rows = await self._database.execute(*command, deadline)
            except StorageFailed as error:
                # It collided with a commit made while it waited. A second try sees that, and is refused.
                if collided or not isinstance(error.__cause__, asyncpg.UniqueViolationError):
                    raise
                collided = True
                continue
            if not rows:
                raise self._shared.missing_head_error()
            if rows[0][0] != RETRY:
                return rows[0]
            if any(write.guards or _claiming(write) for write in writes):
                # Any other write can cause this, so on a busy log the statement might never get through.
                return await self._write_in_block(writes, holder, deadline)

    async def _write_in_block(
        self, writes: Sequence[LogWrite], holder: str, deadline: float
    ) -> Sequence[Any]:
        """Store a write as a block, which takes its locks first, and then deletes what tombstones remove."""
        names = self._names
        verdict, write, values = check_and_write_sql(names, writes, holder, lock_wait(deadline))
        locks = [lock_steps(names_query(_written_tables(writes)), "ROW EXCLUSIVE")]
        models = sorted(each.model for each in writes)
        heads = [f"PERFORM FROM {names.heads} WHERE model = {literal(it)} FOR UPDATE;" for it in models]
        checkpoints, deletions, epoch_raises = [], [], []
        for each in writes:
            if each.erased and each.commits is not None:
                own = f"model = {literal(each.model)}"
                locks.append(lock_steps(self._tables_of(own), "ROW EXCLUSIVE"))
                tables = f"{self._tables_of(own)} UNION ALL SELECT {literal(each.commits.insert.table.name)}"
                values += zip(*each.erased_keys, strict=True)
                checkpoints.append(own)
                deletions.append(f"""
                    _tenants := ${len(values) - 1}::text[]; _ids := ${len(values)}::text[];
                    {_delete_steps(tables)}
                    {self._delete_set_aside_steps(own)}
                """)
                last = f"(SELECT erased FROM {names.heads} WHERE {own})"
                epoch_raises.append(
                    f"UPDATE {names.checkpoints} SET epoch = epoch + 1, erased = {last} WHERE {own};"
                )
            else:
                checkpoints += [
                    f"model = {literal(each.model)} AND id = {literal(it)}" for it in _claiming(each)
                ]
        rows = [f"PERFORM FROM {names.checkpoints} WHERE {it} ORDER BY id FOR UPDATE;" for it in checkpoints]
        check = f"{verdict} INTO STRICT _refused; IF _refused THEN RETURN; END IF;" if deletions else ""
        steps = f"""
            {" ".join([*locks, *heads, *rows, check, *deletions])}
            {write} INTO STRICT _found;
            ASSERT _found.sequence {"> 0" if deletions else f"<> {RETRY}"};
            {" ".join(epoch_raises)}
            RAISE INFO '%', to_json(_found);
        """
        notices = await self._database.script(Command(do_block(steps, _VARIABLES), values), deadline)
        return list(msgspec.json.decode(notices[-1]).values()) if notices else [REFUSED]

    async def _raise_sequence(self, kept: int, deadline: float) -> None:
        """Make every later write draw a sequence above `kept`."""
        heads, sequence = self._names.heads, literal(self._names.sequence)
        # The lock keeps out all who draw, since `setval` would otherwise undo their draws.
        steps = f"""
            IF {kept:d} > (SELECT max(sequence) FROM {heads}) THEN
                LOCK TABLE {heads} IN EXCLUSIVE MODE;
                IF nextval({sequence}) < {kept:d} THEN
                    {_unless_granted("sequence", self._names.sequence, "UPDATE")}
                    PERFORM setval({sequence}, {kept:d});
                END IF;
            END IF;
        """
        if grants := await self._database.script(Command(do_block(steps)), deadline, stores=False):
            raise StorageFailed(
                f"wow.stores.{self._shared.context.name}: this user may not store commits with the sequences "
                f"that they have: run {grants[0]}"
            )

    async def _with_tables_locked(self, tables: Sequence[str], steps: str) -> bool:
        """Run the steps with the tables locked. False if they cannot be locked at once, or raise no INFO."""
        deadline = self._database.deadline()
        locks = f"""
            SET LOCAL lock_timeout = {min(_AUTOVACUUM_WAIT, lock_wait(deadline))};
            {maintenance_lock_steps(names_query(tables))}
            SET LOCAL lock_timeout = '{BRIEF_LOCK_WAIT}';
            {lock_steps(names_query(tables), "ACCESS EXCLUSIVE")}
        """
        try:
            return bool(await self._database.script(Command(do_block(locks + steps, _VARIABLES)), deadline))
        except StorageUnavailable as error:
            if is_lock_timeout(error):
                return False
            raise

    async def _wait_for_writers(self, models: list[str] | None, deadline: float) -> None:
        """Wait for the writes that now hold the head of one of these logs, or of any for `None`.

        It holds no head while it waits for another.
        """
        heads = f"SELECT model FROM {self._names.heads} WHERE"
        # Its locks are all that it writes, and they need not reach the disk.
        settings = (
            "set_config('lock_timeout', $2, true) || set_config('synchronous_commit', 'off', true) "
            "IS NOT NULL"
        )
        named = f"{heads} coalesce(model = ANY($1::text[]), true)"

        async def run(sql: str, first: object) -> Rows:
            return await self._database.execute(
                sql, [first, str(lock_wait(deadline))], deadline, stores=False
            )

        busy = f"{named} AND model NOT IN ({named} AND {settings} FOR SHARE SKIP LOCKED)"
        for (model,) in await run(INDEX_SCAN_HINT + busy, models):
            await run(f"{INDEX_SCAN_HINT}{heads} model = $1 AND {settings} FOR SHARE", model)

    def _tables_of(self, generations: str) -> str:
        """A query for the names of the tables of the generations that meet this SQL condition."""
        claims = f"{literal(claims_table(self._shared.prefix, ''))} || right(history_table, {DIGEST_LENGTH})"
        names = f"unnest(ARRAY[records_table, history_table, {claims}])"
        return f"SELECT {names} FROM {self._names.checkpoints} WHERE {generations}"

    def _delete_set_aside_steps(self, generations: str) -> str:
        """Steps that delete these generations' `SetAsideRecord`s for the keys in `_tenants` and `_ids`."""
        return f"""
            IF EXISTS (SELECT FROM {self._names.checkpoints} WHERE {generations} AND set_aside > 0) THEN
                DELETE FROM {self._names.of(self._shared.set_aside.name)} WHERE {generations}
                AND (tenant_id, aggregate_id) IN (SELECT * FROM unnest(_tenants, _ids));
            END IF;
        """

    def _drop_sql(self, tables: Sequence[str]) -> str:
        return f"DROP TABLE IF EXISTS {', '.join(map(self._shared.storage.quoted, tables))}"


def _is_generation(model: str, generation_id: str) -> str:
    return f"model = {literal(escape(model))} AND id = {literal(generation_id)}"


def _claiming(write: LogWrite) -> list[str]:
    """The ids of the generations whose claims the write changes."""
    return [each.generation_id for each in write.inline if each.claims]


def _written_tables(writes: Sequence[LogWrite]) -> list[str]:
    own = (
        batch for write in writes for batch in (write.commits, write.erased_requests, write.guards) if batch
    )
    inline = (batch for write in writes for each in write.inline for batch in each.batches)
    return [batch.insert.table.name for batch in (*own, *inline)]


def _delete_steps(tables: str) -> str:
    """Steps that delete from the tables the rows of the aggregates in `_tenants` and `_ids`."""
    delete = "DELETE FROM %I WHERE (tenant_id, aggregate_id) IN (SELECT * FROM unnest($1, $2))"
    return for_each_table(tables, f"format({literal(delete)}, _table) USING _tenants, _ids")


def _unless_granted(kind: str, name: str, right: str) -> str:
    """Steps that, if the user lacks the right, raise the GRANT for it as INFO and end the block."""
    grant = literal(f"GRANT {right} ON {kind.upper()} {name} TO ")
    # UPDATE lets a user draw from a sequence too.
    enough = "USAGE, UPDATE" if right == "USAGE" else right
    return f"""
        IF NOT has_{kind}_privilege({literal(name)}, '{enough}') THEN
            RAISE INFO '%', {grant} || quote_ident(current_user); RETURN;
        END IF;
    """


def _with_raised_epochs(write: LogWrite, written: Written) -> Written:
    """Bring the checkpoints that a write selected up to date with the erasure, which came after."""
    if not write.erased:
        return written
    head, checkpoints = written
    return Written(head, [it and replace(it, epoch=it.epoch + 1, erased=head.erased) for it in checkpoints])
