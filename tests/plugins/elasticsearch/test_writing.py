"""How rows reach an index, and leave it."""

import asyncio
from base64 import b64decode

import pytest

from tests.plugins.elasticsearch.inside import orders, strong
from tests.plugins.sql.shop import Order, ids, save, save_all, snapshots
from wowquery import F, NotCaughtUp, StorageFailed
from wowquery.testing.kit.rows import (
    LIVE,
    TENANT,
    changes,
    commit,
    event_record,
    generation,
    held,
    records,
    snapshot,
    tombstone,
)
from wowquery_elasticsearch.reading import scrolling


async def test_one_refused_item_of_a_bulk_write_holds_the_checkpoint_back(copy):
    first, second, third = (commit(n, f"o{n}") for n in (1, 2, 3))
    async with copy.views() as views:
        view = await views.view(LIVE)
        refused = changes(first, second, third)
        refused.events[1].keys["version"] = "secret"
        with pytest.raises(StorageFailed, match="status 400, mapper_parsing_exception") as raised:
            await view.advance(0, refused)
        assert "secret" not in str(raised.value)
        assert (await view.checkpoint()).position == 0
        assert await view.advance(0, changes(first, second, third))
        assert await held(view.events) == records(*map(event_record, (first, second, third)))


async def test_a_copy_goes_on_by_itself_once_its_index_takes_writes_again(copy):
    async with copy.plane(query={"state": {"min-version-wait": "300ms"}}) as hasty:
        await save(hasty, "a")
        async with copy.plane() as plane:
            assert await strong(plane).count() == 1
            copy.ask("PUT", f"/{copy.index}/_settings", {"index.blocks.write": True})
            await save(plane, "b")
            with pytest.raises(NotCaughtUp):
                await strong(hasty).count()
            copy.ask("PUT", f"/{copy.index}/_settings", {"index.blocks.write": False})
            assert ids(await strong(plane).list()) == ["a", "b"]


@pytest.mark.parametrize("erased", [False, True])
async def test_a_writer_that_was_overtaken_brings_back_nothing(copy, proxy, erased):
    first, second = commit(1, "a"), commit(2, "a", 2)
    async with copy.views(url=proxy.url) as slow, copy.views() as quick:
        late, view = await slow.view(LIVE), await quick.view(LIVE)
        # The server would forget the version of a deleted document at once.
        copy.ask("PUT", f"/{copy.index}/_settings", {"index.gc_deletes": "0s"})
        with proxy.holding("_bulk") as arrived:
            overtaken = asyncio.create_task(late.advance(0, changes(first)))
            await arrived.wait()
            assert await view.advance(0, changes(tombstone(3, "a")) if erased else changes(first, second))
        assert not await overtaken
        assert await held(view.snapshots) == ([] if erased else records(snapshot(second)))
        assert len(await held(view.events)) == (0 if erased else 2)


async def test_strong_reads_and_cached_counts_wait_for_the_refresh(copy, proxy):
    async with copy.plane(store={"url": proxy.url}) as plane:
        await save(plane, "a")
        assert await strong(plane).count() == await snapshots(plane).count() == 1
        with proxy.holding("_refresh") as arrived:
            await save(plane, "b")
            waiting = asyncio.create_task(strong(plane).count())
            await arrived.wait()
            assert await snapshots(plane).count() == await snapshots(plane).count(F.state.weight < 1) == 1
            assert not waiting.done()
        assert await waiting == 2
        assert await snapshots(plane).count() == await snapshots(plane).count(F.state.weight < 1) == 2
        searches = sum("_search" in target for target in proxy.targets)
        assert await snapshots(plane).count() == 2
        assert sum("_search" in target for target in proxy.targets) == searches


