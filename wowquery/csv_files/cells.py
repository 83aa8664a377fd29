"""Checks a CSV cell against its column's type, and rewrites it in that type's one canonical spelling.

Values stay text: `1.250,5` becomes `1250.5`, and `yes` becomes `true`. What is ambiguous is refused, never
guessed.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias
from uuid import UUID

import msgspec

from wowquery.errors import InvalidCommit
from wowquery.model.codec.times import commit_time, number_in_text
from wowquery.model.schema.keys import duration_key
from wowquery.model.schema.shapes import ValueType

_EXPONENT = r"[eE][-+]?[0-9]{1,3}"
_NUMBER = re.compile(
    r"(?P<sign>[-+\u2212]?)"
    r"(?P<whole>[0-9]*|[1-9][0-9]{0,2}(?P<group>[.,' \u2019\xa0\u202f])[0-9]{3}(?:(?P=group)[0-9]{3})*)"
    rf"(?:(?!(?P=group))[.,](?P<fraction>[0-9]*))?(?P<exponent>{_EXPONENT})?"
)
_AMBIGUOUS = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_OTHER_MARK = {".": ",", ",": "."}
_SHOWS_DECIMAL = {
    mark: re.compile(
        rf"^(?!{_AMBIGUOUS.pattern}$)[^{mark}\n]*[0-9][{mark}][0-9]+({_EXPONENT})?$", re.MULTILINE
    )
    for mark in _OTHER_MARK
}
_SHOWS_THOUSANDS = {mark: re.compile(rf"[{mark}][0-9]{{3}}[.,][0-9]") for mark in _OTHER_MARK}


class AmbiguousNumber(ValueError):
    """A number such as 1.250 may be 1250 or 1.25, and the rest of its file does not tell which."""

    def __init__(self, mark: str) -> None:
        super().__init__(
            f"has a {'point' if mark == '.' else 'comma'} that may mark thousands or a fraction: "
            f"save the file with no thousands marks, and write a fraction like 1{mark}25 or 1{mark}2500"
        )


class NumberNotation:
    """How one file writes numbers: whether the point or the comma is its decimal mark.

    Most numbers show that themselves. Only an ambiguous one, such as 1.250, makes it read the file's others.
    """

    def __init__(self, cells: Callable[[], Iterable[Iterable[str]]], presumes_points: bool) -> None:
        """`cells` gives all the file's numbers, in batches. `presumes_points` decides if none tells."""
        self._cells = cells
        self._presumes_points = presumes_points

    def normalize(self, cell: str, *, whole: bool = False) -> str:
        """Rewrite a number with a decimal point and no thousands marks, or raise `ValueError`.

        With `whole`, a number such as 1.000 is never taken for 1.
        """
        if _AMBIGUOUS.fullmatch(cell):
            decimal, thousands = self._marks
            if (mark := cell[-4]) == thousands:
                cell = cell.replace(mark, "")
            elif mark != decimal or whole:
                raise AmbiguousNumber(mark)
        found = _NUMBER.fullmatch(cell)
        if found is None or not (found["whole"] or found["fraction"]):
            raise ValueError
        sign, digits, group, fraction, exponent = found.groups("")
        digits = digits.replace(group, "") if group else digits or "0"
        return f"{'-' if sign.strip('+') else ''}{digits}{fraction and '.'}{fraction}{exponent}"

    @cached_property
    def _marks(self) -> tuple[str | None, str | None]:
        """The decimal mark and the thousands mark, each if the file shows it and nothing says otherwise."""
        decimal: set[str] = set()
        thousands: set[str] = set()
        for cells in self._cells():
            text = "\n".join(map(str.strip, cells))
            for mark in filter(text.__contains__, _OTHER_MARK):
                if _SHOWS_THOUSANDS[mark].search(text):
                    thousands.add(mark)
                    decimal.add(_OTHER_MARK[mark])
                if mark not in decimal and _SHOWS_DECIMAL[mark].search(text):
                    decimal.add(mark)
        if len(decimal) == 1:
            return decimal.pop(), next(iter(thousands), None)
        return "." if self._presumes_points and not decimal else None, None


POINT_NOTATION = NumberNotation(tuple, presumes_points=True)
"""The notation of text that a program wrote, such as a folder's name."""


