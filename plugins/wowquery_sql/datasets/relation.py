"""Presents a dataset's table to the SQL compiler, and turns the rows that are selected into JSON records."""

import csv
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NoReturn, TypeVar

import sqlalchemy as sa

from wowquery import Dataset, DecodeFailed, ModelError
from wowquery.model.value_errors import redacted
from wowquery.spi.plan import ALWAYS, Bindings, Condition, Field, Search, Select
from wowquery.spi.store import Capabilities, Feature
from wowquery_sql.datasets.columns import BoundColumn, DeclaredColumn, match_columns
from wowquery_sql.dialect import Dialect
from wowquery_sql.fields import Relation, Rows, Sql, TypedSql
from wowquery_sql.records import QueryRunner, SqlRecords
from wowquery_sql.statements import Values

T = TypeVar("T")

CAPABILITIES = Capabilities({Feature.SEARCH: "a dataset has no index of words: filter with `contains`"})
_ROWS_CHECKED = 200


def candidate_names(table: str) -> list[list[str]]:
    """The ways to read a declared table name: as one name, dots and all, and then as a schema and a table."""
    # As in SQL, a dot within double quotes separates nothing.
    parts = next(csv.reader([table], delimiter="."))
    return [[table]] if parts == [table] or not all(parts) else [[table], parts]


def quoted(*parts: str) -> str:
    """A dotted SQL name with each part in double quotes."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def no_table(dataset: Dataset[Any], store: str) -> ModelError:
    """Make the error for a dataset whose table is not in its store."""
    return ModelError(f"{dataset.name}: wow.stores.{store} has no table or view {dataset.table}")


class TableRelation(Relation):
    """A dataset's table or view, with an SQL expression for each declared column."""

    converts_keys = True

    def __init__(
        self,
        dataset: Dataset[Any],
        name: Sequence[str],
        binders: Mapping[str, Callable[[Sql, DeclaredColumn], BoundColumn]],
        indexes: Iterable[Sequence[str | None]] = (),
    ) -> None:
        """`name` is the table's, after any schema. `binders` has the function that binds each of its columns.

        `indexes` has the columns of each of its indexes, with `None` for an expression.
        """
        declared = match_columns(dataset, binders)
        schema = sa.quoted_name(quoted(*name[:-1]), False) if name[:-1] else None
        columns: list[sa.ColumnClause[Any]] = [sa.column(sa.quoted_name(each, True)) for each in declared]
        self.source = sa.table(sa.quoted_name(name[-1], True), *columns, schema=schema).alias("t")
        bound = {each: binders[each](self.source.c[each], declared[each]) for each in declared}
        self._dataset = dataset
        self._column_sql = {declared[each].name: column.key for each, column in bound.items()}
        self._selected = [(declared[each], column.read or column.key) for each, column in bound.items()]
        self.record_columns = [
            read.sql.label(f"r{number}") for number, (_, read) in enumerate(self._selected)
        ]
        types = {each.name: each.shape.type for each in declared.values()}
        self.key = [Field((column,), types[column]) for column in dataset.rows.schema.key]
        self.indexes = [
            [(declared[str(each)].name,) for each in takewhile(declared.__contains__, index)]
            for index in indexes
        ]

    async def open_records(self, runner: QueryRunner, dialect: Dialect) -> SqlRecords:
        """Give the object that queries the table, once its first rows are seen to fit the declaration."""
        records = SqlRecords(_RedactingRunner(runner), dialect, self, CAPABILITIES)
        try:
            await records.select(Select(ALWAYS, (), limit=0), Bindings([_ROWS_CHECKED]))
        except DecodeFailed as error:
            raise ModelError(str(error)) from None
        return records

    def to_records(self, rows: Rows) -> list[bytes]:
        columns = [
            _decode_column(declared, read.codec.decode, values)
            for (declared, read), values in zip(self._selected, zip(*rows, strict=True), strict=False)
        ]
        names, record = list(self._column_sql), self._dataset.rows.record
        return [record(dict(zip(names, keys, strict=True))) for keys in zip(*columns, strict=True)]

    def resolve(self, field: Field) -> TypedSql:
        return self._column_sql[str(field.steps[0])]

    def is_null(self, field: Field) -> Sql:
        column_sql = self.resolve(field)
        return (column_sql.native or column_sql).sql.is_(None)

    def exists(self, field: Field) -> Sql:
        return sa.true()

    def candidates(self, condition: Condition) -> None:
        return None

    def elements(self, field: Field, *, distinct: bool = False) -> NoReturn:
        raise TypeError("a dataset has no lists")

    def search(self, search: Search) -> NoReturn:
        raise TypeError("a dataset has no index of words")

    @property
    def snapshots(self) -> NoReturn:
        raise TypeError("a dataset has no snapshots")


def _decode_column(column: DeclaredColumn, decode: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
    """Decode one column's values into keys. A value that breaks the declaration is `DecodeFailed`."""
    try:
        keys = [None if value is None else decode(value) for value in values]
    except ValueError:
        raise DecodeFailed(column.bad_value_message) from None
    shape, place = column.shape, f"{column.dataset}: the column {column.name}"
    if not shape.nullable and None in keys:
        lack = "a null, NaN or an infinity" if shape.type in ("float", "decimal") else "a null"
        raise DecodeFailed(f"{place} holds {lack}: declare it as optional")
    if shape.enum is not None and not {None, *shape.enum}.issuperset(keys):
        raise DecodeFailed(f"{place} holds a value that its enum lacks: add it, or declare a plain type")
    return keys


class _RedactingRunner:
    """Runs queries, and removes the text from their errors' causes: it may quote values, and gets logged."""

    def __init__(self, runner: QueryRunner) -> None:
        self._runner = runner

    async def fetch(self, sql: str, parameters: Values, fresh: bool) -> Rows:
        return await _redacting(self._runner.fetch(sql, parameters, fresh))

    async def plan(self, sql: str, parameters: Values, fresh: bool) -> Sequence[str]:
        return await _redacting(self._runner.plan(sql, parameters, fresh))


async def _redacting(work: Awaitable[T]) -> T:
    try:
        return await work
    except Exception as error:
        error.__cause__, error.__context__ = error.__cause__ and redacted(error.__cause__), None
        raise
