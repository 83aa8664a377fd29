"""The kit's tests of the methods of `Views` and `View`, called directly. Two stores stand for two processes.

The API reaches much of what they promise only in races.
"""

import asyncio

from msgspec.structs import replace

from wowquery.spi.store import Changes, Checkpoint, Generation, View, Views
from wowquery.testing.kit.harness import Harness, case
from wowquery.testing.kit.stored import (
    LIVE,
    LIVE_EVENTS,
    TENANT,
    advance,
    advance_redacted,
    changes,
    checkpoint_without_epoch,
    commit,
    event_record,
    generation,
    records_of,
    snapshot,
    stored_records,
    tombstone,
)

_MOST_SECONDS = 60


async def _view(views: Views, of: Generation) -> View:
    view = await views.view(of)
    await view.create_indexes()
    return view


async def _two_views(harness: Harness) -> tuple[View, View]:
    """Two views of one generation, opened at once, as by processes that start together."""
    harness.isolate()
    first, second = await asyncio.gather(harness.store(), harness.store())
    return await asyncio.gather(_view(first.views, LIVE), _view(second.views, LIVE))


async def _set_checkpoint(view: View, **members: object) -> None:
    before = await view.checkpoint()
    assert await view.advance(before, replace(before, **members), Changes())


class ViewsRoleCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_advance_moves_a_checkpoint_only_from_where_it_is(self, harness: Harness) -> None:
        mine, theirs = await _two_views(harness)
        a1, b1, a2 = commit(1, "a"), commit(2, "b"), commit(3, "a", 2)
        first = await mine.checkpoint()
        assert first == await theirs.checkpoint() == Checkpoint(epoch=first.epoch)
        assert await advance(mine, a1, b1, unkeyed=2)
        second = await mine.checkpoint()
        for stale in (first, replace(second, epoch=second.epoch - 1), replace(second, cursor="[]")):
            assert not await advance(theirs, commit(3, "stale"), before=stale)
        won = await asyncio.gather(*(advance(it, a2, unkeyed=1, before=second) for it in (mine, theirs) * 2))
        assert sum(won) == 1
        last = Checkpoint(3, "m3", first.epoch, unkeyed=3)
        assert await theirs.checkpoint() == await theirs.checkpoint(fresh=False) == last
        assert await stored_records(theirs) == records_of(snapshot(a2), snapshot(b1))
        assert await theirs.load([a1.key, (TENANT, "none"), ("other", "b")]) == {a1.key: snapshot(a2).record}
        assert await theirs.load([]) == {}

    @case
    async def test_a_cursor_and_an_error_are_seen_by_every_process(self, harness: Harness) -> None:
        mine, theirs = await _two_views(harness)
        await _set_checkpoint(mine, position=7, cursor='[1, "\\u0000\'"]', error="stopped at 'é'")
        assert await checkpoint_without_epoch(theirs) == Checkpoint(
            7, cursor='[1, "\\u0000\'"]', error="stopped at 'é'"
        )
        await _set_checkpoint(theirs, cursor=None, error=None)
        assert await checkpoint_without_epoch(mine) == Checkpoint(7)

    @case
    async def test_a_lease_has_one_holder_until_it_is_given_up_or_runs_out(self, harness: Harness) -> None:
        mine, theirs = await _two_views(harness)
        before = await mine.checkpoint()
        taken = await asyncio.gather(mine.lease("a", 600), theirs.lease("b", 600))
        assert sorted(taken) == [False, True]
        holder, rival = "ab" if taken[0] else "ba"
        assert await theirs.lease(holder, 600)
        await theirs.lease(rival, 0)
        assert not await mine.lease(rival, 600)
        await mine.lease(holder, 0)
        assert await theirs.lease(rival, 0.05)
        async with asyncio.timeout(_MOST_SECONDS):
            while not await mine.lease(holder, 600):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        assert await mine.checkpoint() == before

    @case
    async def test_one_poll_gives_every_checkpoint_and_a_touch_ends_idleness(self, harness: Harness) -> None:
        mine, _ = await _two_views(harness)
        views, other = (await harness.store()).views, generation("zother")
        unused = await views.view(other)
        await advance(mine, commit(1, "a"))
        expected = [await unused.checkpoint(), None, await mine.checkpoint()]
        assert list(await views.checkpoints([other, generation("missing"), LIVE])) == expected
        await asyncio.sleep(0.5)
        await views.touch([LIVE, generation("missing")])
        touched, untouched = await views.generations(LIVE.model)
        assert (touched.id, touched.checkpoint, untouched.id) == (LIVE.id, expected[2], other.id)
        assert touched.idle + 0.25 < untouched.idle < 5 * _MOST_SECONDS
        assert not await views.generations("kit.unknown")

    @case
    async def test_promote_replaces_the_rows_under_views_that_are_open(self, harness: Harness) -> None:
        mine, theirs = await _two_views(harness)
        views, staged = (await harness.store()).views, generation("staged")
        await advance(mine, commit(1, "old"), commit(2, "old", 2), unkeyed=1)
        await _set_checkpoint(mine, error="stopped")
        for position, id in ((1, "first"), (2, "second")):
            before = await theirs.checkpoint()
            assert await advance(await _view(views, staged), commit(position, id))
            assert await views.promote(staged, LIVE)
            assert await checkpoint_without_epoch(theirs) == Checkpoint(position, f"m{position}")
            assert (await theirs.checkpoint()).epoch > before.epoch
            assert await stored_records(theirs) == records_of(snapshot(commit(position, id)))
            assert [info.id for info in await views.generations(LIVE.model)] == [LIVE.id]
        assert await advance(mine, commit(3, "later"))

    @case
    async def test_promote_never_takes_a_generation_back(self, harness: Harness) -> None:
        live, _ = await _two_views(harness)
        views = (await harness.store()).views
        staged = await _view(views, generation("staged"))
        await advance(live, commit(2, "a"))
        await views.erase(LIVE.model, LIVE.id, [tombstone(3, "b")])
        before = await live.checkpoint()
        for position, cursor, error in (
            (1, None, None),
            (2, None, None),
            (3, "[]", None),
            (3, None, "stopped"),
        ):
            await _set_checkpoint(staged, position=position, cursor=cursor, error=error)
            assert not await views.promote(staged.generation, LIVE)
        assert (await live.checkpoint(), await stored_records(live)) == (
            before,
            records_of(snapshot(commit(2, "a"))),
        )

    @case
    async def test_no_batch_that_was_read_before_an_erasure_is_stored_after_it(
        self, harness: Harness
    ) -> None:
        harness.isolate()
        views, stranger = (await harness.store()).views, (await harness.store()).views
        gone, kept, unseen, anew = (
            commit(1, "gone"),
            commit(2, "gone2"),
            commit(4, "unseen"),
            commit(7, "gone"),
        )
        snapshots, events = await _view(views, LIVE), await _view(views, LIVE_EVENTS)
        # So that no event record is past them.
        await _set_checkpoint(snapshots, position=3)
        for view, row in ((events, event_record), (snapshots, snapshot)):
            await advance(view, gone, kept, commit(3, "gone", 2))
            before, tombstones = await view.checkpoint(), [tombstone(5, "gone"), tombstone(6, "unseen")]
            await stranger.erase(LIVE.model, view.generation.id, tombstones)
            assert not await advance(view, unseen, before=before)
            after = await view.checkpoint()
            assert (after.position, after.erased, after.epoch > before.epoch) == (3, 6, True)
            assert await stored_records(view) == records_of(row(kept))
        for view, row in ((snapshots, snapshot), (events, event_record)):
            assert await advance(view, anew)
            before = await view.checkpoint()
            await stranger.erase(LIVE.model, view.generation.id, [tombstone(5, "gone")])
            assert (await view.checkpoint(), await stored_records(view)) == (
                before,
                records_of(row(kept), row(anew)),
            )
        await stranger.erase(LIVE.model, "missing", [tombstone(5, "gone")])
        await stranger.scrub(LIVE.model, 6)

    @case
    async def test_a_copy_takes_rows_at_the_position_of_the_tombstone_that_erased_them(
        self, harness: Harness
    ) -> None:
        harness.isolate()
        views, commits = (await harness.store()).views, [commit(1, "a"), commit(2, "a", 2)]
        snapshots, events = await _view(views, LIVE), await _view(views, LIVE_EVENTS)
        for view in (snapshots, events):
            await advance(view, *commits)
        for position in (3, 4):
            commits = [replace(each, operator=f"redacted at {position}") for each in commits]
            for view in (snapshots, events):
                await views.erase(LIVE.model, view.generation.id, [tombstone(position, "a")])
                assert await advance_redacted(view, position, *commits)
                assert await stored_records(view) == records_of(*changes(view, commits).rows)
        await views.erase(LIVE.model, LIVE_EVENTS.id, [tombstone(5, "a")])
        assert not await stored_records(events)

    @case
    async def test_drop_takes_one_generation_and_it_can_begin_again(self, harness: Harness) -> None:
        mine, _ = await _two_views(harness)
        views = (await harness.store()).views
        other = await _view(views, generation("other"))
        before = await other.checkpoint()
        for view in (mine, other):
            await advance(view, commit(1, "a"))
        assert await views.drop(LIVE.model, "other")
        assert [info.id for info in await views.generations(LIVE.model)] == [LIVE.id]
        assert await stored_records(mine) == records_of(snapshot(commit(1, "a")))
        anew = await _view(views, generation("other"))
        assert not await advance(anew, commit(1, "stale"), before=before)
        assert (await checkpoint_without_epoch(anew), await stored_records(anew)) == (Checkpoint(), [])
