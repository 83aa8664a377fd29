from itertools import count

import pytest

from benchmarks.results import Result, faster, rate
from benchmarks.timing import Disagreement, Medians, TimedAnswer, race


def side(seconds, answer=lambda operand: [operand], note=lambda operand: None):
    async def lap(operand):
        note(operand)
        return TimedAnswer(seconds(operand), answer(operand))

    return lap


async def test_sides_take_turns_at_going_first_on_the_same_new_operands():
    calls = []
    ours, theirs = (
        side(float, note=lambda operand, name=name: calls.append(f"{name}{operand}")) for name in "ab"
    )
    await race(ours, theirs, count(1), 1e-9, turn=1)
    assert calls == ["a1", "b1", "b2", "a2", "a3", "b3", "b4", "a4", "a5", "b5"]


async def test_the_medians_leave_out_the_round_that_warms_up():
    assert await race(side(float), side(lambda operand: 10 * operand), count(1), 1e-9, turn=1) == (3.5, 35)


async def test_one_different_answer_ends_the_race():
    wrong_once = side(float, lambda operand: [operand + (operand == 37)])
    with pytest.raises(Disagreement, match="for 37 wowquery gave 38, and not 37"):
        await race(wrong_once, side(float), count(1), 1e-9)


async def test_finding_nothing_is_no_agreement():
    empty = side(float, lambda _: [])
    with pytest.raises(Disagreement, match="neither side found anything"):
        await race(empty, empty, count(1), 0)


@pytest.mark.parametrize(
    ("theirs", "cells"), [(0.5, ["2/s", "4.0x", "4x", "met"]), (0.4999, ["2/s", "3.99x", "4x", "**missed**"])]
)
def test_a_line_says_whether_its_target_is_met(theirs, cells):
    assert Result("", "", "", Medians(0.125, theirs), faster(4), rate).cells()[3:] == ["8/s", *cells]
