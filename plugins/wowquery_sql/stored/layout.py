"""The table of one kind of record: its JSON, a column for each scalar that objects lead to, and the rest.

The key document: the keys that have no column, as JSON.

The table of one generation's history snapshots.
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
from wowquery_sql.stored.database import Batch, Insert
from wowquery_sql.stored.names import column_name, table_name
from wowquery_sql.stored.shared_tables import Registry, number_operand, text_operand
from wowquery_sql.stored.storage import Path, Storage
from wowquery_sql.text import BRIEF, ESCAPES, TEXT, abbreviated, escape

IDENTIFIERS = {("tenantId",), ("aggregateId",), ("ownerId",), ("spaceId",), ("requestId",)}
"""The text fields whose length the core limits."""

# As many as fit one of PostgreSQL's 8 kB rows, whatever they hold.
_MOST_FIELDS = 150

_ENCODER = msgspec.json.Encoder(decimal_format="number")
_IN_JSON = {
    _ENCODER.encode(raw).decode()[1:-1]: _ENCODER.encode(to).decode()[1:-1] for raw, to in ESCAPES.items()
}
# An escaped backslash is matched too, so that what follows it is not taken for an escape.
_TO_ESCAPE = re.compile("|".join(map(re.escape, ["\\\\", *_IN_JSON])))


@dataclass(frozen=True)
class _Column:
    name: str
    codec: SqlCodec
    abbreviated: bool
    """If so, long text stands whole in a second column."""

    @property
    def whole(self) -> str:
        return f"{self.name}_whole"


class Layout:
    def __init__(self, storage: Storage, schema: Schema, name: str) -> None:
        self.storage = storage
        self.schema = schema
        self.searchable = bool(searchable_paths(schema))
        scalars = sorted(_scalars(schema.root, ()), key=_claim)
        self._columns = {steps: self._column(steps, scalar) for steps, scalar in scalars[:_MOST_FIELDS]}
        self._remainder = DocumentMaker(storage.document_forms, self._columns).remainder(schema.root)
        key = [column_name((member,)) for member in schema.key]
        written = list(self._written(key))
        position = storage.position if schema.kind == "events" else None
        self.carried = [position] if position else []
        """The columns that every ordered index holds beside its fields."""
        own = storage.own_columns(searchable=self.searchable)
        if position not in (None, storage.row_id):
            own.append(sa.Column(position, sa.BigInteger, nullable=False))
        self.table = sa.Table(name, sa.MetaData(), *own, *written, storage.unique(key, self.carried))
        self._insert = Insert(
            self.table, [*(it.name for it in written), *self.carried], key, position=position
        )
        self.key_columns = [column.name for column in self._columns.values()]
        self.bindings: dict[Steps, TypedSql] = {
            steps: self._bind(each) for steps, each in self._columns.items()
        }

    def batch(self, rows: Sequence[StoredRow]) -> Batch:
        keys = [row.keys for row in rows]
        columns: list[Sequence[Any]] = list(zip(*map(self._read_columns, keys), strict=True))
        columns.append([document_json(self._remainder(each)) for each in keys])
        if self.searchable:
            columns.append([record_tokens(passages(self.schema, each)) for each in keys])
        columns.append([row.record for row in rows])
        if self.carried:
            columns.append([row.position for row in rows])
        return Batch(self._insert, columns)

    @cached_property
    def _read_columns(self) -> Callable[[dict[str, Any]], Sequence[Any]]:
        """From a record's keys to its columns' values. Generated, as that takes a third of a loop's time."""
        scope: dict[str, Any] = {"abbreviated": abbreviated}
        names: dict[tuple[str, ...], str] = {(): "keys"}
        lines, values = list[str](), list[str]()
        for path, column in self._columns.items():
            for steps in (path[: length + 1] for length in range(len(path))):
                if steps not in names:
                    names[steps], holder = f"v{len(names)}", names[steps[:-1]]
                    lines.append(
                        f"{names[steps]} = None if {holder} is None else {holder}.get({steps[-1]!r})"
                    )
            it, encode = names[path], column.codec.encode
            if encode is not unchanged:
                scope[f"encode_{it}"] = encode
                needless = f" or {it}.isprintable()" * (encode is escape)
                lines.append(f"if not ({it} is None{needless}): {it} = encode_{it}({it})")
            if column.abbreviated:
                lines.append(f"whole_{it} = {it} if {it} and len({it}) > {BRIEF} else None")
                values += f"abbreviated({it}) if whole_{it} else {it}", f"whole_{it}"
            else:
                values.append(it)
        exec("\n    ".join(["def read(keys):", *lines, f"return {', '.join(values)}"]), scope)
        read: Callable[[dict[str, Any]], Sequence[Any]] = scope["read"]
        return read

    def _column(self, steps: tuple[str, ...], scalar: Scalar) -> _Column:
        long = scalar.type == "text" and steps not in IDENTIFIERS and self.storage.index_bytes is not None
        return _Column(column_name(steps), self.storage.codec(scalar.type), long)

    def _written(self, key: Sequence[str]) -> Iterator[sa.Column[Any]]:
        text = self.storage.text_type
        for column in self._columns.values():
            type_ = text if column.codec is TEXT else column.codec.type
            yield sa.Column(column.name, type_, nullable=column.name not in key)
            if column.abbreviated:
                yield sa.Column(column.whole, text)
        yield sa.Column("document", self.storage.document_type, nullable=False)
        if self.searchable:
            yield sa.Column("words", text)
        yield sa.Column("record", sa.LargeBinary, nullable=False)

    def _bind(self, column: _Column) -> TypedSql:
        own = self.table.c[column.name]
        if column.abbreviated:
            return TypedSql(sa.func.coalesce(self.table.c[column.whole], own), column.codec, brief=own)
        return TypedSql(own, column.codec, nullable=bool(own.nullable))


