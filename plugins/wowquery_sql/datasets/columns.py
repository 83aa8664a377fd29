"""Matches a dataset's declared columns with its table's, and builds the SQL that gives their values as keys.

Each database has its own rules for its column types, which use the pieces here.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any

import sqlalchemy as sa

from wowquery import Dataset, ModelError
from wowquery.model.schema.keys import VALUE_OF
from wowquery.spi.store import Scalar, ValueType
from wowquery_sql.compiler.conditions import compare_with_slot
from wowquery_sql.dialect import Dialect
from wowquery_sql.fields import ComparisonOrIn, Sql, SqlCodec, TypedSql
from wowquery_sql.statements import TextCast, inline

INTEGER = SqlCodec(sa.BigInteger())
BOOLEAN = SqlCodec(sa.SmallInteger(), int, bool)

_BEYOND_ALL_YEARS = 2**62


@dataclass(frozen=True)
class DeclaredColumn:
    """One column of a dataset, as its row type declares it."""

    dataset: str
    name: str
    shape: Scalar

    def type_mismatch(self, sql_type: str, suited: Sequence[ValueType]) -> ModelError:
        """Make the error for a column whose SQL type suits only other declared types."""
        remedy = f"declare it as {' or '.join(suited)}" if suited else "leave it out"
        return ModelError(
            f"{self.dataset}: the column {self.name} is declared as {self.shape.type}, but is {sql_type} "
            f"in the table: {remedy}, or convert it in a view"
        )

    @property
    def bad_value_message(self) -> str:
        """The message for a value of the wrong type. It quotes none, as that may be another tenant's."""
        return (
            f"{self.dataset}: the column {self.name} holds a value that is not of its declared type, "
            f"{self.shape.type}: mend the value, or declare the column as what it holds"
        )


@dataclass(frozen=True)
class BoundColumn:
    """The SQL by which one column of a table is compared and read."""

    key: TypedSql
    """What is filtered, sorted and grouped by."""
    read: TypedSql | None = None
    """What is selected for a record, if that differs. Its decoder may raise `ValueError`."""


def dataset_columns(dataset: Dataset[Any]) -> list[DeclaredColumn]:
    """A dataset's declared columns, in order."""
    members = dataset.rows.schema.root.members
    return [
        DeclaredColumn(dataset.name, name, each) for name, each in members.items() if isinstance(each, Scalar)
    ]


def match_columns(dataset: Dataset[Any], table_columns: Iterable[str]) -> dict[str, DeclaredColumn]:
    """Match each declared column with one of the table's column names, and key it by that name.

    The names may differ in case. A column that has no match is a `ModelError`.
    """
    names, found = list(table_columns), {}
    for column in dataset_columns(dataset):
        name = column.name
        alike = [name] if name in names else [each for each in names if each.lower() == name.lower()]
        if len(alike) != 1 or alike[0] in found:
            nearest = ", ".join(map(repr, get_close_matches(name, names, 3, 0)))
            raise ModelError(
                f"{dataset.name}: the column {name} is not in {dataset.table}: the nearest are {nearest}"
            )
        found[alike[0]] = column
    return found


def with_index_lookup(
    dialect: Dialect, key: TypedSql, implied: Callable[[ComparisonOrIn, int], Sql | None]
) -> TypedSql:
    """Let the table's own indexes serve comparisons with a key that is computed from a column.

    `implied` gives the weaker condition on the bare column that follows from a comparison, if there is one.
    Both are then tested.
    """

    def test(test: ComparisonOrIn, slot: int) -> Sql | None:
        lookup = implied(test, slot)
        return None if lookup is None else sa.and_(lookup, compare_with_slot(dialect, key, test, slot))

    return TypedSql(key.sql, key.codec, key.nullable, native=key.native, custom_test=test)


def finite_key(dialect: Dialect, number: Sql, codec: SqlCodec) -> TypedSql:
    """A number column as a key, with NaN and the infinities as null. Only for those is `x - x` not 0."""
    key = sa.case((number.op("-", precedence=7)(number) == inline(0), number))
    return with_index_lookup(
        dialect, TypedSql(key, codec), partial(compare_with_slot, dialect, TypedSql(number, codec))
    )


def temporal_key(column: Sql, key: Sql, type_: ValueType, sql_type: str, *, nullable: bool) -> TypedSql:
    """An instant or date column as a key, on a database that has infinite ones.

    `key` converts a finite value, and `sql_type` is the column's.
    """
    bounded = sa.case((sa.func.isfinite(column), key), (column.is_not(None), inline(_BEYOND_ALL_YEARS)))
    native = TypedSql(column, SqlCodec(TextCast(sql_type), partial(_key_as_text, type_)), nullable)
    return TypedSql(bounded, INTEGER, nullable, native=native)


def _key_as_text(type_: ValueType, key: int) -> str:
    """An instant's or a date's key as text that the database reads. One out of range is an infinity."""
    try:
        return str(VALUE_OF[type_](key))
    except (OverflowError, ValueError):
        return "infinity" if key > 0 else "-infinity"
