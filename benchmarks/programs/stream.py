"""Streams every order in the store at a URL, and prints how many were seen once, twice and so on."""

import asyncio
import sys
from collections import Counter

from benchmarks.reads import plane_on
from benchmarks.workloads.orders import number_of, orders


async def main(url: str, size: int) -> None:
    times_met = bytearray(size)
    async with plane_on(url, orders) as plane:
        async for row in plane.api.trusted().snapshots(orders).stream():
            times_met[number_of(row.aggregate_id)] += 1
    print(dict(Counter(times_met)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
