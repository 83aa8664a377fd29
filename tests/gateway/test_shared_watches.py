import asyncio
import logging
from contextvars import ContextVar
from datetime import timedelta

import pytest

from tests.gateway.billing import (
    WITH_CUSTOMER,
    Customer,
    acme,
    billing,
    customer_type,
    customers,
    invoices,
    names,
    store,
)
from tests.gateway.shop import (
    NO_POLLS,
    NOW,
    PHONE,
    QUICK,
    Order,
    Placed,
    Tap,
    coming,
    everything,
    order_type,
    refused,
    shop,
    until,
)
from wowquery import Caller, F, QueryFailed
from wowquery.ir.statements import Capabilities, Feature
from wowquery.stores.memory.records import MemoryRecords

LIST = {"kind": "list"}


@pytest.fixture
def tap(monkeypatch):
    return Tap(monkeypatch, "select")


async def opened(*watches):
    await asyncio.gather(*map(coming, watches))
    return watches


def of(plane, tenant="acme", **caller):
    return plane.api.of(Caller(tenant=tenant, **caller)).snapshots("shop.order")


async def place(plane, id, tenant="acme", items=None, **scope):
    await plane.append("shop.order", id, [Placed(Order(phone=PHONE, items=items))], tenant=tenant, **scope)


@pytest.mark.parametrize("process", [0, 1])
async def test_only_a_write_in_its_tenant_and_of_its_ids_runs_a_query_again(process, tap, monkeypatch):
    shared = {"stores": {"main": {"url": f"memory://watches-{process}"}}}
    async with shop(wow=shared, query=QUICK) as plane, shop(wow=shared) as other:
        pinned = {**LIST, "filter": F.aggregate_id.in_(["x", "y"]) & (F.version > 0)}
        watches = (
            of(plane).watch(pinned),
            everything(plane).watch(pinned),
            of(plane).watch(LIST),
            of(plane, "rival").watch(LIST),
        )
        own_ids, any_ids, whole, rivals = map(coming, await opened(*watches))
        writer = (plane, other)[process]
        await place(writer, "z", "rival")
        assert len(await rivals) == 1
        await place(writer, "z")
        assert len(await whole) == 1
        await place(writer, "x", "third")
        assert len(await any_ids) == 1
        await place(writer, "y")
        assert len(await own_ids) == 1
        assert len(tap.calls) == 4 + 4


async def test_a_query_of_ids_that_includes_its_own_model_follows_the_other_aggregates_too():
    async with billing(query=NO_POLLS) as plane:
        bob = {"kind": "single", "filter": F.aggregate_id == "bob", "include": ["parent"]}
        [answers] = await opened(acme(plane, customers).watch(bob))
        await store(plane, customers, {"ann": Customer("Anna")})
        assert (await coming(answers))["refs"]["parent"]["state"]["name"] == "Anna"


@pytest.mark.parametrize("process", [0, 1])
async def test_a_write_while_it_looks_up_whose_events_it_sees_runs_a_query_again(process, tap, monkeypatch):
    monkeypatch.setattr(MemoryRecords, "capabilities", Capabilities({Feature.JOIN: "it cannot"}))
    shared = {"stores": {"main": {"url": f"memory://whose-events-{process}"}}}
    async with shop(wow=shared, query=NO_POLLS) as plane, shop(wow=shared) as other:
        events = plane.api.of(Caller(tenant="acme", owner="ann")).events("shop.order")
        answers = events.watch({"kind": "count", "filter": F.aggregate_id == "new"})
        tap.gate.clear()
        first = coming(answers)
        await until(lambda: tap.calls)
        await place((plane, other)[process], "new", owner="ann")
        tap.gate.set()
        assert (await first)["count"] == 0
        assert (await coming(answers))["count"] == 1


async def test_a_checkpoint_that_was_read_just_before_a_write_runs_no_query(tap):
    async with shop(query=NO_POLLS) as plane:
        follower = plane.container.repositories()[0].snapshots
        await place(plane, "a", "rival")
        idle, earlier = coming(*await opened(of(plane).watch(LIST))), follower.checkpoint
        await place(plane, "b", "rival")
        await follower.watchers.settle()
        follower.set_checkpoint(earlier)
        await asyncio.sleep(0.04)
        assert len(tap.calls) == 1
        await place(plane, "mine")
        assert len(await idle) == 1


async def test_equal_queries_share_each_later_run_and_each_is_audited(tap, caplog):
    async with shop(query=NO_POLLS) as plane:
        slow, *viewers = await opened(*[of(plane, subject=n, reveal=True).watch(LIST) for n in range(50)])
        assert len(tap.calls) == 50
        with caplog.at_level(logging.INFO, "wowquery.audit"):
            for number in 1, 2:
                await place(plane, number)
                answers = await asyncio.gather(*map(coming, viewers))
                answers[0].clear()
                assert {len(each) for each in answers[1:]} == {number}
        assert len(await coming(slow)) == 2
        assert len(tap.calls) == 50 + 2
        assert len([it for it in caplog.messages if "subject '7'" in it]) == 2


async def test_a_slow_reader_gets_no_shared_answer_that_a_write_has_outdated():
    shared = {"stores": {"main": {"url": "memory://slow-reader"}}}
    async with shop(wow=shared, query=NO_POLLS) as plane, shop(wow=shared) as other:
        quick, slow = await opened(of(plane).watch(LIST), of(plane).watch(LIST))
        await place(plane, "a")
        await coming(quick)
        await asyncio.sleep(0.03)
        # The other's write keeps this process from knowing at once whom its own one touches.
        await place(other, "b", "rival")
        await place(plane, "b")
        assert len(await anext(slow)) == 2


