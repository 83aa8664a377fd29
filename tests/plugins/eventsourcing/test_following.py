import sqlite3
import threading
import traceback
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from importlib.metadata import version
from uuid import uuid4

import psycopg
import pytest
from eventsourcing.application import EventSourcedLog
from eventsourcing.persistence import IntegrityError

from tests.accounts import plane_on
from tests.plugins.eventsourcing.shop import (
    Customer,
    LineState,
    Logged,
    Money,
    Order,
    OrderState,
    RushOrder,
    Shop,
    Status,
    Touched,
    on_postgres,
    on_sqlite,
)
from tests.sources.lists import NO_POLLS
from wowquery import Caller, F, InvalidCommit, NotCaughtUp
from wowquery.testing import memory_plane
from wowquery_eventsourcing import follow

SCOPE = {"tenant": lambda order: order.shop, "owner": lambda order: order.buyer}


def orders_of(app, **keywords):
    return follow(app, Order, name="shop.order", state=OrderState, **keywords)


def plane_of(model):
    return memory_plane([model], overrides={"wow": {"query": NO_POLLS}})


async def totals(plane, model):
    return sorted(row.state.total for row in await plane.api.trusted().strong().snapshots(model).list())


async def test_snapshots_history_and_events_are_those_of_the_application(shop):
    orders = orders_of(shop)
    async with plane_of(orders) as plane:
        rows, events = plane.api.trusted().strong().snapshots(orders), plane.api.trusted().events(orders)
        assert await rows.count() == 0
        order = shop.place("x", "ann", "1.10", "2.20")
        before_paying = order.modified_on
        order.trigger_event(Order.Marked, status=Status.PAID, timestamp=before_paying.replace(year=2999))
        shop.save(order)

        row = await rows.first((F.state.status == Status.PAID) & (F.state.total == Decimal("3.30")))
        assert (row.aggregate_id, row.version, row.last_event_time.year) == (str(order.id), 4, 2999)
        assert (row.state.lines[1], row.state.phone) == (LineState("sku-2.20", Decimal("2.20")), "******1234")
        assert (await rows.get(order.id, version=2)).state.notes == ["new", "sku-1.10"]
        assert (await rows.get(order.id, at=before_paying)).state.status is Status.OPEN
        assert await rows.get(order.id, version=99) is None

        [placed], [added], _, [marked] = (entry.events for entry in await rows.history(order.id))
        assert (placed.name, placed.body.notes, placed.body.phone) == (
            "shop.order.Placed",
            ["new"],
            "******1234",
        )
        assert (vars(added.body), marked.body.status) == ({"sku": "sku-1.10"}, Status.PAID)
        assert await events.count(F["events"].element_match(F["body.sku"] == "sku-2.20")) == 1
        assert (await plane.api.of(Caller(tenant="(0)")).events(orders).first()).events[0].body is None
        assert (await plane.status())[orders.name].stores[0].unkeyed == 0
        with pytest.raises(InvalidCommit, match="follows another log"):
            await plane.append(orders, order.id, [placed.body])


async def test_only_streams_that_begin_with_the_class_or_a_subclass_are_followed(shop):
    orders = orders_of(shop)
    order, rush, customer = (
        shop.place("x", "ann", "1"),
        shop.place("x", "ann", "2", cls=RushOrder),
        Customer("c"),
    )
    shop.save(customer)
    async with plane_of(orders) as plane:
        for each in (order, customer):
            each.trigger_event(Touched, reason="why")
        log = EventSourcedLog(shop.events, uuid4(), Logged)
        shop.save(order, customer, log.trigger_event(order=order.id))
        for topic in ("gone:Old.Created", "gone:Created"):
            created = shop.mapper.to_stored_event(Customer("d").collect_events()[0])
            shop.recorder.insert_events([replace(created, topic=topic)])
        assert await totals(plane, orders) == [1, 2]
        rows = plane.api.trusted().snapshots(orders)
        assert [(await rows.get(each.id)).version for each in (order, rush)] == [3, 2]
        [touched] = (await rows.history(order.id))[-1].events
        assert (touched.name, touched.body.reason) == ("shop.order.Touched", "why")
        assert (await plane.status())[orders.name].lag == 0


