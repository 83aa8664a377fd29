"""An application's table as a `NumberedLog`: it selects the rows, and marks one so that a restore shows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from time import monotonic
from typing import Any
from uuid import UUID

import msgspec
import sqlalchemy as sa

from wowquery import ModelError
from wowquery.model.source import EntryCommits
from wowquery.model.uuids import as_uuid
from wowquery.sources.numbered import digest_of
from wowquery_sql.following.commits import RowCommits
from wowquery_sql.following.layout import ColumnKind, SourceDatabase, TableLayout
from wowquery_sql.following.order import OrderCheck
from wowquery_sql.following.rows import RowHeader, TableRow
from wowquery_sql.statements import Prepared, operand

_POSITION, _IS_OURS, _FIRST_COLUMN = range(3)
"""The places in a selected row of its position, of whether it matches `where`, and of its columns."""
_LAYOUT_SECONDS = 10.0
"""How long a table's layout is trusted, unless its columns are seen to have changed."""


@dataclass(frozen=True, kw_only=True)
class TableSelection:
    """What is read of a table. The members are the keywords of `TableSource`."""

    table: str
    schema: str | None
    position: str
    columns: Mapping[str, str]
    """The columns that the source names, by their keywords. If it has none, whole rows are read."""
    computed: Mapping[str, str]
    where: Mapping[str, str | int | UUID]
    uuids: Collection[str]
    is_overwritten: Callable[[TableRow], bool] | None
    """For an event store that writes over rows in its ordinary work: whether it has, which is no restore."""


class EventTable:
    """The table as a numbered log, for `NumberedSource`. Each read checks the order of its rows."""

    def __init__(self, selection: TableSelection, database: SourceDatabase, commits: RowCommits) -> None:
        self._selection = selection
        self._database = database
        self._commits = commits
        named = {selection.position, *selection.columns.values(), *selection.where}
        table = sa.table(selection.table, *map(sa.ColumnClause[Any], named), schema=selection.schema)
        position = table.c[selection.position]
        self._order = OrderCheck(database, position, *map(selection.columns.get, ("id", "version")))
        self._select_rows = Prepared(_select_rows(selection, table, database.dialect), database.dialect)
        self._select_last = Prepared(sa.select(sa.func.max(position)), database.dialect)
        places = {keyword: at for at, keyword in enumerate(selection.columns, _FIRST_COLUMN)}
        # Two rows that have no versions may be alike in all but their positions.
        self._identity_of = itemgetter(
            *(places.get(it, _POSITION) for it in ("id", "version", "name", "body"))
        )
        self._layout: TableLayout | None = None
        self._layout_expires = 0.0
        self._names: Sequence[str] = ()
        self._header = RowHeader({}, {})
        self._keys: frozenset[str] = frozenset()

    async def entries(self, low: int, high: int, limit: int) -> Sequence[TableRow]:
        try:
            layout, select = await self._checked_layout(), self._select_rows
            rows = await self._database.fetch(select.sql, select.parameters((low, high, limit)))
            await self._order.check_rows(layout, [row[_POSITION] for row in rows])
            if rows and (names := list(rows[0].keys())) != self._names:
                self._layout = None
                self._set_header(names, await self._checked_layout())
        except ModelError:
            # The table may be mended by the next try.
            self._layout = None
            raise
        return [TableRow(self._header, row) for row in rows]

    def expire_checks(self) -> None:
        self._order.expire()

    async def last_number(self) -> int | None:
        layout = await self._checked_layout()
        [(last,)] = await self._database.fetch(self._select_last.sql, ())
        if last is None:
            return None
        self._order.check_whole(layout, [last])
        return int(last)

    async def commits(self, entries: Sequence[TableRow], run: str) -> Sequence[EntryCommits]:
        return [self._commits.of(it, self.number(it)) if it.stored[_IS_OURS] else None for it in entries]

    def number(self, entry: TableRow) -> int:
        return int(entry.stored[_POSITION])

    def identity(self, entry: TableRow) -> bytes:
        """For a source that names columns. Stored positions rely on just this form."""
        id, version, name, body = self._identity_of(entry.stored)
        return f"{id} {version} {name} {body!r}".encode()

    def mark(self, entry: TableRow, like: str = "") -> str:
        """A digest of a row. That of a whole row names the columns in it, so the table may gain others.

        It also has the row's number, by which an overwritten row is known.
        """
        if self._selection.columns:
            return digest_of(self.identity(entry))
        number, names = _parts_of(like) if like else (self.number(entry), self._lasting_columns(entry))
        is_overwritten = self._selection.is_overwritten
        if like and is_overwritten and number == self.number(entry) and is_overwritten(entry):
            return like
        places = entry.header.columns
        values = [str(entry.stored[places[name][0]]) for name in names if name in places]
        return digest_of(repr(values).encode()) + msgspec.json.encode([number, names]).decode()

    def _lasting_columns(self, row: TableRow) -> tuple[str, ...]:
        """The columns that tell a row from another: those of unique keys, and those that have been read.

        A function that goes through a whole row reads its flags too, so what looks like one is left out.
        """
        header, keys = row.header, self._keys
        return tuple(
            name
            for name, (place, _) in header.columns.items()
            if name in keys
            or (
                name in header.read
                and row.stored[place] not in (None, 0, 1)
                and name not in self._selection.computed
            )
        )

    async def _checked_layout(self) -> TableLayout:
        if self._layout is None or monotonic() >= self._layout_expires:
            layout = await self._database.layout()
            self._order.check_layout(layout)
            self._check_columns(layout)
            self._layout, self._layout_expires = layout, monotonic() + _LAYOUT_SECONDS
        return self._layout

    def _check_columns(self, layout: TableLayout) -> None:
        selection = self._selection
        listed = [*(("where", it) for it in selection.where), *(("uuids", it) for it in selection.uuids)]
        for keyword, name in (*selection.columns.items(), *listed):
            if layout.column(name) is None and name.lower() != "rowid":
                way_out = f"give {keyword}= one of {', '.join(it.name for it in layout.columns)}"
                if keyword == "version":
                    way_out += ", or give version=None to have the follower number each aggregate's rows"
                raise ModelError(f"{layout.name} has no column {name!r}: {way_out}")

    def _set_header(self, names: Sequence[str], layout: TableLayout) -> None:
        selection = self._selection
        kinds: dict[str, ColumnKind] = {}
        if selection.columns:
            # They are taken as they are stored, which is how the log has their ids.
            places = {name: at for at, name in enumerate(selection.columns.values(), _FIRST_COLUMN)}
        else:
            places = {name: at for at, name in enumerate(names[_FIRST_COLUMN:], _FIRST_COLUMN)}
            kinds = {it.name: it.kind for it in layout.columns}
        uuids = [layout.column(name) for name in selection.uuids]
        kinds |= {name: "uuid" for name in places if layout.column(name) in uuids}
        self._names, self._header = names, RowHeader(places, kinds)
        self._header.read.update(selection.where)
        # Without a key of their own, rows differ for sure only in their positions.
        position = self._order.column(layout).name
        others = [key - layout.flags for key in layout.keys if position not in key]
        self._keys = frozenset().union(*others) or frozenset([position])


