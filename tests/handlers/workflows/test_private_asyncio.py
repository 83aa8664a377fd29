"""Hiding the event loop from a workflow takes two functions that asyncio does not promise to keep."""

import asyncio


async def test_the_running_loop_can_be_replaced_and_put_back():
    loop, stand_in = asyncio._get_running_loop(), object()
    assert loop is asyncio.get_running_loop()
    asyncio._set_running_loop(stand_in)
    try:
        assert asyncio.get_running_loop() is stand_in
    finally:
        asyncio._set_running_loop(loop)


def test_asking_for_the_running_loop_gives_none_if_there_is_none():
    assert asyncio._get_running_loop() is None
