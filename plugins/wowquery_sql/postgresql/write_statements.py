"""Builds the single SQL statement that stores a write, and the one that advances a generation.

A write's statement locks its logs' heads, decides whether it is refused, and stores commits, rows and
checkpoints, all in one round trip. Its text is cached by the write's shape.

A statement sees the tables as they were before it waited for a lock, except for the rows that it locks. Two
things catch what was committed during that wait. A commit of one of its aggregates breaks the log's unique
key. An erasure makes the locked head differ from the one that the statement sees.

No key protects guards and claims. So a write that has them stores nothing if the head, or the checkpoint of
the claims' generation, has changed during the wait.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from wowquery.spi.store import Checkpoint, Head, Written
from wowquery_sql.postgresql.connection import INDEX_SCAN_HINT
from wowquery_sql.postgresql.dialect import PostgresDialect
from wowquery_sql.postgresql.scripts import literal
from wowquery_sql.postgresql.storage import PostgresStorage
from wowquery_sql.stored.database import Command, Insert, InsertBatch, LogWrite
from wowquery_sql.stored.shared_tables import (
    CHECKPOINT_COLUMNS,
    HEAD_COLUMNS,
    checkpoint_from,
    checkpoint_values,
)
from wowquery_sql.text import escape

REFUSED, RETRY = -1, 0
"""What a write that stored nothing selects in the place of its sequence. `RETRY` says that it cannot see all
that it has to."""

_STORAGE = PostgresStorage()
_CACHED_STATEMENTS = 1024

_BatchShape: TypeAlias = tuple[Insert, bool]
"""A batch's insert, and whether it has just one row, which is sent without arrays."""

# In escaped text, \1 is always followed by \2 or \3. JSON has none of the three.
_SEPARATOR, _NULL = "\1\1", "\2"
_TEXTS = f"unnest(string_to_array({{}}::text, {literal(_SEPARATOR)}, {literal(_NULL)}))"


class QualifiedNames(NamedTuple):
    """The names of the shared tables and the sequence, quoted and qualified for a statement."""

    qualifier: str
    heads: str
    checkpoints: str
    sequence: str

    def of(self, table: str) -> str:
        """Another table's name, quoted and qualified."""
        return self.qualifier + _STORAGE.quoted(table)


class _InlineShape(NamedTuple):
    """All that the SQL of one generation's changes depends on."""

    takes: bool
    batches: tuple[_BatchShape, ...]


class _WriteShape(NamedTuple):
    """All that the SQL of one log's write depends on."""

    lock_order: int
    """How many of the other writes' heads are locked before its own."""
    has_source: bool
    commits: _BatchShape | None
    erased_requests: _BatchShape | None
    inline: tuple[_InlineShape, ...]
    guards: _BatchShape | None
    exact: bool


def write_command(names: QualifiedNames, writes: Sequence[LogWrite], holder: str, lock_wait: int) -> Command:
    """The statement that stores the writes.

    It selects their sequence, the seconds that it waited for locks, and then what `written_from` reads.
    """
    values, shapes = _write_values(writes, holder, lock_wait)
    return Command(_write(names, shapes).sql, values)


def check_and_write_sql(
    names: QualifiedNames, writes: Sequence[LogWrite], holder: str, lock_wait: int
) -> tuple[str, str, list[Any]]:
    """The SQL of a check, the SQL of the write, and the parameters of both, for use in a block.

    The check takes the write's locks, and selects whether it is refused.
    """
    values, shapes = _write_values(writes, holder, lock_wait)
    statement = _write(names, shapes)
    return statement.verdict, statement.sql, values


def written_from(row: Sequence[Any], writes: Sequence[LogWrite]) -> list[Written]:
    """Decode the new heads and checkpoints from the row that a write selects."""
    written, at = [], 2
    for write in writes:
        position, erased, source = row[at : (at := at + len(HEAD_COLUMNS))]
        checkpoints: list[Checkpoint | None] = []
        for _ in write.inline:
            columns = row[at : (at := at + len(CHECKPOINT_COLUMNS))]
            checkpoints.append(None if columns[0] is None else checkpoint_from(columns))
        written.append(
            Written(Head(position, erased, None if source is None else bytes.fromhex(source)), checkpoints)
        )
    return written


