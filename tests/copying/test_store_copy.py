"""What a copy does with a source that is live, a target that is wrong, and a run that is cut short."""

import asyncio
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from random import Random

import pytest
from msgspec.structs import replace

from tests.sources.lists import NO_POLLS, ListSource, deposit, held
from wowquery import Commit, QueryPlane, Receipt, StorageFailed
from wowquery.copying.marker import MARKER, CopyFailed, CopyMarker, StoredMarker, abandon_copy
from wowquery.copying.store_copy import StoreCopy
from wowquery.projections import pending_erasures
from wowquery.projections.multi_stream import erasure
from wowquery.repository import tenant_erasure
from wowquery.testing.kit.cases.copying import (
    change,
    contents_of,
    copy_along,
    delivered,
    fill,
    without_parties,
)
from wowquery.testing.kit.ledger import Assigned, Charged, as_rows, bills, refunds, statements


class Stopped(Exception):
    pass


def on_progress(title, act):
    """A `show` that calls `act` each time that the step with this title has done some work."""

    @contextmanager
    def show(shown, total):
        yield lambda done: act() if shown == title else None

    return show


def stop():
    raise Stopped


async def transfer(plane, id):
    await plane.append_together([(it, Commit(id, [Charged(1)], tenant="t")) for it in (bills, refunds)])


async def statements_in(plane):
    return as_rows([it async for it in plane.api.trusted().strong().snapshots(statements).stream()])


@pytest.fixture
async def sides(place):
    """A filled source's plane and store, and an empty target's harness and store."""
    here, there = place(), place()
    await fill(plane := await here.plane(bills, refunds), "t")
    return plane, await here.store(), there, await there.store()


async def test_a_second_run_brings_only_what_is_new_and_the_source_stays_as_it_is(sides):
    plane, source, _, target = sides
    before = await contents_of(source)
    first = await StoreCopy(source, target).run()
    assert (first.copied, first.subscriptions, first.source_moved_on) == (9, ["kit.copied"], False)
    assert (await contents_of(source), MARKER in await source.logs.names()) == (before, False)
    assert (await StoreCopy(source, target).run()).copied == 0
    await transfer(plane, "new")
    assert (await StoreCopy(source, target).run()).copied == 2


async def test_an_application_goes_on_in_the_target_where_it_was(sides):
    _, source, there, target = sides
    await copy_along([source, target])
    moved, got = await there.plane(bills, refunds), []
    moved.subscribe("kit.copied", [bills, refunds])(lambda it: got.append((it.model, it.id)))
    assert await moved.append(bills, "erased", [Charged(1)], tenant="t", request_id="r") == Receipt(1, 1)
    assert await moved.load(bills, "erased", tenant="t") is None
    await moved.append(bills, "later", [Charged(1)], tenant="t", expected_version=1)
    await delivered(moved)
    assert got == [(bills.name, "later")]
    assert {it.id for it in (await moved.subscriptions())["kit.copied"].parked} == {"parked"}


async def test_a_followed_log_is_imported_on_from_its_position(place):
    here, there, source = place(), place(), ListSource(deposit("a", 1), deposit("a", 2))
    await held(plane := await here.plane(source.model, query=dict(NO_POLLS)), source.model)
    await plane.close()
    await copy_along([await here.store(), await there.store()])
    source.entries[:] = [ValueError("read again"), None, deposit("a", 3)]
    moved = await there.plane(source.model, query=dict(NO_POLLS))
    assert list((await held(moved, source.model)).values()) == [3]


async def test_a_tenant_erasure_that_was_cut_short_is_finished_in_the_target(sides, monkeypatch):
    plane, source, there, target = sides
    await plane.close()
    monkeypatch.setattr(tenant_erasure, "TAKE_OVER_AFTER", 0)
    pending = b'{"t":{"kit.bill":7,"kit.refund":5}}'
    assert await source.logs.replace_description(pending_erasures.DESCRIPTION, None, pending)
    await copy_along([source, target])
    moved = await there.plane(bills, refunds)
    async with asyncio.timeout(10):
        while any([await moved.load(it, "later", tenant="t") for it in (bills, refunds)]):
            await asyncio.sleep(0.01)


async def test_a_subscription_that_was_freed_or_removed_is_so_in_the_target(sides):
    plane, source, there, target = sides
    other = await there.plane(bills)
    other.subscribe("removed", bills)(lambda it: None)
    await delivered(other)
    await other.close()
    await copy_along([source, target])
    await plane.close()
    async with QueryPlane([bills, refunds], settings=plane.settings) as steering:
        await steering.rewind_subscription("kit.copied")
    await copy_along([source, target])