async def test_queries_that_differ_in_scope_masks_or_budget_share_nothing():
    model = order_type(policy=lambda caller: F.state.items <= caller.attributes.get("most", 9))
    async with shop(model=model, budget={"max-list-size": 2}, query=NO_POLLS) as plane:
        readers = of(plane), of(plane, reveal=True), of(plane, owner="ann"), of(plane, attributes={"most": 0})
        trusted = plane.api.trusted(tenant="acme")
        watches = await opened(*[each.watch(LIST) for each in readers])
        lifted, bounded = await opened(
            *[it.snapshots(model).watch(LIST) for it in (trusted.unbounded(), trusted)]
        )
        await place(plane, "a", items=0, owner="bob")
        await place(plane, "b", items=1, owner="ann")
        await place(plane, "c", items=10)
        masked = "******1234"
        assert [
            [(it["aggregateId"], it["state"]["phone"]) for it in await coming(each)] for each in watches
        ] == [
            [("a", masked), ("b", masked)],
            [("a", PHONE), ("b", PHONE)],
            [("b", masked)],
            [("a", masked)],
        ]
        assert len(await coming(lifted)) == 3
        with refused("size-out-of-range"):
            await coming(bounded)


async def test_queries_whose_included_targets_differ_share_nothing():
    ranked = customer_type(policy=lambda caller: F.state.rank <= caller.attributes["rank"])
    async with billing(ranked, query=NO_POLLS) as plane:
        readers = [plane.api.of(Caller(tenant="acme", attributes={"rank": rank})) for rank in (2, 1)]
        watches = await opened(*[each.snapshots(invoices).watch(WITH_CUSTOMER) for each in readers])
        await store(plane, ranked, {"ann": Customer("Anna", 1)})
        assert [names(await coming(each))[:2] for each in watches] == [["Bob", "Anna"], [None, "Anna"]]


async def test_equal_callers_share_nothing_if_an_included_policy_gives_them_different_filters():
    rank = ContextVar("rank")
    ranked = customer_type(policy=lambda _: F.state.rank <= rank.get())

    def as_rank(value, answers):
        rank.set(value)
        return coming(answers)

    async with billing(ranked, query=NO_POLLS) as plane:
        watches = {
            value: plane.api.of(Caller(tenant="acme")).snapshots(invoices).watch(WITH_CUSTOMER)
            for value in (2, 1)
        }
        await asyncio.gather(*[as_rank(*each) for each in watches.items()])
        await store(plane, ranked, {"ann": Customer("Anna", 1)})
        answers = [names(await as_rank(*each))[:2] for each in watches.items()]
        assert answers == [["Bob", "Anna"], [None, "Anna"]]


async def test_queries_that_move_with_the_clock_share_a_run_too(tap):
    now = NOW

    def clock():
        nonlocal now
        now += timedelta(microseconds=1)
        return now

    async with shop([Order(placed=NOW + timedelta(seconds=0.5))], query=QUICK, clock=clock) as plane:
        past = {**LIST, "filter": {"field": "state.placed", "op": "before-now"}}
        watches = await opened(*[everything(plane).watch(past) for _ in range(20)])
        answers = asyncio.gather(*map(coming, watches))
        await asyncio.sleep(0.03)
        now += timedelta(seconds=1)
        assert ({len(each) for each in await answers}, len(tap.calls)) == ({1}, 21)


async def sharing(plane, tap):
    watches = await opened(*[of(plane).watch(LIST) for _ in range(3)])
    await asyncio.sleep(0.03)
    tap.gate.clear()
    waiting = list(map(coming, watches))
    await place(plane, "new")
    await until(lambda: len(tap.calls) == 4)
    await asyncio.sleep(0.005)
    return waiting


@pytest.mark.parametrize("leaving", [1, 3])
async def test_a_shared_run_goes_on_until_its_last_reader_leaves(leaving, tap):
    async with shop(query=NO_POLLS) as plane:
        waiting = await sharing(plane, tap)
        for each in waiting[:leaving]:
            each.cancel()
        await asyncio.wait(waiting[:leaving])
        tap.gate.set()
        assert [len(await each) for each in waiting[leaving:]] == [1] * (3 - leaving)
        assert (len(tap.calls), tap.cancelled) == (4, leaving == 3)


async def test_each_reader_of_a_run_that_fails_gets_an_error_of_its_own(tap):
    async with shop(query=NO_POLLS) as plane:
        waiting = await sharing(plane, tap)
        tap.failure = RuntimeError()
        tap.gate.set()
        errors = await asyncio.gather(*waiting, return_exceptions=True)
        assert [(type(it), it.__cause__) for it in errors] == [(QueryFailed, tap.failure)] * 3
        assert (len(set(errors)), len(set(map(str, errors)))) == (3, 1)
        assert not plane.container.repositories()[0].snapshots.watchers


async def test_readers_that_wait_for_a_shared_run_hold_up_no_other_query(tap):
    async with shop(wow={"stores": {"main": {"query": {"max-concurrent": 4}}}}) as plane:
        waiting = await sharing(plane, tap)
        assert (await coming(of(plane, "rival").watch({"kind": "count"})))["count"] == 0
        tap.gate.set()
        await asyncio.gather(*waiting)
