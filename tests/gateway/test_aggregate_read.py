import asyncio
import json
from datetime import timedelta

import pytest

from tests.gateway.shop import (
    NOW,
    PHONE,
    Order,
    Paid,
    Placed,
    Removed,
    Status,
    Tap,
    everything,
    orders,
    refused,
    shop,
    until,
)
from wowquery import Busy, Caller, Commit, MalformedQuery, MinVersionNotReached

HOUR = timedelta(hours=1)


async def versions(plane, hours):
    """Version n has n items."""
    commits = [
        Commit("o", [Placed(Order(items=n))], time=NOW + hour * HOUR) for n, hour in enumerate(hours, 1)
    ]
    await plane.append_all(orders, commits)


async def test_a_version_is_that_version_or_nothing():
    async with shop() as plane:
        await versions(plane, range(450))
        for version in (1, 200, 201, 449, 450):
            row = await everything(plane).get("o", version=version)
            assert (row.version, row.state.items, row.first_event_time) == (version, version, NOW)
        assert await everything(plane).get("o", version=451) is None
        assert await everything(plane).get("o", version=10**30) is None


@pytest.mark.parametrize(("hour", "version"), [(-1, None), (0, 1), (1, 1), (2, 3), (9, 4)])
async def test_an_instant_takes_the_longest_prefix_at_or_before_it(hour, version):
    moment = NOW + hour * HOUR
    async with shop() as plane:
        await versions(plane, [0, 2, 1, 3])
        for at in (moment, moment.isoformat(), int(moment.timestamp()) * 1000):
            row = await everything(plane).get("o", at=at)
            assert (row and row.version) == version


async def test_a_deleted_aggregate_keeps_its_past():
    async with shop({"o": Order()}) as plane:
        await plane.append(orders, "o", [Removed()])
        reader = everything(plane)
        assert [await reader.get("o", **at) for at in ({}, {"version": 2}, {"min_version": 2})] == [None] * 3
        assert (await reader.get("o", version=1)).version == 1
        assert [entry.deleted for entry in await reader.history("o")] == [False, True]
        await plane.erase(orders, "o")
        assert (await reader.get("o", version=1), await reader.history("o")) == (None, [])


async def test_history_gives_each_commit_with_the_state_after_it():
    async with shop({"o": Order(phone=PHONE)}) as plane:
        await plane.append(orders, "o", [Paid("thanks")], operator="sam", time=NOW + HOUR, request_id="r")
        _, paid = await everything(plane).history("o")
        assert (paid.version, paid.time, paid.operator.id, paid.request_id) == (2, NOW + HOUR, "sam", "r")
        assert ([event.body for event in paid.events], paid.state.status) == ([Paid("thanks")], Status.PAID)
        access = plane.gateway.caller_access(Caller())
        text = (await plane.gateway.read_aggregate(orders, "o", access).history(2, None, None)).json()
        [commit] = json.loads(text)["commits"]
        assert (commit["version"], commit["deleted"], commit["state"]["phone"]) == (2, False, "******1234")
        assert b"thanks" not in text


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"from_version": 3}, [3, 4, 5]),
        ({"from_version": 2, "to_version": 3}, [2, 3]),
        ({"from_version": 2, "limit": 2}, [2, 3]),
        ({"from_version": 5, "to_version": 99}, [5]),
        ({"from_version": 6}, []),
        ({"from_version": 3, "to_version": 2}, []),
    ],
)
async def test_history_keeps_to_its_range_and_the_list_size(options, expected):
    async with shop(budget={"max-list-size": 3}) as plane:
        await versions(plane, range(5))
        assert [entry.state.items for entry in await everything(plane).history("o", **options)] == expected
        for too_many in ({"from_version": 2}, {"limit": 4}):
            with refused("size-out-of-range"):
                await everything(plane).history("o", **too_many)


