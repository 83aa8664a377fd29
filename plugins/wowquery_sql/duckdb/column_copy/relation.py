"""Presents a column copy's table to the SQL compiler. A field that it does not hold is `CopyDeclined`."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from wowquery.spi.plan import Condition, Entry, Field, Search
from wowquery.spi.store import Either, Schema
from wowquery.stores.shared.column_tables import CopyDeclined
from wowquery.stores.shared.keys import Steps
from wowquery_sql.compiler.expressions import FLOAT
from wowquery_sql.dialect import Dialect
from wowquery_sql.duckdb.column_copy.layout import TABLE, Column, ColumnLayout, HeldField
from wowquery_sql.duckdb.dialect import DuckdbDialect, decimal_key_sql, key_list
from wowquery_sql.errors import Overflow
from wowquery_sql.fields import Relation, Rows, Sql, SqlCodec, SqlFields, TypedSql
from wowquery_sql.statements import NamedType, computed_operand, inline

_ReadColumn: TypeAlias = Callable[[Column], Sql]
"""Gives a column's part for one record, or for one element of its lists."""

_SHORT_LIST = 32
"""Up to this length, searching a list for each of its elements is faster than hashing them."""
_MAX_POSITION = 2**31
_MAX_KEYS_IN_LAMBDA = 32
"""Each element is compared with each key there, so for more a subquery is faster."""


class ColumnDialect(DuckdbDialect):
    """DuckDB's dialect, which reads lists with no join and no subquery. That is ten times as fast."""

    def with_elements(self, rows: sa.FromClause, elements: sa.FromClause) -> sa.FromClause:
        assert isinstance(elements, _Unnested)
        elements.beside = rows
        return elements

    def any_element(self, fields: SqlFields, field: Field, test: Callable[[Dialect, SqlFields], Sql]) -> Sql:
        assert isinstance(fields, ColumnFields)
        return fields.any_element(field, lambda element: test(_IN_LAMBDA, element))


class _LambdaDialect(ColumnDialect):
    """The dialect of a lambda's body, which can have no subquery."""

    def in_list(self, value: Sql, codec: SqlCodec, slot: int | tuple[int, ...]) -> Sql:
        if isinstance(slot, tuple):
            raise CopyDeclined("it asks for many values in a list within a list")

        def few(keys: list[Any]) -> list[Any]:
            if len(keys) > _MAX_KEYS_IN_LAMBDA:
                raise Overflow
            return list(map(codec.encode, keys))

        return sa.func.list_contains(key_list(codec, slot, few), value, type_=sa.Boolean)


DIALECT, _IN_LAMBDA = ColumnDialect(), _LambdaDialect()


class _Shared(NamedTuple):
    """What all the fields of one relation have in common."""

    numbers: Iterator[int]
    """Gives each subquery and each lambda names of its own."""
    meets_inexact: bool
    """Whether its statements may meet rows with a decimal that its column could not hold."""


class ColumnFields:
    """The `SqlFields` of a record, or of an element of one of its lists."""

    def __init__(self, held: HeldField, read: _ReadColumn, shared: _Shared) -> None:
        self._held = held
        self._read = read
        self._shared = shared

    def resolve(self, field: Field) -> TypedSql:
        found = self._at(field.steps)
        column = found._held.column
        if column.type == "decimal":
            return decimal_key_sql(found._value(), column.places, column.digits)
        if column.type == "float":
            return TypedSql(found._value(), FLOAT)
        return TypedSql(found._value(), SqlCodec(NamedType(column.key_type)))

    def is_null(self, field: Field) -> Sql:
        return self._at(field.steps)._value().is_(None)

    def exists(self, field: Field) -> Sql:
        holder, found, step = self._at(field.steps[:-1]), self._at(field.steps), field.steps[-1]
        if isinstance(step, int | Entry):
            there = holder._position(step) <= sa.func.len(holder._read(holder._held.column))
        elif found._held.exists is not None:
            there = found._read(found._held.exists)
        else:
            there = holder._value().is_not(None)
        return sa.func.coalesce(there, sa.false(), type_=sa.Boolean)

    def elements(self, field: Field, *, distinct: bool = False) -> tuple[sa.FromClause, "ColumnFields"]:
        found = self._at(field.steps)
        read = (lambda column: _distinct_or_null(found._read(column))) if distinct else found._read
        source = _Unnested(f"e{next(self._shared.numbers)}", read, found._held.column)
        return source, found._element(source.element_column)

    def any_element(self, field: Field, test: Callable[[SqlFields], Sql]) -> Sql:
        """The SQL test that an element of a list passes another, which must have no subquery."""
        found, number = self._at(field.steps), next(self._shared.numbers)
        own, value, position = found._held.column, f"x{number}", f"i{number}"

        def read(column: Column) -> Sql:
            if column is own:
                return sa.literal_column(value)
            return sa.func.list_extract(found._read(column), sa.literal_column(position))

        body = _lambda(value, position, test(found._element(read)))
        passes = sa.func.list_contains(sa.func.list_transform(found._read(own), body), sa.true())
        return sa.func.coalesce(passes, sa.false(), type_=sa.Boolean)

    def _at(self, steps: Steps) -> "ColumnFields":
        if not steps:
            return self
        step, members = steps[0], self._held.members
        if isinstance(step, int | Entry) and self._held.element is not None:
            position = self._position(step)
            found = self._element(lambda column: sa.func.list_extract(self._read(column), position))
        elif not isinstance(step, str) or step not in members:
            kind = (
                "has several types" if isinstance(self._held.shape, Either) else "is within a recursive type"
            )
            raise CopyDeclined(f"it reads a field that {kind}")
        elif (member := members[step]) is None:
            raise CopyDeclined("it reads a sensitive field")
        else:
            found = ColumnFields(member, self._read, self._shared)
        return found._at(steps[1:])

    def _element(self, read: _ReadColumn) -> "ColumnFields":
        assert self._held.element is not None
        return ColumnFields(self._held.element, read, self._shared)

    def _position(self, step: int | Entry) -> Sql:
        """Where an element is in its list, or an entry in its map, counted from 1."""
        if isinstance(step, int):
            return inline(min(step, _MAX_POSITION) + 1)
        name = computed_operand(sa.Text(), lambda _: step.name)
        return sa.func.list_position(self._read(self._held.column), name)

    def _value(self) -> Sql:
        """The field's own column."""
        if self._shared.meets_inexact and self._held.column.has_inexact:
            raise CopyDeclined("it reads a field in which some decimals have more digits than DuckDB holds")
        return self._read(self._held.column)


