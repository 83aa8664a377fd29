"""The in-memory store's table of rows, its sorted indexes, and the ways in which a query can read them."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, total_ordering
from itertools import chain, product
from operator import itemgetter
from typing import Any, Final, TypeAlias

from cachetools import LRUCache
from sortedcontainers import SortedList

from wowquery.ir.conditions import AllOf, AnyElement, Compare, Condition, In, IsNull, Link, Slot
from wowquery.ir.statements import Order
from wowquery.model.commits import AggregateKey
from wowquery.model.schema.shapes import ListOf, MapOf, Object, Scalar, Schema, Shape
from wowquery.stores.evaluation.conditions import key_getter, subscripts
from wowquery.stores.values import StoredRow

EACH: Final = -1
"""In a column, the step to every element of a list."""

IndexColumn: TypeAlias = tuple[str | int | Link, ...]
"""The steps to a field. One that begins with a link is in no index."""


@total_ordering
class _Sentinel:
    """An index key that sorts before every other, or after every other."""

    def __init__(self, least: bool) -> None:
        self._least = least

    def __lt__(self, other: object) -> bool:
        return self._least and other is not self


NULL: Final = _Sentinel(least=True)
GREATEST: Final = _Sentinel(least=False)


class SortedIndex:
    """A table's rows, sorted by some columns.

    An entry is a row's key in each column, then the row. A column over a list gives an entry for each
    element.
    """

    def __init__(self, columns: tuple[IndexColumn, ...], rows: Iterable[StoredRow]) -> None:
        self.columns = columns
        self.name = f"({', '.join('.'.join(str(s) for s in c if s != EACH) for c in columns)})"
        self._readers = None if any(EACH in column for column in columns) else list(map(key_getter, columns))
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


def _values(keys: Any, column: IndexColumn) -> set[Any]:
    if EACH not in column:
        key = key_getter(column)(keys)
        return {NULL if key is None else key}
    split = column.index(EACH)
    elements = key_getter(column[:split])(keys) or ()
    return {key for element in elements for key in _values(element, column[split + 1 :])}


def index_columns(schema: Schema, paths: Sequence[str]) -> tuple[IndexColumn, ...]:
    """The columns of a declared index: the tenant, its paths, then the record's key.

    A path that does not lead to one kind of scalar cannot be ordered, and is left out.
    """
    columns = (_column(schema.root, path.split(".")) for path in (schema.key[0], *paths, *schema.key))
    return tuple(dict.fromkeys(column for column in columns if column is not None))


def _column(shape: Shape, segments: Sequence[str], steps: IndexColumn = ()) -> IndexColumn | None:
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


_Equality: TypeAlias = Compare | In | IsNull
Bounds: TypeAlias = Mapping[str, Slot]


@dataclass(frozen=True)
class IndexAccess:
    """One way to read an index for a statement, whatever its operands are."""

    index: SortedIndex
    equalities: Sequence[_Equality]
    """The condition that fixes each of the leading columns. At most one is an `In`."""
    bounds: Bounds
    """The slots of the range on the column after those, by comparison."""
    ordered: bool
    """Whether it gives the rows in the statement's order."""
    backwards: bool

    @property
    def depth(self) -> int:
        """How many columns it narrows."""
        return len(self.equalities) + bool(self.bounds)

    def spans(self, values: Sequence[Any]) -> list[range]:
        """The ranges of the index that hold the matches, for these operands."""
        lower, upper = self._limits(values)
        prefixes = product(*(_equal_values(equality, values) for equality in self.equalities))
        return [self.index.span(prefix + lower, prefix + upper) for prefix in prefixes]

    def after(self, span: range, is_later: Callable[[StoredRow], bool]) -> range:
        """The part of a span that comes after a cursor. The access must be `ordered`."""
        boundary = bisect_left(span, True, key=lambda at: is_later(self.index.row_at(at)) != self.backwards)
        return span[:boundary] if self.backwards else span[boundary:]

    def rows(self, spans: Sequence[range]) -> Iterator[StoredRow]:
        in_order = reversed(spans) if self.backwards else spans
        return chain.from_iterable(self.index.rows(span, self.backwards) for span in in_order)

    def _limits(self, values: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        lower: tuple[Any, ...] = (NULL, GREATEST) if self.bounds else ()
        upper: tuple[Any, ...] = (GREATEST,)
        for comparison, slot in self.bounds.items():
            limit = (values[slot], GREATEST) if comparison in ("gt", "lte") else (values[slot],)
            if comparison in ("gt", "gte"):
                lower = limit
            else:
                upper = limit
        return lower, upper


def _equal_values(equality: _Equality, values: Sequence[Any]) -> Sequence[Any]:
    if isinstance(equality, In):
        return sorted(set(values[equality.slot]))
    return [NULL if isinstance(equality, IsNull) else values[equality.slot]]


def access_to(index: SortedIndex, where: Condition, order: Sequence[Order]) -> IndexAccess | None:
    """How a statement can read an index.

    It is `None` if the index would give a row twice or not at all, as one over a list does unless an equality
    fixes the element.
    """
    equalities, bounds = _constraints(where)
    leading: list[_Equality] = []
    for column in index.columns:
        equality = equalities.get(column)
        if equality is None or (isinstance(equality, In) and any(isinstance(other, In) for other in leading)):
            break
        leading.append(equality)
    fixed = {
        column
        for column, equality in zip(index.columns, leading, strict=False)
        if not isinstance(equality, In)
    }
    free = [column for column in index.columns if column not in fixed]
    if any(EACH in column for column in free):
        return None
    terms = [term for term in order if subscripts(term.field.steps) not in fixed]
    wanted = list(dict.fromkeys(subscripts(term.field.steps) for term in terms))
    ordered = wanted == free[: len(wanted)] and len({term.descending for term in terms}) <= 1
    following = bounds.get(index.columns[len(leading)], {}) if len(leading) < len(index.columns) else {}
    return IndexAccess(index, leading, following, ordered, ordered and any(term.descending for term in terms))


@lru_cache(maxsize=1024)
def _constraints(where: Condition) -> tuple[Mapping[IndexColumn, _Equality], Mapping[IndexColumn, Bounds]]:
    equalities: dict[IndexColumn, _Equality] = {}
    bounds: dict[IndexColumn, dict[str, Slot]] = {}
    for prefix, part in nested_conjuncts(where):
        if not isinstance(part, _Equality):
            continue
        column = prefix + subscripts(part.field.steps)
        if isinstance(part, Compare) and part.comparison != "eq":
            bounds.setdefault(column, {})[part.comparison] = part.slot
        elif column not in equalities or isinstance(part, Compare):
            equalities[column] = part
    return equalities, bounds


def nested_conjuncts(
    condition: Condition, prefix: IndexColumn = ()
) -> Iterator[tuple[IndexColumn, Condition]]:
    """The conditions that every match meets, each with the steps to the list element that it is about."""
    match condition:
        case AllOf(parts):
            for part in parts:
                yield from nested_conjuncts(part, prefix)
        case AnyElement(field, inner):
            yield prefix, condition
            yield from nested_conjuncts(inner, (*prefix, *subscripts(field.steps), EACH))
        case _:
            yield prefix, condition


class MemoryTable:
    """One generation's rows, by key and in each index."""

    def __init__(self, schema: Schema) -> None:
        self.rows: dict[Any, StoredRow] = {}
        self.primary = SortedIndex(index_columns(schema, ()), ())
        self._key = itemgetter(*schema.key)
        self._indexes = {self.primary.columns: self.primary}
        self._accesses: LRUCache[tuple[Condition, tuple[Order, ...]], list[IndexAccess]] = LRUCache(1024)

    def add_indexes(self, schema: Schema) -> None:
        """Add the schema's indexes. Others stay, because other code may be using them."""
        for columns in (index_columns(schema, paths) for paths in schema.indexes):
            if columns not in self._indexes:
                self._indexes[columns] = SortedIndex(columns, self.rows.values())
                self._accesses.clear()

    def put(self, row: StoredRow) -> None:
        key = self._key(row.keys)
        replaced = self.rows.get(key)
        self.rows[key] = row
        for index in self._indexes.values():
            if replaced is not None:
                index.remove(replaced)
            index.add(row)

    def erase(self, aggregate: AggregateKey) -> None:
        for row in list(self.primary.rows(self.primary.span(aggregate, (*aggregate, GREATEST)))):
            del self.rows[self._key(row.keys)]
            for index in self._indexes.values():
                index.remove(row)

    def accesses(self, where: Condition, order: tuple[Order, ...]) -> Sequence[IndexAccess]:
        """The ways to read that are worth comparing: by key, and by each index that narrows or orders."""
        found = self._accesses.get((where, order))
        if found is None:
            found = self._accesses[where, order] = [
                access
                for index in self._indexes.values()
                if (access := access_to(index, where, order))
                and (index is self.primary or access.depth > 1 or (order and access.ordered))
            ]
        return found
