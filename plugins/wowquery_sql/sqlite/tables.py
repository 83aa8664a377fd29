"""Datasets on a SQLite file's tables and views."""

from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from wowquery import Dataset, ModelError
from wowquery.spi.store import Records, Tables
from wowquery_sql.datasets.relation import TableRelation, no_table, readings
from wowquery_sql.records import Reader
from wowquery_sql.sqlite.columns import Held, bound
from wowquery_sql.sqlite.dialect import SqliteDialect

_COLUMNS = "SELECT name, type, pk FROM pragma_table_xinfo(?) ORDER BY pk"
_INDEXES = """
    SELECT list.name, info.name FROM pragma_index_list(?) AS list, pragma_index_info(list.name) AS info
    WHERE NOT list.partial ORDER BY list.name, info.seqno
"""


class SqliteTables(Tables):
    def __init__(self, store: str, file: Path, reader: Reader) -> None:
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
        for *schema, name in readings(dataset.table):
            if schema in ([], ["main"]) and (columns := await fetch(_COLUMNS, [name], True)):
                held = {column: partial(bound, Held(type_)) for column, type_, _ in columns}
                listed = groupby(await fetch(_INDEXES, [name], True), itemgetter(0))
                indexes = [[column for _, column in index] for _, index in listed]
                indexes.append([column for column, _, in_key in columns if in_key])
                relation = TableRelation(dataset, [name], held, indexes)
                return await relation.opened(self._reader, SqliteDialect())
        raise no_table(dataset, self._store)
