"""The `Tables` role on PostgreSQL: datasets over tables and views that other programs write.

It reads a table's columns and indexes from the catalog, and builds the SQL that converts each type to keys.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import sqlalchemy as sa

from wowquery import Dataset
from wowquery.spi.store import Records, Tables, ValueType
from wowquery_sql.compiler.conditions import compare_with_slot
from wowquery_sql.compiler.expressions import FLOAT
from wowquery_sql.datasets.columns import (
    BOOLEAN,
    INTEGER,
    BoundColumn,
    DeclaredColumn,
    finite_key,
    temporal_key,
)
from wowquery_sql.datasets.relation import TableRelation, candidate_names, no_table, quoted
from wowquery_sql.fields import ComparisonOrIn, Rows, Sql, SqlCodec, TypedSql
from wowquery_sql.postgresql.database import PostgresDatabase
from wowquery_sql.postgresql.dialect import NUMERIC, PostgresDialect
from wowquery_sql.statements import TextCast, Values, inline

# Domains are followed down to the type that they are made of.
_COLUMNS = """
    WITH RECURSIVE held AS (
        SELECT attname, atttypid AS type, atttypmod AS size, attnotnull, attcollation
        FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT attname, typbasetype, typtypmod, attnotnull, attcollation
        FROM held JOIN pg_type ON pg_type.oid = type WHERE typtype = 'd'
    )
    SELECT attname, CASE typtype WHEN 'e' THEN 'enum' ELSE typname::text END, format_type(type, -1),
        format_type(type, size), NOT attnotnull, coalesce(collisdeterministic, true)
    FROM held JOIN pg_type ON pg_type.oid = type LEFT JOIN pg_collation ON pg_collation.oid = attcollation
    WHERE typtype <> 'd'
"""
_INDEXES = """
    SELECT array_agg(attname::text ORDER BY place)
    FROM pg_index CROSS JOIN unnest(indkey::int2[]) WITH ORDINALITY AS indexed(number, place)
    LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number
    WHERE indrelid = to_regclass($1) AND indisvalid AND indpred IS NULL AND place <= indnkeyatts
    GROUP BY indexrelid
"""

_READABLE_AS: Mapping[str, tuple[ValueType, ...]] = {
    **dict.fromkeys(["text", "varchar", "bpchar", "citext", "name", "enum"], ("text",)),
    **dict.fromkeys(["int2", "int4", "int8"], ("integer", "decimal", "float")),
    **dict.fromkeys(["float4", "float8"], ("float",)),
    **dict.fromkeys(["timestamp", "timestamptz"], ("instant",)),
    "numeric": ("decimal", "float"),
    "uuid": ("uuid", "text"),
    "bool": ("boolean",),
    "date": ("date",),
    "time": ("time",),
    "interval": ("duration",),
}
_WHOLE = re.compile(r"numeric\(1?[0-8],0\)|numeric\(9,0\)")
_UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DIALECT = PostgresDialect()


class PostgresTables(Tables):
    """Opens datasets, and runs their queries. Each is read-only, as a view's functions can write."""

    def __init__(self, store: str, database: PostgresDatabase) -> None:
        self._store = store
        self._database = database

    async def table(self, dataset: Dataset[Any]) -> Records:
        for name in candidate_names(dataset.table):
            if len(name) <= 2 and (columns := await self.fetch(_COLUMNS, [quoted(*name)], False)):
                stored = {column: partial(_read_column, _ColumnType(*facts)) for column, *facts in columns}
                indexes = [index for (index,) in await self.fetch(_INDEXES, [quoted(*name)], False)]
                return await TableRelation(dataset, name, stored, indexes).open_records(
                    self, PostgresDialect()
                )
        raise no_table(dataset, self._store)

    async def fetch(self, sql: str, parameters: Values, fresh: bool) -> Rows:
        return await self._database.fetch(sql, parameters, fresh, read_only=True)

    async def plan(self, sql: str, parameters: Values, fresh: bool) -> Sequence[str]:
        return await self._database.plan(sql, parameters, fresh)


def _without_nul(text: str) -> str | None:
    """Encode text with NUL as null: no column holds NUL, and nothing equals or contains a null."""
    return None if "\0" in text else text


_TEXT = SqlCodec(sa.Text(), _without_nul)


@dataclass(frozen=True)
class _ColumnType:
    """A column's type, as the catalog describes it."""

    kind: str
    """Its internal name, such as `int4`, or `enum`."""
    type: str
    """Its name in a cast."""
    sized: str
    """Its name with any length or precision."""
    nullable: bool
    deterministic: bool
    """Whether its collation holds only identical text to be equal."""