class ColumnRelation(ColumnFields, Relation):
    """A column copy's table, which is only ever counted and grouped."""

    record_columns = ()

    def __init__(self, catalog: str, schema: Schema, layout: ColumnLayout, *, meets_inexact: bool) -> None:
        shared = _Shared(count(), meets_inexact)
        super().__init__(layout.root, lambda column: sa.literal_column(f"t.{column.name}"), shared)
        self.source = sa.table(TABLE, schema=catalog).alias("t")
        self.key = [Field((name,), "text", nullable=False) for name in schema.key]

    def candidates(self, condition: Condition) -> None:
        return None

    def search(self, search: Search) -> NoReturn:
        raise CopyDeclined("it searches text")

    def to_records(self, rows: Rows) -> NoReturn:
        raise TypeError("a column copy has no records")

    @property
    def snapshots(self) -> Self:
        return self


class _Unnested(sa.TableClause):
    """A row for each element of a list.

    DuckDB pays for every column that it unnests, so this has only those that the statement has asked for by
    the time that it is compiled.
    """

    inherit_cache = False

    def __init__(self, name: str, read: _ReadColumn, own: Column) -> None:
        super().__init__(name)
        self.elements = read(own)
        """The list itself, which is unnested only if no column is asked for."""
        self.lists: dict[str, Sql] = {}
        self.beside: sa.FromClause | None = None
        """The rows that have the list, if each element is to come with its row's columns."""
        self._read = read

    def element_column(self, column: Column) -> Sql:
        name = f"{self.name}_{column.name}"
        self.lists[name] = self._read(column)
        return sa.literal_column(name)


@compiles(_Unnested)
def _compile_unnested(source: _Unnested, compiler: SQLCompiler, **options: Any) -> str:
    lists = source.lists or {source.name: source.elements}
    columns = ", ".join(f"unnest({compiler.process(each)}) AS {name}" for name, each in lists.items())
    if source.beside is None:
        return f"(SELECT {columns}) AS {source.name}"
    return f"(SELECT *, {columns} FROM {compiler.process(source.beside, asfrom=True)}) AS t"


def _distinct_or_null(values: Sql) -> Sql:
    """A list's distinct values, among which may be a null, or else one null if it has no elements."""
    length, distinct = sa.func.len(values), sa.func.list_distinct(values)
    is_first = sa.func.list_position(values, sa.literal_column("x")) == sa.literal_column("i")
    return sa.case(
        (
            length.between(inline(1), inline(_SHORT_LIST)),
            sa.func.list_filter(values, _lambda("x", "i", is_first)),
        ),
        (sa.func.list_count(values) == sa.func.nullif(length, inline(0)), distinct),
        # `list_distinct` leaves nulls out.
        else_=sa.func.list_append(distinct, sa.null()),
    )


def _lambda(value: str, position: str, body: Sql) -> Sql:
    """A function of a list's element and of its position, which have these names."""
    return sa.literal_column(f"lambda {value}, {position}").op(":")(sa.Grouping(body))
