"""Streams every order of the store whose URL is given, and prints how often it met how many."""

import asyncio
import sys
from collections import Counter

from benchmarks.product import plane_on
from benchmarks.workloads.orders import number_of, orders


async def main(url: str, size: int) -> None:
    times_met = bytearray(size)
    async with plane_on(url, orders) as plane:
        async for row in plane.api.trusted().snapshots(orders).stream():
            times_met[number_of(row.aggregate_id)] += 1
    print(dict(Counter(times_met)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
