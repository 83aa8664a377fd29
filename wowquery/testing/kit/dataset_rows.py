"""The rows of the kit's dataset, in a few tenants that each vary a few of the columns."""

from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cache
from random import Random
from typing import Any
from uuid import UUID

from wowquery.testing.kit.generators.states import IDS, NUMBERS, StateGenerator
from wowquery.testing.kit.specimens import Colour, Scalars, utc


@dataclass(frozen=True, kw_only=True)
class DatasetRow(Scalars):
    """A row of the dataset. Its decimals have at most 20 digits before the point and 4 after it."""

    id: str
    tenant: int
    owner: UUID | None = None


OWNERS = UUID(int=0xA), UUID(int=2**127 + 0xB)

_TEXTS = [
    ["a", "A", "a ", "b", "B", "ab", ""],
    ["é", "É", "e", "z", "ß", "Σ", "ς", "İ"],
    ["a\0", "a\0b", "a", "a\1", "\0", "A\0B"],
    ["%", "_", "a%", "\\", "'", '"', "a\nb", "[a]*", "a,b;c", "#a"],
    ["\uffff", "\U0001f600", "\U0010ffff", "\U0010ffffz", "\ud7ff", "\ue000", "007", "7"],
]
_SMALL: dict[str, list[Any]] = {
    "number": [-9, -1, 0, 2, 7],
    "real": [-2.25, 0.0, 0.5, 7.75],
    "amount": [Decimal(each) for each in ("-8.25", "0", "0.10", "0.1001", "2.5")],
}
_EXTREME: dict[str, list[Any]] = {
    "number": [-(2**63), -1, 2**53, 2**53 + 1, 2**63 - 1],
    "real": [-1e300, -0.0, 0.1, 0.1 + 0.2, 1e-300, 1e300],
    "amount": [Decimal(f"{sign}{'9' * 20}.{end}") for sign in "+-" for end in ("9998", "9999")],
}
_OTHERS: dict[str, list[Any]] = {
    "at": [
        utc(each)
        for each in (
            "1969-12-31T23:59:59.999999",
            "2024-11-03T05:30:00",
            "2024-11-03T06:30:00",
            "2025-01-01T04:59:59.999999",
            "2025-01-01T05:00:00",
        )
    ],
    "flag": [False, True],
    "day": [date.min, date(1969, 12, 31), date(2024, 2, 29), date.max],
    "clock": [time.min, time(9, 30), time.max],
    "span": [timedelta(days=-2, microseconds=1), timedelta(0), timedelta(hours=25), timedelta(days=9999)],
    "uuid": [UUID(int=0), UUID(int=0xAB), UUID(int=2**127), UUID(int=2**128 - 1)],
    "colour": list(Colour),
}
_OPERANDS_ONLY = [Decimal("0.10005"), Decimal("-1E-30"), Decimal("1E+40"), Decimal("-1E+40")]
TENANTS = range(15)


def generator(tenant: int, *, for_queries: bool = False) -> StateGenerator:
    """The values of one tenant, the same on every run. Queries also use some that no table need hold."""
    small_numbers, number, other = tenant % 2 == 0, NUMBERS[tenant % 3], list(_OTHERS)[tenant % len(_OTHERS)]
    numbers = (_SMALL if small_numbers else _EXTREME)[number]
    if for_queries and number == "amount":
        numbers = [*numbers, *_OPERANDS_ONLY]
    pools = {"text": _TEXTS[tenant % len(_TEXTS)], number: numbers, other: _OTHERS[other]}
    return StateGenerator(Random(tenant), pools, (), small_numbers)


@cache
def dataset_rows() -> list[DatasetRow]:
    """Every row of the dataset."""
    rows = []
    for tenant in TENANTS:
        values = generator(tenant)
        for number, id in enumerate(IDS):
            filled = {name: values.value(name) for name in values.pools if values.random.random() < 0.8}
            rows.append(DatasetRow(id=id, tenant=tenant, owner=[*OWNERS, None][number % 3], **filled))
    return rows
