"""Erasure beside writers, rebuilds and other erasures that freeze or die.

A request that the proxy holds stands for a frozen process, and for a request that waits inside the server.
"""

import asyncio
from base64 import b64decode
from itertools import count

import pytest

from tests.plugins.elasticsearch.copies import orders, strong
from tests.plugins.sql.shop import ids, save, snapshots
from wowquery.testing.kit.stored import (
    LIVE,
    LIVE_EVENTS,
    advance,
    advance_redacted,
    changes,
    commit,
    generation,
    records_of,
    snapshot,
    stored_records,
    tombstone,
)

both_kinds = pytest.mark.parametrize("of", [LIVE, LIVE_EVENTS], ids=["snapshots", "events"])


def rows(view, *commits):
    return records_of(*changes(view, commits).rows)


async def found(copy, view):
    """Also the rows that no writer has made visible yet."""
    copy.ask("POST", f"/{copy.prefix}*/_refresh")
    return await stored_records(view)


async def is_held(task, arrived):
    """False if it ended first."""
    waiting = asyncio.create_task(arrived.wait())
    await asyncio.wait([task, waiting], return_when=asyncio.FIRST_COMPLETED)
    waiting.cancel()
    return not task.done()


async def kill(task):
    task.cancel()
    await asyncio.wait([task])


@both_kinds
@pytest.mark.parametrize("killed", [False, True], ids=["frozen", "killed"])
async def test_a_writer_that_stops_at_any_request_brings_back_nothing(copy, proxy, of, killed):
    async with copy.views(url=proxy.url) as slow, copy.views() as views:
        late, view, kept = await slow.view(of), await views.view(of), []
        # The server would forget the version of a deleted document at once.
        copy.ask("PUT", f"/{copy.index}/_settings", {"index.gc_deletes": "0s"})
        for step in count():
            at, seen, unseen = 10 * step, f"seen{step}", f"unseen{step}"
            assert await advance(view, commit(at + 1, seen))
            batch = commit(at + 2, seen, 2), commit(at + 3, unseen), commit(at + 4, f"kept{step}")
            kept += [batch[-1], commit(at + 7, seen)]
            with proxy.holding("/", after=step) as arrived:
                writing = asyncio.create_task(advance(late, *batch, before=await view.checkpoint()))
                if not await is_held(writing, arrived):
                    break
                if killed:
                    await kill(writing)
                await views.erase(of.model, of.id, [tombstone(at + 5, seen), tombstone(at + 6, unseen)])
                assert await advance(view, *kept[-2:])
            assert killed or not await writing
            assert await found(copy, view) == rows(view, *kept)
        assert step >= 5


async def test_an_event_record_that_another_process_passed_as_a_gap_stays_erased(copy, proxy):
    async with copy.views(url=proxy.url) as slow, copy.views() as views:
        late, view = await slow.view(LIVE_EVENTS), await views.view(LIVE_EVENTS)
        with proxy.holding("_bulk") as arrived:
            writing = asyncio.create_task(advance(late, commit(1, "gone")))
            await arrived.wait()
            assert await advance(view, kept := commit(2, "kept"))
            await views.erase(LIVE.model, LIVE_EVENTS.id, [tombstone(3, "gone")])
        assert not await writing
        assert await found(copy, view) == rows(view, kept)


@both_kinds
@pytest.mark.parametrize("killed", [False, True], ids=["frozen", "killed"])
async def test_an_erasure_that_stops_at_any_request_is_finished_and_spares_the_next_use(
    copy, proxy, of, killed
):
    async with copy.views(url=proxy.url) as slow, copy.views() as views:
        view, kept = await views.view(of), []
        for step in count():
            at, id = 10 * step, f"o{step}"
            assert await advance(view, commit(at + 1, id), commit(at + 2, id, 2))
            erasure = of.model, of.id, [tombstone(at + 3, id)]
            with proxy.holding("/", after=step) as arrived:
                erasing = asyncio.create_task(slow.erase(*erasure))
                if not await is_held(erasing, arrived):
                    break
                if killed:
                    await kill(erasing)
                await views.erase(*erasure)
                assert (await view.checkpoint()).erased == at + 3
                assert await stored_records(view) == rows(view, *kept)
                kept.append(commit(at + 4, id))
                assert await advance(view, kept[-1])
            if not killed:
                await erasing
            assert await found(copy, view) == rows(view, *kept)
        assert step >= 7