async def test_only_primaries_answer_where_replicas_lag_behind_a_refresh(copy, proxy):
    template = f"/_index_template/{copy.prefix}"
    settings = {"settings": {"index.replication.type": "SEGMENT"}}
    copy.ask("PUT", template, {"index_patterns": [f"{copy.prefix}*"], "template": settings})
    async with copy.plane(store={"url": proxy.url}) as plane:
        copy.ask("DELETE", template)
        await save(plane, "a")
        proxy.targets.clear()
        assert ids(await strong(plane).list()) == ["a"]
    assert {"preference=_primary" in target for target in proxy.targets if "_search" in target} == {True}


async def test_a_rebuild_swaps_the_alias_beneath_reads_that_never_notice(copy, proxy, monkeypatch):
    monkeypatch.setattr(scrolling, "PAGE", 10)
    states = {f"{n}": Order(tags=["x"]) for n in range(25)}
    async with copy.plane() as plane, copy.plane(store={"url": proxy.url}) as other:
        await save_all(plane, states)
        assert await strong(plane).count() == await strong(other).count() == len(states)
        before, rebuilt = copy.index, asyncio.Event()

        async def read_on():
            while not rebuilt.is_set():
                assert (await snapshots(plane).paged(size=1)).total == len(states)

        with proxy.holding("/_search/scroll") as arrived:
            by_tag = {"group_by": [F.state.tags.terms("tag")], "metrics": [F.count()]}
            scanning = asyncio.create_task(snapshots(other).aggregate(**by_tag))
            await arrived.wait()
            async with asyncio.TaskGroup() as readers:
                readers.create_task(read_on())
                await plane.rebuild(orders)
                rebuilt.set()
        assert await scanning == [{"tag": "x", "count": len(states)}]
        assert copy.index != before


async def test_an_erasure_deletes_the_index_that_a_dead_rebuild_left_and_no_other(copy, proxy):
    staged = generation("staged")
    async with copy.views() as views, copy.views(url=proxy.url) as dying:
        assert await (await views.view(LIVE)).advance(0, changes(commit(1, "a")))
        replaced = copy.index
        await views.view(staged)
        copy.ask("PUT", f"/{replaced}-backup")
        with proxy.holding(".*/_alias") as arrived:
            promoting = asyncio.create_task(dying.promote(staged, LIVE))
            await arrived.wait()
            promoting.cancel()
            await asyncio.wait([promoting])
        before = copy.indexes()
        await views.erase(LIVE.model, (TENANT, "a"))
        assert set(before) - set(copy.indexes()) == {replaced}


async def test_an_erased_value_is_in_no_document(copy):
    secret = {"title": "secret", "note": "secret", "tags": ["secret"], "labels": {"secret": "secret"}}

    def mentions():
        found = {"query": {"query_string": {"query": "*secret*", "lenient": True}}}
        whole = {"docvalue_fields": ["record", "keys"]}
        hits = [copy.ask("POST", f"/{copy.index}/_search", body)["hits"]["hits"] for body in (found, whole)]
        stored = [b64decode(f"{value}==") for hit in hits[1] for (value,) in hit.get("fields", {}).values()]
        return len(hits[0]), sum(b"secret" in value for value in stored)

    async with copy.plane() as plane:
        await save(plane, "gone", **secret)
        await save(plane, "gone", rank=1, **secret)
        await save(plane, "kept")
        assert await strong(plane).count() == 2
        assert mentions() == (3, 6)
        await plane.erase(orders, "gone", tenant="acme")
        assert mentions() == (0, 0)
        assert ids(await snapshots(plane).list()) == ["kept"]


async def test_an_index_that_was_deleted_is_built_again(copy):
    async with copy.plane() as plane:
        await save(plane, "a")
        assert await strong(plane).count() == 1
        copy.ask("DELETE", f"/{copy.index}")
        await save(plane, "b")
        async with asyncio.timeout(60):
            while await asyncio.gather(strong(plane).count(), return_exceptions=True) != [2]:
                await asyncio.sleep(0.05)
        assert ids(await snapshots(plane).list()) == ["a", "b"]
