import asyncio
from dataclasses import replace

import pytest

from tests.projections.multi_stream.billing import (
    Balance,
    Billed,
    Paid,
    balances,
    balances_with,
    evolve_balance,
    invoices,
    owed,
    payments,
    plane_at,
)
from wowquery import AggregateType, Commit, NotCaughtUp
from wowquery.projections.multi_stream import applier, erasure
from wowquery.projections.multi_stream.copies import CopyingApplier
from wowquery.projections.multi_stream.refold import Refold
from wowquery.stores.memory.store import MemoryView

other_code = balances_with(evolve=lambda it, event, source: evolve_balance(it, event, source))


async def generations(plane, store="main"):
    return {it.id for it in await plane.container.stores()[store].views.generations(balances.name)}


@pytest.fixture
def files_with(tmp_path):
    return lambda text: {it.name.partition(".")[0] for it in tmp_path.iterdir() if text in it.read_bytes()}


async def test_no_file_keeps_what_an_erased_aggregate_fed(tmp_path, files_with):
    url, copy = f"sqlite:///{tmp_path}/log.db", f"sqlite:///{tmp_path}/copy.db"
    async with plane_at(url, copy=copy) as plane:
        await plane.append(invoices, "i", [Billed("ann", 5, "555-0101")])
        await plane.append(invoices, "j", [Billed("only.here@example.org", 7)])
        await plane.append(payments, "p", [Paid("ann", 1)])
        assert len(await owed(plane)) == 2
        assert files_with(b"555-0101") == files_with(b"only.here") == {"log", "copy"}
        for id in "ij":
            await plane.erase(invoices, id)
        assert files_with(b"555-0101") == files_with(b"only.here") == set()
        assert [it.state for it in await plane.api.trusted().snapshots(balances).list()] == [
            Balance(-1, "ann")
        ]


async def test_a_row_that_cannot_be_folded_without_an_erased_aggregate_keeps_nothing_of_it(
    tmp_path, sqlite_url, files_with
):
    def evolve(balance, event, source):
        return replace(balance, owed=0) if isinstance(event, Paid) else evolve_balance(balance, event, source)

    async with plane_at(sqlite_url, balances_with(evolve=evolve), copy=f"sqlite:///{tmp_path}/c.db") as plane:
        await plane.append(invoices, "i", [Billed("only.here", 5, "555-0101")])
        await plane.append_all(payments, [Commit(id, [Paid("only.here", 1)]) for id in "pq"])
        await owed(plane)
        for model, id in (invoices, "i"), (payments, "p"):
            await plane.erase(model, id)
            assert files_with(b"555-0101") == set()
            assert await plane.api.trusted().stale().snapshots(balances).list() == []
            with pytest.raises(NotCaughtUp, match="set aside"):
                await owed(plane)
        await plane.erase(payments, "q")
        assert (await owed(plane), files_with(b"only.here")) == ({}, set())


@pytest.mark.parametrize("is_name_reused", [False, True])
async def test_no_file_keeps_what_a_dropped_generation_held(
    sqlite_url, files_with, monkeypatch, is_name_reused
):
    monkeypatch.setattr(erasure, "START_WITHIN", 0.01)
    async with plane_at(sqlite_url, invoices) as plane:
        for id in "ij":
            async with plane_at(sqlite_url, follow=False) as declaring:
                await declaring.append(invoices, id, [Billed("ann", 5, "555-0101")])
                await owed(declaring)
            if is_name_reused and id == "j":
                namesake = AggregateType(balances.name, state=Paid, events=[Paid], evolve=lambda _, it: it)
                async with plane_at(sqlite_url, namesake) as other:
                    await other.append(namesake, "p", [Paid("bob", 1)])
            await plane.erase(invoices, id)
            assert files_with(b"555-0101") == set()
        assert len(await generations(plane)) == 2 * is_name_reused


async def test_an_erasure_reads_only_the_aggregates_that_fed_the_same_rows(memory_url):
    calls = []
    model = balances_with(key=lambda event, source: calls.append(source) or event.customer, track_code=False)
    async with plane_at(memory_url, model) as plane:
        await plane.append_all(invoices, [Commit(n, [Billed(str(n % 100), 1)]) for n in range(300)])
        await owed(plane)
        calls.clear()
        await plane.erase(invoices, 7)
        assert [it.aggregate_id for it in calls] == ["107", "207"]
        assert (await owed(plane))["7"] == 2


