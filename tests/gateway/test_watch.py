import asyncio
import threading
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.accounts import Deposited, accounts, plane_on
from tests.gateway.shop import (
    NO_POLLS,
    NOW,
    PHONE,
    QUICK,
    Order,
    Paid,
    Placed,
    Tap,
    coming,
    everything,
    order_type,
    orders,
    refused,
    shop,
    until,
)
from wowquery import Busy, Caller, F, Forbidden, PlaneClosed, QueryPlane, StorageUnavailable, load_settings
from wowquery.gateway import live_queries
from wowquery.stores.memory.log import MemoryLogs
from wowquery.testing import memory_plane

COUNT = {"kind": "count"}
ONE = {"watch": {"max-watchers": 1}}


async def count(answers):
    return (await coming(answers))["count"]


async def place(plane, id, **scope):
    await plane.append(orders, id, [Placed(Order(phone=PHONE))], **scope)


async def test_a_write_in_this_process_shows_without_a_poll():
    async with shop([Order()], query=NO_POLLS) as plane:
        answers = everything(plane).watch(COUNT)
        assert await count(answers) == 1
        await place(plane, "new")
        assert await count(answers) == 2
        await plane.erase(orders, "new")
        assert await count(answers) == 1


async def test_an_append_wakes_no_follower_once_nobody_watches(monkeypatch):
    async with shop(query=NO_POLLS) as plane:
        async with aclosing(everything(plane).watch(COUNT)) as answers:
            await count(answers)
        woken = []
        monkeypatch.setattr(
            plane.container.repositories()[0].snapshots_beside_log.poll, "wake", lambda: woken.append(True)
        )
        await place(plane, "new")
        assert not woken


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgresql", marks=pytest.mark.server)])
async def test_another_planes_writes_show(store, tmp_path, request):
    url = f"sqlite:///{tmp_path}/shop.db" if store == "sqlite" else request.getfixturevalue("postgres_url")
    settings = load_settings([], environ={"WOW_STORES__MAIN__URL": url}, overrides={"wow": {"query": QUICK}})
    async with (
        QueryPlane([orders], settings=settings) as one,
        QueryPlane([orders], settings=settings) as other,
    ):
        answers = one.api.trusted().events(orders).watch(COUNT)
        for expected in range(3):
            assert await count(answers) == expected
            await place(other, expected)


async def test_each_answer_is_scoped_and_masked_and_only_changes_are_given(monkeypatch):
    async with shop() as plane:
        tap = Tap(monkeypatch, "select")
        answers = plane.api.of(Caller(tenant="acme")).snapshots(orders).watch({"kind": "list"})
        assert await coming(answers) == []
        changed = coming(answers)
        await place(plane, "theirs", tenant="rival")
        await plane.erase(orders, "theirs", tenant="rival")
        await until(lambda: len(tap.calls) == 2)
        await place(plane, "mine", tenant="acme")
        assert [(it["aggregateId"], it["state"]["phone"]) for it in await changed] == [("mine", "******1234")]


async def test_the_policy_and_the_budget_apply_anew():
    allowed = [True]

    def policy(caller):
        if not allowed:
            raise Forbidden("no longer")
        return F.all()

    model = order_type(policy=policy)
    async with shop([Order()], model, budget={"max-list-size": 1}) as plane:
        barred = plane.api.of(Caller()).snapshots(model).watch(COUNT)
        listed = everything(plane).watch({"kind": "list"})
        assert (await count(barred), len(await coming(listed))) == (1, 1)
        allowed.clear()
        await place(plane, "new")
        with pytest.raises(Forbidden):
            await coming(barred)
        with refused("size-out-of-range"):
            await coming(listed)
        assert not plane.gateway.live_query_count


async def test_a_single_that_stops_matching_is_none_and_may_match_again():
    async with shop([Order()]) as plane:
        answers = everything(plane).watch({"kind": "single", "filter": F.state.status == "OPEN"})
        assert (await coming(answers))["aggregateId"] == "o00"
        await plane.append(orders, "o00", [Paid()])
        assert await coming(answers) is None
        await place(plane, "new")
        assert (await coming(answers))["aggregateId"] == "new"


