"""Scans are held back while they slow writes. Every time here is that of a clock which the test moves."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.admission.clock import Clock
from tests.admission.test_permits import Queries, permits_of, settle
from tests.planes import plane_for
from wowquery import Busy, Caller, F
from wowquery.admission import scans
from wowquery.admission.scans import ScanBound, ScanDetector, StorePermits
from wowquery.testing.kit.orders import orders

CALM = [(1, 0)] * 20


def bound_after(writes, apart=0.02, floor=1):
    """Each write is its milliseconds, and the scans beside it."""
    clock = Clock()
    bound = ScanBound(floor, 8, clock)
    for milliseconds, running in writes:
        clock.now += apart
        bound.record_write(milliseconds / 1000, running)
    return bound, clock


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        pytest.param([], 8, id="nothing is written"),
        pytest.param(CALM + [(2.9, 8)] * 500, 8, id="writes are healthy"),
        pytest.param(CALM + [(3.1, 8)] * 3, 1, id="writes are 2 ms slower"),
        pytest.param([(10, 0)] * 20 + [(19, 8)] * 3, 8, id="a slow disk takes under twice as long"),
        pytest.param([(10, 0)] * 20 + [(21, 8)] * 3, 1, id="a slow disk takes over twice as long"),
        pytest.param(CALM + [(900, 8), (900, 8), (1, 8)] * 50, 8, id="slow writes are not in a row"),
        pytest.param(CALM + [(900, 1)] * 5, 8, id="too few scans run to be the cause"),
        pytest.param(CALM + [(5, 8)] * 500, 1, id="a flood does not become usual"),
        pytest.param(CALM * 5 + [(30, 1)] * 33 + [(30, 8)] * 3, 8, id="a slower store becomes usual"),
        pytest.param([(5, 8)] * 3, 1, id="the first writes come in a flood"),
    ],
)
def test_the_bound_drops_only_when_writes_are_slow_beside_scans(writes, expected):
    assert bound_after(writes)[0].current() == expected


def test_writes_that_one_stall_slowed_do_not_drop_the_bound():
    assert bound_after(CALM + [(80, 8)] * 20, apart=0.001)[0].current() == 8


@pytest.mark.parametrize(("floor", "expected"), [(1, [1, 2, 4, 8, 8]), (3, [3, 6, 8, 8, 8])])
def test_the_bound_doubles_every_half_second(floor, expected):
    bound, clock = bound_after(CALM + [(9, 8)] * 3, floor=floor)
    dropped, after = clock.now, []
    for seconds in 0.49, 0.51, 1.01, 1.51, 1e9:
        clock.now = dropped + seconds
        after.append(bound.current())
    assert after == expected


@pytest.mark.parametrize(
    ("writes", "runs", "is_scan"),
    [
        pytest.param([], [0.6] * 5, True, id="five long runs"),
        pytest.param([], [900] * 4, False, id="four"),
        pytest.param([1], [900] * 50 + [1.4] + [900] * 31, False, id="a quick run outweighs many"),
        pytest.param([1], [1.4] + [1.6] * 32, True, id="but not all"),
        pytest.param([1] + [5] * 16, [5.4, 5.4, 9] * 50, False, id="a busy loop slows writes as much"),
        pytest.param([1] + [5] * 16, [5.4, 9, 9] * 50 + [5.4] * 9, True, id="a flood slows writes less"),
        pytest.param([1] + [5] * 256, [900] * 50 + [5.4], False, id="the fastest write is forgotten"),
    ],
)
def test_a_scan_keeps_taking_longer_than_writes(writes, runs, is_scan):
    detector = ScanDetector()
    for milliseconds in writes:
        detector.record_write(milliseconds / 1000)
    for milliseconds in runs:
        detector.record_run(1, milliseconds / 1000)
    assert (detector.is_scan(1), detector.is_scan(2)) == (is_scan, False)


def test_the_statement_that_ran_longest_ago_is_forgotten_first(monkeypatch):
    monkeypatch.setattr(scans, "STATEMENTS_KEPT", 2)
    detector = ScanDetector()
    for key in [1] * 5 + [2] * 5 + [1, 3]:
        detector.record_run(key, 1)
    assert (detector.is_scan(1), detector.is_scan(2)) == (True, False)


async def knowing_a_scan(clock, **limits):
    """Permits that have seen healthy writes, and long runs of the statement `scan`."""
    permits = permits_of(4, ceiling=4, clock=clock, **limits)
    write(permits, clock, 1)
    async with permits.take():
        for _ in range(5):
            async with permits.take(statement="scan"):
                clock.now += 0.01
    return permits


def write(permits, clock, milliseconds):
    for _ in range(3):
        clock.now += 0.02
        permits.record_append(milliseconds / 1000, False)


async def flooded(clock, count, **limits):
    """So many scans, of which the first four have slowed writes and ended."""
    queries = Queries(await knowing_a_scan(clock, **limits))
    async with queries.permits.take():
        queries.start(count, always_wait=True, statement="scan")
        await settle()
    await settle()
    assert queries.inside == {0, 1, 2, 3}
    write(queries.permits, clock, 9)
    for finish in queries.finishes[:4]:
        finish.set()
    await settle()
    return queries


async def test_quick_reads_pass_the_scans_that_are_held_back():
    queries = await flooded(Clock(), 10, max_wait=0)
    assert (queries.inside, queries.permits.queued) == ({4}, 5)
    queries.start(3, statement="indexed")
    queries.start(statement="scan")
    await settle()
    assert queries.inside == {4, 10, 11, 12}
    assert "1 scans are running, its bound is 1" in str(queries.tasks[13].exception())
    assert await queries.finish_all() == [None] * 13 + [Busy]


async def test_scans_are_let_in_again_once_writes_are_healthy():
    clock = Clock()
    queries = await flooded(clock, 10)
    clock.now += 1
    write(queries.permits, clock, 1)
    await settle()
    assert queries.inside == {4, 5, 6, 7}
    await queries.finish_all()


async def test_a_scan_waits_no_longer_than_max_wait_in_both_queues_together():
    clock = Clock()
    queries = await flooded(clock, 5)
    queries.start(4, statement="indexed")
    queries.start(statement="scan")
    await settle()
    clock.now += 3600
    queries.finishes[4].set()
    with pytest.raises(Busy, match="no turn came"):
        await asyncio.wait_for(queries.tasks[9], 5)
    assert queries.permits.scans.running == 0
    await queries.finish_all()


ACTIONS = ["scan", "scan", "indexed", "finish", "cancel", "step", "slow", "tick"]


@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 20)), min_size=15, max_size=40))
def test_no_order_of_events_loses_a_scans_permit(actions):
    asyncio.run(play(actions))


async def play(actions):
    clock = Clock()
    queries = await flooded(clock, 6, max_queued=2)
    for action, number in actions:
        match action:
            case "scan" | "indexed":
                queries.start(statement=action)
            case "finish" | "cancel" | "step":
                await queries.act(action, number)
            case "slow":
                write(queries.permits, clock, 9)
            case "tick":
                clock.now += 0.5
        assert len(queries.inside) <= queries.permits.running <= 4
    assert set(await queries.finish_all()) <= {None, Busy, asyncio.CancelledError}
    assert queries.permits.scans.running == 0


async def test_reads_are_told_apart_by_their_shape_and_tenant_but_not_their_operands(monkeypatch):
    seen, take = [], StorePermits.take

    def noting(self, always_wait=False, statement=None):
        seen.append(statement)
        return take(self, always_wait, statement)

    monkeypatch.setattr(StorePermits, "take", noting)
    async with plane_for([orders]) as plane:
        for tenant, total in ("acme", 1), ("acme", 2), ("globex", 1):
            reader = plane.api.of(Caller(tenant=tenant)).snapshots(orders)
            await reader.list(F.state.total > total)
            await reader.count(F.state.total > total)
            await reader.paged(F.state.total < total)
    assert None not in seen
    assert seen[:3] == seen[3:6]
    assert len(set(seen)) == 6