async def test_many_erasures_are_applied_in_steps(memory_url, monkeypatch):
    monkeypatch.setattr(applier, "_MOST_TOMBSTONES", 2)
    async with plane_at(memory_url) as plane:
        await plane.append_all(invoices, [Commit(n, [Billed(str(n // 2), 1)]) for n in range(10)])
        await owed(plane)
        for n in range(7):
            await plane.container.repositories()[0].writer.erase(("(0)", str(n)))
        await plane.append(invoices, 0, [Billed("0", 9)])
        assert await owed(plane) == {"0": 9, "3": 1, "4": 2}


async def test_a_batch_that_was_read_before_an_erasure_is_not_stored_after_it(memory_url, monkeypatch):
    advance, is_waiting, may_go_on = MemoryView.advance, asyncio.Event(), asyncio.Event()

    async def late(view, before, after, changes):
        if changes.rows and not is_waiting.is_set():
            is_waiting.set()
            await may_go_on.wait()
        return await advance(view, before, after, changes)

    async with plane_at(memory_url) as slow, plane_at(memory_url) as plane:
        await owed(slow), await owed(plane)
        monkeypatch.setattr(MemoryView, "advance", late)
        await slow.append(invoices, "i", [Billed("ann", 5)])
        reading = asyncio.create_task(owed(slow))
        await is_waiting.wait()
        await plane.erase(invoices, "i")
        may_go_on.set()
        assert await reading == {}


@pytest.mark.parametrize(("erasing_code", "follow"), [(balances, True), (invoices, False)])
async def test_other_code_that_runs_folds_its_own_rows_again_however_slowly(
    memory_url, erasing_code, follow, monkeypatch
):
    async def slowly(*arguments):
        await asyncio.sleep(0.7)
        await up_to(*arguments)

    up_to = Refold.up_to
    monkeypatch.setattr(erasure, "START_WITHIN", 0.5)
    monkeypatch.setattr(Refold, "up_to", slowly)
    async with (
        plane_at(memory_url, other_code, poll="10ms", follow=follow) as other,
        plane_at(memory_url, erasing_code) as plane,
    ):
        await plane.append_all(invoices, [Commit(id, [Billed("ann", 5)]) for id in "ij"])
        await owed(other, strong=True)
        kept = await generations(plane)
        await plane.erase(invoices, "i")
        assert [it.state.owed for it in await other.api.trusted().stale().snapshots(balances).list()] == [5]
        assert await generations(plane) == kept


async def test_the_generations_of_code_that_does_not_run_are_dropped(memory_url, monkeypatch):
    monkeypatch.setattr(erasure, "START_WITHIN", 0.05)
    copy = f"{memory_url}-copy"
    async with plane_at(memory_url, other_code, copy=copy) as other:
        await other.append_all(invoices, [Commit(id, [Billed("ann", 5)]) for id in "ij"])
        await owed(other)
    async with plane_at(memory_url, copy=copy) as plane:
        await plane.erase(invoices, "i")
        assert await generations(plane) == await generations(plane, "copy") == {balances.fingerprint}
    async with plane_at(memory_url, other_code, copy=copy) as other:
        assert await owed(other) == {"ann": 5}
    async with plane_at(memory_url, invoices) as plane:
        await plane.erase(invoices, "j")
        assert other_code.fingerprint not in await generations(plane)


async def test_a_copy_whose_rows_are_ahead_of_its_checkpoint_is_dropped_too(memory_url, monkeypatch):
    async def only_the_first(self, before, *arguments):
        if before.position:
            is_cut_short.set()
            await asyncio.Future()
        return await apply(self, before, *arguments)

    apply, is_cut_short, copy = CopyingApplier._apply, asyncio.Event(), f"{memory_url}-copy"
    monkeypatch.setattr(erasure, "START_WITHIN", 0.05)
    async with plane_at(memory_url, invoices, payments) as plane:
        for n in range(40):
            await plane.append(payments, n, [Paid("ann", 1)])
        await plane.append(invoices, "i", [Billed("ann", 5, "555-0101")])
    with monkeypatch.context() as patch:
        patch.setattr(CopyingApplier, "_apply", only_the_first)
        async with plane_at(memory_url, other_code, copy=copy, poll="10ms") as other:
            await is_cut_short.wait()
            assert (await other.api.trusted().stale().snapshots(balances).get("ann")).state.phone
    async with plane_at(memory_url, copy=copy) as plane:
        await plane.erase(invoices, "i")
        assert await generations(plane, "copy") == {balances.fingerprint}


@pytest.mark.parametrize("step", ["advance", "create_indexes"])
async def test_a_build_that_is_busy_with_a_slow_step_is_not_dropped(memory_url, monkeypatch, step):
    async def slowly(view, *arguments):
        if view.generation.id == balances.fingerprint and not is_busy.is_set():
            is_busy.set()
            await asyncio.sleep(0.5)
        return await original(view, *arguments)

    original, is_busy = getattr(MemoryView, step), asyncio.Event()
    monkeypatch.setattr(erasure, "START_WITHIN", 0.3)
    async with plane_at(memory_url, invoices) as plane:
        await plane.append_all(invoices, [Commit(id, [Billed("ann", 5)]) for id in "ij"])
        if step == "advance":
            async with plane_at(memory_url) as other:
                await owed(other)
            await plane.append(invoices, "j", [Billed("ann", 0)])
        monkeypatch.setattr(MemoryView, step, slowly)
        async with plane_at(memory_url, poll="10ms"):
            await is_busy.wait()
            await plane.erase(invoices, "i")
            assert await generations(plane) == {balances.fingerprint}


async def test_a_copy_gets_a_row_that_was_away_only_between_two_erasures(memory_url, monkeypatch):
    def evolve(balance, event, source):
        assert balance or event.amount != 2
        return evolve_balance(balance, event, source)

    async def between_erasures(self, keys):
        monkeypatch.undo()
        await erase(("(0)", "1")), await self._original.catch_up()
        records = await self._load(keys)
        await erase(("(0)", "2")), await self._original.catch_up()
        return records

    async with plane_at(memory_url, balances_with(evolve=evolve), copy=f"{memory_url}-copy") as plane:
        erase = plane.container.repositories()[0].writer.erase
        await owed(plane)
        monkeypatch.setattr(CopyingApplier, "_load", between_erasures)
        await plane.append_all(invoices, [Commit(n, [Billed("ann", n)]) for n in (1, 2, 3)])
        await owed(plane)
        assert await owed(plane, strong=True) == {"ann": 3}
