import asyncio
from contextlib import suppress

import pytest

from tests.accounts import balances, eventually
from tests.sources.lists import BRIEFLY, ListSource, deposit, held
from wowquery import NotCaughtUp
from wowquery.sources import reimport


async def test_a_rebuild_mends_the_log_of_a_restored_source_and_keeps_erasures(planes):
    source = ListSource(deposit("kept", 1), deposit("erased", 1), deposit("kept", 2), deposit("lost", 1))
    model = source.model
    async with planes(model) as plane, planes(model) as other:
        await balances(other, model)
        await plane.erase(model, "erased")
        source.entries[2:] = [deposit("kept", 2, 50)]
        with pytest.raises(NotCaughtUp, match=r"ends before 4, .*`wowquery rebuild bank\.account`"):
            await balances(other, model)
        await plane.rebuild(model)
        for each in (plane, other):
            assert await balances(each, model) == {"kept": 51}
            assert await each.api.trusted().events(model).count() == 2
            assert (await each.status())[model.name].error is None


async def test_an_erasure_holds_in_the_tenants_that_the_aggregate_was_in_before(planes):
    source = ListSource(*(deposit(id, 1, tenant="x") for id in "ab"))
    source.entries += [deposit(id, 2, tenant="y", former_tenant="x") for id in "ab"]
    async with planes(source.model) as plane:
        await held(plane, source.model)
        await plane.erase(source.model, "a", tenant="y")
        await plane.erase(source.model, "b", tenant="x")
        await plane.rebuild(source.model, reread=True)
        assert await held(plane, source.model) == {("y", "b"): 2}
        del source.entries[2:]
        await plane.rebuild(source.model)
        assert await held(plane, source.model) == {("x", "b"): 1}


async def test_a_sound_source_is_read_again_only_when_that_is_asked_for(planes):
    source = ListSource(deposit("a", 1))
    async with planes(source.model) as plane:
        await balances(plane, source.model)
        source.entries[0] = deposit("a", 1, 9)
        await plane.rebuild(source.model)
        assert await balances(plane, source.model) == {"a": 1}
        await plane.rebuild(source.model, reread=True)
        assert await balances(plane, source.model) == {"a": 9}


async def test_a_reimport_that_was_cut_short_is_finished_before_any_answer(planes, monkeypatch):
    monkeypatch.setattr(reimport, "BATCH_SIZE", 3)
    source = ListSource(*(deposit(number, 1) for number in range(10)))
    progress = []

    def interrupt(position, head):
        progress.append(position)
        if len(progress) == 3:
            raise InterruptedError

    async with planes(source.model, follow=False) as plane:
        await balances(plane, source.model)
        with pytest.raises(InterruptedError):
            await plane.rebuild(source.model, reread=True, on_progress=interrupt)
        assert (await plane.status())[source.model.name].commits == 4
    async with planes(source.model) as plane:
        assert await plane.api.trusted().snapshots(source.model).count() == 10


async def test_another_plane_gives_no_part_of_a_reimport_for_the_whole(planes, monkeypatch):
    monkeypatch.setattr(reimport, "BATCH_SIZE", 3)
    source = ListSource(*(deposit(number, 1) for number in range(30)))
    async with planes(source.model) as plane, planes(source.model) as other:
        await balances(other, source.model)
        rebuilding = asyncio.create_task(plane.rebuild(source.model, reread=True))
        counts = set()
        while not rebuilding.done():
            with suppress(NotCaughtUp):
                counts.add(await other.api.trusted().snapshots(source.model).count())
            await asyncio.sleep(0)
        await rebuilding
        assert counts == {30}


async def test_a_pass_from_before_a_reimport_does_not_let_reads_through(planes):
    class Held(ListSource):
        async def read(self, after, limit):
            if self.reads:
                await turns.put(turn := asyncio.Event())
                await turn.wait()
            return await super().read(after, limit)

    source, held_source, turns = ListSource(deposit("a", 1)), Held(deposit("a", 1)), asyncio.Queue()
    async with planes(source.model, follow=False) as plane:
        await balances(plane, source.model)
        async with planes(held_source.model, BRIEFLY) as other:
            earlier_pass, rows = await turns.get(), other.api.trusted().snapshots(source.model)
            source.open.clear()
            rebuilding = asyncio.create_task(plane.rebuild(source.model, reread=True))

            async def is_emptied():
                with suppress(NotCaughtUp):
                    return await other.api.trusted().stale().snapshots(source.model).count() == 0

            await eventually(is_emptied)
            earlier_pass.set()
            await turns.get()
            with pytest.raises(NotCaughtUp):
                await rows.count()
            source.open.set()
            await rebuilding


async def test_an_erasure_that_may_have_missed_a_return_says_so(planes):
    source = ListSource(deposit("a", 1, tenant="x"), deposit("a", 2, tenant="y", former_tenant="x"))
    async with planes(source.model, follow=False) as plane:
        await held(plane, source.model)
        source.entries.append(ConnectionError())
        with pytest.raises(NotCaughtUp, match="nothing was erased"):
            await plane.erase(source.model, "a", tenant="x")
        await plane.erase(source.model, "a", tenant="y")
        source.entries.pop()
        assert await held(plane, source.model) == {}


async def test_an_erasure_holds_for_an_aggregate_whose_return_is_not_imported_yet(planes):
    source = ListSource(deposit("a", 1, tenant="x"), deposit("a", 2, tenant="y", former_tenant="x"))
    async with planes(source.model, follow=False) as plane:
        await held(plane, source.model)
        source.entries.append(deposit("a", 3, tenant="x", former_tenant="y"))
        await plane.erase(source.model, "a", tenant="x")
        assert await held(plane, source.model) == {}
