"""Records as a table that fits the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from wowquery.cli.columns import Column, Row
from wowquery.cli.display.console import cell, cells, console, counted, is_number, note, plain, table

_WIDEST = 40
_GAP = 2


def records(columns: Sequence[Column], rows: Sequence[Row]) -> Iterator[RenderableType]:
    """Columns that do not fit are left out, and named, since squeezing them in makes all unreadable."""
    made, room, left_out = table(), console.width + _GAP, []
    shown: list[list[Text]] = []
    for column in columns:
        values = [column.of(row) for row in rows]
        header, texts = plain(column.name), cells(values)
        for text in texts:
            text.truncate(_WIDEST, overflow="ellipsis")
        width = max(text.cell_len for text in (header, *texts)) + _GAP
        if shown and width > room:
            left_out.append(column.name)
            continue
        made.add_column(header, justify="right" if any(map(is_number, values)) else "left", no_wrap=True)
        shown.append(texts)
        room -= width
    for line in zip(*shown, strict=True):
        made.add_row(*line)
    yield made
    if left_out:
        yield note(f"No room for {counted(len(left_out), 'column')}: {', '.join(left_out)}")


def record(columns: Sequence[Column], row: Row) -> Table:
    """One record, whole, a field to a line."""
    made = table("field", "value")
    for column in columns:
        made.add_row(plain(column.name), cell(column.of(row)))
    return made
