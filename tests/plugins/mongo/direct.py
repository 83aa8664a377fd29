"""Opens a MongoDB store with no plane, so that tests can call its roles and freeze a write."""

import asyncio
from contextlib import asynccontextmanager

from wowquery.projections.generations import generations_of
from wowquery.settings import StoreProperties, Url
from wowquery.spi.store import Changes, Inline, StoreContext, Write
from wowquery.testing.kit.orders import orders
from wowquery.testing.kit.stored import commit, snapshot
from wowquery_mongo import MongoStore
from wowquery_mongo.settings import MongoOptions

MODEL = orders.name
SNAPSHOTS, EVENTS = generations_of(orders, beside_log=True)


@asynccontextmanager
async def store_on(url, driver="pymongo", **context):
    properties, options = StoreProperties(url=Url(url)), MongoOptions(driver=driver)
    store = MongoStore(StoreContext("main", properties, options=options, **context))
    try:
        await store.open()
        yield store
    finally:
        await store.close()


@asynccontextmanager
async def writer_on(url, driver="pymongo", **context):
    async with store_on(url, driver, **context) as store:
        yield Writer(store, await store.logs.log(MODEL), await store.views.view(SNAPSHOTS))


class Writer:
    def __init__(self, store, log, view):
        self.store, self.log, self.view = store, log, view

    async def write(self, id):
        """Stores a new aggregate, and gives its position."""
        first = commit(1, id)
        write = Write(self.log, 0, [first], "d", [Inline(self.view, Changes([snapshot(first)]))])
        [written] = await self.store.logs.write([write], "holder")
        return written.head.position

    async def ids(self):
        return [each.id for each in await self.log.read(0, 100)]


@asynccontextmanager
async def frozen_in(writer, id):
    """A write that holds its lock, and sends nothing more until the block is left. Then it must succeed."""
    transactions = writer.store.logs._registry.transactions
    run, locked, woken = transactions.run, asyncio.Event(), asyncio.Event()

    def run_frozen(models, only_if, body):
        async def frozen(transaction):
            locked.set()
            await woken.wait()
            return await body(transaction)

        transactions.run = run
        return run(models, only_if, frozen)

    transactions.run = run_frozen
    async with asyncio.TaskGroup() as group:
        group.create_task(writer.write(id))
        await locked.wait()
        yield
        woken.set()


async def assert_a_frozen_holder_is_ended(url, driver="pymongo"):
    async with writer_on(url, driver) as frozen, writer_on(url, driver, write_timeout=4) as other:
        async with frozen_in(frozen, "late"):
            assert await other.write("early") == 1
        assert await other.ids() == ["early", "late"]