CellType: TypeAlias = ValueType | Literal["identifier"]

NUMBER_TYPES = ("integer", "float", "decimal")
NULL_SPELLINGS = frozenset({"", "NA", "N/A", "#N/A", "NULL", "NONE", "NAN", "\\N"})
EXACT_IN_A_FLOAT = 2**53
"""Whole numbers below this are not rounded by a float."""

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), "true") | dict.fromkeys(
    ("false", "f", "no", "n", "0"), "false"
)
_CLOCK = r"(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?)"
_DATETIME = re.compile(
    rf"(\d{{4}})[-/](\d\d?)[-/](\d\d?)(?:[T ]{_CLOCK} ?(Z|UTC|[-+]\d\d(?::?\d\d){{0,2}})?)?", re.ASCII
)
_TIME = re.compile(_CLOCK, re.ASCII)
_STOPWATCH = re.compile(r"(-?)(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)
_NULL_ID = r"NULL|null|None|NaN|nan|N/A|\\N"
"""What an exported null may look like in a column of ids. Not `NA`, which is a region and a country too."""
_RESPELT_ID = re.compile(
    rf"-?\d+[.,]0+|\d([.,]\d+)?[eE]\+\d+|[1-9]\d{{0,2}}(,\d{{3}})+|#(N/A|NAME\?|[A-Z/0]+!)|{_NULL_ID}"
)
_CANONICAL_DAY = r"[1-9]\d{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30))"
_CANONICAL_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?"
_CANONICAL_NUMBER = r"-?(?![1-9]\d{0,2}\.\d{3}$)\d{1,30}(?:\.\d{1,30})?"


class _BadCell(ValueError):
    """A cell is refused for a more exact reason than that it is not of its column's type."""


@dataclass(frozen=True)
class CsvColumn:
    """A column that a CSV file is expected to have, with the type that its cells are read as."""

    name: str
    type: CellType
    """An `identifier` is an id, a tenant or the like: text, unless a spreadsheet has respelt it."""
    nullable: bool = True
    required: bool = True
    """Whether the header must name it."""
    lists: bool = False
    """Whether a cell may also be a JSON array, which is left as it is."""

    def read(self, cell: str, notation: NumberNotation = POINT_NOTATION) -> str | None:
        """Return a cell in its canonical spelling, or `None` for a null.

        A cell that does not fit raises `ValueError`, whose text names the column and the way out.
        """
        if self.type == "text" or (self.lists and cell.lstrip().startswith("[")):
            return cell or (None if self.nullable else "")
        cell, format = cell.strip(), _FORMATS[self.type]
        if not cell or (self.type != "identifier" and cell.upper() in NULL_SPELLINGS):
            if self.nullable:
                return None
            reason = "has no value: give one, or declare the column as optional"
        else:
            try:
                return format.read(cell, notation)
            except (AmbiguousNumber, _BadCell) as error:
                reason = str(error)
            except (ValueError, LookupError, OverflowError, InvalidCommit, msgspec.ValidationError):
                reason = f"is not of its declared type, {self.type}: write it like {format.example}"
        raise ValueError(f"the column {self.name} {reason}")

    def read_all(
        self, cells: Sequence[str], notation: NumberNotation
    ) -> tuple[Sequence[str | None], dict[str, str]]:
        """Read many cells of the column. Return their values, and the reason for each cell that is refused.

        A refused cell stays among the values as it is.
        """
        if self.type == "text":
            return [cell or None for cell in cells] if self.nullable and "" in cells else cells, {}
        respelt: dict[str, str | None] = {}
        refused: dict[str, str] = {}
        for cell in _not_matching(set(cells), _FORMATS[self.type].canonical):
            try:
                respelt[cell] = self.read(cell, notation)
            except ValueError as error:
                refused[cell] = str(error)
        return list(map(respelt.get, cells, cells)) if respelt else cells, refused


def _not_matching(cells: set[str], pattern: str) -> Iterable[str]:
    """The cells that do not match a pattern. One search of them all is twice as fast as a match of each."""
    text = "\n".join(["", *cells])
    if text.count("\n") > len(cells):
        return cells
    return re.findall(rf"\n(?!(?:{pattern})$)(.*)", text, re.ASCII | re.MULTILINE)


def _read_integer(cell: str, notation: NumberNotation) -> str:
    whole, point, fraction = notation.normalize(cell, whole=True).partition(".")
    # Data frames write 2 as 2.0, and by then have rounded what a float cannot hold.
    if (abs(int(whole)) >= EXACT_IN_A_FLOAT and point) or fraction.strip("0"):
        raise ValueError
    return whole


def _read_decimal(cell: str, notation: NumberNotation) -> str:
    return f"{Decimal(notation.normalize(cell)):f}"


def _read_float(cell: str, notation: NumberNotation) -> str:
    if cell.lower().lstrip("+-") in ("inf", "infinity"):
        return str(float(cell))
    if not math.isfinite(float(plain := notation.normalize(cell))):
        raise ValueError
    return plain


def _parse_datetime(cell: str) -> datetime:
    if (found := _DATETIME.fullmatch(cell)) is None:
        raise ValueError
    year, month, day, hour, rest, zone = found.groups("")
    clock = f"{hour:0>2}{rest or ':00'}{zone.replace('UTC', 'Z')}"
    return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{clock}")


def _read_instant(cell: str, _: NumberNotation) -> str:
    return (_parse_datetime(cell) if number_in_text(cell) is None else commit_time(cell)).isoformat()


def _read_date(cell: str, _: NumberNotation) -> str:
    parsed = _parse_datetime(cell)
    if parsed.timetz() != time():
        raise ValueError
    return parsed.date().isoformat()


def _read_time(cell: str, _: NumberNotation) -> str:
    if (found := _TIME.fullmatch(cell)) is None or int(found[1]) > 23:
        raise ValueError
    return time.fromisoformat(f"{found[1]:0>2}{found[2]}").isoformat()


def _read_duration(cell: str, _: NumberNotation) -> str:
    iso = found.expand(r"\1PT\2H\3M\4S") if (found := _STOPWATCH.fullmatch(cell)) else cell
    micros = duration_key(msgspec.convert(iso, timedelta))
    return f"{'-' if micros < 0 else ''}PT{Decimal(abs(micros)).scaleb(-6):f}S"


def _read_identifier(cell: str, _: NumberNotation) -> str:
    if _RESPELT_ID.fullmatch(cell):
        raise _BadCell(
            "has an id that a spreadsheet or a data frame may have respelt, as 1.0, 1,200, 1.2E+11 or NULL: "
            "save the column as text or as whole numbers, or give JSON Lines if the id is written so"
        )
    return cell


class _CellFormat(NamedTuple):
    """How the cells of one type are read."""

    read: Callable[[str, NumberNotation], str]
    canonical: str
    """Matches only cells that are sound and need no respelling, so that most cells cost no Python call."""
    example: str


_FORMATS: Mapping[CellType, _CellFormat] = {
    "identifier": _CellFormat(_read_identifier, rf"(?!(?:{_NULL_ID})$)[\w-]+", "o-1"),
    "uuid": _CellFormat(
        lambda cell, _: str(UUID(cell)),
        r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
        "123e4567-e89b-12d3-a456-426614174000",
    ),
    "boolean": _CellFormat(lambda cell, _: _BOOLEANS[cell.lower()], "true|false", "true"),
    "integer": _CellFormat(_read_integer, r"-?\d{1,30}", "1234"),
    "float": _CellFormat(_read_float, _CANONICAL_NUMBER, "1234.5"),
    "decimal": _CellFormat(_read_decimal, _CANONICAL_NUMBER, "1234.50"),
    "instant": _CellFormat(
        _read_instant,
        rf"{_CANONICAL_DAY}[T ]{_CANONICAL_CLOCK}(?:Z|[-+](?:0\d|1[0-4]):[0-5]\d)?",
        "2025-01-31T09:30:00Z, or in epoch milliseconds",
    ),
    "date": _CellFormat(_read_date, _CANONICAL_DAY, "2025-01-31"),
    "time": _CellFormat(_read_time, _CANONICAL_CLOCK, "09:30:00"),
    "duration": _CellFormat(_read_duration, r"PT\d{1,9}S", "PT90S"),
}