def advance_command(
    names: QualifiedNames,
    name: tuple[str, str],
    before: Checkpoint,
    after: Checkpoint,
    batches: Sequence[InsertBatch],
    lock_wait: int,
) -> Command:
    """The statement for `View.advance`. It selects a row if the checkpoint was still `before`."""
    cursor = before.cursor and escape(before.cursor)
    values = [str(lock_wait), *name, before.position, before.epoch, cursor, *checkpoint_values(after)]
    return Command(_advance(names, tuple([_add_batch(batch, values) for batch in batches])), values)


def _write_values(
    writes: Sequence[LogWrite], holder: str, lock_wait: int
) -> tuple[list[Any], tuple[_WriteShape, ...]]:
    """The parameters, in the order in which `_WriteStatement` numbers them, and the writes' shapes."""
    values: list[Any] = [str(lock_wait), holder]
    shapes, models = [], sorted([write.model for write in writes])
    for write in writes:
        values += write.model, write.seen, write.last, write.erased, *(write.source or ())
        commits = write.commits and _add_batch(write.commits, values)
        requests = write.erased_requests and _add_batch(write.erased_requests, values)
        guards = write.guards and _add_batch(write.guards, values)
        digest, inline = write.digest and escape(write.digest), []
        for each in write.inline:
            values += each.generation_id, each.epoch, each.unkeyed, digest
            if each.takes:
                values.append(_joined(each.takes))
            inline.append(
                _InlineShape(bool(each.takes), tuple([_add_batch(it, values) for it in each.batches]))
            )
        order, has_source = models.index(write.model), write.source is not None
        shapes.append(_WriteShape(order, has_source, commits, requests, tuple(inline), guards, write.exact))
    return values, tuple(shapes)


def _add_batch(batch: InsertBatch, values: list[Any]) -> _BatchShape:
    """Add a batch's parameters to `values`, and return its shape."""
    insert, columns = batch
    if single := len(columns[0]) == 1:
        values += [column[0] for column in columns]
    else:
        values += [form.pack(column) for form, column in zip(_forms_of(insert), columns, strict=True)]
    return insert, single


class _StatementBuilder:
    """What both statements' builders share: numbering parameters, and inserting batches."""

    def __init__(self, names: QualifiedNames) -> None:
        self._names = names
        self._numbers = count(1)
        self._limit_lock_wait = f"set_config('lock_timeout', {self._parameter('text')}, true) IS NOT NULL"

    def _parameter(self, type_: str) -> str:
        return f"${next(self._numbers)}::{type_}"

    def _parameters(self, *types: str) -> list[str]:
        return list(map(self._parameter, types))

    def _columns(self, shape: _BatchShape) -> list[str]:
        """Expressions that give the batch's rows when they are selected side by side."""
        insert, single = shape
        return [(it.one if single else it.many).format(f"${next(self._numbers)}") for it in _forms_of(insert)]

    def _insert(self, insert: Insert, columns: Sequence[str], source: str, base: str | None = None) -> str:
        """An INSERT that adds the batch's rows once if `source` has a row, with `base` added to positions."""
        named = zip(insert.columns, columns, strict=True)
        selected = [
            f"{base} + {value}" if base and name == insert.position else value for name, value in named
        ]
        rows = f"SELECT {', '.join([*selected, *['sequence'] * bool(insert.sequence)])} FROM {source}"
        if insert.keeps_sequences:
            others = ", ".join(map(_STORAGE.quoted, insert.columns[:-1]))
            both = f"({rows}) AS it ({others}, kept, drawn)"
            rows = f"SELECT {others}, coalesce(nullif(kept, 0), drawn) FROM {both}"
        elif insert.replaces_sets:
            rows = f"SELECT * FROM ({rows}) AS it (tenant, id, member) WHERE member IS NOT NULL"
        return f"INSERT INTO {self._names.of(insert.table.name)} {insert.clauses(_STORAGE.quoted, rows)}"

    def _store(
        self, insert: Insert, columns: Sequence[str], source: str, base: str | None = None
    ) -> Iterator[str]:
        """The statements that store a generation's batch if `source` has a row. No two touch the same row."""
        if insert.replaces_sets:
            table, member = self._names.of(insert.table.name), insert.columns[-1]
            sets = (
                "SELECT tenant, id, array_remove(array_agg(member), NULL) AS members "
                f"FROM (SELECT {', '.join(columns)} FROM {source}) AS it (tenant, id, member) GROUP BY 1, 2"
            )
            # An ordered range for each aggregate is read by the primary key, whatever the statistics say.
            others = (
                f"SELECT ctid FROM {table} WHERE tenant_id = tenant AND aggregate_id BETWEEN id AND id "
                f"AND {member} <> ALL(members) ORDER BY aggregate_id OFFSET 0"
            )
            found = f"SELECT others.ctid FROM ({sets}) AS sets, LATERAL ({others}) AS others"
            yield f"DELETE FROM {table} WHERE ctid = ANY(ARRAY({found}))"
        yield self._insert(insert, columns, source, base)


