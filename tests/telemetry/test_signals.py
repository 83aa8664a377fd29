"""Spans and metrics, as the real SDK exports them."""

import asyncio
from contextlib import aclosing, suppress

import pytest
from opentelemetry import trace

from tests.accounts import Deposited, accounts, accounts_with, plane_on
from tests.column_copy.planes import filled, plane_with_copies
from tests.gateway.shop import PHONE, Order, Paid, Placed, Tap, everything, order_type, orders, shop, until
from tests.http.shop import QUERY, Note, Written, by_header, client_of, notes
from wowquery import Caller, Commit, F, QueryFailed, StorageUnavailable, WowError
from wowquery.stores.memory.store import MemoryView
from wowquery.telemetry import observer

SECRET = "hush"


@pytest.mark.parametrize("late", [False, True], ids=["before opening", "after opening"])
async def test_an_sdk_gets_spans_durations_and_gauges_whenever_it_is_set_up(sdk, late):
    if not late:
        sdk.set_up()
    async with shop([Order()]) as plane:
        if late:
            await everything(plane).list()
            sdk.set_up()
        with trace.get_tracer("app").start_as_current_span("request") as request:
            await everything(plane).count(F.state.total > 5)
        assert sdk.values("wow.follower.lag") == {("shop.order", "main"): 0}
    [span] = [each for each in sdk.spans if each.name == "count shop.order"]
    assert span.parent == request.get_span_context()
    assert span.attributes == {
        "wow.operation": "count",
        "wow.model": "shop.order",
        "wow.records": "snapshot",
        "wow.entry": "in-process",
        "wow.outcome": "ok",
        "wow.query.shape": "count(filter=gt(state.total, value=?))",
    }
    [(labels, point)] = sdk.points("wow.query.duration").items()
    assert labels == ("in-process", "shop.order", "count", "ok", "snapshot")
    assert point.count == 1
    assert 0 < point.sum <= (request.end_time - request.start_time) / 1e9
    assert sdk.values("wow.follower.lag") == {}


async def test_metrics_need_no_tracer(sdk):
    async with shop() as plane:
        sdk.set_up(spans=False)
        await everything(plane).list()
    assert len(sdk.points("wow.query.duration")) == 1


async def test_without_an_sdk_nothing_is_prepared_for_one(sdk, monkeypatch):
    monkeypatch.delattr(observer.Observer, "_span_and_duration")
    monkeypatch.delattr(observer, "shape_of")
    async with shop([Order()]) as plane:
        assert await everything(plane).count() == 1


async def test_each_read_and_write_is_one_span_and_none_holds_a_value(sdk):
    sdk.set_up()
    async with shop(model=notes) as plane:
        await plane.append(notes, SECRET, [Written(Note(SECRET))], tenant=SECRET, owner=SECRET)
        await plane.append_all(notes, [Commit(SECRET, [Written(Note(SECRET))], tenant=SECRET)])
        reader = plane.api.of(Caller(tenant=SECRET, subject=SECRET))
        mine, said = reader.snapshots(notes), F.state.text == SECRET
        await mine.paged(said)
        await mine.aggregate(
            group_by=[F.state.text.terms(SECRET)], metrics=[F.count(f"{SECRET}2", filter=said)]
        )
        assert len([row async for row in mine.stream(said)]) == 1
        async with aclosing(mine.watch({"kind": "single", "filter": said})) as answers:
            await anext(answers)
        await mine.get(SECRET, version=1)
        await mine.history(SECRET)
        await reader.ask(notes, SECRET, "whole")
        await reader.events(notes).list(F.aggregate_id == SECRET)
        await plane.erase(notes, SECRET, tenant=SECRET)
        assert SECRET not in sdk.everything()
    assert [span.attributes["wow.operation"] for span in sdk.spans] == [
        *("append", "append_all", "paged", "aggregate", "stream", "single"),
        *("get", "history", "ask", "list", "erase"),
    ]
    assert {labels[1] for labels in sdk.points("wow.write.duration")} == {"append", "append_all", "erase"}


async def test_a_failure_is_told_by_its_code_alone_and_only_the_servers_own_is_an_error(sdk, monkeypatch):
    sdk.set_up()
    async with shop() as plane, client_of(plane.asgi(caller=by_header)) as client:
        await client.post(QUERY, json={"kind": "list", "filter": {"op": "eq", "field": SECRET, "value": 1}})
        with suppress(WowError):
            await plane.append(orders, SECRET, [Placed(Order(phone=PHONE))], expected_version=7)
        tap = Tap(monkeypatch, "select")
        tap.failure = ValueError(SECRET)
        with pytest.raises(QueryFailed):
            await everything(plane).list()
        tap.gate.clear()
        left = asyncio.create_task(everything(plane).list())
        await until(lambda: len(tap.calls) == 2)
        left.cancel()
        await asyncio.wait([left])
    assert [(span.attributes["wow.outcome"], span.status.is_ok) for span in sdk.spans] == [
        ("wow.query.invalid", True),
        ("wow.commit.version-conflict", True),
        ("wow.query.failed", False),
        ("cancelled", True),
    ]
    assert sdk.spans[0].attributes["wow.entry"] == "http"
    assert SECRET not in sdk.everything()