class HistoryTable:
    def __init__(self, registry: Registry, generation: Generation) -> None:
        self._registry = registry
        self.table = sa.Table(
            table_name(registry.prefix, generation.model, "history", generation.id),
            sa.MetaData(),
            sa.Column("tenant_id", registry.storage.text_type, primary_key=True),
            sa.Column("aggregate_id", registry.storage.text_type, primary_key=True),
            sa.Column("version", sa.BigInteger, primary_key=True),
            sa.Column("record", sa.LargeBinary, nullable=False),
        )
        names = self.table.c.keys()
        self._insert = Insert(self.table, names, names[:3])

    def batch(self, snapshots: Sequence[HistorySnapshot]) -> Batch:
        rows = [(*map(escape, each.key), each.version, each.record) for each in snapshots]
        return Batch(self._insert, list(zip(*rows, strict=True)))

    @cached_property
    def latest(self) -> Prepared:
        columns = self.table.c
        query = sa.select(columns.record).where(
            columns.tenant_id == text_operand(0),
            columns.aggregate_id == text_operand(1),
            columns.version <= number_operand(2),
        )
        return self._registry.prepare(query.order_by(columns.version.desc()).limit(inline(1)), walk=True)


class DocumentFields:
    """The fields of a key document, or of an element in one."""

    def __init__(self, storage: Storage, document: Sql) -> None:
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
    for name, member in members_of(shape).items():
        if isinstance(member, Scalar):
            yield (*steps, name), member
        elif isinstance(member, Either) or (isinstance(member, Object) and not member.recursive):
            yield from _scalars(member, (*steps, name))


def _claim(found: tuple[tuple[str, ...], Scalar]) -> tuple[bool, bool, int, tuple[str, ...]]:
    """To a column. Text comes before other types, which can be indexed in order without one."""
    steps, scalar = found
    return len(steps) > 1, scalar.type != "text", len(steps), steps


def document_json(document: object) -> str:
    """With all its text escaped, which is cheaper to do here than value by value."""
    text = _ENCODER.encode(document).decode()
    if "\\u000" in text or "\U0010ffff" in text:
        return _TO_ESCAPE.sub(lambda found: _IN_JSON.get(found[0], found[0]), text)
    return text


def document_path(steps: Steps) -> Path:
    return tuple(
        step if isinstance(step, int) else safe_name(step.name if isinstance(step, Entry) else step)
        for step in steps
    )
