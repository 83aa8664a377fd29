"""Appends to slow counters in the store whose URL is given. Each line of input names a tenant and ids."""

import asyncio
import sys
from collections.abc import Iterator

from benchmarks.reads import plane_on
from benchmarks.workloads.counters import Added, slow_counters
from wowquery import QueryPlane

_CALLERS = 16


async def _caller(plane: QueryPlane, tenant: str, waiting: Iterator[str]) -> None:
    for id in waiting:
        await plane.append(slow_counters, id, [Added(int(id))], tenant=tenant, expected_version=0)


async def main(url: str) -> None:
    async with plane_on(url, slow_counters) as plane:
        print("ready", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            tenant, *ids = line.split()
            waiting = iter(ids)
            await asyncio.gather(*(_caller(plane, tenant, waiting) for _ in range(_CALLERS)))
            print("ready", flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