def _select_rows(selection: TableSelection, table: sa.TableClause, dialect: sa.Dialect) -> sa.Select[Any]:
    position = table.c[selection.position]
    ours = (_equals(table.c[name], value, dialect) for name, value in selection.where.items())
    columns: list[Any] = [table.c[name].label(None) for name in selection.columns.values()]
    columns = columns or [sa.literal_column(f"{dialect.identifier_preparer.quote(table.name)}.*")]
    columns += [sa.literal_column(f"({sql})").label(name) for name, sql in selection.computed.items()]
    low, high, limit = (operand(slot, sa.BigInteger()) for slot in range(3))
    rows = sa.select(position.label(None), sa.and_(sa.true(), *ours).label(None), *columns)
    return rows.where(position.between(low, high)).order_by(position).limit(limit)


def _equals(
    column: sa.ColumnElement[Any], value: str | int | UUID, dialect: sa.Dialect
) -> sa.ColumnElement[bool]:
    """The condition that a column holds a value of `where`. A UUID may be there in any spelling."""
    text = sa.cast(column, sa.Text)
    if (uuid := as_uuid(value)) is None:
        return text == str(value)
    spellings = [str(uuid), uuid.hex, f"{{{uuid}}}", f"{{{uuid.hex}}}"]
    as_bytes = (
        sa.func.hex(column) == uuid.hex.upper() if dialect.name == "sqlite" else text == rf"\x{uuid.hex}"
    )
    return sa.or_(*(sa.func.lower(text) == it for it in spellings), as_bytes)


@lru_cache(maxsize=256)
def _parts_of(mark: str) -> tuple[int | None, tuple[str, ...]]:
    """The number and the columns in a whole row's mark. One that was made by named columns has neither."""
    _, bracket, rest = mark.partition("[")
    return msgspec.json.decode(bracket + rest, type=tuple[int, tuple[str, ...]]) if bracket else (None, ())
