import asyncio
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.admission.clock import Clock
from wowquery.admission.permits import PermitLimits, Permits
from wowquery.admission.scans import StorePermits
from wowquery.errors import Busy


def permits_of(bound, max_wait=3600, max_queued=100, ceiling=None, clock=None):
    limits = PermitLimits(bound, timedelta(seconds=max_wait), max_queued, "it", "wow.query")
    return Permits(limits) if clock is None else StorePermits(limits, 1, ceiling, clock)


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


class Queries:
    """Numbered queries, each of which holds its permit until it is told to finish."""

    def __init__(self, permits):
        self.permits = permits
        self.tasks, self.finishes, self.admitted, self.inside = [], [], [], set()

    def start(self, count=1, always_wait=False, statement=None):
        for _ in range(count):
            self.finishes.append(asyncio.Event())
            self.tasks.append(asyncio.create_task(self._run(len(self.tasks), always_wait, statement)))

    async def _run(self, number, always_wait, statement):
        async with self.permits.take(always_wait, statement):
            self.admitted.append(number)
            self.inside.add(number)
            try:
                await self.finishes[number].wait()
            finally:
                self.inside.remove(number)

    async def act(self, action, number):
        """Finish or cancel the query that a number picks, or give the loop one turn."""
        match action:
            case "finish":
                self.finishes[number % len(self.tasks)].set()
            case "cancel":
                self.tasks[number % len(self.tasks)].cancel()
            case "step":
                await asyncio.sleep(0)

    async def finish_all(self):
        for finish in self.finishes:
            finish.set()
        outcomes = await asyncio.gather(*self.tasks, return_exceptions=True)
        assert (self.permits.running, self.permits.queued) == (0, 0)
        return [outcome and type(outcome) for outcome in outcomes]


async def started(permits, count):
    queries = Queries(permits)
    queries.start(count)
    await settle()
    return queries


async def test_waiters_run_in_the_order_that_they_came():
    queries = await started(permits_of(2), 5)
    assert (queries.admitted, queries.permits.running, queries.permits.queued) == ([0, 1], 2, 3)
    queries.finishes[1].set()
    queries.start()
    await settle()
    assert queries.admitted == [0, 1, 2]
    await queries.finish_all()
    assert queries.admitted == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("limits", "key"),
    [({"max_wait": 0}, "max-wait"), ({"max_wait": 0.001}, "max-wait"), ({"max_queued": 0}, "max-queued")],
)
async def test_a_refusal_names_the_key_and_spares_those_that_always_wait(limits, key):
    queries = await started(permits_of(1, **limits), 1)
    queries.start(always_wait=True)
    queries.start()
    with pytest.raises(Busy, match=f"its bound is 1.*raise wow.query.{key}"):
        await queries.tasks[2]
    assert await queries.finish_all() == [None, None, Busy]


async def test_waiters_beyond_the_queue_are_refused_at_once():
    queries = await started(permits_of(1, max_queued=2), 4)
    assert await queries.finish_all() == [None, None, None, Busy]


async def test_a_bound_of_zero_admits_everyone():
    queries = await started(permits_of(0, max_queued=0), 50)
    assert (queries.permits.bound, queries.permits.running) == (0, 50)
    await queries.finish_all()


async def test_a_permit_comes_back_after_an_error():
    permits = permits_of(1)
    with pytest.raises(ZeroDivisionError):
        async with permits.take():
            raise ZeroDivisionError
    assert permits.running == 0


async def test_a_cancelled_waiter_gives_up_its_place():
    queries = await started(permits_of(1, max_queued=1), 2)
    queries.tasks[1].cancel()
    await settle()
    queries.start()
    await settle()
    assert await queries.finish_all() == [None, asyncio.CancelledError, None]


@pytest.mark.parametrize("cancelled_first", [True, False])
async def test_a_waiter_cancelled_as_its_turn_comes_passes_the_permit_on(cancelled_first):
    permits = permits_of(1)
    async with permits.take():
        queries = await started(permits, 2)
        if cancelled_first:
            queries.tasks[0].cancel()
    if not cancelled_first:
        queries.tasks[0].cancel()
    await settle()
    assert (queries.admitted, permits.running) == ([1], 1)
    await queries.finish_all()


async def test_lowering_the_bound_cancels_nothing_and_raising_it_wakes_a_waiter():
    clock = Clock()
    permits = permits_of(4, ceiling=8, clock=clock)
    queries = await started(permits, 5)
    for _ in range(2):
        permits.record_append(0.001, True)
        clock.now += 1
    queries.finishes[0].set()
    await settle()
    assert (permits.bound, queries.inside) == (2, {1, 2, 3})
    clock.now += 2
    permits.record_append(0.001, False)
    await settle()
    assert queries.inside == {1, 2, 3, 4}
    await queries.finish_all()


async def test_refusals_raise_the_bound_past_its_start():
    clock = Clock()
    queries = await started(permits_of(1, max_wait=0, ceiling=2, clock=clock), 2)
    clock.now += 1
    queries.start()
    await settle()
    assert await queries.finish_all() == [None, Busy, None]


ACTIONS = ["start", "start", "always_wait", "finish", "cancel", "step", "press", "tick"]


@given(
    st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 20)), min_size=15, max_size=60),
    st.sampled_from([0, 1e-6, 3600]),
    st.integers(0, 5),
)
def test_no_order_of_events_loses_a_permit_or_jumps_the_queue(actions, max_wait, max_queued):
    asyncio.run(play(actions, max_wait, max_queued))


async def play(actions, max_wait, max_queued):
    clock = Clock()
    permits = permits_of(2, max_wait, max_queued, 3, clock)
    queries = Queries(permits)
    queries.start()
    for action, number in actions:
        match action:
            case "start" | "always_wait":
                queries.start(always_wait=action == "always_wait")
            case "finish" | "cancel" | "step":
                await queries.act(action, number)
            case "press":
                permits.record_append(0.001, True)
            case "tick":
                clock.now += 1
        assert len(queries.inside) <= permits.running <= 3
    await settle()
    assert permits.running >= permits._bound or not permits.queued
    assert set(await queries.finish_all()) <= {None, Busy, asyncio.CancelledError}
    assert queries.admitted == sorted(queries.admitted)