class _WriteStatement(_StatementBuilder):
    """Builds the SQL of a write to one log or several.

    Its CTEs are a `headN` that locks each head, a `checkpointN` that then locks the checkpoint of each
    generation whose claims change, a `verdict` that draws the sequence or says why not, and a `changeN` for
    each update and insert, which does nothing without a sequence.
    """

    def __init__(self, names: QualifiedNames, shapes: Sequence[_WriteShape]) -> None:
        super().__init__(names)
        self._holder = self._parameter("text")
        self._locks = [""] * len(shapes)
        self._refusals: list[str] = []
        self._retries: list[str] = []
        self._last_head = f"head{len(shapes) - 1}"
        self._changes: list[str] = []
        self._verdict_columns: list[str] = []
        self._results: list[str] = []
        self._joins: list[str] = []
        for number, shape in enumerate(shapes):
            self._add(number, shape)

        locks, refused = ", ".join(self._locks), " OR ".join(self._refusals)
        heads = ", ".join(f"head{number}" for number in range(len(shapes)))
        results = ", ".join(f"{each} AS c{number}" for number, each in enumerate(self._results))
        self.verdict = f"WITH {locks} SELECT {refused} FROM {heads}"
        self.sql = f"""{INDEX_SCAN_HINT}WITH {locks}, verdict AS MATERIALIZED (
            SELECT CASE WHEN {refused} THEN {REFUSED} WHEN {" OR ".join(self._retries)} THEN {RETRY}
                ELSE nextval({literal(names.sequence)}) END AS sequence,
                date_part('epoch', clock_timestamp() - statement_timestamp()) AS waited,
                {", ".join(self._verdict_columns)}
            FROM {heads}
        ), {", ".join(self._changes)}
        SELECT sequence, waited, {results} FROM verdict {" ".join(self._joins)}"""

    def _add(self, number: int, shape: _WriteShape) -> None:
        """Add one log's lock, reasons for refusal, changes and results."""
        heads, head, base = self._names.heads, f"head{shape.lock_order}", f"base{number}"
        model, seen, last, erased = self._parameters("text", "int8", "int8", "int8")
        after_previous = (
            f"EXISTS (SELECT FROM head{shape.lock_order - 1})" if shape.lock_order else self._limit_lock_wait
        )
        self._locks[shape.lock_order] = (
            f"{head} AS MATERIALIZED (SELECT position, erased, source, holder, held_until FROM {heads} "
            f"WHERE model = {model} AND {after_previous} FOR UPDATE)"
        )
        self._refusals.append(f"({head}.holder <> {self._holder} AND {head}.held_until > {_STORAGE.now})")
        moved, source = f"{head}.position > {seen}", f"{head}.source"
        self._retries.append(
            f"({moved} AND {head}.erased <> (SELECT erased FROM {heads} WHERE model = {model}))"
        )
        if shape.has_source:
            before, source = self._parameters("bytea", "bytea")
            self._refusals.append(f"{head}.source IS DISTINCT FROM {before} OR {head}.position <> {seen}")
        if shape.exact:
            self._refusals.append(f"{head}.position <> {seen}")
        last_erased = f"CASE {erased} WHEN 0 THEN {head}.erased ELSE {head}.position + {erased} END"
        self._verdict_columns += (
            f"{head}.position AS {base}",
            f"{last_erased} AS erased{number}",
            f"{source} AS source{number}",
        )
        self._results += f"{base} + {last}", f"erased{number}", f"encode(source{number}, 'hex')"

        accepted = "verdict WHERE verdict.sequence > 0"
        self._change(
            f"UPDATE {heads} SET position = {base} + {last}, erased = erased{number}, holder = NULL, "
            f"source = source{number}, sequence = verdict.sequence FROM {accepted} AND model = {model}"
        )
        if shape.commits is not None:
            columns = self._columns(shape.commits)
            self._refusals.append(
                f"({moved} AND {self._has_later_commit(shape.commits, columns[1:3], head, seen)})"
            )
            self._change(self._insert(shape.commits[0], columns, accepted, base))
        if shape.erased_requests is not None:
            self._change(
                self._insert(shape.erased_requests[0], self._columns(shape.erased_requests), accepted)
            )
        if shape.guards is not None:
            later = self._has_later_commit(shape.guards, self._columns(shape.guards), head, seen)
            self._refusals.append(f"({moved} AND {later})")
            self._retries.append(f"{head}.position <> (SELECT position FROM {heads} WHERE model = {model})")
        for inline in shape.inline:
            self._add_inline(inline, model, head, base, last)

    def _has_later_commit(self, shape: _BatchShape, keys: Sequence[str], head: str, seen: str) -> str:
        """The test that one of the batch's aggregates has a commit after the position `seen`."""
        (insert, single), key = shape, ", ".join(keys)
        # OFFSET keeps the planner from reading whole histories by key. IS TRUE makes it hash the keys.
        later = (
            f"SELECT tenant_id, aggregate_id FROM {self._names.of(insert.table.name)} "
            f"WHERE position > {seen} AND position <= {head}.position OFFSET 0"
        )
        own = f"= ({key})" if single else f"IN (SELECT {key})"
        return f"EXISTS (SELECT FROM ({later}) AS later WHERE ((tenant_id, aggregate_id) {own}) IS TRUE)"

    def _add_inline(self, shape: _InlineShape, model: str, head: str, base: str, last: str) -> None:
        """Move one generation's checkpoint and store its rows, if it was level with the log's head."""
        id_, epoch, unkeyed, digest = self._parameters("text", "int8", "int8", "text")
        takes = _TEXTS.format(f"${next(self._numbers)}") if shape.takes else None
        accepts_rows = f"cursor IS NULL AND epoch = coalesce({epoch}, epoch)"
        # Whether it is level is tested in CASEs. A WHERE would go by what the row held before the wait.
        moved = {
            "position": f"{base} + {last}",
            "digest": f"coalesce({digest}, digest)",
            "unkeyed": f"unkeyed + {unkeyed}",
        }
        level = f"position = {base} AND {accepts_rows}"
        changes = ", ".join(f"{it} = CASE WHEN {level} THEN {to} ELSE {it} END" for it, to in moved.items())
        stored = f"position = {moved['position']} AND digest = {moved['digest']} AND {accepts_rows}"
        name = self._change(
            f"UPDATE {self._names.checkpoints} SET {changes} FROM verdict "
            f"WHERE verdict.sequence > 0 AND model = {model} AND id = {id_} "
            f"RETURNING {stored} AS stored, {base} AS base, {', '.join(CHECKPOINT_COLUMNS)}"
        )
        for batch in shape.batches:
            insert, columns = batch[0], self._columns(batch)
            for statement in self._store(insert, columns, f"{name} WHERE stored", "base"):
                self._change(statement)
            if insert.replaces_sets:
                locked = self._lock_checkpoint(f"model = {model} AND id = {id_}")
                if takes is not None:
                    accepts = f"SELECT FROM {locked} WHERE position = {head}.position AND {accepts_rows}"
                    self._refusals += f"NOT EXISTS ({accepts})", self._is_held(insert, takes, columns[:2])
        self._joins.append(f"LEFT JOIN {name} ON {name}.stored")
        self._results += [f"{name}.{it}" for it in CHECKPOINT_COLUMNS]

    def _lock_checkpoint(self, own: str) -> str:
        """Lock a checkpoint after the heads, and retry if it is not the one that the statement sees."""
        checkpoints, name = self._names.checkpoints, f"checkpoint{len(self._locks)}"
        self._locks.append(
            f"{name} AS MATERIALIZED (SELECT ctid AS address, position, cursor, epoch FROM {checkpoints} "
            f"WHERE {own} AND EXISTS (SELECT FROM {self._last_head}) FOR UPDATE)"
        )
        self._retries.append(
            f"(SELECT address FROM {name}) IS DISTINCT FROM (SELECT ctid FROM {checkpoints} WHERE {own})"
        )
        return name

    def _is_held(self, claims: Insert, digests: str, keys: Sequence[str]) -> str:
        """The test that one of the digests is held by an aggregate other than these."""
        holders = (
            f"SELECT tenant_id, aggregate_id FROM {self._names.of(claims.table.name)} "
            "WHERE digest BETWEEN taken AND taken ORDER BY digest OFFSET 0"
        )
        return (
            f"EXISTS (SELECT FROM {digests} AS taken, LATERAL ({holders}) AS holders "
            f"WHERE (tenant_id, aggregate_id) NOT IN (SELECT {', '.join(keys)}))"
        )

    def _change(self, statement: str) -> str:
        name = f"change{len(self._changes)}"
        self._changes.append(f"{name} AS ({statement})")
        return name


