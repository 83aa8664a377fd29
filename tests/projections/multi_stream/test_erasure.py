import asyncio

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
from wowquery import Commit
from wowquery.projections.multi_stream import applier, erasure
from wowquery.projections.multi_stream.refold import Refold
from wowquery.stores.memory.store import MemoryView

other_code = balances_with(evolve=lambda it, event, source: evolve_balance(it, event, source))


async def generations(plane, store="main"):
    return {it.id for it in await plane.container.stores()[store].views.generations(balances.name)}


async def test_no_file_keeps_what_an_erased_aggregate_fed(tmp_path):
    url, copy = f"sqlite:///{tmp_path}/log.db", f"sqlite:///{tmp_path}/copy.db"

    def files_with(text):
        return {file.name.partition(".")[0] for file in tmp_path.iterdir() if text in file.read_bytes()}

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


@pytest.mark.parametrize("erasing_code", [balances, invoices])
async def test_other_code_that_runs_folds_its_own_rows_again_however_slowly(
    memory_url, erasing_code, monkeypatch
):
    async def slowly(*arguments):
        await asyncio.sleep(0.7)
        await up_to(*arguments)

    up_to = Refold.up_to
    monkeypatch.setattr(erasure, "START_WITHIN", 0.5)
    monkeypatch.setattr(Refold, "up_to", slowly)
    async with (
        plane_at(memory_url, other_code, poll="10ms") as other,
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
