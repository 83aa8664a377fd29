"""An update is checked whole before it writes, and one that is cut short says what it stored."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from tests.catalog.entries import appending, save
from tests.planes import plane_for
from wowquery import AggregateType, InvalidEntry, RunFailed


@dataclass(frozen=True)
class Moved:
    amount: int


def evolve(account, event):
    balance = event.amount + (account.amount if account else 0)
    if balance < 0:
        raise ValueError("overdrawn")
    return Moved(balance)


accounts = AggregateType("bank.account", state=Moved, events=[Moved], evolve=evolve)


@pytest.fixture
async def plane():
    async with plane_for([accounts], stores={"main": {"url": "sqlite:///bank.db"}}) as plane:
        yield plane


async def bound(plane, on_error="stop", **members):
    save("move", appending("Moved", {"amount": "{{n}}"}, **members), model="bank.account", type="update")
    return await plane.api.trusted().catalog.bind("sales", "move", kind="update", on_error=on_error)


async def balances(plane):
    return {
        row.aggregate_id: row.state.amount for row in await plane.api.trusted().snapshots(accounts).list()
    }


def moves(*pairs):
    return [{"id": id, "n": n} for id, n in pairs]


async def streamed(entities):
    for entity in entities:
        yield entity


async def test_every_entity_is_tried_after_those_before_it_and_none_is_stored_if_one_fails(plane):
    task = await bound(plane)
    await task.run(moves(("a", 5)))
    others = [(f"other-{n}", 1) for n in range(1200)]
    with pytest.raises(RunFailed, match="Nothing is stored") as caught:
        await task.run(iter(moves(("a", -3), ("b", "x"), *others, ("a", -3), ("a", -2))))
    assert (caught.value.applied, [each.index for each in caught.value.failures]) == (0, [1, 1202])
    assert await balances(plane) == {"a": 5}
    await task.run(moves(("b", 2), ("a", -3), ("b", -2)))
    assert await balances(plane) == {"a": 2, "b": 0}


@pytest.mark.parametrize(
    ("member", "values"),
    [("expectedVersion", [0, 0]), ("requestId", ["r", "r"]), ("time", [1736157600000, 1736157600])],
)
async def test_conflicts_and_times_in_seconds_are_found_first(plane, member, values):
    task = await bound(plane, **{member: "{{v}}"})
    with pytest.raises(RunFailed, match=r"entities\[1\]"):
        await task.run([{"id": "a", "n": n, "v": value} for n, value in enumerate(values)])
    assert await balances(plane) == {}


async def test_whole_floats_are_the_ids_and_integers_that_they_stand_for(plane):
    task = await bound(plane, tenant="{{t}}", owner="{{t}}", time="{{at}}")
    await task.run([{"id": 1.0, "n": 5.0, "t": 7.0, "at": "1736157600000"}])
    row = await plane.load(accounts, "1", tenant="7")
    assert (row.state, row.owner_id) == (Moved(5), "7")
    assert row.last_event_time == datetime(2025, 1, 6, 10, tzinfo=UTC)
    for id in (1.5, 2.0**53, float("nan")):
        with pytest.raises(RunFailed):
            await task.run([{"id": id, "n": 5, "t": 7, "at": "2025-01-01"}])


async def test_a_generator_is_read_whole_first_even_if_it_gives_one_mapping_again(plane):
    def entities(failure):
        entity = {"n": 1}
        for entity["id"] in "ab":
            yield entity
        if failure:
            raise failure

    task = await bound(plane)
    with pytest.raises(OSError, match="gone"):
        await task.run(entities(OSError("gone")))
    await task.run(entities(None))
    assert await balances(plane) == {"a": 1, "b": 1}


@pytest.mark.parametrize(
    ("on_error", "stored", "saying"),
    [
        ("stop", {"a": 1}, r"All before entities\[1\] are stored: .* from entities\[1\] on\.$"),
        ("continue", {"a": 1, "c": 1}, "All that did not fail are stored: .* only those that failed"),
    ],
)
async def test_a_stream_that_fails_says_what_is_stored_and_how_to_go_on(plane, on_error, stored, saying):
    with pytest.raises(RunFailed, match=saying) as caught:
        await (await bound(plane, on_error)).run(streamed(moves(("a", 1), ("b", -1), ("c", 1))))
    assert (caught.value.applied, await balances(plane)) == (len(stored), stored)


async def test_a_run_that_is_cancelled_names_the_entities_that_are_not_stored_or_in_doubt(plane):
    async def entities():
        async for entity in streamed(moves(("a", -1), ("b", 1))):
            yield entity
        asyncio.current_task().cancel()
        yield {"id": "c", "n": 1}

    with pytest.raises(asyncio.CancelledError) as caught:
        await (await bound(plane, "continue")).run(entities())
    asyncio.current_task().uncancel()
    assert caught.value.__notes__[1].startswith("All before entities[2] but entities[0] are stored")
    assert caught.value.__notes__[1].endswith("First see whether entities[2] was stored.")


async def test_an_update_with_no_placeholders_does_not_drop_its_entities(plane):
    save("move", appending("Moved", {"amount": 1}, id="{id}"), model="bank.account", type="update")
    task = await plane.api.trusted().catalog.bind("sales", "move", kind="update")
    with pytest.raises(InvalidEntry, match="no placeholders"):
        await task.run(moves(("a", 1)))
    await task.run()
    assert await balances(plane) == {"{id}": 1}


async def test_a_run_may_still_be_iterated_and_one_that_is_dropped_is_reported_like_a_coroutine(plane):
    task = await bound(plane)
    assert [each async for each in task.run(moves(("a", 1)))] == []
    with pytest.warns(RuntimeWarning, match="never awaited"):
        task.run(moves(("a", 1)))
    assert await balances(plane) == {"a": 1}


@pytest.mark.parametrize("given", [list, streamed])
async def test_a_run_that_is_repeated_brings_back_no_erased_aggregate(plane, given):
    task = await bound(plane, requestId="{{request}}", expectedVersion="{{version}}")
    entities = [
        {"id": id, "n": n, "request": f"move-{version}", "version": version}
        for id, n, version in [("a", 5, 0), ("b", 1, 0), ("a", -3, 1)]
    ]
    await task.run(entities)
    await plane.erase(accounts, "a")
    await task.run(given([*entities, {"id": "b", "n": 1, "request": "move-1", "version": 1}]))
    assert await balances(plane) == {"b": 2}