@both_kinds
async def test_a_slow_erasure_spares_the_rows_of_the_redaction_that_it_applies(copy, proxy, of):
    commits, erasure = [commit(1, "a"), commit(2, "a", 2)], (of.model, of.id, [tombstone(3, "a")])
    async with copy.views(url=proxy.url) as slow, copy.views() as views:
        view = await views.view(of)
        assert await advance(view, *commits)
        with proxy.holding("_bulk") as arrived:
            erasing = asyncio.create_task(slow.erase(*erasure))
            await arrived.wait()
            await views.erase(*erasure)
            assert await advance_redacted(view, 3, *commits)
        await erasing
        assert await found(copy, view) == rows(view, *commits)


async def test_a_promotion_that_freezes_at_any_request_brings_back_nothing(copy, proxy):
    staged, outcomes = generation("staged"), set()
    async with copy.views(url=proxy.url) as slow, copy.views() as views:
        live = await views.view(LIVE)
        for step in count():
            gone = commit(10 * step + 1, "gone")
            for view in live, await views.view(staged):
                assert await advance(view, gone)
            with proxy.holding("/", after=step) as arrived:
                promoting = asyncio.create_task(slow.promote(staged, LIVE))
                if not await is_held(promoting, arrived):
                    break
                await views.erase(LIVE.model, LIVE.id, [tombstone(gone.position + 1, "gone")])
            # It goes on before the erasure has come to the staged generation.
            outcomes.add(await promoting)
            assert await found(copy, live) == []
        assert outcomes == {False, True}


async def test_an_erasure_follows_a_promotion_that_comes_in_its_midst(copy, proxy):
    gone, kept = commit(1, "gone"), commit(2, "kept")
    async with copy.views(url=proxy.url) as slow, copy.views() as views:
        live, staged = await views.view(LIVE), await views.view(generation("staged"))
        for view in live, staged:
            assert await advance(view, gone, kept)
        with proxy.holding("_bulk") as arrived:
            erasing = asyncio.create_task(slow.erase(LIVE.model, LIVE.id, [tombstone(3, "gone")]))
            await arrived.wait()
            assert await views.promote(staged.generation, LIVE)
        await erasing
        assert ((await live.checkpoint()).erased, await stored_records(live)) == (
            3,
            records_of(snapshot(kept)),
        )


async def test_generations_are_listed_while_other_processes_make_them(copy):
    async with copy.views() as views, copy.views() as other:
        making = asyncio.gather(*(other.view(generation(f"g{n}")) for n in range(3)))
        while not making.done():
            await views.generations(LIVE.model)
        assert len(await views.generations(LIVE.model)) == len(await making)


async def test_a_scrub_deletes_the_index_that_a_dead_rebuild_left_and_no_other(copy, proxy):
    async with copy.views() as views, copy.views(url=proxy.url) as dying:
        assert await advance(await views.view(LIVE), commit(1, "a"))
        replaced, staged = copy.index, generation("staged")
        assert await advance(await views.view(staged), commit(1, "a"))
        copy.ask("PUT", f"/{replaced}-backup")
        with proxy.holding(".*?") as arrived:
            promoting = asyncio.create_task(dying.promote(staged, LIVE))
            await arrived.wait()
            await kill(promoting)
        before = copy.indexes()
        await views.scrub(LIVE.model, 2)
        assert set(before) - set(copy.indexes()) == {replaced}


async def test_an_erased_value_is_in_no_document(copy):
    secret = {"title": "secret", "note": "secret", "tags": ["secret"], "labels": {"secret": "secret"}}

    def mentions():
        found = {"query": {"query_string": {"query": "*secret*", "lenient": True}}}
        whole = {"docvalue_fields": ["record", "keys"]}
        hits = [copy.ask("POST", f"/{copy.prefix}*/_search", body)["hits"]["hits"] for body in (found, whole)]
        stored = [b64decode(f"{value}==") for hit in hits[1] for (value,) in hit.get("fields", {}).values()]
        return len(hits[0]), sum(b"secret" in value for value in stored)

    async with copy.plane() as plane:
        await save(plane, "gone", **secret)
        await save(plane, "gone", rank=1, **secret)
        await save(plane, "kept")
        assert await strong(plane).count() == 2
        assert await plane.api.trusted().strong().events(orders).count() == 3
        assert mentions() == (3, 6)
        await plane.erase(orders, "gone", tenant="acme")
        assert mentions() == (0, 0)
        assert ids(await snapshots(plane).list()) == ["kept"]
        for index in copy.ask("GET", f"/{copy.prefix}*/_stats/translog")["indices"].values():
            assert index["total"]["translog"]["operations"] <= 3
