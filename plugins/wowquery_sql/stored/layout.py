"""The tables of one generation: their columns, and how records are encoded as their rows.

A row holds its record as finished JSON, and beside that the keys that queries compare. A scalar that is not
inside a list or a map has a column of its own. All other keys are in one JSON column, the *key document*.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import sqlalchemy as sa

from wowquery.model.schema.text import passages, searchable_paths
from wowquery.spi.plan import Entry, Field, record_tokens
from wowquery.spi.store import Either, Generation, HistorySnapshot, Object, Scalar, Schema, StoredRow
from wowquery.stores.shared.encoding import safe_name
from wowquery.stores.shared.keys import DocumentMaker, Steps, members_of, unchanged
from wowquery_sql.fields import Sql, SqlCodec, TypedSql
from wowquery_sql.statements import Prepared, inline
from wowquery_sql.stored.database import Insert, InsertBatch
from wowquery_sql.stored.names import column_name, table_name
from wowquery_sql.stored.shared_tables import SharedTables, number_operand, text_operand
from wowquery_sql.stored.storage import DocumentPath, SqlStorage
from wowquery_sql.text import ESCAPES, PREFIX_LENGTH, TEXT, escape, to_prefix_key

IDENTIFIERS = {("tenantId",), ("aggregateId",), ("ownerId",), ("spaceId",), ("requestId",)}
"""The text fields whose length the core limits."""

# As many columns as fit one of PostgreSQL's 8 kB rows, whatever they hold.
_MAX_KEY_COLUMNS = 150

_ENCODER = msgspec.json.Encoder(decimal_format="number")
_IN_JSON = {
    _ENCODER.encode(raw).decode()[1:-1]: _ENCODER.encode(to).decode()[1:-1] for raw, to in ESCAPES.items()
}
# An escaped backslash is matched too, so that what follows it is not taken for an escape.
_TO_ESCAPE = re.compile("|".join(map(re.escape, ["\\\\", *_IN_JSON])))


@dataclass(frozen=True)
class _Column:
    """The column for the key of one scalar field."""

    name: str
    codec: SqlCodec
    has_prefix_key: bool
    """Whether it holds a prefix key. Long text then stands whole in a second column."""

    @property
    def whole(self) -> str:
        return f"{self.name}_whole"


class RecordLayout:
    """The table of a generation's snapshots or event records, worked out from its schema."""

    def __init__(self, storage: SqlStorage, schema: Schema, name: str) -> None:
        self.storage = storage
        self.schema = schema
        self.searchable = bool(searchable_paths(schema))
        scalars = sorted(_scalars(schema.root, ()), key=_column_priority)
        self._columns = {steps: self._column(steps, scalar) for steps, scalar in scalars[:_MAX_KEY_COLUMNS]}
        self._remainder = DocumentMaker(storage.document_forms, self._columns).remainder(schema.root)
        key = [column_name((member,)) for member in schema.key]
        inserted = list(self._inserted_columns(key))
        position = storage.position_column if schema.kind == "events" else None
        self.included = [position] if position else []
        """The columns that every ordered index holds beside its fields."""
        extra = storage.extra_columns(searchable=self.searchable)
        if position not in (None, storage.row_id):
            extra.append(sa.Column(position, sa.BigInteger, nullable=False))
        self.table = sa.Table(
            name, sa.MetaData(), *extra, *inserted, storage.key_constraint(key, self.included)
        )
        self._insert = Insert(
            self.table, [*(column.name for column in inserted), *self.included], key, position=position
        )
        self.key_columns = [column.name for column in self._columns.values()]
        self.field_columns = self.columns_in(self.table)

    def columns_in(self, rows: sa.FromClause) -> dict[Steps, TypedSql]:
        """The column of each field that has one, in the table or in an alias or a subquery of it."""
        return {steps: self._typed_column(each, rows) for steps, each in self._columns.items()}

    def batch(self, rows: Sequence[StoredRow]) -> InsertBatch:
        """Encode rows for insertion."""
        keys = [row.keys for row in rows]
        columns: list[Sequence[Any]] = list(zip(*map(self._read_columns, keys), strict=True))
        columns.append([document_json(self._remainder(each)) for each in keys])
        if self.searchable:
            columns.append([record_tokens(passages(self.schema, each)) for each in keys])
        columns.append([row.record for row in rows])
        if self.included:
            columns.append([row.commit_position or row.position for row in rows])
        return InsertBatch(self._insert, columns)

    @cached_property
    def _read_columns(self) -> Callable[[dict[str, Any]], Sequence[Any]]:
        """A function from a record's keys to its key columns' values.

        Its source is generated, as it then takes a third of the time that a loop does.
        """
        scope: dict[str, Any] = {"to_prefix_key": to_prefix_key}
        names: dict[tuple[str, ...], str] = {(): "keys"}
        lines, values = list[str](), list[str]()
        for path, column in self._columns.items():
            for steps in (path[: length + 1] for length in range(len(path))):
                if steps not in names:
                    names[steps], holder = f"v{len(names)}", names[steps[:-1]]
                    lines.append(
                        f"{names[steps]} = None if {holder} is None else {holder}.get({steps[-1]!r})"
                    )
            var, encode = names[path], column.codec.encode
            if encode is not unchanged:
                scope[f"encode_{var}"] = encode
                needless = f" or {var}.isprintable()" * (encode is escape)
                lines.append(f"if not ({var} is None{needless}): {var} = encode_{var}({var})")
            if column.has_prefix_key:
                lines.append(f"whole_{var} = {var} if {var} and len({var}) > {PREFIX_LENGTH} else None")
                values += (
                    f"to_prefix_key({var}) if whole_{var} else {var}",
                    f"whole_{var}",
                )
            else:
                values.append(var)
        exec("\n    ".join(["def read(keys):", *lines, f"return {', '.join(values)}"]), scope)
        read: Callable[[dict[str, Any]], Sequence[Any]] = scope["read"]
        return read

    def _column(self, steps: tuple[str, ...], scalar: Scalar) -> _Column:
        long = scalar.type == "text" and steps not in IDENTIFIERS and self.storage.index_bytes is not None
        return _Column(column_name(steps), self.storage.codec(scalar.type), long)

    def _inserted_columns(self, key: Sequence[str]) -> Iterator[sa.Column[Any]]:
        """The columns that an insert gives values for, in the order of `batch`."""
        text = self.storage.text_type
        for column in self._columns.values():
            type_ = text if column.codec is TEXT else column.codec.type
            yield sa.Column(column.name, type_, nullable=column.name not in key)
            if column.has_prefix_key:
                yield sa.Column(column.whole, text)
        yield sa.Column("document", self.storage.document_type, nullable=False)
        if self.searchable:
            yield sa.Column("words", text)
        yield sa.Column("record", sa.LargeBinary, nullable=False)

    def _typed_column(self, column: _Column, rows: sa.FromClause) -> TypedSql:
        sql = rows.c[column.name]
        if column.has_prefix_key:
            return TypedSql(sa.func.coalesce(rows.c[column.whole], sql), column.codec, prefix_key=sql)
        return TypedSql(sql, column.codec, nullable=bool(self.table.c[column.name].nullable))


