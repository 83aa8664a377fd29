import asyncio
from collections import Counter

import pytest

from tests.accounts import eventually
from tests.forgetting.people import (
    Issued,
    customers,
    files_with,
    invoices,
    letters,
    plane_at,
    states,
)
from tests.planes import plane_for
from tests.sources.lists import ListSource, deposit, held
from wowquery import Commit, InvalidCommit, NotCaughtUp, StorageUnavailable
from wowquery.log import tenant_tombstones
from wowquery.model.markers import Masked
from wowquery.projections.multi_stream import erasure
from wowquery.projections.pending_erasures import change_pending, read_pending
from wowquery.repository import tenant_erasure
from wowquery.stores.memory.log import MemoryLog, MemoryLogs


@pytest.fixture(autouse=True)
def _small_steps(monkeypatch):
    monkeypatch.setattr(tenant_tombstones, "TOMBSTONES_PER_WRITE", 3)
    monkeypatch.setattr(tenant_erasure, "TAKE_OVER_AFTER", 0.02)
    monkeypatch.setattr(erasure, "START_WITHIN", 0.02)


async def fill(plane, model=invoices, tenant="gone", count=7, name="zzsecret"):
    ids = 2 * [f"{tenant}{n}" for n in range(count)]
    await plane.append_all(model, [Commit(id, [Issued(name)], tenant=tenant) for id in ids])


async def nothing_is_pending(plane):
    return not await read_pending(plane.container.stores()["main"].logs)


@pytest.mark.parametrize("declared", [(invoices, customers, letters), (letters,)], ids=["declared", "not"])
async def test_no_file_keeps_anything_of_it(tmp_path, sqlite_url, declared):
    copy = f"sqlite:///{tmp_path}/copy.db"
    async with plane_at(sqlite_url, invoices, customers, letters, copy=copy) as plane:
        await fill(plane), await fill(plane, letters), await fill(plane, tenant="kept", count=1, name="ash")
        for model in invoices, customers, letters:
            await states(plane, model, strong=True)
    async with plane_at(sqlite_url, *declared, copy=copy) as plane:
        assert files_with(tmp_path, "secret") == {"shop", "copy"}
        assert await plane.erase_tenant("gone") == 14
        assert files_with(tmp_path, "secret") == set()
    async with plane_at(sqlite_url, invoices, customers, copy=copy) as plane:
        assert ([*await states(plane, strong=True)], [*await states(plane, customers)]) == (
            ["kept0"],
            ["ash"],
        )


async def test_it_reaches_the_logs_of_every_store(memory_url):
    stores = {"main": {"url": memory_url}, "post": {"url": f"{memory_url}-post"}}
    aggregates = {letters.name: {"log": {"store": "post"}}}
    async with plane_for([invoices, letters], stores=stores, aggregates=aggregates) as plane:
        await fill(plane), await fill(plane, letters, count=2)
        assert await plane.erase_tenant("gone") == 9
        assert await states(plane) == await states(plane, letters) == {}


@pytest.mark.parametrize("tenant", [None, "", Masked("***"), True, ["a"]])
async def test_what_is_no_tenant_is_refused(memory_url, tenant):
    async with plane_at(memory_url) as plane:
        await plane.append(invoices, "i", [Issued("ash")])
        with pytest.raises(InvalidCommit, match=r"^tenant: is "):
            await plane.erase_tenant(tenant)
        assert len(await states(plane)) == 1


@pytest.mark.parametrize("is_declared", [True, False])
async def test_a_source_brings_none_of_it_back(memory_url, is_declared):
    source = ListSource(deposit("a", 1, tenant="gone"), deposit("a", 1, tenant="kept"))
    async with plane_at(memory_url, source.model) as following, plane_at(memory_url) as other:
        await held(following, source.model)
        source.entries.append(deposit("b", 1, tenant="gone"))
        assert await (following if is_declared else other).erase_tenant("gone") == 1 + is_declared
        source.entries.append(deposit("a", 2, tenant="gone"))
        assert {*await held(following, source.model)} == {("kept", "a"), *[("gone", "b")][is_declared:]}