async def test_an_event_that_returns_none_deletes(shop):
    orders, order = orders_of(shop, **SCOPE), shop.place("x", "ann", "5")
    order.trigger_event(Order.Discarded)
    shop.save(order)
    async with plane_of(orders) as plane:
        assert await totals(plane, orders) == []
        row = await plane.load(orders, order.id, tenant="x")
        assert (row.deleted, row.state.total) == (True, 5)


async def test_after_a_restart_an_aggregate_leaves_its_tenant_and_then_its_owner(shop, tmp_path):
    orders, order = orders_of(shop, **SCOPE), shop.place("x", "ann", "1")

    async def seen_by(**caller):
        reader = plane.api.of(Caller(**caller)).strong()
        rows = reader.snapshots(orders)
        return await rows.count(), len(await rows.history(order.id)), await reader.events(orders).count()

    async with plane_on(tmp_path, orders, query=NO_POLLS) as plane:
        assert await seen_by(tenant="x", owner="ann") == (1, 2, 2)
    order.transfer("y", "bob")
    order.add("more", Money(Decimal(2)))
    shop.save(order)
    async with plane_on(tmp_path, orders, query=NO_POLLS) as plane:
        assert await seen_by(tenant="x") == await seen_by(tenant="y", owner="ann") == (0, 0, 0)
        assert await seen_by(tenant="y", owner="bob") == (1, 4, 4)
        assert await totals(plane, orders) == [3]
        order.transfer("y", None)
        shop.save(order)
        assert await seen_by(tenant="y", owner="bob") == (0, 0, 0)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ({"state": b"{secret"}, r"set aside.* version 3 \(the mapper raised .*Order\.LineAdded"),
        ({"topic": "gone:Order.Wrapped"}, r"set aside.*gone:Order\.Wrapped"),
        ({"topic": f"{Order.__module__}:Order.Marked"}, r"set aside.*applying Marked raised TypeError"),
        ({"originator_version": 4}, "stopped following.*version 3 is missing"),
    ],
    ids=["body", "class", "fold", "version"],
)
async def test_a_bad_event_is_named_and_only_a_missing_one_stops_it(shop, damage, named):
    orders, order = orders_of(shop), shop.place("x", "ann", "1")
    order.add("bad", Money(Decimal(2)))
    shop.recorder.insert_events([replace(shop.mapper.to_stored_event(order.collect_events()[0]), **damage)])
    shop.place()
    async with plane_of(orders) as plane:
        with pytest.raises(NotCaughtUp, match=named) as caught:
            await totals(plane, orders)
        assert "secret" not in str(caught.value)
        assert (await plane.status())[orders.name].commits == (2 if "missing" in named else 4)


@pytest.mark.parametrize("failing", ["mapper", "projector", "tenant", "property"])
async def test_what_the_application_raises_is_not_quoted(failing, monkeypatch, caplog):
    shop = Shop()
    order = shop.place()

    def fail(*arguments):
        raise ValueError(order.phone)

    if failing == "mapper":
        monkeypatch.setattr(shop.mapper, "to_domain_event", fail)
    elif failing == "property":
        monkeypatch.setattr(Order, "total", property(fail))
    orders = orders_of(shop, **({failing: fail} if failing in ("projector", "tenant") else {}))
    async with plane_of(orders) as plane:
        with pytest.raises(NotCaughtUp, match="raised ValueError") as caught:
            await plane.load(orders, order.id)
    told = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert "in fail" in told
    assert order.phone not in told


@pytest.mark.parametrize("topic", ["moved:Order.Placed", "moved:Placed"])
async def test_a_first_event_of_ours_whose_class_has_gone_is_not_passed_over(topic):
    shop = Shop()
    placed = shop.mapper.to_stored_event(Order("x", "ann", [], "555").collect_events()[0])
    shop.recorder.insert_events([replace(placed, topic=topic)])
    async with plane_of(orders := orders_of(shop)) as plane:
        with pytest.raises(NotCaughtUp, match=topic):
            await totals(plane, orders)


