"""Draws the operands of reads from the data, so that each call matches different rows, but equally many."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct

R = TypeVar("R")

MATCHES = 1000


class Ranks(Struct, Generic[R]):
    """The ranks, in order, of a tenant's aggregates with one key."""

    tenant: str
    key: str
    values: list[R]


class Window(NamedTuple):
    """The filter of one read: a tenant, a value of the workload's key, and a range of its rank."""

    tenant: str
    key: str
    low: Any
    high: Any


def width(groups: Sequence[Ranks[Any]], wanted: int = MATCHES) -> int:
    """Small data gives narrower windows, so that they still have room to move."""
    return min(wanted, max(len(group.values) for group in groups) // 2)


def windows(groups: Sequence[Ranks[Any]], wanted: int = MATCHES) -> Iterator[Window]:
    chance, matches = Random(1), width(groups, wanted)
    large = [group for group in groups if len(group.values) > matches]
    places = [len(group.values) - matches for group in large]
    while True:
        [group] = chance.choices(large, places)
        start = chance.randrange(len(group.values) - matches)
        yield Window(group.tenant, group.key, group.values[start], group.values[start + matches - 1])
