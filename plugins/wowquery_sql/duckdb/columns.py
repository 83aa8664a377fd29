"""Opens a DuckDB table as a dataset: checks each column's type, and gives the SQL that makes keys of it."""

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
    finite_key,
    temporal_key,
)
from wowquery_sql.datasets.relation import TableRelation, quoted
from wowquery_sql.duckdb.database import BAD_VALUE_PREFIX, DuckdbDatabase
from wowquery_sql.duckdb.dialect import SQL_TYPES, DuckdbDialect, decimal_key_sql, double_via_text
from wowquery_sql.fields import Sql, SqlCodec, TypedSql
from wowquery_sql.records import SqlRecords
from wowquery_sql.statements import NamedType, TextCast, inline

_DIALECT = DuckdbDialect()
_TEXT = SqlCodec(sa.Text())
_DECLARABLE_AS: Mapping[str, tuple[ValueType, ...]] = {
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
"""The types that a column may be declared as, by a pattern for its DuckDB type."""
_ONLY_NULLS = '"NULL"'
"""The type that DuckDB gives a column that has nothing but nulls."""


async def table_records(database: DuckdbDatabase, dataset: Dataset[Any], name: Sequence[str]) -> SqlRecords:
    """Open a table or a view for queries. One that does not fit the dataset is a `ModelError`."""
    described = await database.fetch(f"DESCRIBE FROM {quoted(*name)}")
    binders = {column: partial(_bind_column, type_) for column, type_, *_ in described}
    return await TableRelation(dataset, name, binders).open_records(database, _DIALECT)


def decimal_places(sql_type: str) -> int:
    """The scale in a type's name, such as 2 for `DECIMAL(18,2)`, or 0 if it has none."""
    return int(sql_type[:-1].partition(",")[2]) if "," in sql_type else 0


def _bind_column(sql_type: str, column: Sql, declared: DeclaredColumn) -> BoundColumn:
    """Bind a table's column to its declaration, or refuse it if its type does not suit."""
    if sql_type == _ONLY_NULLS:
        sql_type = SQL_TYPES[declared.shape.type]
        column = sa.cast(column, NamedType(sql_type))
    suited = next(
        (types for pattern, types in _DECLARABLE_AS.items() if re.fullmatch(pattern, sql_type, re.DOTALL)), ()
    )
    if declared.shape.type not in suited:
        raise declared.type_mismatch(sql_type, suited)
    if declared.shape.type == "uuid" and sql_type != "UUID":
        column = _checked_cast(column, "UUID", declared)
    elif declared.shape.type == "integer" and sql_type.startswith(
        ("UBIGINT", "HUGEINT", "UHUGEINT", "DECIMAL")
    ):
        column = _checked_cast(column, "BIGINT", declared)
    return BoundColumn(_key_sql(sql_type, column, declared.shape.type))


def _checked_cast(column: Sql, type_: str, declared: DeclaredColumn) -> Sql:
    """Cast a column, failing with our message. DuckDB's would quote the value, and not name the column."""
    value: Sql = sa.Function("try", sa.cast(column, NamedType(type_)))
    refused = sa.and_(value.is_(None), column.is_not(None))
    return sa.case(
        (refused, sa.func.error(inline(BAD_VALUE_PREFIX + declared.bad_value_message))), else_=value
    )


def _key_sql(sql_type: str, column: Sql, type_: ValueType) -> TypedSql:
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
            return finite_key(_DIALECT, column if sql_type == "DOUBLE" else double_via_text(column), FLOAT)
        case "decimal":
            return decimal_key_sql(column, decimal_places(sql_type))
        case "instant" if sql_type in ("TIMESTAMP", "TIMESTAMP WITH TIME ZONE"):
            return temporal_key(column, sa.func.epoch_us(column), type_, sql_type, nullable=True)
        case "date":
            days = column.op("-")(sa.literal_column("DATE '1970-01-01'"))
            return temporal_key(column, days, type_, sql_type, nullable=True)
        case "instant" if sql_type == "TIMESTAMPTZ_NS":
            return TypedSql(sa.func.epoch_us(sa.cast(column, NamedType("TIMESTAMP_NS"))), INTEGER)
        case "instant" | "time" | "duration":
            return TypedSql(sa.func.epoch_us(column), INTEGER)
