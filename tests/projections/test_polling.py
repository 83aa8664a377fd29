import asyncio

from wowquery import StorageUnavailable
from wowquery.projections.polling import Poll


async def test_a_poll_stops_even_if_its_work_fails_while_it_is_cancelled():
    working = asyncio.Event()

    async def work():
        try:
            working.set()
            await asyncio.Future()
        finally:
            raise StorageUnavailable("lost during the rollback")

    poll = Poll("test", work, 0)
    poll.start()
    await working.wait()
    await asyncio.wait_for(poll.stop(), 10)
    assert isinstance(poll.failure, StorageUnavailable)