async def test_an_idle_watch_runs_no_query_and_a_slow_client_gets_the_latest(monkeypatch):
    async with shop([Order()], query=QUICK) as plane:
        tap = Tap(monkeypatch, "select")
        answers = everything(plane).watch({"kind": "list", "filter": F.last_event_time.today()})
        await coming(answers)
        for id in range(50):
            await place(plane, id)
        polls = Tap(monkeypatch, "heads", MemoryLogs)
        await until(lambda: polls.calls)
        assert len(await coming(answers)) == 51
        idle = coming(answers)
        await until(lambda: len(polls.calls) > 30)
        assert (len(tap.calls), idle.done()) == (2, False)
        idle.cancel()


async def test_a_write_during_a_run_is_not_missed(monkeypatch):
    async with shop(query=NO_POLLS) as plane:
        tap = Tap(monkeypatch, "select")
        tap.gate.clear()
        answers = everything(plane).watch({"kind": "list"})
        first = coming(answers)
        await until(lambda: tap.calls)
        await place(plane, "new")
        tap.gate.set()
        assert (len(await first), len(await coming(answers))) == (0, 1)


@pytest.mark.parametrize(
    ("relative", "moves"),
    [
        ({"op": "today"}, datetime(2025, 3, 13, tzinfo=UTC)),
        ({"op": "today", "timeZone": "America/New_York"}, datetime(2025, 3, 12, 4, tzinfo=UTC)),
        ({"op": "recent-days", "days": 1}, datetime(2025, 3, 13, tzinfo=UTC)),
        ({"op": "this-week"}, datetime(2025, 3, 17, tzinfo=UTC)),
        ({"op": "this-month"}, datetime(2025, 4, 1, tzinfo=UTC)),
        ({"op": "after-now", "offset": "-PT0.5S"}, NOW + timedelta(seconds=1)),
    ],
)
async def test_time_moves_a_relative_filter_and_nothing_runs_before(relative, moves, monkeypatch):
    now = [NOW]
    async with shop([Order(placed=NOW)], query=QUICK, clock=lambda: now[0]) as plane:
        tap = Tap(monkeypatch, "select")
        answers = everything(plane).watch({"kind": "list", "filter": {"field": "state.placed", **relative}})
        assert len(await coming(answers)) == 1
        now[0], changed = moves - timedelta(milliseconds=1), coming(answers)
        await asyncio.sleep(0.05)
        assert len(tap.calls) == 1
        now[0] = moves
        assert await changed == []


async def test_time_moves_a_policys_filter():
    now, model = [NOW], order_type(policy=lambda caller: F.state.placed.today())
    async with shop([Order(placed=NOW)], model, query=QUICK, clock=lambda: now[0]) as plane:
        answers = plane.api.of(Caller()).snapshots(model).watch(COUNT)
        assert await count(answers) == 1
        now[0] += timedelta(1)
        assert await count(answers) == 0


@pytest.mark.parametrize("failure", [Busy("full"), StorageUnavailable("away")])
async def test_a_store_is_waited_for_but_not_for_ever(failure, monkeypatch):
    async with shop() as plane:
        tap = Tap(monkeypatch, "select")
        answers = everything(plane).watch({"kind": "list"})
        await coming(answers)
        tap.failure, changed = failure, coming(answers)
        await place(plane, "a")
        await until(lambda: len(tap.calls) > 3)
        tap.failure = None
        assert len(await changed) == 1
        monkeypatch.setattr(live_queries, "RETRY_SECONDS", 0.01)
        tap.failure = failure
        await place(plane, "b")
        with pytest.raises(type(failure)):
            await coming(answers)


async def test_an_idle_watch_learns_that_its_store_is_gone(monkeypatch):
    monkeypatch.setattr(live_queries, "RETRY_SECONDS", 0.01)
    async with shop(query=QUICK) as plane:
        tap = Tap(monkeypatch, "select")
        answers = everything(plane).watch({"kind": "list"})
        await coming(answers)
        tap.failure = StorageUnavailable("away")
        Tap(monkeypatch, "heads", MemoryLogs).failure = tap.failure
        with pytest.raises(StorageUnavailable):
            await coming(answers)


