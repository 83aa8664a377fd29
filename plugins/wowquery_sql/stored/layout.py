"""The table of one kind of record: its JSON, a column for each scalar that objects lead to, and the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from wowquery.model.schema.text import passages, searchable_paths
from wowquery.spi.plan import record_tokens
from wowquery.spi.store import Either, Object, Scalar, Schema, StoredRow
from wowquery.stores.shared.encoding import DocumentMaker, Steps, members_of, unchanged
from wowquery_sql.bindings import Binding, Codec
from wowquery_sql.stored.database import Batch, Insert
from wowquery_sql.stored.documents import document_json
from wowquery_sql.stored.names import column_name
from wowquery_sql.stored.storage import Storage
from wowquery_sql.text import BRIEF, TEXT, abbreviated, escape

IDENTIFIERS = {("tenantId",), ("aggregateId",), ("ownerId",), ("spaceId",), ("requestId",)}
"""The text fields whose length the core limits."""

# As many as fit one of PostgreSQL's 8 kB rows, whatever they hold.
_MOST_FIELDS = 150


@dataclass(frozen=True)
class _Column:
    name: str
    codec: Codec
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
        self.bindings: dict[Steps, Binding] = {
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

    def _bind(self, column: _Column) -> Binding:
        own = self.table.c[column.name]
        if column.abbreviated:
            return Binding(sa.func.coalesce(self.table.c[column.whole], own), column.codec, brief=own)
        return Binding(own, column.codec, nullable=bool(own.nullable))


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
