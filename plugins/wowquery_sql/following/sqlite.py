"""Reads the SQLite file that holds a `TableSource`'s table."""

import re
import sqlite3
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from wowquery import ModelError, StorageUnavailable
from wowquery.sources.numbered import Gap
from wowquery.threads import Worker
from wowquery_sql.fields import Rows
from wowquery_sql.following.layout import Column, ColumnKind, TableLayout
from wowquery_sql.sqlite.errors import redact
from wowquery_sql.statements import Prepared, Values, operand

_TRANSIENT_ERRORS = tuple(f"SQLITE_{name}" for name in ("BUSY", "LOCKED", "PROTOCOL", "CANTOPEN", "IOERR"))
_COLUMNS = "SELECT name, type, pk FROM pragma_table_xinfo(?, ?) WHERE hidden != 1"
_KEYS = """
SELECT origin, json_group_array(columns.name)
FROM pragma_index_list(?, ?) AS indexes, pragma_index_info(indexes.name) AS columns
WHERE "unique" AND NOT partial GROUP BY indexes.name
"""
_KINDS: dict[ColumnKind, str] = {
    # Django and SQLAlchemy declare a UUID as 32 characters.
    "uuid": r".*(UUID|GUID).*|UNIQUEIDENTIFIER|CHAR ?\(32\)|(BINARY|BLOB) ?\(16\)",
    "boolean": "BOOL(EAN)?",
    "time": "(DATETIME|TIMESTAMP).*",
    "date": "DATE",
    "other": ".*(CHAR|CLOB|TEXT|BLOB|JSON).*",
}
"""The declared types of each kind of column. Any other may hold numbers."""
_NUMBERING = (
    "ALTER TABLE {table} ADD COLUMN {name} INTEGER; UPDATE {table} SET {name} = {number}; "
    "CREATE UNIQUE INDEX {index} ON {table} ({name}); CREATE TRIGGER {index} AFTER INSERT ON {table} BEGIN "
    "UPDATE {table} SET {name} = (SELECT coalesce(max({name}), 0) + 1 FROM {table}) WHERE {name} IS NULL; END"
)


