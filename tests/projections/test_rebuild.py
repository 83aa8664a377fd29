"""Rebuilding and pruning, while other planes work."""

import asyncio
import random
from dataclasses import dataclass
from itertools import pairwise

import pytest

from tests.accounts import Account, Deposited, accounts, accounts_with, balances, eventually
from tests.planes import settings_with
from tests.sources.lists import NO_POLLS, QUICK_POLLS
from wowquery import AggregateType, Commit, QueryPlane, WowError
from wowquery.projections import generations
from wowquery.stores.memory.store import MemoryViews
from wowquery.testing import memory_plane


@pytest.fixture(params=["sqlite", "copy", pytest.param("postgresql", marks=pytest.mark.server)])
def planes(request, tmp_path):
    is_server = request.param == "postgresql"
    url = request.getfixturevalue("postgres_url") if is_server else f"sqlite:///{tmp_path}/log.db"

    def plane(model=accounts, query=NO_POLLS, **wow):
        stores = {"main": {"url": url}}
        if request.param == "copy":
            stores["copy"] = {"url": f"sqlite:///{tmp_path}/copy.db"}
            wow["aggregates"] = {model.name: {"query": {"snapshot": {"store": "copy"}}}}
        return QueryPlane([model], settings=settings_with(stores=stores, query=query, **wow))

    plane.copies = request.param == "copy"
    return plane


async def test_a_swap_takes_back_no_append_and_brings_back_no_erasure(planes, monkeypatch):
    async def write(plane, id):
        chance, balance = random.Random(id), None
        reader = (plane.api.trusted().strong() if planes.copies else plane.api.trusted()).snapshots(accounts)
        while not rebuilding.done():
            if chance.random() < 0.1:
                await plane.erase(accounts, id)
                balance = None
            else:
                await plane.append(accounts, id, [Deposited(1)])
                balance = (balance or 0) + 1
            await asyncio.sleep(chance.uniform(0, 0.02))
            row = await reader.get(id)
            assert (row and row.state.balance) == balance
        return {id: balance} if balance else {}

    async def rebuild():
        for _ in range(6):
            await builder.rebuild(accounts)

    def slowly(promote):
        async def slow(*arguments):
            await asyncio.sleep(0.03)
            promoted = await promote(*arguments)
            await asyncio.sleep(0.03)
            return promoted

        return slow

    async with planes() as plane, planes(follow=False) as builder:
        for store in builder.container.stores().values():
            monkeypatch.setattr(store.views, "promote", slowly(store.views.promote))
        rebuilding = asyncio.create_task(rebuild())
        written, _ = await asyncio.gather(write(plane, "a"), rebuilding)
        assert await balances(plane) == written


async def test_rebuilds_at_once_all_succeed(planes):
    async with planes() as one, planes() as two:
        await one.append_all(accounts, [Commit(n, [Deposited(1)]) for n in range(50)])
        await asyncio.gather(one.rebuild(accounts), two.rebuild(accounts), two.rebuild(accounts))
        assert len(await balances(one)) == 50


async def test_a_plane_whose_generation_was_pruned_builds_it_again(planes, monkeypatch):
    async def is_whole():
        try:
            count = await plane.api.trusted().snapshots(accounts).count()
        except WowError:
            return False
        assert count == 50
        return True

    monkeypatch.setattr(generations, "_UNUSED_AFTER", 0)
    newer = accounts_with(revision=2)
    async with planes(query=QUICK_POLLS) as plane, planes(newer) as other:
        await plane.append_all(accounts, [Commit(n, [Deposited(1)]) for n in range(50)])
        await balances(plane)
        assert await other.prune(newer)
        await eventually(is_whole)
        assert (await plane.append(accounts, 0, [Deposited(1)])).version == 2


async def test_writers_go_on_after_a_rebuild_that_died_in_its_swap(planes):
    async with planes() as plane, planes() as dead:
        assert await dead.container.repositories()[0].log.reserve("a rebuild", 0.2)
        assert (await plane.append(accounts, "a", [Deposited(1)])).version == 1


async def test_large_events_are_replayed_a_few_at_a_time():
    @dataclass
    class Noted:
        text: str

    notes = AggregateType("desk.note", state=Account, events=[Noted], evolve=lambda *_: Account(0))
    positions = [0]
    async with memory_plane([notes]) as plane:
        await plane.append_all(notes, (Commit(n, [Noted("x" * 2**20)]) for n in range(24)))
        await plane.rebuild(notes, on_progress=lambda position, head: positions.append(position))
    assert positions[-1] == 24
    assert max(later - earlier for earlier, later in pairwise(positions)) <= 8


async def test_a_rebuild_that_takes_long_is_not_pruned(monkeypatch):
    async def held(*arguments):
        built.set()
        await go_on.wait()
        return await promote(*arguments)

    async def was_touched():
        return {it.idle < 0.25 for it in await views.generations(accounts.name) if it.id.endswith("r")} == {
            True
        }

    monkeypatch.setattr("wowquery.projections.rebuild.HEARTBEAT", 0.01)
    built, go_on, promote = asyncio.Event(), asyncio.Event(), MemoryViews.promote
    monkeypatch.setattr(MemoryViews, "promote", held)
    async with memory_plane([accounts]) as plane:
        views, rebuilding = (
            plane.container.stores()["main"].views,
            asyncio.create_task(plane.rebuild(accounts)),
        )
        await built.wait()
        await asyncio.sleep(0.3)
        await eventually(was_touched)
        go_on.set()
        await rebuilding
