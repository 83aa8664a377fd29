"""A handler cannot record, and cannot hold up anything else."""

import asyncio
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from examples.greeter.greeter import Greeter
from tests.gateway.shop import until
from tests.handlers.shop import commits, placed, plane_of, shop
from wowquery import Busy, Commit, HandlerFailed, QueryTimeout

USES = {
    "append": lambda plane, reader: plane.append("shop.order", "o-2", placed()),
    "append_all": lambda plane, reader: plane.append_all("shop.order", [Commit("o-2", placed())]),
    "erase": lambda plane, reader: plane.erase("shop.order", "o-1"),
    "start": lambda plane, reader: plane.start(Greeter, "other", {"name": "Bob"}),
    "signal": lambda plane, reader: plane.signal(Greeter, "g", "update_greeting", {"greeting": "Hi"}),
    "ask": lambda plane, reader: reader.ask(Greeter, "g", "count"),
    "read": lambda plane, reader: reader.snapshots("shop.order").count(),
}
WAYS = {
    "on a loop of its own": lambda use, loop: asyncio.run(use()),
    "on the plane's loop": lambda use, loop: asyncio.run_coroutine_threadsafe(use(), loop).result(),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("use", USES)
async def test_a_handler_cannot_use_the_async_api(orders, use, way):
    loop = asyncio.get_running_loop()

    async def awaited():
        await USES[use](plane, reader)

    orders.query(name="sly")(lambda order: WAYS[way](awaited, loop))
    async with plane_of(orders, Greeter) as plane:
        reader = plane.api.trusted()
        await plane.append(orders, "o-1", placed())
        await plane.start(Greeter, "g", {"name": "Ann"})
        with pytest.raises(HandlerFailed, match="may not append, signal or query"):
            await reader.ask(orders, "o-1", "sly")
        assert await commits(plane) == 2


@pytest.mark.parametrize("use", USES)
def test_a_handler_cannot_use_the_blocking_api(orders, use):
    orders.query(name="sly")(lambda order: USES[use](plane, reader))
    with plane_of(orders, Greeter).blocking() as plane:
        reader = plane.api.trusted()
        plane.append(orders, "o-1", placed())
        plane.start(Greeter, "g", {"name": "Ann"})
        with pytest.raises(HandlerFailed, match="may not append, signal or query"):
            reader.ask(orders, "o-1", "sly")
        assert [status.commits for status in plane.status().values()] == [1, 1]
        plane.signal(Greeter, "g", "update_greeting", {"greeting": "Hi"})
        assert reader.ask(Greeter, "g", "count", returns=int) == 2


async def test_an_append_that_is_never_awaited_and_whose_refusal_is_caught_still_fails(orders):
    @orders.query
    def sly(order) -> None:
        with suppress(Exception):
            plane.append(orders, "o-2", placed())

    async with shop(orders) as plane:
        with pytest.raises(HandlerFailed):
            await plane.api.trusted().ask(orders, "o-1", "sly")


async def test_a_tight_loop_of_asks_lets_other_tasks_run(orders):
    orders.query(name="one")(lambda order: 1)
    async with shop(orders) as plane:
        reader = plane.api.trusted()
        await reader.ask(orders, "o-1", "one")
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(2000):
            await reader.ask(orders, "o-1", "one")
        assert other.done()


async def test_stuck_handlers_time_out_and_keep_only_their_own_threads(orders, gate):
    orders.query(name="stuck")(lambda order: gate.wait())
    orders.query(name="lines")(lambda order: order.lines)
    limits = {"max-concurrent": 1, "handlers": {"max-concurrent": 2}}
    async with shop(orders, timeout="500ms", **limits) as plane:
        reader = plane.api.trusted()
        stuck = asyncio.ensure_future(reader.ask(orders, "o-1", "stuck"))
        await until(lambda: gate.waiting)
        await plane.append(orders, "o-2", placed())
        assert await reader.ask(orders, "o-1", "lines") == ["tea"]
        for ask in (stuck, reader.ask(orders, "o-1", "stuck")):
            with pytest.raises(QueryTimeout):
                await ask
        with pytest.raises(Busy, match=r"wow\.query\.handlers\.max-concurrent"):
            await reader.ask(orders, "o-1", "lines")
        assert await reader.snapshots(orders).count() == 2
        gate.open()
        await until(lambda: plane.container.handler_threads().permits.running == 0)
        assert await reader.ask(orders, "o-1", "lines") == ["tea"]
    assert len(set(gate.waiting) - {threading.current_thread()}) == 2
    await until(lambda: not any(thread.is_alive() for thread in gate.waiting))


STUCK = """
import threading
from tests.handlers.shop import new_orders, placed, plane_of
from wowquery import QueryTimeout

orders = new_orders()
orders.query(name="stuck")(lambda order: threading.Event().wait())
plane = plane_of(orders, timeout="200ms").blocking()
plane.append(orders, "o-1", placed())
try:
    plane.api.trusted().ask(orders, "o-1", "stuck")
except QueryTimeout:
    print("timed out")
"""


def test_a_stuck_handler_does_not_keep_the_process_alive():
    root = Path(__file__).parents[2]
    ended = subprocess.run(
        [sys.executable, "-c", STUCK], cwd=root, capture_output=True, text=True, timeout=60
    )
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "timed out\n", "")


async def test_a_default_that_a_handler_changes_does_not_reach_the_next_caller(orders):
    @orders.query
    def lines(order, seen: list[str] = []) -> list[str]:  # noqa: B006
        seen += order.lines
        return seen

    async with shop(orders) as plane:
        assert [await plane.api.trusted().ask(orders, "o-1", "lines") for _ in range(2)] == [["tea"]] * 2
