import asyncio
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import pytest

from tests.accounts import Deposited, balances
from tests.sources.lists import ListSource, deposit, held
from wowquery import Caller, Committed, F, InvalidCommit, NotCaughtUp
from wowquery.testing import memory_plane


async def test_a_commit_keeps_its_time_and_scope_and_appends_are_refused(planes):
    noon = datetime(2025, 3, 1, 12, tzinfo=UTC)
    source = ListSource(
        deposit("a", 1, 5, tenant="t", owner="ann", time=noon, operator="op", request_id="r"),
        None,
        deposit("a", 2, 7, tenant="t", request_id="r"),
    )
    async with planes(source.model) as plane:
        mine = plane.api.of(Caller(tenant="t", owner="ann")).strong().snapshots(source.model)
        row = await mine.get("a")
        assert (row.version, row.state.balance, row.first_event_time) == (2, 12, noon)
        assert [it.request_id for it in await mine.history("a")] == ["r", "r"]
        with pytest.raises(InvalidCommit, match="follows another log"):
            await plane.append(source.model, "a", [Deposited(1)])
        source.entries.append(deposit("a", 3, tenant="t", owner=None))
        assert await mine.get("a") is None
        await plane.erase(source.model, "a", tenant="t")


async def test_a_repeated_version_is_skipped_and_a_missing_one_stops(planes):
    source = ListSource(deposit("a", 1), deposit("a", 1), deposit("a", 2), deposit("a", 1))
    async with planes(source.model) as plane:
        assert await balances(plane, source.model) == {"a": 2}
        source.entries += [deposit("b", 1), deposit("a", 4), deposit("c", 1)]
        with pytest.raises(NotCaughtUp, match="id 'a', version 4: version 3 is missing"):
            await balances(plane, source.model)
        assert (await plane.status())[source.model.name].commits == 3


async def test_racing_processes_apply_each_commit_once(planes):
    source = ListSource()
    async with AsyncExitStack() as exits:
        rivals = [await exits.enter_async_context(planes(source.model)) for _ in range(3)]
        for version in range(1, 11):
            source.entries += [deposit("a", version), deposit("b", version)]
            answers = await asyncio.gather(*(balances(plane, source.model) for plane in rivals))
            assert answers == [{"a": version, "b": version}] * 3
        assert (await rivals[0].status())[source.model.name].commits == 20


async def test_a_value_that_an_append_would_refuse_is_kept_and_counted():
    source = ListSource(deposit("a", 1, 2**70))
    async with memory_plane([source.model]) as plane:
        assert await balances(plane, source.model) == {"a": 2**70}
        assert await plane.api.trusted().snapshots(source.model).count(F.state.balance > 0) == 0
        assert (await plane.status())[source.model.name].stores[0].unkeyed == 2


async def test_an_erased_aggregate_stays_erased_whatever_comes_later(planes):
    source = ListSource(deposit("a", 1), deposit("b", 1), deposit("c", 1))
    async with planes(source.model) as plane:
        await balances(plane, source.model)
        await plane.erase(source.model, "a")
        await plane.erase(source.model, "unborn")
        source.entries += [deposit("a", 2), deposit("a", 1), deposit("unborn", 1), deposit("b", 2)]
        source.entries += [Committed("c", [], version=0), deposit("c", 1), deposit("c", 2)]
        source.entries += [deposit("a", 3, tenant="t", former_tenant="(0)"), deposit("a", 4, tenant="t")]
        assert await balances(plane, source.model) == {"b": 2}
        assert await plane.api.trusted().strong().events(source.model).count() == 2


@pytest.mark.parametrize("at_once", [True, False], ids=["in one batch", "one by one"])
async def test_an_aggregate_takes_its_history_to_its_new_tenant(planes, at_once):
    source = ListSource()
    tenants = ["x", "x", "y", "x", "z", "z"]
    async with planes(source.model) as plane:
        for version, (former, tenant) in enumerate(zip(["x", *tenants], tenants, strict=False), 1):
            source.entries.append(deposit("a", version, tenant=tenant, former_tenant=former))
            if not at_once:
                assert await held(plane, source.model) == {(tenant, "a"): version}
        source.entries += source.entries
        assert await held(plane, source.model) == {("z", "a"): 6}
        for tenant, commits in {"x": 0, "y": 0, "z": 6}.items():
            reader = plane.api.of(Caller(tenant=tenant)).strong()
            assert len(await reader.snapshots(source.model).history("a")) == commits
            assert await reader.events(source.model).count() == commits


async def test_a_move_onto_another_aggregate_stops_and_loses_neither():
    source = ListSource(deposit("a", 1, tenant="x"), deposit("a", 1, tenant="y"))
    source.entries.append(deposit("a", 2, tenant="y", former_tenant="x"))
    async with memory_plane([source.model]) as plane:
        with pytest.raises(NotCaughtUp, match="its id is in use"):
            await held(plane, source.model)
        assert await plane.api.trusted().stale().snapshots(source.model).count() == 2
