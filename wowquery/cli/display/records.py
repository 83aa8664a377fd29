"""Records as a table that fits the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from wowquery.cli.columns import Column, Row
from wowquery.cli.display.console import cell, cells, console, counted, is_number, note, plain, table

_WIDEST = 40
_NARROWEST_BAR = 8
_GAP = 2


class FittedTable:
    """Columns that do not fit are left out, and named, since Rich would squeeze them away without a word."""

    def __init__(self) -> None:
        self._table = table()
        self._room = console.width + _GAP
        self._columns: list[Sequence[RenderableType]] = []
        self._left_out: list[str] = []

    def add(self, name: str, texts: Sequence[Text], *, right: bool) -> None:
        """Long cells wrap."""
        header = plain(name)
        width = max(header.cell_len, min(max(text.cell_len for text in texts), _WIDEST))
        if self._columns and width + _GAP > self._room:
            self._left_out.append(name)
            return
        self._table.add_column(header, justify="right" if right else "left", overflow="fold", max_width=width)
        self._columns.append(texts)
        self._room -= width + _GAP

    def add_bars(self, name: str, bars: Sequence[RenderableType]) -> None:
        """They take what room is left, and only repeat a column."""
        if self._room >= _NARROWEST_BAR + _GAP:
            self._table.add_column(note(name), max_width=self._room - _GAP)
            self._columns.append(bars)

    def parts(self) -> Iterator[RenderableType]:
        for line in zip(*self._columns, strict=True):
            self._table.add_row(*line)
        yield self._table
        if self._left_out:
            yield note(f"No room for {counted(len(self._left_out), 'column')}: {', '.join(self._left_out)}")


def records(columns: Sequence[Column], rows: Sequence[Row]) -> Iterator[RenderableType]:
    made = FittedTable()
    for column in columns:
        values = [column.of(row) for row in rows]
        texts = cells(values)
        for text in texts:
            text.truncate(_WIDEST, overflow="ellipsis")
        made.add(column.name, texts, right=any(map(is_number, values)))
    return made.parts()


def record(columns: Sequence[Column], row: Row) -> Table:
    """One record, whole, a field to a line."""
    made = table("field", "value")
    for column in columns:
        made.add_row(plain(column.name), cell(column.of(row)))
    return made