async def test_another_tenant_or_owner_function_has_the_log_reimported_but_for_erasures(tmp_path, no_notice):
    shop = Shop()
    shop.place("x", "ann", "1")
    erased = shop.place("x", "bob", "2")

    async def scopes(erase=False, **scope):
        async with plane_on(tmp_path, orders := orders_of(shop, **scope), query=NO_POLLS) as plane:
            if erase:
                await plane.erase(orders, erased.id, tenant="x")
            rows = await plane.api.trusted().strong().snapshots(orders).list()
            position = (await plane.status())[orders.name].position
            return [(row.tenant_id, row.owner_id) for row in rows], position

    first = await scopes(erase=True, **SCOPE)
    assert first[0] == [("x", "ann")]
    assert await scopes(**SCOPE | {"tenant": lambda order: str(order.shop)}) == first
    assert (await scopes(**SCOPE | {"owner": lambda order: order.shop}))[0] == [("x", "x")]
    assert (await scopes(**SCOPE | {"tenant": lambda order: order.buyer}))[0] == [("ann", "ann")]
    assert (await scopes())[0] == [("(0)", None)]


async def test_a_model_that_follows_another_class_drops_the_aggregates_of_the_first(tmp_path, no_notice):
    shop = Shop()
    shop.place("x", "ann", "1")
    shop.place("x", "ann", "2", cls=RushOrder)
    for cls, expected in (RushOrder, [2]), (Order, [1, 2]), (RushOrder, [2]):
        orders = follow(shop, cls, name="shop.order", state=OrderState, events=[Order.Placed])
        async with plane_on(tmp_path, orders, query=NO_POLLS) as plane:
            assert await totals(plane, orders) == expected


async def test_a_rebuild_finds_the_scope_of_an_event_whose_transcoding_was_missing(monkeypatch):
    shop = Shop()
    orders, order = orders_of(shop, **SCOPE), shop.place("x", "ann", "1")
    order.transfer("y", "bob")
    shop.save(order)
    monkeypatch.delitem(shop.mapper.transcoder.names, "money")
    async with plane_of(orders) as plane:
        with pytest.raises(NotCaughtUp, match="lacks its scope"):
            await plane.load(orders, order.id, tenant="x")
        monkeypatch.undo()
        await plane.rebuild(orders)
        row = await plane.load(orders, order.id, tenant="y")
        assert (row.owner_id, row.state.total) == ("bob", 1)
        assert await plane.load(orders, order.id, tenant="x") is None


async def test_the_application_is_read_off_the_loop_and_not_for_each_event(monkeypatch):
    shop, calls = Shop(), []
    for name in ("select_events", "select_notifications", "max_notification_id"):
        method = getattr(shop.recorder, name)

        def noting(*arguments, name=name, method=method, **keywords):
            calls.append((name, threading.current_thread()))
            return method(*arguments, **keywords)

        monkeypatch.setattr(shop.recorder, name, noting)
    orders, order = orders_of(shop, **SCOPE), shop.place()
    async with plane_of(orders) as plane:
        for total in range(1, 21):
            order.add("a", Money(Decimal(1)))
            shop.save(order)
            assert await totals(plane, orders) == [total]
    assert {name for name, _ in calls} == {"select_notifications", "max_notification_id"}
    assert threading.current_thread() not in {thread for _, thread in calls}


async def test_a_restore_that_reuses_ids_is_noticed_and_a_rebuild_mends_the_log(tmp_path):
    shop = Shop(on_sqlite(tmp_path / "shop.db"))
    orders, order = orders_of(shop, **SCOPE), shop.place("x", "ann", "1")
    with (
        closing(sqlite3.connect(tmp_path / "shop.db")) as live,
        closing(sqlite3.connect(":memory:")) as backup,
    ):
        live.backup(backup)
        order.transfer("lost", "ann")
        shop.save(order)
        async with plane_of(orders) as plane:
            assert await totals(plane, orders) == [1]
            backup.backup(live)
            order = shop.repository.get(order.id)
            order.add("again", Money(Decimal(5)))
            shop.save(order)
            with pytest.raises(NotCaughtUp, match=r"event 3 is not the one.*`wowquery rebuild shop\.order`"):
                await totals(plane, orders)
            await plane.rebuild(orders)
            [row] = await plane.api.trusted().snapshots(orders).list()
            assert (row.tenant_id, row.state.total) == ("x", 6)


