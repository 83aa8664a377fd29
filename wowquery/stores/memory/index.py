"""Rows kept in the order of some of their fields."""

from collections.abc import Iterable, Iterator, Sequence
from functools import total_ordering
from itertools import product
from operator import itemgetter
from typing import Any, Final, TypeAlias

from sortedcontainers import SortedList

from wowquery.model.schema import Schema
from wowquery.model.shapes import ListOf, MapOf, Object, Scalar, Shape
from wowquery.stores.memory.fields import reader
from wowquery.stores.values import StoredRow

EACH: Final = -1
"""In a column, the step to every element of a list."""

Column: TypeAlias = tuple[str | int, ...]


@total_ordering
class _Extreme:
    def __init__(self, least: bool) -> None:
        self._least = least

    def __lt__(self, other: object) -> bool:
        return self._least and other is not self


NULL: Final = _Extreme(least=True)
GREATEST: Final = _Extreme(least=False)


class Index:
    """An entry is a row's value in each column, then the row. A column over a list gives one per element."""

    def __init__(self, columns: tuple[Column, ...], rows: Iterable[StoredRow]) -> None:
        self.columns = columns
        self.name = f"({', '.join('.'.join(str(s) for s in c if s != EACH) for c in columns)})"
        self._readers = None if any(EACH in column for column in columns) else list(map(reader, columns))
        self._entries = SortedList(entry for row in rows for entry in self._entries_of(row))

    def add(self, row: StoredRow) -> None:
        for entry in self._entries_of(row):
            self._entries.add(entry)

    def remove(self, row: StoredRow) -> None:
        for entry in self._entries_of(row):
            self._entries.remove(entry)

    def span(self, lower: tuple[Any, ...], upper: tuple[Any, ...]) -> range:
        """The positions from the first entry at or above `lower` to the last below `upper`."""
        return range(self._entries.bisect_left(lower), self._entries.bisect_left(upper))

    def row_at(self, position: int) -> StoredRow:
        row: StoredRow = self._entries[position][-1]
        return row

    def rows(self, span: range, backwards: bool = False) -> Iterator[StoredRow]:
        return map(itemgetter(-1), self._entries.islice(span.start, span.stop, backwards))

    def _entries_of(self, row: StoredRow) -> Iterable[tuple[Any, ...]]:
        if self._readers is None:
            return product(*(_values(row.keys, column) for column in self.columns), [row])
        return [(*[NULL if (key := read(row.keys)) is None else key for read in self._readers], row)]


def _values(keys: Any, column: Column) -> set[Any]:
    if EACH not in column:
        key = reader(column)(keys)
        return {NULL if key is None else key}
    split = column.index(EACH)
    elements = reader(column[:split])(keys) or ()
    return {key for element in elements for key in _values(element, column[split + 1 :])}


def layout(schema: Schema, paths: Sequence[str]) -> tuple[Column, ...]:
    """The tenant, the paths and the key. A path that leads to no one kind of scalar cannot be ordered."""
    columns = (_column(schema.root, path.split(".")) for path in (schema.key[0], *paths, *schema.key))
    return tuple(dict.fromkeys(column for column in columns if column is not None))


def _column(shape: Shape, segments: Sequence[str], steps: Column = ()) -> Column | None:
    match shape, segments:
        case Scalar(), []:
            return steps
        case ListOf(element), [position, *rest] if position.isdecimal():
            return _column(element, rest, (*steps, int(position)))
        case ListOf(element), _:
            return _column(element, segments, (*steps, EACH))
        case Object(members), [name, *rest]:
            return _column(members[name], rest, (*steps, name))
        case MapOf(value), [name, *rest]:
            return _column(value, rest, (*steps, name))
    return None
