"""The `Tables` role on SQLite: datasets over tables and views that other programs write.

A SQLite column can hold any type. The SQL built here converts the usual forms of a value to its key, and
calls `wow_key` for the rest, which `dataset_values` reads or refuses.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from wowquery import Dataset, ModelError
from wowquery.spi.store import Records, Tables, ValueType
from wowquery_sql.compiler.conditions import compare_with_slot
from wowquery_sql.compiler.expressions import FLOAT
from wowquery_sql.datasets.columns import BOOLEAN, INTEGER, BoundColumn, DeclaredColumn, with_index_lookup
from wowquery_sql.datasets.relation import TableRelation, candidate_names, no_table
from wowquery_sql.fields import ComparisonOrIn, Sql, SqlCodec, TypedSql
from wowquery_sql.records import QueryRunner
from wowquery_sql.sqlite.dataset_values import parse_key, uuid_spellings
from wowquery_sql.sqlite.dialect import DECIMAL, SqliteDialect
from wowquery_sql.statements import inline, operand
from wowquery_sql.text import TEXT, escape

_COLUMNS = "SELECT name, type, pk FROM pragma_table_xinfo(?) ORDER BY pk"
_INDEXES = """
    SELECT list.name, info.name FROM pragma_index_list(?) AS list, pragma_index_info(list.name) AS info
    WHERE NOT list.partial ORDER BY list.name, info.seqno
"""

_DIALECT = SqliteDialect()
_RAW = SqlCodec(sa.Text())
_CODECS: Mapping[ValueType, SqlCodec] = {"text": TEXT, "uuid": _RAW, "boolean": BOOLEAN, "float": FLOAT}
_NUMBERS: tuple[ValueType, ...] = ("integer", "float", "decimal", "boolean", "instant", "date")
_SECONDS = "????-??-??[ T]??:??:??"
_MICROSECONDS_A_DAY = 86_400 * 10**6


class SqliteTables(Tables):
    """Opens datasets on the tables and views of one SQLite file."""

    def __init__(self, store: str, file: Path, reader: QueryRunner) -> None:
        self._store = store
        self._file = file
        self._reader = reader

    async def table(self, dataset: Dataset[Any]) -> Records:
        fetch, place = self._reader.fetch, f"{dataset.name}: the file of wow.stores.{self._store}"
        if not self._file.exists():
            raise ModelError(f"{place}, {self._file}, does not exist")
        [(encoding,)] = await fetch("PRAGMA encoding", (), True)
        if encoding != "UTF-8":
            raise ModelError(f"{place} is in {encoding}, which does not sort by code point: copy it to UTF-8")
        for *schema, name in candidate_names(dataset.table):
            if schema in ([], ["main"]) and (columns := await fetch(_COLUMNS, [name], True)):
                stored = {column: partial(_read_column, _ColumnType(type_)) for column, type_, _ in columns}
                listed = groupby(await fetch(_INDEXES, [name], True), itemgetter(0))
                indexes = [[column for _, column in index] for _, index in listed]
                indexes.append([column for column, _, in_key in columns if in_key])
                relation = TableRelation(dataset, [name], stored, indexes)
                return await relation.open_records(self._reader, SqliteDialect())
        raise no_table(dataset, self._store)


@dataclass(frozen=True)
class _ColumnType:
    """A column's type in its table."""

    type: str
    """As the table declares it, which gives its affinity."""

    @property
    def affinity(self) -> str:
        """The type that SQLite prefers for the column's values, by its documented rules."""
        hints = {"integer": ["INT"], "text": ["CHAR", "CLOB", "TEXT"], "none": ["BLOB"]}
        hints["real"] = ["REAL", "FLOA", "DOUB"]
        found = (name for name, each in hints.items() if any(hint in self.type.upper() for hint in each))
        return next(found, "numeric" if self.type.upper() not in ("", "ANY") else "none")


def _read_column(stored: _ColumnType, column: Sql, declared: DeclaredColumn) -> BoundColumn:
    """The SQL that reads a column as its declared type. `ModelError` if its affinity rules that out."""
    type_ = declared.shape.type
    if stored.affinity in ("integer", "real") and type_ not in _NUMBERS:
        raise declared.type_mismatch(stored.type, _NUMBERS[:3])
    other = sa.func.wow_key(column, inline(type_), inline(declared.bad_value_message))
    key = sa.case(*_usual_conversions(column, type_), (column.is_not(None), other))
    typed = TypedSql(key, DECIMAL if type_ == "decimal" else _CODECS.get(type_, INTEGER))
    if type_ == "text" and stored.affinity == "text":
        typed = replace(typed, native=TypedSql(column.collate("BINARY"), _RAW))
    elif type_ == "integer" and stored.affinity in ("integer", "numeric") and not declared.shape.nullable:
        typed = replace(typed, native=TypedSql(column, INTEGER))
    read = TypedSql(column, SqlCodec(column.type, decode=partial(parse_key, type_)))
    return BoundColumn(
        with_index_lookup(_DIALECT, typed, partial(_implied_test, stored, column, type_)), read
    )


