"""Values as Rich text. No string reaches Rich as markup."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from wowquery.cli.output import escape_controls
from wowquery.model.codec.exact import encode_json

_LONGEST_FRACTION, _ROUNDED_TO = 9, 3

console = Console(markup=False, emoji=False, highlight=False)
# In less, Rich squeezes whole columns away. The terminal wraps what is too long for it.
console.width = max(console.width, 60)


def show(*parts: RenderableType, wrap: bool = True) -> None:
    """With `wrap` off, lines stay whole, for copying."""
    # Captured, because Rich ends the process without a word when a pipe closes.
    with console.capture() as captured:
        for part in parts:
            console.print(part, soft_wrap=not wrap)
    sys.stdout.buffer.write(captured.get().encode(console.encoding, "backslashreplace"))
    sys.stdout.buffer.flush()


def new_table(*headers: str, right: Iterable[int] = ()) -> Table:
    """Long cells wrap. `right` has the indexes of the columns that hold numbers."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        made.add_column(plain(header), overflow="fold")
    for index in right:
        made.columns[index].justify = "right"
    return made


def plain(text: str, style: str = "") -> Text:
    return Text(escape_controls(text), style)


def note(text: str) -> Text:
    return plain(text, "dim")


def cell(value: object) -> Text:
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
    """A column, with its numbers lined up on the point. Long fractions come from a division, and are cut."""
    places = [_places(value) for value in values]
    longest = max(places, default=0)
    most = longest if longest <= _LONGEST_FRACTION else _ROUNDED_TO
    return [
        _fixed(value, most, own) if most else cell(value) for value, own in zip(values, places, strict=True)
    ]


def _places(value: object) -> int:
    return max(-int(value.as_tuple().exponent), 0) if isinstance(value, Decimal) else 0


def _fixed(value: object, places: int, own: int) -> Text:
    if not (is_number(value) and isinstance(value, int | Decimal)):
        return cell(value)
    number, rounded = Decimal(value), own > places
    form = f".{places}g" if rounded and -1 < number < 1 else f".{places}f"
    return plain(f"{'~' * rounded}{number:{form}}", "cyan")


def is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
