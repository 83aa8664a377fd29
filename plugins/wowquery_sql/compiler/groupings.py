"""Compiles a grouping to a GROUP BY query.

The query nests subqueries. The innermost selects the values that each matching row gives, up to two more add
window functions over each group, and the outermost aggregates. `measures` compiles the aggregates.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, assert_never

import sqlalchemy as sa

from wowquery.spi.plan import (
    AnyElement,
    Arithmetic,
    Calendar,
    Compare,
    Constant,
    Field,
    Floor,
    Grouping,
    GroupKey,
    Period,
    Terms,
    Value,
    may_be_refused,
)
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.compiler.conditions import (
    ConditionCompiler,
    filter_in_all_tenants,
    for_equality,
    short_circuit_and,
)
from wowquery_sql.compiler.expressions import ExpressionCompiler
from wowquery_sql.compiler.measures import INTEGER, MeasureCompiler, SubqueryColumns
from wowquery_sql.compiler.selects import row_count
from wowquery_sql.errors import Overflow
from wowquery_sql.fields import SelectSql, Sql, SqlFields, TypedSql
from wowquery_sql.statements import inline, operand
from wowquery_sql.text import PREFIX_LENGTH

_BRANCHES = 8
"""The most WHENs in one CASE of a calendar's search tree."""


def grouping_query(
    compilation: Compilation, grouping: Grouping
) -> tuple[SelectSql, list[Callable[[Any], Any]]]:
    """The query for a grouping, and for each of its columns the function that decodes a value to a key."""
    rows = _GroupedRows(compilation, grouping)
    keys = [rows.key(key, column) for column, key in enumerate(grouping.keys)]
    windows = SubqueryColumns("w"), SubqueryColumns("x")
    measures = MeasureCompiler(compilation, rows.fields, rows.values, windows, [key.sql for key in keys])
    columns = [*keys, *map(measures.translate, grouping.measures)]
    matches = rows.values.over(rows.source).where(
        *filter_in_all_tenants(compilation, grouping.where), *rows.terms
    )
    if _is_costly_to_repeat(compilation, grouping):
        # Without OFFSET, a planner copies each value's expression into all the places that use it.
        matches = matches.offset(inline(0))
    source = matches.subquery()
    for window_columns in filter(None, windows):
        source = window_columns.over(source).add_columns(*source.c).subquery()

    labelled = [column.sql.label(f"g{number}") for number, column in enumerate(columns)]
    query = sa.select(*labelled).select_from(source).group_by(*(key.sql for key in keys))
    query = query.order_by(
        *(
            compilation.dialect.order_term(labelled[by.column], descending=by.descending)
            for by in grouping.order
        )
    )
    if grouping.limit is not None:
        query = query.limit(row_count(grouping.limit))
    return query, [column.codec.decode for column in columns]


def _is_costly_to_repeat(compilation: Compilation, grouping: Grouping) -> bool:
    """Whether the rows' values are costly enough that the server must compute each only once."""
    if compilation.relation.converts_keys and any(isinstance(key, Period) for key in grouping.keys):
        return True
    calculates = any(isinstance(measure.value, Arithmetic) for measure in grouping.measures)
    return calculates and not compilation.dialect.shares_aggregates