async def test_a_thousand_watchers_leave_permits_for_other_queries_and_all_get_their_turn(monkeypatch):
    async with shop(wow={"stores": {"main": {"query": {"max-concurrent": 4}}}}) as plane:
        watches = [everything(plane).watch({"kind": "list", "limit": n + 1}) for n in range(1000)]
        await asyncio.gather(*map(coming, watches))
        tap = Tap(monkeypatch, "select")
        tap.gate.clear()
        changed = asyncio.gather(*map(coming, watches))
        await place(plane, "new")
        await until(lambda: len(tap.calls) >= 2)
        assert await everything(plane).count(F.state.total == Decimal(0)) == 1
        assert len(tap.calls) == 2
        tap.gate.set()
        assert {len(rows) for rows in await changed} == {1}


@pytest.mark.parametrize("exit", ["closed", "dropped", "cancelled"])
async def test_watchers_are_bounded_and_every_exit_frees_the_slot(exit):
    async with shop(query=ONE) as plane:
        answers = everything(plane).watch(COUNT)
        await anext(answers)
        with pytest.raises(Busy, match=r"watch\.max-watchers"):
            await anext(everything(plane).watch(COUNT))
        if exit == "closed":
            await answers.aclose()
        elif exit == "dropped":
            del answers
        else:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(answers), 0.01)
        assert (await anext(everything(plane).watch(COUNT)))["count"] == 0


async def test_a_watch_ends_with_its_plane():
    async with shop() as plane:
        reader = everything(plane)
        waiting, resting = reader.watch(COUNT), reader.watch(COUNT)
        await count(waiting), await count(resting)
        ended = asyncio.ensure_future(anext(waiting, "ended"))
        await asyncio.sleep(0)
    assert (await ended, await anext(resting, "ended")) == ("ended", "ended")
    with pytest.raises(PlaneClosed):
        await anext(reader.watch(COUNT))


def test_a_blocking_watch_gives_each_answer_at_once_frees_its_slot_and_ends_with_its_plane(tmp_path):
    async_plane = plane_on(tmp_path)
    with async_plane.blocking() as plane:
        reader = plane.api.trusted().snapshots(accounts)
        waiting, resting, dropped = (reader.watch(COUNT) for _ in range(3))
        assert [next(each)["count"] for each in (waiting, resting, dropped)] == [0, 0, 0]
        del dropped
        plane.append(accounts, "a", [Deposited(1)])
        assert next(waiting)["count"] == 1
        assert async_plane.gateway.live_query_count == 2
        rest = []
        thread = threading.Thread(target=lambda: rest.append(list(waiting)))
        thread.start()
    thread.join(20)
    assert (rest, list(resting)) == ([[]], [])


def test_closing_a_plane_under_suspended_watches_logs_no_error(caplog):
    with memory_plane([accounts]).blocking() as plane:
        watches = [plane.api.trusted().snapshots(accounts).watch(COUNT) for _ in range(20)]
        for each in watches:
            next(each)
    assert not caplog.records


async def test_a_watch_of_a_copy_follows_the_copy():
    copied = {"stores": {"copy": {"url": "memory://"}}}
    copied["aggregates"] = {"shop.order": {"query": {"snapshot": {"store": "copy"}}}}
    async with shop(query=NO_POLLS, wow=copied) as plane:
        answers = everything(plane).watch(COUNT)
        assert await count(answers) == 0
        await place(plane, "new")
        assert await count(answers) == 1


async def test_a_watch_outlives_a_restart_of_its_server(private_postgres):
    environ = {"WOW_STORES__MAIN__URL": private_postgres.url}
    async with QueryPlane([orders], settings=load_settings([], environ=environ)) as plane:
        answers = everything(plane).watch(COUNT)
        assert await count(answers) == 0
        changed, follower = coming(answers), plane.container.repositories()[0].snapshots_beside_log
        await asyncio.to_thread(private_postgres.kill)
        await until(lambda: follower.failure)
        await asyncio.to_thread(private_postgres.start)
        await until(lambda: not follower.failure)
        await place(plane, "new")
        assert (await changed)["count"] == 1
