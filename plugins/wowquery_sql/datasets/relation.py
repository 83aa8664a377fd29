"""A dataset's table, as the compiler sees it."""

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
_ROWS_TRIED = 200


def candidate_names(table: str) -> list[list[str]]:
    """What a declared name may mean: a table that is called just that, or else a schema and a table."""
    parts = next(csv.reader([table], delimiter="."))
    return [[table]] if parts == [table] or not all(parts) else [[table], parts]


def quoted(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def no_table(dataset: Dataset[Any], store: str) -> ModelError:
    return ModelError(f"{dataset.name}: wow.stores.{store} has no table or view {dataset.table}")


class _Discreet:
    """A reader whose errors' causes have no text: a server's messages quote values, and logs print causes."""

    def __init__(self, reader: QueryRunner) -> None:
        self._reader = reader

    async def fetch(self, sql: str, parameters: Values, fresh: bool) -> Rows:
        return await _withholding(self._reader.fetch(sql, parameters, fresh))

    async def plan(self, sql: str, parameters: Values, fresh: bool) -> Sequence[str]:
        return await _withholding(self._reader.plan(sql, parameters, fresh))


async def _withholding(work: Awaitable[T]) -> T:
    try:
        return await work
    except Exception as error:
        error.__cause__, error.__context__ = error.__cause__ and redacted(error.__cause__), None
        raise


class TableRelation(Relation):
    converts_keys = True

    def __init__(
        self,
        dataset: Dataset[Any],
        name: Sequence[str],
        held: Mapping[str, Callable[[Sql, DeclaredColumn], BoundColumn]],
        indexes: Iterable[Sequence[str | None]] = (),
    ) -> None:
        """`held` has the way to bind each of the table's columns."""
        declared = match_columns(dataset, held)
        schema = sa.quoted_name(quoted(*name[:-1]), False) if name[:-1] else None
        columns: list[sa.ColumnClause[Any]] = [sa.column(sa.quoted_name(each, True)) for each in declared]
        self.source = sa.table(sa.quoted_name(name[-1], True), *columns, schema=schema).alias("t")
        bound = {each: held[each](self.source.c[each], declared[each]) for each in declared}
        self._dataset = dataset
        self._bindings = {declared[each].name: column.binding for each, column in bound.items()}
        self._read = [(declared[each], column.read or column.binding) for each, column in bound.items()]
        self.record_columns = [read.sql.label(f"r{number}") for number, (_, read) in enumerate(self._read)]
        types = {each.name: each.shape.type for each in declared.values()}
        self.key = [Field((column,), types[column]) for column in dataset.rows.schema.key]
        self.indexes = [
            [(declared[str(each)].name,) for each in takewhile(declared.__contains__, index)]
            for index in indexes
        ]

    async def open_records(self, reader: QueryRunner, dialect: Dialect) -> SqlRecords:
        """Its records, once the first few have shown that they fit the declaration."""
        records = SqlRecords(_Discreet(reader), dialect, self, CAPABILITIES)
        try:
            await records.select(Select(ALWAYS, (), limit=0), Bindings([_ROWS_TRIED]))
        except DecodeFailed as error:
            raise ModelError(str(error)) from None
        return records

    def to_records(self, rows: Rows) -> list[bytes]:
        columns = [
            _keys(declared, read.codec.decode, values)
            for (declared, read), values in zip(self._read, zip(*rows, strict=True), strict=False)
        ]
        names, record = list(self._bindings), self._dataset.rows.record
        return [record(dict(zip(names, keys, strict=True))) for keys in zip(*columns, strict=True)]

    def resolve(self, field: Field) -> TypedSql:
        return self._bindings[str(field.steps[0])]

    def is_null(self, field: Field) -> Sql:
        binding = self.resolve(field)
        return (binding.native or binding).sql.is_(None)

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


def _keys(column: DeclaredColumn, decode: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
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
