"""When a run is replayed from the top, and when it must not be."""

import asyncio
import random
import time
import weakref
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.gateway.shop import until as eventually
from tests.handlers.shop import plane_of
from tests.planes import settings_with
from wowquery import (
    AggregateNotFound,
    HandlerFailed,
    InvalidCommit,
    InvalidQuery,
    QueryPlane,
    QueryTimeout,
    query,
    register_query,
    signal,
    until,
    workflow,
)

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def tally(gate):
    """`begun` has a reference to each copy of a run that was ever made."""
    begun = []

    @workflow("desk.tally")
    class Tally:
        async def run(self, first: int = 0):
            begun.append(weakref.ref(self))
            self.numbers, own = [first], {"seen": []}
            register_query("closure", lambda: own["seen"].append(1) or len(own["seen"]))
            try:
                await until(lambda: False)
            finally:
                await until(lambda: False)

        @signal
        def add(self, number: int):
            self.numbers.append(number)

        @query
        def total(self) -> int:
            return sum(self.numbers)

        @query
        def nested(self) -> int:
            self.numbers.append(1)
            return len(self.numbers)

        @query
        def broken(self) -> None:
            self.numbers.clear()
            raise ValueError

        @query
        def borrowing(self) -> int:
            last = self.numbers.pop()
            time.sleep(0.001)
            self.numbers.append(last)
            return sum(self.numbers)

        @query
        def stuck(self) -> int:
            gate.wait()
            return sum(self.numbers)

    def add(plane, number):
        return plane.signal(Tally, "t", "add", {"number": number})

    def ask(plane, name="total"):
        return plane.api.trusted().strong().ask(Tally, "t", name)

    return SimpleNamespace(model=Tally, begun=begun, add=add, ask=ask)


@pytest.fixture
def planes(tally, tmp_path):
    """Each stands for a process. The clock stands still, so times cannot tell one run from another."""
    settings = settings_with(stores={"main": {"url": f"sqlite:///{tmp_path}/log.db"}})
    return [QueryPlane([tally.model], settings=settings, clock=lambda: NOON) for _ in range(2)]


@pytest.fixture
async def plane(tally):
    async with plane_of(tally.model, handlers={"max-wait": "30s"}) as plane:
        await plane.start(tally.model, "t")
        yield plane


async def test_signals_and_queries_share_one_held_run(plane, tally):
    for number in range(1, 1001):
        await tally.add(plane, 1)
        assert await tally.ask(plane) == number
    assert len(tally.begun) == 1


async def test_a_held_run_takes_in_what_another_process_stored(planes, tally):
    async with planes[0] as one, planes[1] as two:
        await one.start(tally.model, "t")
        for number in range(1, 21):
            await tally.add(one, 1)
            assert await tally.ask(two) == 2 * number - 1
            await tally.add(two, 1)
        assert len(tally.begun) == 2


@pytest.mark.parametrize(("name", "reply"), [("nested", 2), ("closure", 1)])
async def test_a_run_that_a_query_changed_is_replayed(plane, tally, name, reply):
    assert [await tally.ask(plane, name) for _ in range(3)] == [reply] * 3
    await tally.add(plane, 5)
    assert await tally.ask(plane) == 5


async def test_a_run_that_a_failing_query_changed_is_replayed(plane, tally):
    await tally.add(plane, 5)
    with pytest.raises(HandlerFailed):
        await tally.ask(plane, "broken")
    assert await tally.ask(plane) == 5


async def test_concurrent_queries_and_signals_each_have_the_run_alone(plane, tally):
    dice, stored = random.Random(1), 0

    async def signals():
        nonlocal stored
        for _ in range(40):
            await tally.add(plane, 1)
            stored += 1
            await asyncio.sleep(dice.random() / 200)

    async def queries():
        while (before := stored) < 40:
            assert before <= await tally.ask(plane, "borrowing") <= stored + 1

    await asyncio.gather(signals(), *(queries() for _ in range(12)))
    assert await tally.ask(plane) == 40


async def test_a_slow_query_holds_up_nothing_and_sees_no_signal(plane, tally, gate):
    slow = asyncio.ensure_future(tally.ask(plane, "stuck"))
    await eventually(lambda: gate.waiting)
    assert await tally.ask(plane) == 0
    await tally.add(plane, 5)
    assert await tally.ask(plane) == 5
    gate.open()
    assert (await slow, await tally.ask(plane), len(tally.begun)) == (0, 5, 2)


async def test_a_run_whose_query_timed_out_is_left_to_it(tally):
    async with plane_of(tally.model, timeout="500ms") as plane:
        await plane.start(tally.model, "t")
        with pytest.raises(QueryTimeout):
            await tally.ask(plane, "stuck")
        await tally.add(plane, 5)
        assert (await tally.ask(plane), len(tally.begun)) == (5, 2)


async def test_the_replay_limit_counts_what_is_not_held(tally):
    async with plane_of(tally.model, state={"max-replay": 2}) as plane:
        await plane.start(tally.model, "t")
        for _ in range(3):
            await tally.add(plane, 1)
        assert await tally.ask(plane, "nested") == 5
        with pytest.raises(InvalidQuery, match="max-replay"):
            await tally.ask(plane)


async def test_an_erased_run_is_held_nowhere(planes, tally, gate):
    async with planes[0] as one, planes[1] as two:
        await one.start(tally.model, "t")
        await tally.ask(two)
        out = asyncio.ensure_future(tally.ask(one, "stuck"))
        await eventually(lambda: gate.waiting)
        await tally.ask(one)
        await one.erase(tally.model, "t")
        gate.open()
        await out
        assert len(tally.begun) == 3
        await eventually(lambda: not any(copy() for copy in tally.begun))
        with pytest.raises(AggregateNotFound):
            await tally.ask(two)


@pytest.mark.parametrize("then", ["asks", "signals"])
async def test_a_held_run_does_not_stand_in_for_a_new_one_of_its_id(planes, tally, then):
    async with planes[0] as one, planes[1] as two:
        await one.start(tally.model, "t", {"first": 1})
        await two.erase(tally.model, "t")
        await two.start(tally.model, "t", {"first": 2})
        if then == "signals":
            await tally.add(one, 0)
        assert await tally.ask(one) == 2


async def test_a_signal_that_is_refused_costs_no_replay(tally):
    async with plane_of(tally.model) as plane:
        await plane.start(tally.model, "t", tenant="t")
        with pytest.raises(InvalidCommit):
            await plane.signal(tally.model, "t", "unknown", tenant="t")
        await plane.signal(tally.model, "t", "add", {"number": 1}, tenant="t")
    assert len(tally.begun) == 1
