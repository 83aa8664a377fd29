"""Reads share one timer, and each still ends at its own deadline."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest
from msgspec import structs

from tests.gateway.shop import shop
from wowquery import QueryTimeout


@pytest.fixture
async def within():
    async with shop() as plane:
        gateway = plane.gateway
        target, access = gateway.target("shop.order", "snapshot"), gateway.trusted_access()

        def run(seconds, work):
            budget = replace(access.budget, timeout=timedelta(seconds=seconds))
            return gateway.with_timeout(target, structs.replace(access, budget=budget), work)

        yield run


async def test_each_read_ends_at_its_own_deadline_in_whatever_order_they_began(within):
    never, released = asyncio.Event(), asyncio.Event()
    patient = asyncio.ensure_future(within(100, released.wait))
    await asyncio.sleep(0)
    hasty = [within(seconds, never.wait) for seconds in (0.03, 0.01, 0.02)]
    assert [type(each) for each in await asyncio.gather(*hasty, return_exceptions=True)] == [QueryTimeout] * 3
    released.set()
    assert await patient


async def test_a_read_that_has_ended_leaves_its_task_alone(within):
    await within(0.005, lambda: asyncio.sleep(0))
    with pytest.raises(QueryTimeout):
        await within(0.02, asyncio.Event().wait)
    await asyncio.sleep(0.02)
    assert asyncio.current_task().cancelling() == 0


async def test_a_cancellation_from_outside_is_not_taken_for_the_timeout(within):
    async def cancelled_again():
        try:
            await asyncio.Event().wait()
        finally:
            task.cancel()
            await asyncio.sleep(0)

    task = asyncio.ensure_future(within(0.005, cancelled_again))
    await asyncio.wait([task])
    assert task.cancelled()


async def test_an_outer_deadline_ends_an_inner_read_as_a_timeout_of_its_own(within):
    with pytest.raises(QueryTimeout, match=r"more than 0\.01s"):
        await within(0.01, lambda: within(100, asyncio.Event().wait))
    assert asyncio.current_task().cancelling() == 0
