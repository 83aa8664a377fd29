"""PostgreSQL's own types as keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import sqlalchemy as sa

from wowquery.spi.store import ValueType
from wowquery_sql.bindings import Binding, Codec, Sql, Test
from wowquery_sql.compiler.conditions import tested
from wowquery_sql.compiler.expressions import FLOAT
from wowquery_sql.datasets.columns import BOOLEAN, INTEGER, Column, Declared, finite, moment
from wowquery_sql.postgresql.dialect import NUMERIC, PostgresDialect
from wowquery_sql.statements import Spelt, inline

_SUITED: Mapping[str, tuple[ValueType, ...]] = {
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


def _without_nul(text: str) -> str | None:
    """No column holds NUL, and nothing equals or contains a null."""
    return None if "\0" in text else text


_TEXT = Codec(sa.Text(), _without_nul)


@dataclass(frozen=True)
class Held:
    kind: str
    type: str
    """As a cast spells it."""
    sized: str
    nullable: bool
    deterministic: bool
    """Whether its collation holds only identical text to be equal."""


def bound(held: Held, column: Sql, declared: Declared) -> Column:
    suited = _SUITED["int8"] if _WHOLE.fullmatch(held.sized) else _SUITED.get(held.kind, ())
    if declared.shape.type not in suited:
        raise declared.misfit(held.sized, suited)
    return Column(_binding(held, column, declared.shape.type))


def _binding(held: Held, column: Sql, type_: ValueType) -> Binding:
    nullable, seconds = held.nullable, sa.extract("epoch", column)
    microseconds = sa.cast(seconds.op("*")(inline(10**6)), sa.BigInteger)
    match type_:
        case "text":
            return Binding(_as_text(column), _TEXT, nullable, test=partial(_text_test, held, column))
        case "uuid":
            native = Binding(column, Codec(Spelt("uuid")), nullable)
            return Binding(_as_text(column), _TEXT, nullable, native=native)
        case "boolean":
            native = Binding(column, Codec(sa.Boolean()), nullable)
            return Binding(sa.cast(column, sa.Integer), BOOLEAN, nullable, native=native)
        case "integer":
            native = Binding(column, INTEGER, nullable)
            return Binding(sa.cast(column, sa.BigInteger), INTEGER, nullable, native=native)
        case "float":
            if held.sized == "numeric":
                # With no precision, it can lie beyond the range of floats.
                return finite(_DIALECT, _DIALECT.as_float(Binding(column, NUMERIC), quick=False), FLOAT)
            # A `real` is the number that it is shown as: 0.1, not 0.10000000149.
            shown = sa.cast(column, sa.Text) if held.kind == "float4" else column
            return finite(_DIALECT, sa.cast(shown, sa.Double), FLOAT)
        case "decimal":
            return finite(_DIALECT, sa.cast(column, sa.Numeric), NUMERIC)
        case "instant":
            return moment(column, microseconds, type_, held.kind, nullable=nullable)
        case "date":
            days = sa.cast(column.op("-")(sa.literal_column("DATE '1970-01-01'")), sa.BigInteger)
            return moment(column, days, type_, held.kind, nullable=nullable)
        case "time":
            # 24:00 is read as midnight.
            return Binding(sa.func.mod(microseconds, inline(86_400 * 10**6)), INTEGER, nullable)
        case "duration":
            return Binding(microseconds, INTEGER, nullable)


def _as_text(column: Sql) -> Sql:
    return sa.cast(column, sa.Text).collate("C")


def _text_test(held: Held, column: Sql, test: Test, slot: int) -> Sql:
    key = Binding(_as_text(column), _TEXT)
    if test not in ("eq", "in"):
        # Text with NUL lies between what comes before the NUL and that with the next character added.
        added = "\1" if test in ("gte", "lt") else ""
        codec = replace(_TEXT, encode=lambda text: text.partition("\0")[0] + added * ("\0" in text))
        return tested(_DIALECT, Binding(key.sql, codec), test, slot)
    if held.kind in ("text", "varchar") and held.deterministic:
        return tested(_DIALECT, Binding(column, _TEXT), test, slot)
    if held.kind == "uuid":
        codec = Codec(Spelt("uuid"), lambda text: text if _UUID.fullmatch(text) else None)
        return tested(_DIALECT, Binding(column, codec), test, slot)
    own = Codec(Spelt(held.type), _without_nul)
    if held.kind == "enum":
        # Casting text that is not a label would fail.
        label = sa.func.unnest(sa.func.enum_range(sa.cast(sa.null(), own.type))).column_valued()
        labels = sa.select(label).where(tested(_DIALECT, Binding(_as_text(label), _TEXT), test, slot))
        return _DIALECT.one_of(sa.cast(column, own.type), labels)
    return sa.and_(tested(_DIALECT, Binding(column, own), test, slot), tested(_DIALECT, key, test, slot))