@pytest.mark.skipif(version("eventsourcing").startswith("9.4."), reason="its writers always lock the table")
async def test_on_postgresql_ids_may_be_lost_or_committed_late(postgres_url):
    shop = Shop({**on_postgres(postgres_url), "POSTGRES_ENABLE_DB_FUNCTIONS": "y"})
    orders, order = orders_of(shop), shop.place("x", "ann", "1")
    async with plane_of(orders) as plane:
        with pytest.raises(IntegrityError):
            shop.recorder.insert_events(shop.recorder.select_events(order.id))
        assert await totals(plane, orders) == [1]
        order.add("late", Money(Decimal(10)))
        late = shop.mapper.to_stored_event(order.collect_events()[0])
        with psycopg.connect(postgres_url) as slow:
            slow.execute("INSERT INTO shop_events VALUES (%s, %s, %s, %s)", list(vars(late).values()))
            for placed in range(1, 4):
                shop.place("x", "ann", "2")
                assert await totals(plane, orders) == [1, *[2] * placed]
        for _ in range(2):
            assert await totals(plane, orders) == [2, 2, 2, 11]
        assert (await plane.status())[orders.name].source.position["gaps"] == []
    shop.close()


async def test_it_reads_the_schema_and_the_type_of_id_that_the_application_does(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as server:
        server.execute("CREATE SCHEMA own")
    settings = {"POSTGRES_SCHEMA": "own", "ORIGINATOR_ID_TYPE": "text"}
    with closing(Shop(on_postgres(postgres_url) | settings)) as shop:
        shop.place("x", "ann", "1")
        async with plane_of(orders := orders_of(shop)) as plane:
            assert await totals(plane, orders) == [1]


async def test_a_rebuild_goes_on_when_an_aggregate_leaves_its_tenant_under_it(monkeypatch):
    shop = Shop()
    orders, order = orders_of(shop, **SCOPE), shop.place("x", "ann", *["1"] * 40)

    def interrupt(position, head):
        if position < head:
            raise InterruptedError

    async with plane_of(orders) as plane:
        await totals(plane, orders)
        with pytest.raises(InterruptedError):
            await plane.rebuild(orders, on_progress=interrupt)
        [repository] = plane.container.repositories()

        async def history_after_a_move(*arguments):
            monkeypatch.undo()
            order.transfer("y", "ann")
            shop.save(order)
            await plane.load(orders, order.id, tenant="y")
            return await repository.log.history(*arguments)

        monkeypatch.setattr(repository.log, "history", history_after_a_move)
        await plane.rebuild(orders)
        [row] = await plane.api.trusted().snapshots(orders).list()
        assert (row.tenant_id, row.state.total) == ("y", 40)


async def test_an_unreadable_stream_of_an_unknown_class_holds_up_no_other():
    shop = Shop()
    created = shop.mapper.to_stored_event(Customer("d").collect_events()[0])
    shop.recorder.insert_events([replace(created, topic="elsewhere:Created", state=b"{damaged")])
    shop.place("x", "ann", "1")
    async with plane_of(orders := orders_of(shop, **SCOPE)) as plane:
        assert await totals(plane, orders) == [1]


async def test_a_renamed_model_keeps_its_log_and_its_erasures(tmp_path):
    shop = Shop()
    erased = shop.place("x", "ann", "1")
    shop.place("x", "ann", "2")
    async with plane_on(tmp_path, orders := orders_of(shop)) as plane:
        await plane.erase(orders, erased.id)
    shop.place("x", "ann", "3")
    sales = follow(shop, Order, name="shop.sale", state=OrderState, former_names=["shop.order"])
    async with plane_on(tmp_path, sales) as plane:
        assert await totals(plane, sales) == [2, 3]
        assert (await plane.api.trusted().events(sales).first()).events[0].name.startswith("shop.sale.")
