"""Holds a mixed load on a store, and prints what the process holds each minute, to show that nothing grows.

python -m benchmarks.soak URL [--copy URL] [--minutes 5]
"""

import asyncio
import gc
import sys
import threading
from argparse import ArgumentParser, Namespace
from collections import Counter
from contextlib import aclosing
from random import Random
from typing import Any

import psutil

from benchmarks.reads import plane_on
from benchmarks.workloads.orders import Moved, orders, placed
from wowquery import Caller, F, QueryPlane, WowError

_CALLERS = 6
_AGGREGATES = 500
_PAUSE = 0.02


async def _one_call(plane: QueryPlane, chance: Random) -> None:
    id = chance.randrange(_AGGREGATES)
    reader = plane.api.of(Caller(tenant="soak"))
    snapshots, expensive = reader.snapshots(orders), F.state.total >= chance.randrange(500)
    match chance.randrange(10):
        case 0 | 1:
            await plane.append(orders, id, [placed(chance), Moved("PAID")], tenant="soak")
        case 2:
            await reader.strong().snapshots(orders).get(id)
        case 3:
            await snapshots.paged(expensive, sort=[F.state.total.desc()])
        case 4:
            await snapshots.count(expensive)
        case 5:
            await snapshots.aggregate(
                expensive, group_by=[F.state.status.terms("status")], metrics=[F.count("n")]
            )
        case 6:
            await snapshots.history(id, limit=5)
        case 7:
            await anext(snapshots.stream(expensive), None)
        case 8:
            answers: Any = snapshots.watch({"kind": "count", "filter": expensive})
            async with aclosing(answers):
                await anext(answers)
        case _:
            async with asyncio.timeout(chance.random() / 500):
                await snapshots.list(F.state.customer.contains(str(id)), limit=100)


async def _keep_calling(plane: QueryPlane, chance: Random, outcomes: Counter[str], end: float) -> None:
    while asyncio.get_running_loop().time() < end:
        try:
            await _one_call(plane, chance)
            outcomes["answered"] += 1
        except (WowError, TimeoutError) as error:
            outcomes[type(error).__name__] += 1
        await asyncio.sleep(_PAUSE)


def _resources(plane: QueryPlane) -> str:
    gc.collect()
    process, permits = psutil.Process(), plane.container.permits().values()
    return (
        f"{process.memory_info().rss / 1e6:.0f} MB, {sys.getallocatedblocks():,} blocks of Python memory, "
        f"{process.num_fds()} files and sockets, {threading.active_count()} threads, "
        f"{len(asyncio.all_tasks())} tasks, "
        f"{sum(each.running + each.queued for each in permits)} permits"
    )


async def soak(options: Namespace) -> None:
    copy = {"url": options.copy} if options.copy else None
    async with plane_on(options.url, orders, cached=True, copy=copy) as plane:
        chances = [Random(seed) for seed in range(_CALLERS)]
        for minute in range(1, options.minutes + 1):
            outcomes, end = Counter[str](), asyncio.get_running_loop().time() + 60
            await asyncio.gather(*(_keep_calling(plane, chance, outcomes, end) for chance in chances))
            await asyncio.sleep(1)
            print(f"minute {minute}: {_resources(plane)}; {dict(outcomes)}", flush=True)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("url", help="of an empty store")
    parser.add_argument("--copy", metavar="URL", help="a store that answers the snapshot queries")
    parser.add_argument("--minutes", type=int, default=5)
    asyncio.run(soak(parser.parse_args()))