async def test_what_is_forgotten_leaves_the_files_and_projections_of_the_target(
    place, sqlite_url, monkeypatch
):
    monkeypatch.setattr(erasure, "START_WITHIN", 0.05)
    here, there = place(), place(sqlite_url)
    plane, source, target = await here.plane(bills, refunds), await here.store(), await there.store()
    for id in ("erased", "redacted"):
        await plane.append(bills, id, [Assigned((f"secret-{id}",)), Charged(1)], tenant="t")
    await StoreCopy(source, target).run()
    # The source has never had this projection.
    built = await there.plane(bills, refunds, statements)
    assert len(await statements_in(built)) == 2
    await built.close()

    await plane.erase(bills, "erased", tenant="t")
    await plane.redact(bills, "redacted", without_parties, tenant="t")
    await (copy := StoreCopy(source, target)).run()
    await copy.finish_erasures()
    file = Path(sqlite_url.removeprefix("sqlite:///"))
    assert [it.name for it in file.parent.iterdir() if b"secret-" in it.read_bytes()] == []
    async with built:
        assert await statements_in(built) == {}
        assert (await built.load(bills, "redacted", tenant="t")).state.total == 1


@pytest.mark.parametrize("seed", range(4))
async def test_a_live_source_is_copied_in_whole_writes_however_often_the_copy_stops(
    place, small_batches, seed
):
    here, there, chance = place(), place(), Random(seed)
    plane, source, target = (
        await here.plane(bills, refunds, statements),
        await here.store(),
        await there.store(),
    )
    await transfer(plane, "first")

    async def live():
        for number in range(120):
            id, kind = str(chance.randrange(5)), chance.random()
            if kind < 0.1:
                await plane.erase(bills, id, tenant="t")
            elif kind < 0.25:
                await plane.redact(bills, id, without_parties, tenant="t")
            elif kind < 0.5:
                await transfer(plane, f"whole-{id}")
            else:
                await plane.append(bills, id, [Assigned((id,)), Charged(1)], tenant="t", request_id=number)
            await asyncio.sleep(0)

    living = asyncio.create_task(live())
    while not living.done():
        running = asyncio.create_task(StoreCopy(source, target, quick=chance.random() < 0.5).run())
        for _ in range(chance.randrange(60)):
            await asyncio.sleep(0)
        running.cancel()
        [outcome] = await asyncio.gather(running, return_exceptions=True)
        assert not isinstance(outcome, Exception), outcome
        logs = [await (await target.logs.log(it.name)).read(0, 1000) for it in (bills, refunds)]
        ours, theirs = (Counter(it.id for it in log if it.id.startswith("whole")) for log in logs)
        assert ours == theirs
    await living
    await copy_along([source, target])
    assert await statements_in(await there.plane(bills, refunds, statements)) == await statements_in(plane)


async def test_it_says_that_the_source_has_moved_on_but_brings_a_late_erasure(sides, monkeypatch):
    plane, source, _, target = sides
    write, steps = type(target.logs).write, []

    async def write_late(logs, writes, holder):
        if writes[0].exact and steps:
            await steps.pop()()
        return await write(logs, writes, holder)

    monkeypatch.setattr(type(target.logs), "write", write_late)
    steps.append(lambda: plane.erase(bills, "later", tenant="t"))
    await StoreCopy(source, target).run()
    assert await (await target.logs.log(bills.name)).history(("t", "later"), 0, 1) == []

    await transfer(plane, "new")
    steps.append(lambda: transfer(plane, "newer"))
    result = await StoreCopy(source, target).run()
    assert (result.copied, result.behind, result.source_moved_on) == (2, 2, True)


async def test_large_commits_go_in_writes_of_their_own_but_for_those_stored_together(sides, monkeypatch):
    plane, source, _, target = sides
    await StoreCopy(source, target).run()
    for id in "abc":
        await transfer(plane, id)
    write, sizes = type(target.logs).write, []

    def count(logs, writes, holder):
        sizes.append(sum(len(it.commits) for it in writes))
        return write(logs, writes, holder)

    monkeypatch.setattr(type(target.logs), "write", count)
    monkeypatch.setattr("wowquery.copying.commits.BATCH_BYTES", 1)
    await StoreCopy(source, target).run()
    assert sizes == [2, 2, 2]


