"""The Rich console, and the text, cells and tables that are drawn on it.

Every string becomes plain text with its control characters escaped, so none reaches Rich as markup.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from wowquery.cli.output import escape_controls
from wowquery.model.codec.exact import encode_json

MAX_COLUMN_WIDTH = 40
_NARROWEST_BAR = 8
_GAP = 2
"""The width of the space between two columns."""
_LONGEST_FRACTION, _ROUNDED_TO = 9, 3

console = Console(markup=False, emoji=False, highlight=False)
# In a narrower console, Rich squeezes whole columns away. The terminal wraps what is too long for it.
console.width = max(console.width, 60)


def show(*parts: RenderableType, wrap: bool = True) -> None:
    """Print each part to standard output. With `wrap` off, long lines stay whole, for copying."""
    # Captured, because Rich ends the process without a word when a pipe closes.
    with console.capture() as captured:
        for part in parts:
            console.print(part, soft_wrap=not wrap)
    sys.stdout.buffer.write(captured.get().encode(console.encoding, "backslashreplace"))
    sys.stdout.buffer.flush()


def new_table(*headers: str, right: Iterable[int] = ()) -> Table:
    """Make an empty table whose long cells wrap. `right` has the indexes of the columns to align right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(plain(header), overflow="fold")
    for index in right:
        table.columns[index].justify = "right"
    return table


class FittedTable:
    """A table that is built column by column, and takes only those that fit the terminal.

    The others are named below it, since Rich would squeeze them away without a word.
    """

    def __init__(self) -> None:
        self._table = new_table()
        self._room = console.width + _GAP
        self._columns: list[Sequence[RenderableType]] = []
        self._left_out: list[str] = []

    def add(self, name: str, texts: Sequence[Text], *, right: bool) -> None:
        """Add a column if there is room for it. Its long cells wrap."""
        header = plain(name)
        width = max(header.cell_len, min(max(text.cell_len for text in texts), MAX_COLUMN_WIDTH))
        if self._columns and width + _GAP > self._room:
            self._left_out.append(name)
            return
        self._table.add_column(header, justify="right" if right else "left", overflow="fold", max_width=width)
        self._columns.append(texts)
        self._room -= width + _GAP

    def add_bars(self, name: str, bars: Sequence[RenderableType]) -> None:
        """Add a bar chart in the room that is left. It only repeats a column, so its absence is not noted."""
        if self._room >= _NARROWEST_BAR + _GAP:
            self._table.add_column(note(name), max_width=self._room - _GAP)
            self._columns.append(bars)

    def parts(self) -> Iterator[RenderableType]:
        """The finished table, then a note of any columns that were left out."""
        for line in zip(*self._columns, strict=True):
            self._table.add_row(*line)
        yield self._table
        if self._left_out:
            yield note(f"No room for {counted(len(self._left_out), 'column')}: {', '.join(self._left_out)}")


def plain(text: str, style: str = "") -> Text:
    """Text in a Rich style, with its control characters escaped."""
    return Text(escape_controls(text), style)


def note(text: str) -> Text:
    """Dim text, for remarks beside the data."""
    return plain(text, "dim")


def cell(value: object) -> Text:
    """One value as a table's cell: text as it is, a time in ISO 8601, and anything else as JSON."""
    match value:
        case None:
            return note("null")
        case str():
            return plain(value)
        case datetime():
            digits = "milliseconds" if value.microsecond else "seconds"
            return plain(value.isoformat(" ", digits).replace("+00:00", "Z"))
        case _:
            return plain(encode_json(value).decode(), "cyan" if is_number(value) else "")


def column_cells(values: Sequence[object]) -> list[Text]:
    """One column's values as cells, with its numbers lined up on the decimal point.

    Long fractions come from a division, so they are rounded, and marked with `~`.
    """
    places = [_decimal_places(value) for value in values]
    longest = max(places, default=0)
    most = longest if longest <= _LONGEST_FRACTION else _ROUNDED_TO
    return [
        _fixed_point_cell(value, most, own) if most else cell(value)
        for value, own in zip(values, places, strict=True)
    ]


def _decimal_places(value: object) -> int:
    return max(-int(value.as_tuple().exponent), 0) if isinstance(value, Decimal) else 0


def _fixed_point_cell(value: object, places: int, own: int) -> Text:
    """A number with `places` decimal places. `own` is how many it has itself."""
    if not (is_number(value) and isinstance(value, int | Decimal)):
        return cell(value)
    number, rounded = Decimal(value), own > places
    form = f".{places}g" if rounded and -1 < number < 1 else f".{places}f"
    return plain(f"{'~' * rounded}{number:{form}}", "cyan")


def is_number(value: object) -> bool:
    """Whether a value is a number. A boolean is not one."""
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
