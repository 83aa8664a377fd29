"""How rows reach an index, and how a rebuild replaces it."""

import asyncio
import time

import pytest
from msgspec.structs import replace

from tests.plugins.elasticsearch.copies import orders, strong
from tests.plugins.sql.shop import Order, ids, save, save_all, snapshots
from wowquery import F, NotCaughtUp, StorageFailed
from wowquery.testing.kit.stored import (
    LIVE,
    LIVE_EVENTS,
    advance,
    changes,
    commit,
    event_record,
    generation,
    records_of,
    snapshot,
    stored_records,
    tombstone,
)


async def test_one_refused_item_of_a_bulk_write_holds_the_checkpoint_back(copy):
    commits = [commit(n, f"o{n}") for n in (1, 2, 3)]
    async with copy.views() as views:
        view = await views.view(LIVE_EVENTS)
        refused, before = changes(view, commits), await view.checkpoint()
        refused.rows[1].keys["version"] = "secret"
        with pytest.raises(StorageFailed, match="status 400, mapper_parsing_exception") as raised:
            await view.advance(before, replace(before, position=3), refused)
        assert "secret" not in str(raised.value)
        assert await view.checkpoint() == before
        assert await advance(view, *commits)
        assert await stored_records(view) == records_of(*map(event_record, commits))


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


@pytest.mark.parametrize("cursors", [(None, None), ("[1]", "[2]")], ids=["live", "building"])
async def test_a_writer_that_was_overtaken_replaces_nothing_newer(copy, proxy, cursors):
    first, second = commit(1, "a"), commit(2, "a", 2)
    async with copy.views(url=proxy.url) as slow, copy.views() as quick:
        late, view = await slow.view(LIVE), await quick.view(LIVE)
        before = await view.checkpoint()
        short, far = (replace(before, position=2, cursor=cursor) for cursor in cursors)
        with proxy.holding("_bulk") as arrived:
            overtaken = asyncio.create_task(late.advance(before, short, changes(late, [first])))
            await arrived.wait()
            assert await view.advance(before, far, changes(view, [second]))
        assert not await overtaken
        copy.ask("POST", f"/{copy.index}/_refresh")
        assert await stored_records(view) == records_of(snapshot(second))


async def build(view, *commits):
    before = await view.checkpoint()
    assert await view.advance(
        before, replace(before, cursor=f"[{commits[-1].position}]"), changes(view, commits)
    )


async def test_a_build_refreshes_only_for_a_snapshot_that_it_needs_and_at_its_end(copy, proxy):
    a, b, c, d = (commit(n, id) for n, id in enumerate("abcd", 1))
    async with copy.views(url=proxy.url) as views:
        view = await views.view(LIVE)
        await build(view, a, b)
        assert await view.load([b.key]) == {b.key: snapshot(b).record}
        assert not any("_refresh" in target for target in proxy.targets)
        assert await view.load([a.key]) == {a.key: snapshot(a).record}
        await build(view, c)
        await views.erase(LIVE.model, LIVE.id, [tombstone(9, "c")])
        assert await view.load([c.key]) == {}
        await build(view, d)
        before = await view.checkpoint()
        assert await view.advance(before, replace(before, cursor=None), changes(view, []))
        assert await stored_records(view) == records_of(*map(snapshot, (a, b, d)))


async def test_an_erasure_finds_the_event_records_that_a_build_has_not_refreshed(copy):
    async with copy.views() as views:
        view = await views.view(LIVE_EVENTS)
        await build(view, commit(1, "a"), kept := commit(2, "b"))
        await views.erase(LIVE_EVENTS.model, LIVE_EVENTS.id, [tombstone(3, "a")])
        assert await stored_records(view) == records_of(event_record(kept))


async def test_a_build_that_is_taken_over_loads_what_the_first_builder_has_not_refreshed(copy):
    first, second = commit(1, "a"), commit(2, "a", 2)
    async with copy.views() as mine, copy.views() as theirs:
        view, other = await mine.view(LIVE), await theirs.view(LIVE)
        await build(view, first)
        assert await other.load([first.key]) == {first.key: snapshot(first).record}
        await build(other, second)
        assert await view.load([first.key]) == {first.key: snapshot(second).record}


async def test_a_poll_is_one_request_and_a_touch_two(copy, proxy):
    generations = [LIVE, LIVE_EVENTS, generation("other")]
    async with copy.views(url=proxy.url) as views:
        for each in generations:
            await views.view(each)
        for call, requests in (views.checkpoints, 1), (views.touch, 2):
            proxy.targets.clear()
            await call(generations)
            assert len(proxy.targets) == requests


async def test_a_process_whose_clock_is_wrong_takes_no_lease_and_sees_nothing_idle(copy, monkeypatch):
    async with copy.views() as views:
        view = await views.view(LIVE)
        assert await view.lease("a", 600)
        await views.touch([LIVE])
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
        assert not await view.lease("b", 600)
        assert (await views.generations(LIVE.model))[0].idle < 600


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
    # The search that only asks the time reads no rows.
    searches = [target for target in proxy.targets if "_search" in target and "request_cache" not in target]
    assert {"preference=_primary" in target for target in searches} == {True}


async def test_a_rebuild_moves_the_alias_beneath_reads_that_never_notice(copy, proxy, monkeypatch):
    monkeypatch.setattr("wowquery_elasticsearch.server.PAGE_SIZE", 10)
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


@pytest.mark.parametrize("dropped", [False, True])
async def test_the_next_write_finishes_the_promotion_of_a_rebuild_that_froze(copy, proxy, dropped):
    old, new, later = commit(1, "old"), commit(1, "new"), commit(2, "later")
    async with copy.views() as views, copy.views(url=proxy.url) as frozen:
        live, staged = await views.view(LIVE), await views.view(generation("staged"))
        assert await advance(live, old)
        assert await advance(staged, new)
        with proxy.holding("/_aliases") as arrived:
            promoting = asyncio.create_task(frozen.promote(staged.generation, LIVE))
            await arrived.wait()
            if dropped:
                await views.drop(LIVE.model, "staged")
            assert await advance(live, later) or await advance(live, later)
        assert await promoting == (not dropped)
        assert await stored_records(live) == records_of(snapshot(old if dropped else new), snapshot(later))
        assert len(copy.indexes()) == 1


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