async def test_a_replay_is_limited():
    async with shop(query={"state": {"max-replay": 3}}) as plane:
        await versions(plane, range(5))
        reader = everything(plane)
        assert (
            (await reader.get("o", version=3)).version
            == (await reader.get("o", at=NOW + 2 * HOUR)).version
            == 3
        )
        assert (await reader.get("o", version=5)).version == 5
        for read in (
            reader.get("o", version=4),
            reader.get("o", at=NOW + 3 * HOUR),
            reader.history("o", from_version=4),
        ):
            with refused("replay-too-long", saying="max-replay"):
                await read
        assert await plane.api.of(Caller(owner="ann")).snapshots(orders).get("o", version=4) is None


async def test_the_past_ends_where_the_reader_was_seen_to_be_allowed(monkeypatch):
    tap = Tap(monkeypatch, "select")
    async with shop() as plane:
        await plane.append(orders, "o", [Placed(Order())], owner="ann")
        tap.gate.clear()
        read = asyncio.create_task(plane.api.of(Caller(owner="ann")).snapshots(orders).history("o"))
        await until(lambda: tap.calls)
        await plane.append(orders, "o", [Paid()], owner="bob")
        tap.gate.set()
        assert [entry.owner_id for entry in await read] == ["ann"]


async def test_an_id_that_was_erased_and_used_again_meanwhile_shows_nothing(monkeypatch):
    tap = Tap(monkeypatch, "select")
    async with shop() as plane:
        await plane.append(orders, "o", [Placed(Order())], owner="ann")
        tap.gate.clear()
        read = asyncio.create_task(plane.api.of(Caller(owner="ann")).snapshots(orders).history("o"))
        await until(lambda: tap.calls)
        await plane.erase(orders, "o")
        await plane.append(orders, "o", [Placed(Order())], owner="bob", time=NOW + HOUR)
        tap.gate.set()
        assert await read == []


async def test_min_version_waits_for_the_write(monkeypatch):
    tap = Tap(monkeypatch, "select")
    async with shop(query={"state": {"min-version-wait": "30s"}}) as plane:
        read = asyncio.create_task(everything(plane).get("o", min_version=2))
        await until(lambda: tap.calls)
        await plane.append(orders, "o", [Placed(Order())])
        await plane.append(orders, "o", [Paid()])
        assert (await read).version == 2


@pytest.mark.parametrize("wait", [0, "20ms"])
async def test_min_version_gives_up_with_the_current_version(wait):
    async with shop({"o": Order()}, query={"state": {"min-version-wait": wait}}) as plane:
        with pytest.raises(MinVersionNotReached, match="min-version-wait") as caught:
            await everything(plane).get("o", min_version=2)
        assert caught.value.version == 1
        assert await plane.api.of(Caller(owner="ann")).snapshots(orders).get("o", min_version=2) is None


async def test_bad_arguments_are_refused():
    async with shop() as plane:
        reader = everything(plane)
        for read in (reader.get(None), reader.get(""), reader.get("o", version=1, at=NOW)):
            with pytest.raises(MalformedQuery):
                await read
        for read in (
            reader.get("o", version=0),
            reader.get("o", at="noon"),
            reader.history("o", to_version="2"),
        ):
            with refused("value-mismatch"):
                await read


async def test_the_past_is_read_in_the_logs_store_when_a_copy_answers_queries():
    copy = {"store": "copy"}
    wow = {
        "stores": {"copy": {"url": "memory://"}},
        "aggregates": {"shop.order": {"query": {"snapshot": copy, "events": copy}}},
    }
    async with shop({"o": Order()}, query={"max-concurrent": 1, "max-wait": 0}, wow=wow) as plane:
        reader, target = (
            plane.api.trusted().strong().snapshots(orders),
            plane.gateway.target(orders, "snapshot"),
        )
        async with target.permits.take():
            assert len(await reader.history("o")) == (await reader.get("o", min_version=1)).version == 1
        async with target.snapshots_beside_log.permits.take():
            assert (await reader.get("o")).version == 1
            with pytest.raises(Busy):
                await reader.history("o")
