"""Runs two sides in turn on the same operands, and checks that they answer alike."""

import asyncio
import reprlib
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice
from statistics import median
from time import perf_counter
from typing import NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")
A = TypeVar("A")

_TURN = 10
_FEWEST_ROUNDS = 4


class Disagreement(Exception):
    """The figures would compare different work."""


class Lap(NamedTuple):
    seconds: float
    answer: object


class Medians(NamedTuple):
    ours: float
    theirs: float


Side: TypeAlias = Callable[[T], Awaitable[Lap]]


def as_given(answer: object) -> object:
    return answer


def timed(call: Callable[[T], Awaitable[A]], comparable: Callable[[A], object] = as_given) -> Side[T]:
    """`comparable` puts the answer in a form that both sides share, off the clock."""

    async def side(operand: T) -> Lap:
        start = perf_counter()
        answer = await call(operand)
        return Lap(perf_counter() - start, comparable(answer))

    return side


def timed_in_thread(call: Callable[[T], A], comparable: Callable[[A], object] = as_given) -> Side[T]:
    def lap(operand: T) -> Lap:
        start = perf_counter()
        answer = call(operand)
        return Lap(perf_counter() - start, comparable(answer))

    return lambda operand: asyncio.to_thread(lap, operand)


async def race(
    ours: Side[T], theirs: Side[T], operands: Iterator[T], seconds: float, *, turn: int = _TURN
) -> Medians:
    """In a round each side takes the same `turn` operands, and they take turns at going first.

    The first round only warms up, unless `seconds` is 0, which asks for no more than the check.
    """
    laps = await _round((ours, theirs), list(islice(operands, turn)), (0, 1))
    times = [[] if seconds else [lap.seconds for lap in side] for side in laps]
    end, rounds = perf_counter() + seconds, 0
    while seconds and (rounds < _FEWEST_ROUNDS or perf_counter() < end):
        laps = await _round((ours, theirs), list(islice(operands, turn)), (0, 1) if rounds % 2 else (1, 0))
        for kept, new in zip(times, laps, strict=True):
            kept += [lap.seconds for lap in new]
        rounds += 1
    return Medians(*map(median, times))


def agree(ours: object, theirs: object, about: object) -> None:
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        ours, theirs = next(((a, b) for a, b in zip(ours, theirs, strict=True) if a != b), (ours, theirs))
    if ours != theirs:
        raise Disagreement(f"for {reprlib.repr(about)} wowquery gave {ours!r:.900}, and not {theirs!r:.900}")
    if not ours:
        raise Disagreement(f"for {reprlib.repr(about)} neither side found anything")


async def _round(
    sides: tuple[Side[T], Side[T]], operands: list[T], order: tuple[int, int]
) -> list[list[Lap]]:
    laps: list[list[Lap]] = [[], []]
    for index in order:
        laps[index] = [await sides[index](operand) for operand in operands]
    for operand, ours, theirs in zip(operands, *laps, strict=True):
        agree(ours.answer, theirs.answer, operand)
    return laps
