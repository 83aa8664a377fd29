"""Times two *sides*, ours and theirs, on the same operands, and checks that they give the same answers."""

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
_CHECKED = 3
_FEWEST_ROUNDS = 4


class Disagreement(Exception):
    """Raised if the sides' answers differ, since their figures would then compare different work."""


class TimedAnswer(NamedTuple):
    """One call of a side: how long it took, and its answer."""

    seconds: float
    answer: object


class Medians(NamedTuple):
    """The figure of each side, which is usually its median time."""

    ours: float
    theirs: float


Side: TypeAlias = Callable[[T], Awaitable[TimedAnswer]]


def as_given(answer: object) -> object:
    return answer


def timed(call: Callable[[T], Awaitable[A]], comparable: Callable[[A], object] = as_given) -> Side[T]:
    """Make a side from an async call. `comparable` puts its answer in a form that both share, untimed."""

    async def side(operand: T) -> TimedAnswer:
        start = perf_counter()
        answer = await call(operand)
        return TimedAnswer(perf_counter() - start, comparable(answer))

    return side


def timed_in_thread(call: Callable[[T], A], comparable: Callable[[A], object] = as_given) -> Side[T]:
    """Make a side from a blocking call, which runs and is timed on another thread."""

    def timing(operand: T) -> TimedAnswer:
        start = perf_counter()
        answer = call(operand)
        return TimedAnswer(perf_counter() - start, comparable(answer))

    return lambda operand: asyncio.to_thread(timing, operand)


async def race(
    ours: Side[T], theirs: Side[T], operands: Iterator[T], seconds: float, *, turn: int = _TURN
) -> Medians:
    """Time both sides for about `seconds`, and return their median times.

    In each round both take the same `turn` operands, and they alternate at going first. The first round only
    warms up, unless `seconds` is 0, which asks for no more than the check of their answers.
    """
    turn = turn if seconds else min(turn, _CHECKED)
    timings = await _round((ours, theirs), list(islice(operands, turn)), (0, 1))
    times = [[] if seconds else [timing.seconds for timing in side] for side in timings]
    end, rounds = perf_counter() + seconds, 0
    while seconds and (rounds < _FEWEST_ROUNDS or perf_counter() < end):
        timings = await _round((ours, theirs), list(islice(operands, turn)), (0, 1) if rounds % 2 else (1, 0))
        for kept, new in zip(times, timings, strict=True):
            kept += [timing.seconds for timing in new]
        rounds += 1
    return Medians(*map(median, times))


def require_equal(ours: object, theirs: object, about: object) -> None:
    """Raise `Disagreement` unless two answers are equal, and not empty."""
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        ours, theirs = next(((a, b) for a, b in zip(ours, theirs, strict=True) if a != b), (ours, theirs))
    if ours != theirs:
        raise Disagreement(f"for {reprlib.repr(about)} wowquery gave {ours!r:.900}, and not {theirs!r:.900}")
    if not ours:
        raise Disagreement(f"for {reprlib.repr(about)} neither side found anything")


async def _round(
    sides: tuple[Side[T], Side[T]], operands: list[T], order: tuple[int, int]
) -> list[list[TimedAnswer]]:
    timings: list[list[TimedAnswer]] = [[], []]
    for index in order:
        timings[index] = [await sides[index](operand) for operand in operands]
    for operand, ours, theirs in zip(operands, *timings, strict=True):
        require_equal(ours.answer, theirs.answer, operand)
    return timings