async def test_gauges_show_permits_the_queue_and_the_bound(sdk, monkeypatch):
    sdk.set_up()
    tap = Tap(monkeypatch, "select")
    tap.gate.clear()
    async with shop(query={"max-concurrent": 2, "max-wait": "30s"}) as plane:
        reads = asyncio.gather(*(everything(plane).list() for _ in range(5)))
        await until(lambda: len(tap.calls) == 2)
        found = [
            sdk.values(f"wow.permits.{name}")["store", "main"] for name in ("running", "queued", "bound")
        ]
        tap.gate.set()
        await reads
        assert found == [2, 3, 2]
        assert sdk.values("wow.permits.running") == {("store", "main"): 0, ("datasets",): 0, ("handlers",): 0}


async def test_the_cache_hits_of_two_planes_add_up(sdk):
    async with shop([Order()]) as early:
        sdk.set_up()
        async with shop([Order()]) as late:
            for plane in (early, early, early, late):
                await everything(plane).count()
            assert sdk.values("wow.count_cache.lookups") == {("hit",): 2, ("miss",): 2}


async def test_a_copy_that_cannot_be_written_lags_and_is_stuck(sdk, monkeypatch):
    async def unreachable(*_):
        raise StorageUnavailable("the copy is down")

    sdk.set_up()
    wow = {
        "stores": {"copy": {"url": "memory://"}},
        "aggregates": {"shop.order": {"query": {"snapshot": {"store": "copy"}}}},
    }
    async with shop(wow=wow) as plane:
        with monkeypatch.context() as broken:
            broken.setattr(MemoryView, "advance", unreachable)
            await plane.append_all(orders, [Commit("o", [Placed(Order())]), Commit("o", [Paid()])])
            await until(lambda: sdk.values("wow.follower.stuck") == {("shop.order",): 1})
            assert sdk.values("wow.follower.lag") == {("shop.order", "main"): 0, ("shop.order", "copy"): 2}
        await until(lambda: sdk.values("wow.follower.stuck") == {("shop.order",): 0})
        assert set(sdk.values("wow.follower.lag").values()) == {0}


async def test_aggregates_that_are_set_aside_are_counted_and_nothing_is_stuck(sdk, tmp_path):
    sdk.set_up()
    async with plane_on(tmp_path) as plane:
        await plane.append_all(accounts, [Commit(id, [Deposited(1)]) for id in "ab"])
    async with plane_on(tmp_path, accounts_with(lambda *_: None, revision=2)):
        assert sdk.values("wow.follower.set_aside") == {(accounts.name,): 2}
        assert sdk.values("wow.follower.stuck") == {(accounts.name,): 0}


async def test_a_subscription_shows_its_lag_its_failure_and_what_it_has_parked(sdk, tmp_path):
    sdk.set_up()
    async with plane_on(tmp_path) as plane:
        await plane.append_all(accounts, [Commit(id, [Deposited(1)]) for id in "ab"])
        plane.subscribe("failing", [accounts])(lambda _: 1 / 0)
        plane.subscribe("parking", [accounts], on_error="park", attempts=1)(lambda _: 1 / 0)
        await until(lambda: sdk.values("wow.subscription.parked") == {("failing",): 0, ("parking",): 2})
        await until(lambda: sdk.values("wow.subscription.failing") == {("failing",): 1, ("parking",): 0})
        assert sdk.values("wow.subscription.lag") == {("failing",): 2, ("parking",): 0}


async def test_the_lag_behind_a_source_is_shown_where_nothing_copies_it(sdk):
    class Journal:
        async def read(self, after, limit):
            return [(None, position) for position in range((after or 0) + 1, 4)]

        async def head(self):
            return 3

        async def reached(self, position, head):
            return position >= head

    sdk.set_up()
    async with shop(model=order_type(source=Journal()), wow={"follow": False}):
        await until(lambda: sdk.values("wow.source.lag"))
        assert sdk.values("wow.source.lag") == {("shop.order",): 3}


async def test_a_column_copy_has_metrics(sdk):
    sdk.set_up()
    async with plane_with_copies([orders]) as plane:
        await filled(plane, orders)
        await plane.append(orders, "o", [Placed(Order())])
        await everything(plane).aggregate(metrics=[F.count()])
        copy = ("shop.order", "columns")
        assert sdk.values("wow.column_copy.ready") == sdk.values("wow.column_copy.rows") == {copy: 1}
        assert sdk.values("wow.column_copy.queries")["shop.order", "answered", "columns"] == 1