async def test_it_says_so_if_a_source_may_have_more(memory_url):
    source = ListSource(deposit("a", 1, tenant="gone"))
    async with plane_at(memory_url, source.model) as plane:
        await held(plane, source.model)
        source.entries.append(StorageUnavailable("it is away"))
        with pytest.raises(NotCaughtUp, match=r"but for what bank\.account has yet to import"):
            await plane.erase_tenant("gone")
        assert [it.erased async for it, _ in plane.commits(source.model)] == [True]


@pytest.mark.parametrize(("finisher", "writes"), [("running", 1), ("running", 0), ("next", 0)])
async def test_another_process_finishes_it_and_spares_what_was_created_since(
    memory_url, monkeypatch, finisher, writes
):
    async def then_lost(*arguments):
        if not (left := budget.pop() if budget else None):
            raise StorageUnavailable("lost")
        return await left(*arguments)

    budget, other = writes * [MemoryLogs.write], plane_at(memory_url, invoices, customers, poll="5ms")
    monkeypatch.setattr(tenant_erasure, "HEARTBEAT", 60 * writes)
    async with plane_at(memory_url, invoices, letters, follow=False) as plane:
        await fill(plane), await fill(plane, letters)
        if finisher == "running":
            await other.open()
            await asyncio.sleep(0.02)
        with monkeypatch.context() as patch:
            patch.setattr(MemoryLogs, "write", then_lost)
            with pytest.raises(StorageUnavailable):
                await plane.erase_tenant("gone")
        for id in "gone6", "new":
            await plane.append(invoices, id, [Issued("ash")], tenant="gone")
        if finisher == "next":
            await other.open()
        await eventually(lambda: nothing_is_pending(plane))
        assert [await states(other), await states(other, customers)] == [
            {"new": ("ash", 1)},
            {"ash": ("ash", 1)},
        ]
        assert await states(plane, letters, strong=True) == {}
        await other.close()


async def test_it_reads_no_more_beside_larger_tenants(memory_url, monkeypatch):
    def counting(name, read):
        async def counted(*arguments):
            commits[name] += len(found := await read(*arguments))
            return found

        return counted

    commits, totals = Counter(), []
    monkeypatch.setattr(tenant_tombstones, "TOMBSTONES_PER_WRITE", 200)
    for name in "read", "history", "histories":
        monkeypatch.setattr(MemoryLog, name, counting(name, getattr(MemoryLog, name)))
    async with plane_at(memory_url, invoices, customers) as plane:
        for others in 300, 1500:
            await fill(plane, tenant=f"gone{others}", count=600)
            await fill(plane, tenant=f"kept{others}", count=others)
            await states(plane, customers)
            commits.clear()
            assert await plane.erase_tenant(f"gone{others}") == 600
            totals.append(commits.total())
    assert totals[1] <= 1.1 * totals[0]


@pytest.mark.parametrize("has_newer", [False, True])
async def test_a_projection_folds_its_rows_again_meanwhile_only_for_an_aggregate_that_stays(
    memory_url, monkeypatch, has_newer
):
    async def with_reads_between(logs, writes, holder):
        if writes[0].commits[0].is_tombstone:
            if has_newer and not seen:
                await plane.append(invoices, "new", [Issued("zzsecret", 5)], tenant="gone")
            seen.append(len(await states(plane, customers, strong=True)))
        return await write(logs, writes, holder)

    write, seen = MemoryLogs.write, []
    async with plane_at(memory_url, invoices, customers) as plane:
        await fill(plane)
        monkeypatch.setattr(MemoryLogs, "write", with_reads_between)
        await plane.erase_tenant("gone")
        assert seen == [1, has_newer, has_newer]
        assert await states(plane, customers) == ({"zzsecret": ("zzsecret", 5)} if has_newer else {})


async def test_other_tenants_erasures_do_not_put_off_one_that_was_left(memory_url):
    async with plane_at(memory_url, poll="5ms") as plane, asyncio.timeout(10):
        await fill(plane)
        await change_pending(plane.container.stores()["main"].logs, lambda _: {"gone": {invoices.name: 14}})
        while not await nothing_is_pending(plane):
            await plane.append(invoices, "i", [Issued("beech")], tenant="busy")
            await plane.erase(invoices, "i", tenant="busy")
        assert await states(plane) == {}
