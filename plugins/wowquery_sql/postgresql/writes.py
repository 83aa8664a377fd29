"""PostgreSQL's writes. Each locks and commits in one message, so a client that stops holds no lock.

All take their locks in one order: tables, then heads by name, then checkpoints. What needs to see all that
was committed while it waited is a block, in which each statement sees the tables anew.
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
from wowquery_sql.postgresql.connection import WALK
from wowquery_sql.postgresql.database import PostgresDatabase, lock_wait
from wowquery_sql.postgresql.ddl import BRIEF_LOCK_WAIT
from wowquery_sql.postgresql.erasure_cleanup import scrub
from wowquery_sql.postgresql.errors import is_lock_timeout
from wowquery_sql.postgresql.scripts import (
    block,
    executed,
    for_each_table,
    listed,
    literal,
    locking,
    locking_for_maintenance,
    with_literals,
)
from wowquery_sql.postgresql.storage import sequence_name
from wowquery_sql.postgresql.write_statements import (
    AGAIN,
    REFUSED,
    Names,
    advance_command,
    verdict_and_write,
    write_command,
    written_from,
)
from wowquery_sql.stored.database import Batch, Command, LogWrite
from wowquery_sql.stored.names import generation_tables
from wowquery_sql.stored.shared_tables import CHECKPOINT_COLUMNS, Registry
from wowquery_sql.text import escape

_AUTOVACUUM_WAIT = 1500
"""Milliseconds. Autovacuum gives way to whoever has waited for `deadlock_timeout`, a second by default."""
_VARIABLES = "_table text; _tenants text[]; _ids text[]; _refused boolean; _found record; _live record;"


class PostgresWrites:
    def __init__(self, registry: Registry, database: PostgresDatabase) -> None:
        self._registry = registry
        self._database = database

    async def write(self, writes: Sequence[LogWrite], holder: str) -> list[Written] | None:
        began, waited, deadline = perf_counter(), self._database.is_full, self._database.deadline()
        erases = any(write.erased for write in writes)
        row = await (self._write_erasing if erases else self._write)(writes, holder, deadline)
        if row[0] == REFUSED:
            return None
        self._registry.context.on_append(max(0.0, perf_counter() - began - row[1]), waited)
        written = written_from(row, writes)
        return list(map(_with_raised_epochs, writes, written)) if erases else written

    async def advance(
        self, generation: Generation, before: Checkpoint, after: Checkpoint, batches: Sequence[Batch]
    ) -> bool:
        name, deadline = (escape(generation.model), generation.id), self._database.deadline()
        command = advance_command(self._names, name, before, after, batches, lock_wait(deadline))
        return bool(await self._database.execute(*command, deadline))

    async def promote(self, staged: Generation, live: Generation) -> bool:
        registry, checkpoints, quoted = self._registry, self._names.checkpoints, self._registry.storage.quoted
        sources, targets = (
            generation_tables(registry.prefix, each.model, each.id) for each in (staged, live)
        )
        renames = [
            f"ALTER TABLE IF EXISTS {quoted(a)} RENAME TO {quoted(b)}"
            for a, b in zip(sources, targets, strict=True)
        ]
        forget = map(with_literals, registry.promoting(staged, live))
        taken = ("_live.epoch + 1" if it == "epoch" else f"_found.{it}" for it in CHECKPOINT_COLUMNS)
        steps = f"""
            SELECT * INTO _live FROM {checkpoints} WHERE {_is_generation(live.model, live.id)} FOR UPDATE;
            SELECT * INTO _found FROM {checkpoints} WHERE {_is_generation(live.model, staged.id)} FOR UPDATE;
            IF _found.cursor IS NULL AND _found.error IS NULL AND _found.id IS NOT NULL AND (
                _live.error IS NOT NULL
                OR _found.position >= _live.position
                AND greatest(_found.position, _found.erased) >= _live.erased
            ) THEN
                {executed([self._dropping(targets), *renames, *forget])}
                UPDATE {checkpoints} SET ({", ".join(CHECKPOINT_COLUMNS)}) = ({", ".join(taken)})
                WHERE {_is_generation(live.model, live.id)};
                RAISE INFO 'done';
            END IF;
        """
        return await self._with_tables([*sources, *targets], steps)

    async def drop(self, model: str, generation_id: str) -> bool:
        tables = generation_tables(self._registry.prefix, model, generation_id)
        forget = map(with_literals, self._registry.forgetting(model, generation_id))
        return await self._with_tables(
            tables, f"{executed([self._dropping(tables), *forget])} RAISE INFO 'done';"
        )

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        checkpoints, own = self._names.checkpoints, _is_generation(model, generation_id)
        last = tombstones[-1].position
        columns = list(
            zip(*((escape(it.tenant), escape(it.id), it.position) for it in tombstones), strict=True)
        )
        steps = f"""
            {locking(self._tables_of(own), "ROW EXCLUSIVE")}
            SELECT greatest(position, erased) AS passed INTO _found FROM {checkpoints} WHERE {own} FOR UPDATE;
            IF {last:d} > _found.passed THEN
                SELECT array_agg(tenant), array_agg(id) INTO _tenants, _ids
                FROM unnest($1::text[], $2::text[], $3::int8[]) AS it (tenant, id, position)
                WHERE position > _found.passed;
                {_deleting(self._tables_of(own))}
                {self._deleting_set_aside(own)}
                UPDATE {checkpoints} SET epoch = epoch + 1, erased = {last:d} WHERE {own};
            END IF;
        """
        await self._database.script(Command(block(steps, _VARIABLES), columns))

    async def scrub(self, model: str, erased: int) -> None:
        await scrub(self._registry, self._database, model, erased)

    async def high_water_mark(self, models: Sequence[str]) -> int:
        deadline = self._database.deadline()
        # A write that drew a lower number did so earlier, and holds its heads until it ends.
        stored = f"{WALK}SELECT coalesce(max(sequence), 0) FROM {self._names.heads}"
        [(mark,)] = await self._database.read(stored, (), urgent=True)
        await self._wait_out_writers(list(map(escape, models)), deadline)
        return int(mark)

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
        if grants := await self._database.script(Command(block(" ".join(steps))), deadline, stores=False):
            raise StorageFailed(
                f"wow.stores.{self._registry.context.name}: this user may not append: run {grants[0]}"
            )
        await self._wait_out_writers(None, deadline)

    async def analyse(self, table: str, columns: Sequence[str]) -> None:
        named = ", ".join(map(self._registry.storage.quoted, columns))
        await self._database.script(Command(f"ANALYZE (SKIP_LOCKED) {self._names.of(table)} ({named})"))

    def after_erasures(self, model: str) -> list[Command]:
        return [Command(f"SELECT FROM {self._names.heads} WHERE model = $1::text FOR SHARE", [escape(model)])]

    @cached_property
    def _names(self) -> Names:
        registry, schema, quoted = self._registry, self._database.schema, self._registry.storage.quoted
        qualifier = "" if schema is None else f"{quoted(schema)}."
        names = registry.heads.name, registry.checkpoints.name, sequence_name(registry.heads)
        return Names(qualifier, *(qualifier + quoted(name) for name in names))

    async def _write(self, writes: Sequence[LogWrite], holder: str, deadline: float) -> Sequence[Any]:
        collided = False
        while True:
            command = write_command(self._names, writes, holder, lock_wait(deadline))
            try:
                rows = await self._database.execute(*command, deadline)
            except StorageFailed as error:
                # The commit that it met while it waited is in sight the next time, and has it refused.
                if collided or not isinstance(error.__cause__, asyncpg.UniqueViolationError):
                    raise
                collided = True
                continue
            if not rows:
                raise self._registry.headless()
            if rows[0][0] != AGAIN:
                return rows[0]

    async def _write_erasing(self, writes: Sequence[LogWrite], holder: str, deadline: float) -> Sequence[Any]:
        names = self._names
        verdict, write, values = verdict_and_write(names, writes, holder, lock_wait(deadline))
        locks = [locking(listed(_written_tables(writes)), "ROW EXCLUSIVE")]
        models = sorted(each.model for each in writes)
        heads = [f"PERFORM FROM {names.heads} WHERE model = {literal(it)} FOR UPDATE;" for it in models]
        deletions, raises = [], []
        for each in writes:
            if each.erased and each.commits is not None:
                own = f"model = {literal(each.model)}"
                locks.append(locking(self._tables_of(own), "ROW EXCLUSIVE"))
                tables = f"{self._tables_of(own)} UNION ALL SELECT {literal(each.commits.insert.table.name)}"
                values += zip(*each.erased_keys, strict=True)
                deletions.append(f"""
                    PERFORM FROM {names.checkpoints} WHERE {own} ORDER BY id FOR UPDATE;
                    _tenants := ${len(values) - 1}::text[]; _ids := ${len(values)}::text[];
                    {_deleting(tables)}
                    {self._deleting_set_aside(own)}
                """)
                last = f"(SELECT erased FROM {names.heads} WHERE {own})"
                raises.append(
                    f"UPDATE {names.checkpoints} SET epoch = epoch + 1, erased = {last} WHERE {own};"
                )
        steps = f"""
            {" ".join(locks + heads)}
            {verdict} INTO STRICT _refused;
            IF _refused THEN RETURN; END IF;
            {" ".join(deletions)}
            {write} INTO STRICT _found;
            ASSERT _found.sequence > 0;
            {" ".join(raises)}
            RAISE INFO '%', to_json(_found);
        """
        told = await self._database.script(Command(block(steps, _VARIABLES), values), deadline)
        return list(msgspec.json.decode(told[-1]).values()) if told else [REFUSED]

    async def _with_tables(self, tables: Sequence[str], steps: str) -> bool:
        """Whether the tables could be had at once, and the steps then told of their success."""
        deadline = self._database.deadline()
        locks = f"""
            SET LOCAL lock_timeout = {min(_AUTOVACUUM_WAIT, lock_wait(deadline))};
            {locking_for_maintenance(listed(tables))}
            SET LOCAL lock_timeout = '{BRIEF_LOCK_WAIT}';
            {locking(listed(tables), "ACCESS EXCLUSIVE")}
        """
        try:
            return bool(await self._database.script(Command(block(locks + steps, _VARIABLES)), deadline))
        except StorageUnavailable as error:
            if is_lock_timeout(error):
                return False
            raise

    async def _wait_out_writers(self, models: list[str] | None, deadline: float) -> None:
        """Those of these logs, or of all, that hold a head now. It holds none while it waits for one."""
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
        for (model,) in await run(WALK + busy, models):
            await run(f"{WALK}{heads} model = $1 AND {settings} FOR SHARE", model)

    def _tables_of(self, generations: str) -> str:
        """Selects the names of their tables."""
        both = "unnest(ARRAY[records_table, history_table])"
        return f"SELECT {both} FROM {self._names.checkpoints} WHERE {generations}"

    def _deleting_set_aside(self, generations: str) -> str:
        """Their `SetAsideRecord`s of the aggregates in `_tenants` and `_ids`."""
        return f"""
            IF EXISTS (SELECT FROM {self._names.checkpoints} WHERE {generations} AND set_aside > 0) THEN
                DELETE FROM {self._names.of(self._registry.set_aside.name)} WHERE {generations}
                AND (tenant_id, aggregate_id) IN (SELECT * FROM unnest(_tenants, _ids));
            END IF;
        """

    def _dropping(self, tables: Sequence[str]) -> str:
        return f"DROP TABLE IF EXISTS {', '.join(map(self._registry.storage.quoted, tables))}"


def _is_generation(model: str, generation_id: str) -> str:
    return f"model = {literal(escape(model))} AND id = {literal(generation_id)}"


def _written_tables(writes: Sequence[LogWrite]) -> list[str]:
    own = (batch for write in writes for batch in (write.commits, write.erased_requests) if batch)
    inline = (batch for write in writes for each in write.inline for batch in each.batches)
    return [batch.insert.table.name for batch in (*own, *inline)]


def _deleting(tables: str) -> str:
    """The rows of the aggregates in `_tenants` and `_ids`."""
    delete = "DELETE FROM %I WHERE (tenant_id, aggregate_id) IN (SELECT * FROM unnest($1, $2))"
    return for_each_table(tables, f"format({literal(delete)}, _table) USING _tenants, _ids")


def _unless_granted(kind: str, name: str, right: str) -> str:
    """Steps that tell of the statement that grants the right, and end the block."""
    grant = literal(f"GRANT {right} ON {kind.upper()} {name} TO ")
    # UPDATE lets a user draw from a sequence too.
    enough = "USAGE, UPDATE" if kind == "sequence" else right
    return f"""
        IF NOT has_{kind}_privilege({literal(name)}, '{enough}') THEN
            RAISE INFO '%', {grant} || quote_ident(current_user); RETURN;
        END IF;
    """


def _with_raised_epochs(write: LogWrite, written: Written) -> Written:
    if not write.erased:
        return written
    head, checkpoints = written
    return Written(head, [it and replace(it, epoch=it.epoch + 1, erased=head.erased) for it in checkpoints])
