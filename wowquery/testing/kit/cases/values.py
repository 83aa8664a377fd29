"""The kit's tests of every type of value, which must compare, sort and group in one order.

Each is tried wherever a store may keep it: as a field, a map's entry and a list's element.
"""

import sys
from collections.abc import Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from wowquery import F
from wowquery.testing.kit.harness import Harness, case
from wowquery.testing.kit.specimens import Colour, Scalars, Specimen, SpecimenLine, utc
from wowquery.testing.kit.tables import FilterTable, cursor_ids, ids

_LARGEST = Decimal(f"{'9' * 34}E+6111")

ASCENDING: dict[str, Sequence[Any]] = {
    "text": ["", " ", "B", "a", "a\0", "a\x01", "a ", "ab", "é", "\uffff", "\U0001f600"],
    "number": [-(2**63), -10, -2, 0, 9, 10, 2**53, 2**53 + 1, 2**63 - 1],
    "real": [-sys.float_info.max, -1.5, 0.0, 5e-324, 0.1, 0.30000000000000004, 9.0, 1e22, sys.float_info.max],
    "amount": [
        _LARGEST.copy_negate(),
        *map(Decimal, ["-10", "-2.5", "-2", "0", "1E-6176", "9.5", "10", "10.01", "1E+2"]),
        _LARGEST,
    ],
    "flag": [False, True],
    "at": [
        utc("0001-01-01T00:00"),
        utc("1969-12-31T23:59:59.999999"),
        utc("1970-01-01T00:00"),
        utc("2025-06-01T12:00:00.000001"),
        utc("2025-06-01T12:00:00.000002"),
        utc("9999-12-31T23:59:59.999999"),
    ],
    "day": [date.min, date(1969, 12, 31), date(2024, 2, 29), date.max],
    "clock": [time.min, time(0, 0, 0, 1), time(9, 30), time(10), time.max],
    "span": [
        timedelta(days=-1),
        timedelta(0),
        timedelta(microseconds=1),
        timedelta(days=9),
        timedelta(days=10),
    ],
    "uuid": [UUID(int=0), UUID(int=10), UUID(int=2**127 - 1), UUID(int=2**127), UUID(int=2**128 - 1)],
    "colour": list(Colour),
    "stamp": [-1, 0, 1_700_000_000],
}

# Ids that run against the values, so that the order of the key cannot pass for theirs.
_IDS = [f"v{index:02}" for index in reversed(range(max(map(len, ASCENDING.values()))))]


def _specimen(index: int) -> Specimen:
    own = {name: values[index] for name, values in ASCENDING.items() if index < len(values)}
    return Specimen(**own, named={"k": Scalars(**own)}, lines=[SpecimenLine(**own)])


STATES = {"null": Specimen(), **{id: _specimen(index) for index, id in enumerate(_IDS)}}


def _comparisons(path: str, values: Sequence[Any]) -> list[tuple[Any, list[str]]]:
    field, own, middle = F[path], _IDS[: len(values)], len(values) // 2
    return [
        (field == values[middle], [own[middle]]),
        (field > values[middle], own[middle + 1 :]),
        (field < values[middle], own[:middle]),
        (field.between(values[1], values[-1]), own[1:]),
        (field.in_(values), own),
    ]


def _cases(name: str, values: Sequence[Any]) -> list[tuple[Any, str]]:
    direct = _comparisons(f"state.{name}", values) + _comparisons(f"state.named.k.{name}", values)
    within = [(F.state.lines.element_match(filter), own) for filter, own in _comparisons(name, values)]
    return [(filter, " ".join(own)) for filter, own in direct + within]


COMPARED = FilterTable(STATES, *(it for name, values in ASCENDING.items() for it in _cases(name, values)))


class ValueCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_every_type_compares_wherever_it_is_kept(self, harness: Harness) -> None:
        await COMPARED.check(harness)

    @case
    async def test_every_type_sorts_and_orders_a_cursor(self, harness: Harness) -> None:
        mine = await harness.seeded(STATES)
        for name, values in ASCENDING.items():
            order = [*sorted(set(STATES) - set(_IDS[: len(values)])), *_IDS[: len(values)]]
            for field in (F.state[name], F.state.named.k[name]):
                await harness.expect(field.asc(), ids(mine.list(sort=[field.asc()])), order)
                await harness.expect(field.desc(), cursor_ids(mine, [field.desc()], 4), order[::-1])

    @case
    async def test_every_type_comes_back_from_a_grouping_as_it_went_in(self, harness: Harness) -> None:
        mine = await harness.seeded(STATES)
        for name, values in ASCENDING.items():
            keys = [value.value if isinstance(value, Colour) else value for value in values]
            for field, elements in ((F.state[name], []), (F[name], [F.state.lines.elements()])):
                present = F.state[name].is_not_null()
                grouped = mine.aggregate(
                    present, elements=elements, group_by=[field.terms("key")], metrics=[field.last("last")]
                )
                await harness.expect(field, grouped, [{"key": key, "last": key} for key in keys])