class SqliteSourceDatabase:
    """Read-only access to an application's SQLite file. It also answers for the table's gaps and counter.

    Each read has a connection of its own. So none is carried over a fork, where it would confuse the locks of
    the application's own connections, and a file that a restore has replaced is seen.
    """

    dialect = sqlite.dialect()
    restart_id = ""
    """Never changes: SQLite's counter is in a table, which a restore sets back with the rows."""

    def __init__(self, url: str, schema: str | None, table: str, column: str) -> None:
        file = sa.make_url(url).database
        if not file or file == ":memory:":
            raise ModelError(f"the source {table} names no file: write sqlite:///path.db")
        self._file = Path(file).expanduser().absolute()
        self._uri = f"{self._file.as_uri()}?mode=ro"
        self._worker = Worker("wowquery-table-source")
        self.gaps = self.counter = self
        self._schema, self._table = schema or "main", table
        self._key_without_rowid: Sequence[str] = ()
        """The primary key of a `WITHOUT ROWID` table, as of the last `layout`."""
        events = sa.table(table, sa.column(column), schema=schema)
        spans = sa.func.json_each(operand(0, sa.Text())).table_valued("value")
        low, high = (sa.func.json_extract(spans.c.value, f"$[{end}]") for end in (0, 1))
        # By a subquery for each gap, so that the planner cannot choose to scan the table.
        inside = sa.select(sa.func.json_group_array(events.c[column])).where(
            events.c[column].between(low, high)
        )
        self._filled = Prepared(sa.select(inside.scalar_subquery()).select_from(spans), self.dialect)

    async def fetch(self, sql: str, parameters: Values) -> Sequence[Any]:
        """Run a query on the worker thread."""
        try:
            return await self._worker.call(self._fetch, sql, parameters)
        except sqlite3.Error as error:
            # sqlite3's own errors, which have no name, can quote a value.
            name = getattr(error, "sqlite_errorname", "")
            message = f"{self._file}: {redact(error) if name else 'a row holds text that is not UTF-8'}"
            error_type = StorageUnavailable if name.startswith(_TRANSIENT_ERRORS) else ModelError
            raise error_type(message) from None

    async def layout(self) -> TableLayout:
        """Read the table's columns and keys."""
        names, quote = (self._table, self._schema), self.dialect.identifier_preparer.quote
        if not (declared := await self.fetch(_COLUMNS, names)):
            raise ModelError(f"{self._file}: no such table: {self._table}")
        indexes = await self.fetch(_KEYS, names)
        keys = [frozenset(msgspec.json.decode(columns)) for _, columns in indexes]
        # The only primary key that needs no index is an `INTEGER PRIMARY KEY`, which SQLite fills.
        has_own_numbers = all(origin != "pk" for origin, _ in indexes)
        columns = [
            Column(name, type, _kind_of(type), is_own := has_own_numbers and bool(in_key), is_own)
            for name, type, in_key in declared
        ]
        key = await self.fetch("SELECT name FROM pragma_index_info(?) ORDER BY seqno", [self._table])
        self._key_without_rowid = [quote(name) for (name,) in key]
        is_view = "SELECT 1 FROM sqlite_master WHERE type = 'view' AND name = ? COLLATE NOCASE"
        relation = "view" if await self.fetch(is_view, [self._table]) else "table"
        return TableLayout(quote(self._table), relation, columns, keys, ignores_case=True, has_rowid=not key)

    def numbering(self, layout: TableLayout, name: str) -> str:
        """SQLite cannot add a primary key to a table, so a trigger numbers the rows."""
        index = self.dialect.identifier_preparer.quote(f"{self._table}_{name}")
        number = "rowid"
        if key := self._key_without_rowid:
            numbered = f"SELECT {', '.join(key)}, row_number() OVER (ORDER BY {', '.join(key)}) AS {name}"
            same = " AND ".join(f"numbered.{it} = {layout.name}.{it}" for it in key)
            number = f"numbered.{name} FROM ({numbered} FROM {layout.name}) AS numbered WHERE {same}"
        return _NUMBERING.format(table=layout.name, name=name, index=index, number=number)

    async def aclose(self) -> None:
        await self._worker.stop()

    async def last_issued(self) -> tuple[int | None, str]:
        """The highest number that the table has given out, if it has `AUTOINCREMENT`.

        Without that, the numbers of the newest rows are given again once those are deleted.
        """
        rows: Rows = []
        if await self.fetch("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'", ()):
            rows = await self.fetch(
                "SELECT seq FROM sqlite_sequence WHERE name = ? COLLATE NOCASE", [self._table]
            )
        return rows[0][0] if rows else None, self.restart_id

    async def writers(self) -> Collection[str]:
        """No transaction can fill a gap: one writes at a time, so SQLite's numbers are committed in order."""
        return ()

    async def filled(self, gaps: Sequence[Gap], limit: int) -> Sequence[int]:
        """The lowest numbers within the gaps that have a row now."""
        spans = msgspec.json.encode([gap[:2] for gap in gaps]).decode()
        rows = await self.fetch(self._filled.sql, self._filled.parameters([spans]))
        return sorted(number for (numbers,) in rows for number in msgspec.json.decode(numbers))[:limit]

    def _fetch(self, sql: str, parameters: Values) -> Rows:
        with closing(sqlite3.connect(self._uri, uri=True)) as connection:
            connection.row_factory = sqlite3.Row
            return connection.execute(sql, parameters).fetchall()


def _kind_of(declared: str) -> ColumnKind:
    return next((kind for kind, types in _KINDS.items() if re.fullmatch(types, declared.upper())), "number")
