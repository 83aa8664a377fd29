"""DuckDB's own types as keys."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from wowquery import Dataset
from wowquery.spi.store import ValueType
from wowquery_sql.compiler.expressions import FLOAT
from wowquery_sql.datasets.columns import (
    BOOLEAN,
    INTEGER,
    BoundColumn,
    DeclaredColumn,
    finite_binding,
    temporal_binding,
)
from wowquery_sql.datasets.relation import TableRelation, quoted
from wowquery_sql.duckdb.database import BAD_VALUE_PREFIX, DuckdbDatabase
from wowquery_sql.duckdb.dialect import SQL_TYPES, DuckdbDialect, decimal_binding, double_via_text
from wowquery_sql.fields import Sql, SqlCodec, TypedSql
from wowquery_sql.records import SqlRecords
from wowquery_sql.statements import NamedType, TextCast, inline

_DIALECT = DuckdbDialect()
_TEXT = SqlCodec(sa.Text())
_SUITED: Mapping[str, tuple[ValueType, ...]] = {
    r"VARCHAR( COLLATE .*)?": ("text", "uuid"),
    r"ENUM\(.*\)": ("text",),
    r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|DECIMAL\(\d+,0\)": ("integer", "decimal", "float"),
    r"DECIMAL\(\d+,\d+\)": ("decimal", "float"),
    r"FLOAT|DOUBLE": ("float",),
    r"TIMESTAMP(_S|_MS|_NS| WITH TIME ZONE)?|TIMESTAMPTZ_NS": ("instant",),
    "UUID": ("uuid", "text"),
    "BOOLEAN": ("boolean",),
    "DATE": ("date",),
    "TIME(_NS)?": ("time",),
    "INTERVAL": ("duration",),
}
_ONLY_NULLS = '"NULL"'


async def table_records(database: DuckdbDatabase, dataset: Dataset[Any], name: Sequence[str]) -> SqlRecords:
    described = await database.fetch(f"DESCRIBE FROM {quoted(*name)}")
    held = {column: partial(_bound, type_) for column, type_, *_ in described}
    return await TableRelation(dataset, name, held).open_records(database, _DIALECT)


def decimal_places(held: str) -> int:
    return int(held[:-1].partition(",")[2]) if "," in held else 0


def _bound(held: str, column: Sql, declared: DeclaredColumn) -> BoundColumn:
    if held == _ONLY_NULLS:
        held = SQL_TYPES[declared.shape.type]
        column = sa.cast(column, NamedType(held))
    suited = next((types for form, types in _SUITED.items() if re.fullmatch(form, held, re.DOTALL)), ())
    if declared.shape.type not in suited:
        raise declared.type_mismatch(held, suited)
    if declared.shape.type == "uuid" and held != "UUID":
        column = _converted(column, "UUID", declared)
    elif declared.shape.type == "integer" and held.startswith(("UBIGINT", "HUGEINT", "UHUGEINT", "DECIMAL")):
        column = _converted(column, "BIGINT", declared)
    return BoundColumn(_binding(held, column, declared.shape.type))


def _converted(column: Sql, type_: str, declared: DeclaredColumn) -> Sql:
    """DuckDB's own error would quote the value, and not name the column."""
    value: Sql = sa.Function("try", sa.cast(column, NamedType(type_)))
    refused = sa.and_(value.is_(None), column.is_not(None))
    return sa.case(
        (refused, sa.func.error(inline(BAD_VALUE_PREFIX + declared.bad_value_message))), else_=value
    )


def _binding(held: str, column: Sql, type_: ValueType) -> TypedSql:
    match type_:
        case "text":
            return TypedSql(sa.cast(column, sa.Text).collate("C"), _TEXT)
        case "uuid":
            return TypedSql(
                sa.cast(column, sa.Text), _TEXT, native=TypedSql(column, SqlCodec(TextCast("UUID")))
            )
        case "boolean":
            return TypedSql(sa.cast(column, sa.Integer), BOOLEAN)
        case "integer":
            return TypedSql(sa.cast(column, sa.BigInteger), INTEGER)
        case "float":
            return finite_binding(_DIALECT, column if held == "DOUBLE" else double_via_text(column), FLOAT)
        case "decimal":
            return decimal_binding(column, decimal_places(held))
        case "instant" if held in ("TIMESTAMP", "TIMESTAMP WITH TIME ZONE"):
            return temporal_binding(column, sa.func.epoch_us(column), type_, held, nullable=True)
        case "date":
            days = column.op("-")(sa.literal_column("DATE '1970-01-01'"))
            return temporal_binding(column, days, type_, held, nullable=True)
        case "instant" if held == "TIMESTAMPTZ_NS":
            return TypedSql(sa.func.epoch_us(sa.cast(column, NamedType("TIMESTAMP_NS"))), INTEGER)
        case "instant" | "time" | "duration":
            return TypedSql(sa.func.epoch_us(column), INTEGER)