def _read_column(stored: _ColumnType, column: Sql, declared: DeclaredColumn) -> BoundColumn:
    """The SQL that reads a column as its declared type. `ModelError` if its own type rules that out."""
    suited = _READABLE_AS["int8"] if _WHOLE.fullmatch(stored.sized) else _READABLE_AS.get(stored.kind, ())
    if declared.shape.type not in suited:
        raise declared.type_mismatch(stored.sized, suited)
    return BoundColumn(_key_sql(stored, column, declared.shape.type))


def _key_sql(stored: _ColumnType, column: Sql, type_: ValueType) -> TypedSql:
    nullable, seconds = stored.nullable, sa.extract("epoch", column)
    microseconds = sa.cast(seconds.op("*")(inline(10**6)), sa.BigInteger)
    match type_:
        case "text":
            return TypedSql(
                _as_text(column), _TEXT, nullable, custom_test=partial(_text_test, stored, column)
            )
        case "uuid":
            native = TypedSql(column, SqlCodec(TextCast("uuid")), nullable)
            return TypedSql(_as_text(column), _TEXT, nullable, native=native)
        case "boolean":
            native = TypedSql(column, SqlCodec(sa.Boolean()), nullable)
            return TypedSql(sa.cast(column, sa.Integer), BOOLEAN, nullable, native=native)
        case "integer":
            native = TypedSql(column, INTEGER, nullable)
            return TypedSql(sa.cast(column, sa.BigInteger), INTEGER, nullable, native=native)
        case "float":
            if stored.sized == "numeric":
                # With no precision, it can lie beyond the range of floats.
                return finite_key(_DIALECT, _DIALECT.as_float(TypedSql(column, NUMERIC), quick=False), FLOAT)
            # A `real` is the number that it is shown as: 0.1, not 0.10000000149.
            shown = sa.cast(column, sa.Text) if stored.kind == "float4" else column
            return finite_key(_DIALECT, sa.cast(shown, sa.Double), FLOAT)
        case "decimal":
            return finite_key(_DIALECT, sa.cast(column, sa.Numeric), NUMERIC)
        case "instant":
            return temporal_key(column, microseconds, type_, stored.kind, nullable=nullable)
        case "date":
            days = sa.cast(column.op("-")(sa.literal_column("DATE '1970-01-01'")), sa.BigInteger)
            return temporal_key(column, days, type_, stored.kind, nullable=nullable)
        case "time":
            # 24:00 is read as midnight.
            return TypedSql(sa.func.mod(microseconds, inline(86_400 * 10**6)), INTEGER, nullable)
        case "duration":
            return TypedSql(microseconds, INTEGER, nullable)


def _as_text(column: Sql) -> Sql:
    return sa.cast(column, sa.Text).collate("C")


def _text_test(stored: _ColumnType, column: Sql, test: ComparisonOrIn, slot: int) -> Sql:
    """Compare a column as text, in code-point order, and by its own index where that is possible."""
    key = TypedSql(_as_text(column), _TEXT)
    if test not in ("eq", "in"):
        # Text with NUL lies between what comes before the NUL and that with the next character added.
        added = "\1" if test in ("gte", "lt") else ""
        codec = replace(_TEXT, encode=lambda text: text.partition("\0")[0] + added * ("\0" in text))
        return compare_with_slot(_DIALECT, TypedSql(key.sql, codec), test, slot)
    if stored.kind in ("text", "varchar") and stored.deterministic:
        return compare_with_slot(_DIALECT, TypedSql(column, _TEXT), test, slot)
    if stored.kind == "uuid":
        codec = SqlCodec(TextCast("uuid"), lambda text: text if _UUID.fullmatch(text) else None)
        return compare_with_slot(_DIALECT, TypedSql(column, codec), test, slot)
    own = SqlCodec(TextCast(stored.type), _without_nul)
    if stored.kind == "enum":
        # Casting text that is not a label would fail.
        label = sa.func.unnest(sa.func.enum_range(sa.cast(sa.null(), own.type))).column_valued()
        labels = sa.select(label).where(
            compare_with_slot(_DIALECT, TypedSql(_as_text(label), _TEXT), test, slot)
        )
        return _DIALECT.in_subquery(sa.cast(column, own.type), labels)
    return sa.and_(
        compare_with_slot(_DIALECT, TypedSql(column, own), test, slot),
        compare_with_slot(_DIALECT, key, test, slot),
    )
