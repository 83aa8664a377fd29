"""Runs followers, one after another, each in a process that is killed after a random time.

They are forked from here, since importing takes longer than a follower lives.
"""

import asyncio
import os
import random
import signal
import sys
import time

import wowquery_sql.postgresql
import wowquery_sql.sqlite  # noqa: F401
from tests.plugins.eventsourcing.shop import Order, OrderState, Shop
from wowquery import QueryPlane, load_settings
from wowquery.sources import importer
from wowquery_eventsourcing import follow


def orders_of(shop):
    return follow(shop, Order, name="shop.order", state=OrderState, tenant=lambda order: order.shop)


async def run(settings, began):
    async with QueryPlane([model := orders_of(Shop())], settings=settings) as plane:
        first = (await plane.status())[model.name]
        while first.source.lag and (await plane.status())[model.name].position == first.position:
            await asyncio.sleep(0.005)
        os.write(began, b"%d" % first.source.lag)
        await asyncio.Event().wait()


if __name__ == "__main__":
    importer.BATCH_SIZE = 4
    chance, settings = random.Random(sys.argv[1]), load_settings()
    for _ in range(int(sys.argv[2])):
        listen, began = os.pipe()
        if (child := os.fork()) == 0:
            asyncio.run(run(settings, began))
        os.close(began)
        try:
            print(int(os.read(listen, 99)))
            time.sleep(chance.uniform(0, 0.03))
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