class _AdvanceStatement(_StatementBuilder):
    """Builds the SQL that moves a checkpoint, and inserts the rows if it did."""

    def __init__(self, names: QualifiedNames, batches: Sequence[_BatchShape]) -> None:
        super().__init__(names)
        model, id_, position, epoch, cursor = self._parameters("text", "text", "int8", "int8", "text")
        after = self._parameters("int8", "text", "int8", "int8", "int8", "text", "text", "int8")
        update = f"""
            UPDATE {names.checkpoints} SET ({", ".join(CHECKPOINT_COLUMNS)}) = ({", ".join(after)})
            WHERE model = {model} AND id = {id_} AND {self._limit_lock_wait}
            AND position = {position} AND epoch = {epoch} AND cursor IS NOT DISTINCT FROM {cursor} RETURNING 1
        """
        changes = (it for shape in batches for it in self._store(shape[0], self._columns(shape), "advanced"))
        inserts = "".join(f", change{number} AS ({it})" for number, it in enumerate(changes))
        self.sql = f"{INDEX_SCAN_HINT}WITH advanced AS ({update}){inserts} SELECT 1 FROM advanced"


_write = lru_cache(_CACHED_STATEMENTS)(_WriteStatement)


@lru_cache(_CACHED_STATEMENTS)
def _advance(names: QualifiedNames, batches: Sequence[_BatchShape]) -> str:
    return _AdvanceStatement(names, batches).sql