async def append_there(plane, there):
    await (await there.plane(bills)).append(bills, "own", [Charged(1)], tenant="t")


async def append_on_both_sides(plane, there):
    await append_there(plane, there)
    await change(plane, "t")


async def erase_there(plane, there):
    await (await there.plane(bills)).erase(bills, "later", tenant="t")
    await transfer(plane, "new")


async def add_a_log(plane, there):
    source = ListSource(deposit("a", 1))
    await held(await there.plane(source.model), source.model)


@pytest.mark.parametrize(
    ("spoil", "evidence"),
    [
        (append_there, "kit.bill ends at position 8, and the source's at 7"),
        (append_on_both_sides, "kit.bill differs from the source's at position 8"),
        (erase_there, "kit.bill differs from the source's at position 5"),
        (add_a_log, "which the source does not have"),
    ],
)
async def test_a_target_with_other_data_is_refused_before_any_write(sides, spoil, evidence):
    plane, source, there, target = sides
    await copy_along([source, target])
    await spoil(plane, there)
    before = await contents_of(target), await target.logs.description(MARKER)
    with pytest.raises(CopyFailed, match=f"holds other data.*{evidence}"):
        await StoreCopy(source, target, quick=True).run()
    assert (await contents_of(target), await target.logs.description(MARKER)) == before


async def test_no_store_is_copied_to_itself_but_a_move_can_be_taken_back(sides):
    plane, source, there, target = sides
    await copy_along([source, target])
    for store in (source, target):
        with pytest.raises(CopyFailed, match="the source itself"):
            await StoreCopy(store, store).run()
    await plane.close()
    await append_there(plane, there)
    await copy_along([target, source])


async def test_a_target_that_stores_something_else_fails_the_check(sides, monkeypatch):
    _, source, there, target = sides
    write = type(target.logs).write

    def write_wrongly(logs, writes, holder):
        wrong = [replace(it, commits=[replace(each, operator=None) for each in it.commits]) for it in writes]
        return write(logs, wrong, holder)

    monkeypatch.setattr(type(target.logs), "write", write_wrongly)
    with pytest.raises(CopyFailed, match="failed the check"):
        await StoreCopy(source, target).run()
    with pytest.raises(StorageFailed, match="has not finished"):
        await there.plane(bills)


async def test_only_a_quick_run_trusts_what_was_checked_long_ago(sides):
    plane, source, _, target = sides
    await plane.append_all(bills, [Commit(str(it), [Charged(1)], tenant="t") for it in range(1001)])
    await StoreCopy(source, target).run()
    del (await target.logs.log(bills.name)).model_data.commits.in_order[0]
    await StoreCopy(source, target, quick=True).run()
    with pytest.raises(CopyFailed, match="at position 2"):
        await StoreCopy(source, target).run()


@pytest.mark.parametrize("way_out", ["run again", "abandon"])
async def test_an_unfinished_copy_is_neither_started_on_nor_copied(sides, place, small_batches, way_out):
    _, source, there, target = sides
    with pytest.raises(Stopped):
        await StoreCopy(source, target, show=on_progress("Copying", stop)).run()
    with pytest.raises(StorageFailed, match="has not finished"):
        await there.plane(bills)
    with pytest.raises(CopyFailed, match="into the source has not finished"):
        await StoreCopy(target, await place().store()).run()
    if way_out == "abandon":
        assert [await abandon_copy(target), await abandon_copy(target)] == [True, False]
    else:
        assert 0 < (await StoreCopy(source, target).run()).copied < 9
    await there.plane(bills)


async def test_a_second_copy_is_refused_unless_the_first_was_killed(sides):
    _, source, _, target = sides
    async with (marker := await StoredMarker.read(target)).copying():
        for attempt in (StoreCopy(source, target).run(), abandon_copy(target)):
            with pytest.raises(CopyFailed, match="another `wowquery copy`"):
                await attempt
    await marker.change(heartbeat="of a process that was killed")
    await copy_along([source, target])
    assert replace((await StoredMarker.read(target)).value, checked={}) == CopyMarker(marker.value.id)


async def test_a_copy_stops_when_another_has_taken_over(sides):
    *_, target = sides

    async def be_taken_over():
        async with (await StoredMarker.read(target)).copying():
            await (await StoredMarker.read(target)).change(heartbeat="other")
            await asyncio.sleep(10)

    with pytest.raises(CopyFailed, match="another `wowquery copy`"):
        await be_taken_over()
    assert (await StoredMarker.read(target)).value.heartbeat == "other"
