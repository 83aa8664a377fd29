import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.admission.clock import Clock
from wowquery.admission.adaptive import AdaptiveBound

WAITED = {"waited": True}
DEMAND = {"demand": True}
IDLE = {}


def took(milliseconds, count=5):
    return {"appends": [milliseconds] * count}


def live(bound, appends=(), waited=False, demand=False):
    for milliseconds in appends:
        bound.record_append(milliseconds / 1000, False)
    if waited:
        bound.record_append(0.001, True)
    if demand:
        bound.record_demand()


def bounds(periods, floor=1, start=8, ceiling=12):
    """The bound after each period."""
    clock = Clock()
    bound = AdaptiveBound(floor, start, ceiling, clock)
    after = []
    for period in periods:
        live(bound, **period)
        clock.now += 1
        after.append(bound.current())
    return after


def test_every_two_pressing_periods_halve_the_bound_down_to_the_floor():
    assert bounds([WAITED] * 6, floor=3) == [8, 4, 4, 3, 3, 3]


def test_pressing_periods_must_be_in_a_row():
    assert bounds([WAITED, IDLE, WAITED, IDLE]) == [8, 8, 8, 8]


def test_calm_moves_the_bound_to_the_start_and_demand_to_the_ceiling():
    periods = [WAITED] * 2 + [IDLE] * 3 + [DEMAND] * 3 + [IDLE] * 3
    assert bounds(periods, start=4, ceiling=6) == [4, 2, 3, 4, 4, 5, 6, 6, 5, 4, 4]


def test_demand_does_not_raise_the_bound_under_pressure():
    assert bounds([WAITED | DEMAND] * 2) == [8, 4]


@pytest.mark.parametrize(
    ("baseline", "then", "bound"),
    [
        (5, took(26), 4),
        (5, took(24), 8),
        (100, took(151), 4),
        (100, took(149), 8),
        (5, took(900, count=4), 8),
        (5, {"appends": [5] * 9 + [900]}, 8),
        (5, {"appends": [5] * 8 + [900] * 2}, 4),
    ],
)
def test_slow_appends_press_by_their_p90_against_the_baseline(baseline, then, bound):
    assert bounds([took(baseline)] * 3 + [then] * 2)[-1] == bound


def test_a_store_that_was_always_slow_is_not_under_pressure():
    assert bounds([took(500)] * 3) == [8, 8, 8]


def test_the_baseline_follows_a_lasting_change():
    after = bounds([took(5)] * 200 + [took(100)] * 40)
    assert (after[229], after[-1]) == (1, 8)


periods = st.fixed_dictionaries(
    {},
    optional={
        "appends": st.lists(st.sampled_from([1, 30, 400]), min_size=4, max_size=7),
        "waited": st.booleans(),
        "demand": st.booleans(),
    },
)
ranges = st.lists(st.integers(1, 20), min_size=3, max_size=3).map(sorted)


@given(st.lists(periods, max_size=30), ranges)
def test_the_bound_stays_in_range_and_moves_by_one_step(periods, limits):
    floor, start, ceiling = limits
    after = bounds(periods, *limits)
    for before, bound in zip([start, *after], after, strict=False):
        assert floor <= bound <= ceiling
        assert bound in (before - 1, before, before + 1, max(floor, before // 2))


@given(st.lists(periods | st.just(IDLE), min_size=1, max_size=30), ranges)
def test_the_bound_does_not_depend_on_how_often_it_is_read(periods, limits):
    clock = Clock()
    unread = AdaptiveBound(*limits, clock)
    for period in periods:
        clock.now += 0.75
        live(unread, **period)
        clock.now += 0.25
    assert unread.current() == bounds(periods, *limits)[-1]
