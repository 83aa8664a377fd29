"""Applications on UmaDB, with streams or without."""

import signal
import time
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from types import SimpleNamespace

import pytest

from tests.accounts import eventually, plane_on
from tests.plugins.eventsourcing.dcb.college import College, Course, plane_of, rows_of, tags
from tests.plugins.eventsourcing.shop import Customer, Money, Order, OrderState, Shop
from wowquery import NotCaughtUp, StorageUnavailable
from wowquery.testing import memory_plane
from wowquery_eventsourcing import follow
from wowquery_eventsourcing.reader import StoreReader


def orders_of(shop):
    scope = {"tenant": lambda order: order.shop, "owner": lambda order: order.buyer}
    return follow(shop, Order, name="shop.order", state=OrderState, **scope)


async def test_an_application_with_streams_is_followed_across_a_restart(umadb, tmp_path):
    shop = Shop(umadb.environment_of_app)
    orders = orders_of(shop)
    async with plane_on(tmp_path, orders) as plane:
        assert await rows_of(plane, orders) == {}
        order = shop.place("x", "ann", "1.50")
        shop.save(Customer("Ann"))
        assert list(await rows_of(plane, orders)) == [str(order.id)]
    order.transfer("y", "bob")
    order.add("more", Money(Decimal(2)))
    shop.save(order)
    async with plane_on(tmp_path, orders) as plane:
        [row] = (await rows_of(plane, orders)).values()
        assert (row.tenant_id, row.owner_id, row.version, row.state.total) == ("y", "bob", 4, Decimal("3.50"))
        assert (row.last_event_time - order.modified_on).total_seconds() == pytest.approx(0, abs=0.001)


@pytest.fixture(params=["streams", "dcb"])
def followed(request, umadb):
    """A model, and a function that adds an aggregate to its application."""
    if request.param == "streams":
        shop = Shop(umadb.environment_of_app)
        return orders_of(shop), shop.place
    college = College(umadb.environment_of_app)
    return follow(college, Course, name="college.course", ids=tags), college.course


async def test_while_the_server_is_away_only_strong_reads_fail(umadb, followed):
    model, add = followed
    add()
    umadb.kill()
    query = {"watch": {"poll-interval": "20ms"}, "state": {"min-version-wait": "200ms"}}
    async with memory_plane([model], overrides={"wow": {"query": query}}) as plane:

        async def has_caught_up():
            with suppress(StorageUnavailable, NotCaughtUp):
                return len(await rows_of(plane, model)) == count

        for count in (1, 2):
            with pytest.raises(StorageUnavailable, match=r"event store of .* is unavailable"):
                await rows_of(plane, model)
            umadb.start()
            await eventually(has_caught_up)
            add()
            umadb.kill()
            assert await plane.api.trusted().snapshots(model).count() == count


async def test_a_server_that_has_lost_its_log_stops_the_follower(umadb, followed, no_notice):
    model, add = followed
    add()
    async with plane_of(model) as plane:
        await rows_of(plane, model)
        umadb.kill()
        (umadb.folder / "uma.db").unlink()
        umadb.start()
        new = add()
        with pytest.raises(NotCaughtUp, match="--reread"):
            await rows_of(plane, model)
        await plane.rebuild(model, reread=True)
        assert list(await rows_of(plane, model)) == [str(getattr(new, "id", new))]


async def test_responses_that_end_early_are_read_on(umadb, tmp_path):
    """As from a server that is shut down and is back at once."""
    shop = Shop(umadb.environment_of_app)
    orders, order, client = orders_of(shop), shop.place("x", "ann", "1"), shop.recorder.umadb
    order.transfer("y", "bob")
    shop.save(order)
    shop.recorder.umadb = SimpleNamespace(
        head=client.head,
        append=client.append,
        read=lambda *given, **named: islice(client.read(*given, **named), 1),
    )
    for _ in range(2):
        async with plane_on(tmp_path, orders) as plane:
            [row] = (await rows_of(plane, orders)).values()
        assert (row.tenant_id, row.owner_id, row.state.total) == ("y", "bob", order.total)
        order.add("more", Money(Decimal(2)))
        shop.save(order)


@pytest.mark.parametrize("by", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "shut-down"])
async def test_a_server_that_ends_during_a_read_is_away(umadb, by):
    """One that is shut down ends its response without an error."""
    college = College(umadb.environment_of_app)
    first = college.mapper.to_dcb_event(Course(title="x" * 4000, campus="n", tutor=None).collect_events()[0])
    for _ in range(10):
        college.recorder.append([first] * 500)

    def read():
        events = reader.recorder.read()
        next(events)
        umadb._process.send_signal(by)
        time.sleep(0.05)
        return list(events)

    reader = StoreReader(college.name, college.recorder)
    with pytest.raises(StorageUnavailable):
        await reader.call(read)
    await reader.close()
