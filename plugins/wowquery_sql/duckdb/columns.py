"""DuckDB's own types as keys."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

import sqlalchemy as sa

from wowquery.spi import Dataset, ValueType
from wowquery_sql.bindings import Binding, Codec, Sql, Test
from wowquery_sql.compiler.expressions import FLOAT
from wowquery_sql.datasets.columns import BOOLEAN, INTEGER, Column, Declared, finite, moment
from wowquery_sql.datasets.relation import TableRelation, quoted
from wowquery_sql.duckdb.database import MISFIT, DuckdbDatabase
from wowquery_sql.duckdb.dialect import DIGITS, HELD_AS, DuckdbDialect, Fixed
from wowquery_sql.records import SqlRecords
from wowquery_sql.statements import Named, Spelt, inline, operand

_DIALECT = DuckdbDialect()
_TEXT = Codec(sa.Text())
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
    return await TableRelation(dataset, name, held).opened(database, _DIALECT)


def places_of(held: str) -> int:
    return int(held[:-1].partition(",")[2]) if "," in held else 0


def _bound(held: str, column: Sql, declared: Declared) -> Column:
    if held == _ONLY_NULLS:
        held = HELD_AS[declared.shape.type]
        column = sa.cast(column, Named(held))
    suited = next((types for form, types in _SUITED.items() if re.fullmatch(form, held, re.DOTALL)), ())
    if declared.shape.type not in suited:
        raise declared.misfit(held, suited)
    if declared.shape.type == "uuid" and held != "UUID":
        column = _converted(column, "UUID", declared)
    elif declared.shape.type == "integer" and held.startswith(("UBIGINT", "HUGEINT", "UHUGEINT", "DECIMAL")):
        column = _converted(column, "BIGINT", declared)
    return Column(_binding(held, column, declared.shape.type))


def _converted(column: Sql, type_: str, declared: Declared) -> Sql:
    """DuckDB's own error would quote the value, and not name the column."""
    value: Sql = sa.Function("try", sa.cast(column, Named(type_)))
    refused = sa.and_(value.is_(None), column.is_not(None))
    return sa.case((refused, sa.func.error(inline(MISFIT + declared.complaint))), else_=value)


def _binding(held: str, column: Sql, type_: ValueType) -> Binding:
    match type_:
        case "text":
            return Binding(sa.cast(column, sa.Text).collate("C"), _TEXT)
        case "uuid":
            return Binding(sa.cast(column, sa.Text), _TEXT, native=Binding(column, Codec(Spelt("UUID"))))
        case "boolean":
            return Binding(sa.cast(column, sa.Integer), BOOLEAN)
        case "integer":
            return Binding(sa.cast(column, sa.BigInteger), INTEGER)
        case "float":
            return finite(_DIALECT, column if held == "DOUBLE" else _as_shown(column), FLOAT)
        case "decimal":
            return _decimal(column, places_of(held))
        case "instant" if held in ("TIMESTAMP", "TIMESTAMP WITH TIME ZONE"):
            return moment(column, sa.func.epoch_us(column), type_, held, nullable=True)
        case "date":
            days = column.op("-")(sa.literal_column("DATE '1970-01-01'"))
            return moment(column, days, type_, held, nullable=True)
        case "instant" if held == "TIMESTAMPTZ_NS":
            return Binding(sa.func.epoch_us(sa.cast(column, Named("TIMESTAMP_NS"))), INTEGER)
        case "instant" | "time" | "duration":
            return Binding(sa.func.epoch_us(column), INTEGER)


def _as_shown(number: Sql) -> Sql:
    """A direct cast makes 0.10000000149 of a FLOAT's 0.1, and rounds a long decimal twice."""
    return sa.cast(sa.cast(number, sa.Text), sa.Double)


def _decimal(column: Sql, places: int) -> Binding:
    """DuckDB would round an operand, so each is first moved to a value that the column can hold."""
    type_, most = Fixed(places), 10**DIGITS - 1
    value = sa.cast(column, type_)

    def spelt(units: Fraction | int) -> str | None:
        held = units.denominator == 1 and abs(units) <= most
        return f"{Decimal(f'{units}E-{places}'):f}" if held else None

    def in_units(key: Decimal) -> Fraction:
        return Fraction(key) * Fraction(10) ** places

    def test(test: Test, slot: int) -> Sql | None:
        def least(key: Decimal) -> str | None:
            units = in_units(key)
            return spelt(max(math.floor(units) + 1 if test == "gt" else math.ceil(units), -most))

        def greatest(key: Decimal) -> str | None:
            units = in_units(key)
            return spelt(min(math.ceil(units) - 1 if test == "lt" else math.floor(units), most))

        if test in ("gt", "gte"):
            return value >= operand(slot, type_, least)
        return value <= operand(slot, type_, greatest) if test in ("lt", "lte") else None

    return Binding(value, Codec(type_, lambda key: spelt(in_units(key)), as_float=_as_shown), test=test)
