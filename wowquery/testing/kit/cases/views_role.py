"""What `Views` promises, which the API reaches only in races. Two stores stand for two processes."""

import asyncio
from datetime import UTC, datetime, timedelta

from wowquery.spi import Checkpoint, View
from wowquery.testing.kit.bench import Bench, case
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

_PATIENCE = 60


async def _rivals(bench: Bench) -> tuple[View, View]:
    """Opened at once, as processes that start together do."""
    bench.isolate()
    first, second = await asyncio.gather(bench.store(), bench.store())
    return await asyncio.gather(first.views.view(LIVE), second.views.view(LIVE))


class ViewsRoleCases:
    @case
    async def test_advance_moves_a_checkpoint_only_from_where_it_is(self, bench: Bench) -> None:
        mine, theirs = await _rivals(bench)
        a1, b1, a2, anew = commit(1, "a"), commit(2, "b"), commit(3, "a", 2), commit(7, "a")
        assert await mine.checkpoint() == Checkpoint()
        assert await mine.advance(0, changes(a1, b1, unkeyed=2))
        won = await asyncio.gather(*(view.advance(2, changes(a2, unkeyed=1)) for view in (mine, theirs) * 2))
        assert sum(won) == 1
        assert not await theirs.advance(0, changes(a1, b1))
        assert await theirs.checkpoint() == await theirs.checkpoint(fresh=False) == Checkpoint(3, "m3", 0, 3)
        assert await held(theirs.snapshots) == records(snapshot(a2), snapshot(b1))
        assert await held(theirs.events) == records(*map(event_record, (a1, b1, a2)))
        assert await theirs.load([a1.key, (TENANT, "none"), ("other", "b")]) == {a1.key: snapshot(a2).record}
        assert await theirs.load([]) == {}
        assert await theirs.advance(3, changes(tombstone(5, "a"), tombstone(6, "b"), anew))
        assert await held(mine.snapshots) == records(snapshot(anew))
        assert await held(mine.events) == records(event_record(anew))

    @case
    async def test_a_lease_has_one_holder_until_it_is_given_up_or_runs_out(self, bench: Bench) -> None:
        mine, theirs = await _rivals(bench)
        taken = await asyncio.gather(mine.lease("a", 600), theirs.lease("b", 600))
        assert sorted(taken) == [False, True]
        holder, rival = "ab" if taken[0] else "ba"
        assert await theirs.lease(holder, 600)
        await theirs.lease(rival, 0)
        assert not await mine.lease(rival, 600)
        await mine.lease(holder, 0)
        assert await theirs.lease(rival, 0.05)
        async with asyncio.timeout(_PATIENCE):
            while not await mine.lease(holder, 600):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        assert await mine.checkpoint() == Checkpoint()

    @case
    async def test_a_report_is_seen_by_every_process(self, bench: Bench) -> None:
        mine, theirs = await _rivals(bench)
        views = (await bench.store()).views
        await mine.advance(0, changes(commit(1, "a")))
        (before,) = await views.generations(LIVE.model)
        await asyncio.sleep(0.01)
        await mine.report("stopped at 'é'")
        (after,) = await views.generations(LIVE.model)
        assert await theirs.checkpoint() == after.checkpoint == Checkpoint(1, "m1", error="stopped at 'é'")
        assert after.id == LIVE.id
        assert before.used < after.used
        assert abs(datetime.now(UTC) - after.used) < timedelta(minutes=5)
        await theirs.report(None)
        assert await mine.checkpoint() == Checkpoint(1, "m1")
        assert not await views.generations("kit.unknown")

    @case
    async def test_promote_replaces_the_rows_under_views_that_are_open(self, bench: Bench) -> None:
        mine, theirs = await _rivals(bench)
        views, staged = (await bench.store()).views, generation("staged")
        await mine.advance(0, changes(commit(1, "old"), commit(2, "old", 2), unkeyed=1))
        await mine.report("stopped")
        for id in ("first", "second"):
            before = await theirs.checkpoint()
            assert await (await views.view(staged)).advance(0, changes(commit(1, id)))
            await views.promote(staged, LIVE)
            after = await theirs.checkpoint()
            assert after == Checkpoint(1, "m1", after.epoch)
            assert after.epoch > before.epoch
            assert await held(theirs.snapshots) == records(snapshot(commit(1, id)))
            assert await held(mine.events) == records(event_record(commit(1, id)))
            assert [info.id for info in await views.generations(LIVE.model)] == [LIVE.id]
            assert await mine.advance(1, changes(commit(2, "later")))

    @case
    async def test_erase_reaches_every_generation_and_drop_only_one(self, bench: Bench) -> None:
        bench.isolate()
        views, stranger = (await bench.store()).views, (await bench.store()).views
        both = [await views.view(LIVE), await views.view(generation("other"))]
        kept = commit(2, "gone2")
        for view in both:
            await view.advance(0, changes(commit(1, "gone"), kept, commit(3, "gone", 2)))
        await stranger.erase(LIVE.model, (TENANT, "gone"))
        for view in both:
            checkpoint = await view.checkpoint()
            assert (checkpoint.position, checkpoint.epoch > 0) == (3, True)
            assert await held(view.snapshots) == records(snapshot(kept))
            assert await held(view.events) == records(event_record(kept))
        await stranger.drop(LIVE.model, "other")
        assert [info.id for info in await views.generations(LIVE.model)] == [LIVE.id]
        assert await held(both[0].snapshots) == records(snapshot(kept))
        anew = await views.view(generation("other"))
        assert ((await anew.checkpoint()).position, await held(anew.events)) == (0, [])
