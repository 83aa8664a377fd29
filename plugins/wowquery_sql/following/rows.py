"""What a `commit` function works with: the `TableRow` that it gets, and the `JsonEvent` that it may give."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from wowquery.model.codec.exact import decode_json
from wowquery.model.uuids import as_uuid
from wowquery_sql.following.layout import ColumnKind


@dataclass(frozen=True, slots=True)
class JsonEvent:
    """An event by its class's name and its fields as JSON, for a `commit` function to put in a commit.

    It is read as a table's `name` and `body` columns are, so former names, upcasts, `ignore_events` and
    `decode` apply, and one that cannot be read sets its aggregate aside.
    """

    name: str
    body: str | bytes | Mapping[str, Any] | None
    """JSON, or a mapping to be written as JSON. `None` is an event with no fields."""
    revision: int | None = None
    """The revision of its class at which it was written. Left out, it is the current one."""


class NoSuchColumn(KeyError):
    """Raised for a name that is not one of a row's columns."""


class RowHeader:
    """What the rows of one statement share: each column's place, and the conversion for its kind."""

    def __init__(self, places: Mapping[str, int], kinds: Mapping[str, ColumnKind]) -> None:
        self.columns = {name: (at, _CONVERSIONS.get(kinds.get(name, "other"))) for name, at in places.items()}
        self.read: set[str] = set()
        """The columns that have been asked for, in any row."""


class TableRow(Mapping[str, Any]):
    """One row of a followed table: its values by the names of their columns.

    They are the same from SQLite and from PostgreSQL, as far as the columns' declared types tell: a `UUID`, a
    `datetime` with a zone, a `date`, a `bool`. JSON is text, which `json` parses.
    """

    __slots__ = ("header", "stored")

    def __init__(self, header: RowHeader, stored: Sequence[Any] | Mapping[int, Any]) -> None:
        self.header = header
        self.stored = stored
        """The driver's values, by the header's places."""

    def json(self, column: str) -> Any:
        """A column's JSON, parsed, with its fractions as `Decimal`. Null gives `None`."""
        value = self[column]
        return decode_json(value) if isinstance(value, str | bytes) else value

    def __getitem__(self, column: str) -> Any:
        try:
            place, convert = self.header.columns[column]
        except KeyError:
            raise NoSuchColumn(column) from None
        self.header.read.add(column)
        value = self.stored[place]
        return value if convert is None or value is None else convert(value)

    def __iter__(self) -> Iterator[str]:
        return iter(self.header.columns)

    def __len__(self) -> int:
        return len(self.header.columns)

    def __repr__(self) -> str:
        return f"<TableRow of {', '.join(self)}>"


def _as_time(value: object) -> object:
    if isinstance(value, str):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) and value.tzinfo is None else value


def _as_date(value: object) -> object:
    with suppress(ValueError):
        return date.fromisoformat(value) if isinstance(value, str) else value
    return value


# SQLite keeps any value in any column, so one that is not of the declared type is given as it is.
_CONVERSIONS: Mapping[ColumnKind, Callable[[Any], Any]] = {
    "uuid": lambda value: as_uuid(value) or value,
    "time": _as_time,
    "date": _as_date,
    "boolean": lambda value: bool(value) if value in (0, 1) else value,
}
