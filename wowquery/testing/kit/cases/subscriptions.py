"""The kit's tests of subscriptions: their order, their checkpoints, and the aggregates that they park."""

import asyncio
from collections.abc import Callable
from typing import Any

import pytest

from wowquery import AggregateType, Commit, Committed, QueryPlane, SubscriptionStatus
from wowquery.testing.kit.harness import Harness, case, unique
from wowquery.testing.kit.orders import Added, Order, Placed, evolve

_FIRST, _SECOND = (
    AggregateType[Any](f"kit.{name}", state=Order, events=[Placed, Added], evolve=evolve)
    for name in ("subscribed_a", "subscribed_b")
)


async def _plane(harness: Harness) -> QueryPlane:
    if harness.log_url is not None:
        pytest.skip("the store holds only copies")
    return await harness.plane(_FIRST, _SECOND, query={"watch": {"poll-interval": "20ms"}})


async def _reaches(
    plane: QueryPlane, name: str, is_reached: Callable[[SubscriptionStatus], object]
) -> SubscriptionStatus:
    async with asyncio.timeout(30):
        while not is_reached(status := (await plane.subscriptions())[name]):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return status


class SubscriptionCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_two_processes_deliver_each_commit_once_and_in_the_order_of_the_store(
        self, harness: Harness
    ) -> None:
        planes, name = [await _plane(harness), await _plane(harness)], unique()
        delivered: list[tuple[str, object]] = []
        running: list[Committed] = []

        async def handle(commit: Committed) -> None:
            running.append(commit)
            await asyncio.sleep(0.001)
            delivered.append((commit.model, commit.id) if running == [commit] else ("overlap", commit.id))
            running.remove(commit)

        for plane in planes:
            plane.subscribe(name, [_FIRST, _SECOND], start="now")(handle)
        appended = [((_SECOND, _SECOND, _FIRST)[number % 3].name, str(number)) for number in range(12)]
        for number, (model, id) in enumerate(appended):
            await planes[number % 2].append(model, id, [Placed(1)], tenant=harness.tenant)
            if number == 7:
                earlier = (await _reaches(planes[0], name, lambda it: not it.lag)).positions
        await _reaches(planes[0], name, lambda it: not it.lag)
        assert delivered == appended

        await planes[1].rewind_subscription(name, earlier)
        await _reaches(planes[0], name, lambda it: not it.lag)
        assert delivered == appended + appended[8:]

    @case
    async def test_a_parked_aggregate_waits_for_a_retry_unless_it_is_erased(self, harness: Harness) -> None:
        plane, name, tenant = await _plane(harness), unique(), harness.tenant
        delivered: list[tuple[object, int]] = []
        failing = {"a", "b\0'é"}

        @plane.subscribe(name, [_FIRST], start="now", on_error="park", attempts=1)
        def handle(commit: Committed) -> None:
            if commit.id in failing:
                raise ValueError(commit.id)
            delivered.append((commit.id, commit.version))

        ids = [*sorted(failing), "c"]
        await plane.append_all(
            _FIRST, [Commit(id, [event], tenant=tenant) for event in (Placed(1), Added(1)) for id in ids]
        )
        status = await _reaches(plane, name, lambda it: not it.lag)
        assert [(it.id, it.version) for it in status.parked] == [(ids[0], 1), (ids[1], 1)]
        assert delivered == [("c", 1), ("c", 2)]

        await plane.erase(_FIRST, "a", tenant=tenant)
        assert [it.id for it in (await plane.subscriptions())[name].parked] == [ids[1]]
        failing.clear()
        await plane.append(_FIRST, "a", [Placed(2)], tenant=tenant)
        await _reaches(plane, name, lambda it: not it.lag)
        await plane.retry_subscription(name)
        await _reaches(plane, name, lambda it: not it.parked_total)
        assert delivered[2:] == [("a", 1), (ids[1], 1), (ids[1], 2)]