class HistoryTable:
    """The table of one generation's history snapshots."""

    def __init__(self, shared: SharedTables, generation: Generation) -> None:
        self._shared = shared
        self.table = sa.Table(
            table_name(shared.prefix, generation.model, "history", generation.id),
            sa.MetaData(),
            sa.Column("tenant_id", shared.storage.text_type, primary_key=True),
            sa.Column("aggregate_id", shared.storage.text_type, primary_key=True),
            sa.Column("version", sa.BigInteger, primary_key=True),
            sa.Column("record", sa.LargeBinary, nullable=False),
        )
        names = self.table.c.keys()
        self._insert = Insert(self.table, names, names[:3])

    def batch(self, snapshots: Sequence[HistorySnapshot]) -> InsertBatch:
        """Encode history snapshots for insertion."""
        rows = [(*map(escape, each.key), each.version, each.record) for each in snapshots]
        return InsertBatch(self._insert, list(zip(*rows, strict=True)))

    @cached_property
    def latest(self) -> Prepared:
        """The query for an aggregate's latest history snapshot. Slots: tenant, id, highest version."""
        columns = self.table.c
        query = sa.select(columns.record).where(
            columns.tenant_id == text_operand(0),
            columns.aggregate_id == text_operand(1),
            columns.version <= number_operand(2),
        )
        return self._shared.prepare(query.order_by(columns.version.desc()).limit(inline(1)), index_scan=True)


class DocumentFields:
    """The `SqlFields` of a key document, or of a list's element in one."""

    def __init__(self, storage: SqlStorage, document: Sql) -> None:
        self._storage = storage
        self._document = document

    def resolve(self, field: Field) -> TypedSql:
        assert field.type is not None
        return self._storage.scalar(self._document, document_path(field.steps), field.type)

    def is_null(self, field: Field) -> Sql:
        return self._storage.is_null(self._document, document_path(field.steps))

    def exists(self, field: Field) -> Sql:
        return self._storage.exists(self._document, document_path(field.steps))

    def elements(self, field: Field, *, distinct: bool = False) -> tuple[sa.FromClause, "DocumentFields"]:
        source = self._storage.elements(self._document, document_path(field.steps), distinct=distinct)
        return source, DocumentFields(self._storage, source.c.value)


def _scalars(shape: Object | Either, steps: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Scalar]]:
    """The scalar fields that only objects lead to, with their paths."""
    for name, member in members_of(shape).items():
        if isinstance(member, Scalar):
            yield (*steps, name), member
        elif isinstance(member, Either) or (isinstance(member, Object) and not member.recursive):
            yield from _scalars(member, (*steps, name))


def _column_priority(found: tuple[tuple[str, ...], Scalar]) -> tuple[bool, bool, int, tuple[str, ...]]:
    """The order in which fields get the limited number of columns.

    Text comes before other types, which can be indexed in order without a column.
    """
    steps, scalar = found
    return len(steps) > 1, scalar.type != "text", len(steps), steps


def document_json(document: object) -> str:
    """A key document as JSON with all its text escaped, which is cheaper to do here than value by value."""
    text = _ENCODER.encode(document).decode()
    if "\\u000" in text or "\U0010ffff" in text:
        return _TO_ESCAPE.sub(lambda found: _IN_JSON.get(found[0], found[0]), text)
    return text


def document_path(steps: Steps) -> DocumentPath:
    """The path of a field in a key document."""
    return tuple(
        step if isinstance(step, int) else safe_name(step.name if isinstance(step, Entry) else str(step))
        for step in steps
    )