class _ColumnForm(NamedTuple):
    """How the values of one column are sent as a parameter.

    asyncpg asks of each element of an array whether it is an array itself, which takes longer than the server
    takes to store it. So text and integers go as one string, which the server splits.
    """

    one: str
    """The SQL of a single value, with `{}` for its parameter."""
    many: str
    """The SQL that gives a row for each of two values or more. It gives nulls for a null."""
    pack: Callable[[Sequence[Any]], object]
    """Makes the parameter of `many`."""


@lru_cache(maxsize=4096)
def _forms_of(insert: Insert) -> list[_ColumnForm]:
    """How each of an insert's columns is sent."""
    return [_form(insert.table.c[name].type) for name in insert.columns]


def _form(type_: sa.types.TypeEngine[Any]) -> _ColumnForm:
    if isinstance(type_, sa.Text):
        return _ColumnForm("{}::text", _TEXTS, _joined)
    if isinstance(type_, JSONB):
        # As text, whatever codec the engine's owner has set for jsonb.
        return _ColumnForm("{}::text::jsonb", f"{_TEXTS}::jsonb", _joined)
    if (name := type_.compile(PostgresDialect.sql)) == "BIGINT":
        return _ColumnForm("{}::int8", "unnest({}::text::int8[])", _integers)
    return _ColumnForm(f"{{}}::{name}", f"unnest({{}}::{name}[])", lambda values: values)


def _joined(texts: Sequence[Any]) -> str | None:
    if (nulls := texts.count(None)) == len(texts):
        return None
    return _SEPARATOR.join([_NULL if text is None else text for text in texts] if nulls else texts)


def _integers(values: Sequence[int | None]) -> str:
    return f"{{{msgspec.json.encode(values)[1:-1].decode()}}}"