def _usual_conversions(column: Sql, type_: ValueType) -> list[tuple[Sql, Sql]]:
    """The WHEN branches that convert the usual forms of a type to keys, without calling Python."""

    def holds(kind: str) -> Sql:
        return sa.func.typeof(column) == inline(kind)

    def like(*patterns: str) -> Sql:
        return sa.and_(holds("text"), sa.or_(*(column.bool_op("GLOB")(inline(each)) for each in patterns)))

    match type_:
        case "text":
            odd = sa.or_(like("*[\1-\3\U0010ffff]*"), sa.func.instr(column, sa.func.char(inline(0))))
            return [(sa.and_(holds("text"), odd), sa.func.wow_escape(column)), (holds("text"), column)]
        case "integer":
            return [(holds("integer"), column)]
        case "boolean":
            return [(sa.and_(holds("integer"), column.between(inline(0), inline(1))), column)]
        case "float":
            return [(sa.or_(holds("real"), holds("integer")), _DIALECT.finite(sa.cast(column, sa.Double)))]
        case "instant":
            seconds = sa.func.strftime(inline("%s"), sa.func.substr(column, inline(1), inline(19)))
            whole = seconds.op("*", precedence=8)(inline(10**6))
            fraction = sa.cast(sa.func.substr(column, inline(21), inline(6)), sa.Integer)
            zones, valid = ("", "Z", "+00:00"), seconds.is_not(None)
            return [
                (like(*(_SECONDS + zone for zone in zones)) & valid, whole),
                (like(*(f"{_SECONDS}.{'[0-9]' * 6}{zone}" for zone in zones)) & valid, whole + fraction),
            ]
        case _:
            return []


def _implied_test(
    stored: _ColumnType, column: Sql, type_: ValueType, test: ComparisonOrIn, slot: int
) -> Sql | None:
    """A test on the unconverted column that the comparison implies, and that the table's index can answer."""
    equal = test in ("eq", "in")
    if type_ == "float" and stored.affinity in ("integer", "numeric"):
        # SQLite compares an integer exactly, where its key is the nearest float.
        rounded = column > inline(2**53), column < inline(-(2**53))
        return sa.or_(compare_with_slot(_DIALECT, TypedSql(column, FLOAT), test, slot), *rounded)
    if type_ in ("integer", "float") and stored.affinity in ("integer", "numeric", "real"):
        return compare_with_slot(_DIALECT, TypedSql(column, _CODECS.get(type_, INTEGER)), test, slot)
    if type_ == "text" and stored.affinity == "text" and test == "eq":
        return column == operand(slot, _RAW.type)
    if type_ in ("instant", "date") and test != "in":
        return _day_range(column, _MICROSECONDS_A_DAY if type_ == "instant" else 1, test, slot)
    if type_ == "uuid" and equal:
        return sa.or_(_in_spellings(column, uuid_spellings, test, slot), column >= sa.literal_column("x''"))
    if type_ == "boolean" and equal and stored.affinity == "integer":
        return sa.or_(
            compare_with_slot(_DIALECT, TypedSql(column, BOOLEAN), test, slot), column >= inline("")
        )
    if type_ == "text" and equal:
        return _in_spellings(column, _text_spellings, test, slot)
    return None


def _in_spellings(column: Sql, spellings: Callable[[str], list[Any]], test: ComparisonOrIn, slot: int) -> Sql:
    """The test that the column holds one of the ways to write the slot's key, or one of its keys."""

    def encode(given: Any) -> str:
        keys = given if test == "in" else [given]
        return msgspec.json.encode([each for key in keys for each in spellings(key)]).decode()

    each = sa.func.json_each(operand(slot, sa.Text(), encode)).table_valued("value", "type").c
    return column.in_(
        sa.select(sa.case((each.type == inline("text"), sa.func.wow_unescape(each.value)), else_=each.value))
    )


def _text_spellings(key: str) -> list[Any]:
    """The values that are read as this text. The text is escaped, since SQLite's JSON ends text at NUL."""
    digits = key.removeprefix("-")
    return [escape(key), *([int(key)] if digits.isdecimal() and len(digits) < 20 else [])]


def _day_range(column: Sql, keys_a_day: int, test: ComparisonOrIn, slot: int) -> Sql:
    """A range of days that holds every instant or date that can pass the comparison.

    Text starts with a day that is near its instant's in any zone. Numbers sort before all text, and are let
    in.
    """

    def day(later: int) -> Sql:
        def encode(key: int) -> str:
            ordinal = key // keys_a_day + later + date(1970, 1, 1).toordinal()
            return "~" if ordinal > date.max.toordinal() else str(date.fromordinal(max(ordinal, 1)))

        return operand(slot, sa.Text(), encode)

    if test in ("lt", "lte"):
        return column < day(2)
    texts = sa.and_(column >= day(-1), *([column < day(2)] if test == "eq" else []))
    return sa.or_(texts, column < inline(""))