class _GroupedRows:
    """The rows that are grouped: the records, joined to the elements of any lists that are unnested."""

    def __init__(self, compilation: Compilation, grouping: Grouping) -> None:
        self._compilation = compilation
        self.values = SubqueryColumns("v")
        self.source = compilation.relation.source
        self.terms: list[Sql] = []
        """The conditions on elements that are in the WHERE, and not in their joins."""
        self.fields: SqlFields = compilation.relation
        earlier = (
            []
            if compilation.quick
            else [ConditionCompiler(compilation, self.fields).translate(grouping.where)]
        )
        for level in grouping.unnest:
            elements, self.fields = self.fields.elements(level.field)
            kept = ConditionCompiler(compilation, self.fields).translate(level.where)
            guarded = not compilation.quick and may_be_refused(level.where)
            self._join(elements, short_circuit_and([*earlier, kept]) if guarded else kept)
            earlier.append(kept)
        self._expressions = ExpressionCompiler(compilation, self.fields)

    def key(self, key: GroupKey, column: int) -> TypedSql:
        """Compile a group key. `column` is its place in the result."""
        dialect, expressions = self._compilation.dialect, self._expressions
        match key:
            case Terms():
                return self.values.carry(self._terms(key, column))
            case Floor(expression, slot) if expression.type != "float":
                exact = dialect.quotient(expressions.resolve(expression), slot, quick=self._compilation.quick)
                decode = exact.codec.decode
                return self.values.carry(
                    TypedSql(exact.sql, replace(exact.codec, decode=lambda n: int(decode(n))))
                )
            case Floor(expression, slot):
                quotient = expressions.number(Arithmetic("divide", expression, Constant(slot)))
                return self.values.carry(TypedSql(dialect.floor(quotient), INTEGER))
            case Period(value, slot):
                rounded = value.field.type in ("float", "decimal")
                moment = (
                    dialect.floor(expressions.number(value)) if rounded else expressions.resolve(value).sql
                )
                name = str(self.values.add(moment))
                calendar = self._compilation.values[slot]
                return TypedSql(_period_number(name, calendar, dialect.integer_division), INTEGER)
            case _:
                assert_never(key)

    def _terms(self, terms: Terms, column: int) -> TypedSql:
        value = terms.value
        if not isinstance(value, Value):
            return _or_missing(self._expressions.resolve(value), terms.missing)
        fields = self._expressions.fields_of(value)
        if value.field.many:
            return _or_missing(self._each_distinct(fields, value.field, terms.missing), terms.missing)
        typed, prefix_key = fields.resolve(value.field), self._compilation.prefix_key(fields, value.field)
        if prefix_key is not None:
            self._compilation.rechecks.append(
                lambda rows: any(len(row[column] or "") > PREFIX_LENGTH for row in rows)
            )
            typed = for_equality(typed)
        return _or_missing(typed, terms.missing)

    def _each_distinct(self, fields: SqlFields, field: Field, missing: int | None) -> TypedSql:
        """Joins a row for each distinct element of a list, or one row with null."""
        itself = Field((), field.type)
        elements, element = fields.elements(field, distinct=True)
        typed, kept = element.resolve(itself), []
        if missing is not None:
            # A null element is dropped where the list also holds the key that stands for it.
            stands_in = AnyElement(field, Compare(itself, "eq", missing))
            is_absent = ConditionCompiler(self._compilation, fields).translate(stands_in, negated=True)
            kept = [sa.or_(typed.sql.is_not(None), is_absent)]
        self._join(elements, sa.and_(sa.true(), *kept), is_outer=True)
        return typed

    def _join(self, elements: sa.FromClause, kept: Sql, *, is_outer: bool = False) -> None:
        if (own := self._compilation.dialect.with_elements(self.source, elements)) is not None:
            self.source = own
            self.terms.append(kept)
        else:
            self.source = self.source.join(elements, kept, isouter=is_outer)


def _or_missing(typed: TypedSql, slot: int | None) -> TypedSql:
    """The value, with a null replaced by the slot's key if there is a slot."""
    if slot is None:
        return typed
    codec = typed.codec

    def encode(key: object) -> object:
        encoded = codec.encode(key)
        if encoded is None and not isinstance(key, str):
            raise Overflow
        return encoded

    return TypedSql(sa.func.coalesce(typed.sql, operand(slot, codec.type, encode)), codec)


def _period_number(column: str, calendar: Calendar, divide: str) -> Sql:
    """The number of the calendar period that the column's time is in, or -1 outside the calendar.

    It is a search tree of CASE expressions, which every server runs without calling back into Python. The
    bounds are the core's own numbers, and are written into the SQL, as there can be more than a server will
    bind.
    """

    def within(low: int, high: int) -> str:
        if high - low == 1:
            elapsed = f"CAST({column} AS BIGINT) - CAST({calendar.starts[low]:d} AS BIGINT)"
            return f"({elapsed}) {divide} {calendar.widths[low]:d} + {calendar.firsts[low]:d}"
        step = -((low - high) // _BRANCHES)
        *earlier, last = range(low, high, step)
        branches = (
            f"WHEN {column} < {calendar.starts[i + step]:d} THEN {within(i, i + step)}" for i in earlier
        )
        return f"CASE {' '.join(branches)} ELSE {within(last, high)} END"

    covered = ""
    if calendar.starts:
        number = within(0, len(calendar.starts))
        number = f"({number}) % {calendar.cycle:d}" if calendar.cycle else number
        covered = f"WHEN {column} >= {calendar.starts[0]:d} AND {column} < {calendar.end:d} THEN {number} "
    return sa.literal_column(f"CASE {covered}WHEN {column} IS NOT NULL THEN -1 END", sa.BigInteger)
