import asyncio
import secrets
import threading

import pytest
from temporalio.client import Client
from temporalio.worker import Worker

from tests.cli.conftest import no_log_handler_outlives_its_command, run  # noqa: F401
from tests.plugins.temporal import shop
from tests.plugins.temporal.runs import QUEUE, Shop
from tests.servers.temporal import TemporalServer

pytest.register_assert_rewrite(
    *(f"tests.plugins.temporal.{it}" for it in ("asking", "listing", "transports"))
)


@pytest.fixture(scope="session")
def temporal_server(real_server):
    with TemporalServer() as server:
        yield server


@pytest.fixture(scope="session")
def client(temporal_server):
    """A client of the server, on whose queue `QUEUE` a worker runs in the SDK's sandbox."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    async def start():
        client = await Client.connect(temporal_server.address)
        classes = [shop.Order, shop.Callback]
        # Outside its debug mode, a worker takes a pause of two seconds on a busy machine for a deadlock.
        return client, await Worker(
            client, task_queue=QUEUE, workflows=classes, activities=[shop.price], debug_mode=True
        ).__aenter__()

    try:
        client, worker = asyncio.run_coroutine_threadsafe(start(), loop).result()
        yield client
        asyncio.run_coroutine_threadsafe(worker.shutdown(), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@pytest.fixture
async def acme(client):
    """An open plane with a model of `Order`, and a tenant that no other test has."""
    async with Shop(client, secrets.token_hex(4)) as opened:
        yield opened
