"""A server that stops short, one that goes silent, and one that dies."""

import asyncio
from functools import partial
from itertools import count

import pytest

from tests.plugins.elasticsearch.copies import Copy, orders, strong
from tests.plugins.sql.shop import Order, eventually, save, save_all, snapshots
from wowquery import F, NotCaughtUp, QueryTimeout, StorageUnavailable
from wowquery.testing.kit.stored import (
    LIVE,
    LIVE_EVENTS,
    advance,
    commit,
    generation,
    stored_records,
    tombstone,
)

SLOW = F.any(*(F.state.title.contains(f"{'a' * 20}{n}") for n in range(100)))


async def test_a_query_that_the_server_times_out_is_an_error(copy):
    async with copy.plane(query={"budgets": {"in-process": {"timeout": "0s"}}}) as plane:
        await save_all(plane, {f"{n}": Order(title=f"{n}{'a' * 7000}") for n in range(200)})
        reader = strong(plane)
        assert await reader.count() == 200
        with copy.cluster_setting("search.default_search_timeout", "1ms"):
            for ask in (
                reader.list,
                reader.count,
                reader.paged,
                partial(reader.aggregate, metrics=[F.count()]),
            ):
                with pytest.raises(QueryTimeout):
                    await ask(SLOW)


async def test_an_answer_from_only_some_shards_is_an_error(copy):
    async with copy.views() as writing, copy.views() as reading:
        await advance(await writing.view(LIVE), commit(1, "a"))
        view = await reading.view(LIVE)
        alias = min(copy.ask("GET", f"/{copy.index}/_alias")[copy.index]["aliases"])
        nowhere = {"settings": {"index.routing.allocation.require._name": "none"}, "aliases": {alias: {}}}
        copy.ask("PUT", f"/{copy.prefix}lost?wait_for_active_shards=0", nowhere)
        assert copy.ask("GET", f"/{alias}/_search")["hits"]["hits"]
        with pytest.raises(StorageUnavailable, match="status 503"):
            await stored_records(view)


async def test_every_call_to_a_silent_server_ends_and_the_next_one_works(copy, proxy):
    async with copy.views() as patient:
        for each in LIVE, LIVE_EVENTS:
            await patient.view(each)
    async with copy.views(url=proxy.url, write_timeout=2, **{"pool-size": 2}) as views:
        view = await views.view(LIVE)
        before = await view.checkpoint()
        with proxy.holding("/"):
            calls = [
                view.checkpoint(),
                view.load([("t", "a")]),
                advance(view, commit(1, "a"), before=before),
                view.lease("a", 1),
                views.generations(LIVE.model),
                views.checkpoints([LIVE]),
                views.touch([LIVE]),
                views.promote(generation("staged"), LIVE),
                views.drop(LIVE.model, "staged"),
                views.erase(LIVE.model, LIVE.id, [tombstone(2, "a")]),
                views.scrub(LIVE.model, 2),
            ]
            ended = await asyncio.gather(*calls, return_exceptions=True)
        assert {type(each) for each in ended} == {StorageUnavailable}
        assert await view.checkpoint() == before


async def test_a_write_that_is_always_refused_ends_at_the_write_timeout(copy):
    async with copy.views() as patient:
        await patient.view(LIVE)
    async with copy.views(write_timeout=1) as views:
        view = await views.view(LIVE)
        copy.ask("DELETE", f"/{copy.index}/_alias/{copy.index}.own")
        with pytest.raises(StorageUnavailable, match="did not answer in time"):
            await view.lease("a", 1)


async def test_a_server_killed_under_load_loses_nothing_and_the_copy_recovers(search_server, sqlite_url):
    numbers, appended, seen, faults = count(), [], [], []

    async def load(plane):
        while True:
            await save(plane, id := f"{next(numbers)}")
            appended.append(id)
            try:
                # A strong read that was already waiting for the follower would wait out the outage.
                async with asyncio.timeout(2):
                    assert await strong(plane).first(F.id(id))
                seen.append(id)
            except TimeoutError:
                continue
            except (StorageUnavailable, NotCaughtUp) as error:
                faults.append(error)
                await asyncio.sleep(0.2)

    async def some_more():
        wanted = len(seen) + 30
        await eventually(lambda: len(seen) >= wanted)

    with Copy(search_server.url, sqlite_url) as copy:
        # The kit's indexes would make the restart slow.
        for left in copy.ask("GET", "/_alias"):
            copy.ask("DELETE", f"/{left}")
        async with copy.plane(store={"shards": 2}) as one, copy.plane(store={"shards": 2}) as other:
            index = copy.index
            async with asyncio.TaskGroup() as group:
                loads = [group.create_task(load(plane)) for plane in (one, other) * 2]
                await some_more()
                await asyncio.to_thread(search_server.kill)
                try:
                    await eventually(lambda: faults)
                finally:
                    await asyncio.to_thread(search_server.start)
                await some_more()
                for each in loads:
                    each.cancel()
            await save(one, "last")
            log = sorted([each.id async for each, _ in one.commits(orders)])
            assert set(log) >= set(appended) > set(seen)
            events = one.api.trusted().strong().events(orders)
            assert await strong(one).count() == await events.count() == len(log)
            assert [row.aggregate_id async for row in snapshots(other).stream()] == log
            assert copy.index == index
