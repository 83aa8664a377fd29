"""Which part of which index holds every row that a statement may match."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, product
from typing import Any, TypeAlias

from wowquery.ir.conditions import AllOf, AnyElement, Compare, Condition, In, IsNull, Slot
from wowquery.ir.statements import Order
from wowquery.stores.memory.fields import subscripts
from wowquery.stores.memory.index import EACH, GREATEST, NULL, Column, Index
from wowquery.stores.values import StoredRow

Pin: TypeAlias = Compare | In | IsNull
Bounds: TypeAlias = Mapping[str, Slot]


@dataclass(frozen=True)
class Access:
    """One way to read an index, for any values of a call."""

    index: Index
    pins: Sequence[Pin]
    """What fixes each of the leading columns. At most one is an `In`."""
    bounds: Bounds
    """On the column after those, by comparison."""
    ordered: bool
    backwards: bool

    @property
    def depth(self) -> int:
        """How many columns it narrows."""
        return len(self.pins) + bool(self.bounds)

    def spans(self, values: Sequence[Any]) -> list[range]:
        lower, upper = self._limits(values)
        prefixes = product(*(_pinned(pin, values) for pin in self.pins))
        return [self.index.span(prefix + lower, prefix + upper) for prefix in prefixes]

    def past(self, span: range, is_beyond: Callable[[StoredRow], bool]) -> range:
        """The part of a span that a keyset position has not reached. The access is ordered."""
        turn = bisect_left(span, True, key=lambda at: is_beyond(self.index.row_at(at)) != self.backwards)
        return span[:turn] if self.backwards else span[turn:]

    def rows(self, spans: Sequence[range]) -> Iterator[StoredRow]:
        in_turn = reversed(spans) if self.backwards else spans
        return chain.from_iterable(self.index.rows(span, self.backwards) for span in in_turn)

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


def _pinned(pin: Pin, values: Sequence[Any]) -> Sequence[Any]:
    if isinstance(pin, In):
        return sorted(set(values[pin.slot]))
    return [NULL if isinstance(pin, IsNull) else values[pin.slot]]


def access_to(index: Index, where: Condition, order: Sequence[Order]) -> Access | None:
    """`None` if the index would give a row twice or not at all, as one over a list does unless pinned."""
    pins, bounds = _constraints(where)
    leading: list[Pin] = []
    for column in index.columns:
        pin = pins.get(column)
        if pin is None or (isinstance(pin, In) and any(isinstance(other, In) for other in leading)):
            break
        leading.append(pin)
    fixed = {column for column, pin in zip(index.columns, leading, strict=False) if not isinstance(pin, In)}
    free = [column for column in index.columns if column not in fixed]
    if any(EACH in column for column in free):
        return None
    terms = [term for term in order if subscripts(term.field.steps) not in fixed]
    wanted = list(dict.fromkeys(subscripts(term.field.steps) for term in terms))
    ordered = wanted == free[: len(wanted)] and len({term.descending for term in terms}) <= 1
    following = bounds.get(index.columns[len(leading)], {}) if len(leading) < len(index.columns) else {}
    return Access(index, leading, following, ordered, ordered and any(term.descending for term in terms))


@lru_cache(maxsize=1024)
def _constraints(where: Condition) -> tuple[Mapping[Column, Pin], Mapping[Column, Bounds]]:
    pins: dict[Column, Pin] = {}
    bounds: dict[Column, dict[str, Slot]] = {}
    for prefix, part in conjuncts(where):
        if not isinstance(part, Pin):
            continue
        column = prefix + subscripts(part.field.steps)
        if isinstance(part, Compare) and part.comparison != "eq":
            bounds.setdefault(column, {})[part.comparison] = part.slot
        elif column not in pins or isinstance(part, Compare):
            pins[column] = part
    return pins, bounds


def conjuncts(condition: Condition, prefix: Column = ()) -> Iterator[tuple[Column, Condition]]:
    """What every match meets, each part with the way to the element that it is about."""
    match condition:
        case AllOf(parts):
            for part in parts:
                yield from conjuncts(part, prefix)
        case AnyElement(field, inner):
            yield prefix, condition
            yield from conjuncts(inner, (*prefix, *subscripts(field.steps), EACH))
        case _:
            yield prefix, condition
