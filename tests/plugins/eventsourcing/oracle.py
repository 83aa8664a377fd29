"""Judges a followed shop by its own repository, on any of the library's stores."""

import asyncio
import subprocess
import sys
from decimal import Decimal

from tests.manual import ROOT, tokens
from tests.plugins.eventsourcing.shop import Money, Order, OrderState
from tests.servers.postgres import execute
from tests.sources.lists import NO_POLLS
from wowquery.testing import memory_plane
from wowquery_eventsourcing import follow


def orders_of(app):
    """With a tenant, so that the follower also reads single streams."""
    return follow(
        app, Order, name="shop.order", state=OrderState, tenant=lambda it: it.shop, allow_plaintext=True
    )


def plane_of(model):
    return memory_plane([model], overrides={"wow": {"query": NO_POLLS}})


async def followed(plane, model):
    rows = await plane.api.trusted().strong().snapshots(model).list()
    return {row.aggregate_id: (row.version, row.tenant_id, row.state.total, row.state.notes) for row in rows}


def in_repository(app, *orders):
    loaded = (app.repository.get(order.id) for order in orders)
    return {str(it.id): (it.version, it.shop, it.total, it.notes) for it in loaded}


def add_line(app, order):
    order.add("more", Money(Decimal(3)))
    app.save(order)


async def assert_follows(shop, meanwhile=lambda: None):
    first = shop.place("x", "ann", "1.50")
    meanwhile()
    async with plane_of(orders := orders_of(shop)) as plane:
        assert await followed(plane, orders) == in_repository(shop, first)
        add_line(shop, first)
        second = shop.place("y", "bob", "2")
        assert await followed(plane, orders) == in_repository(shop, first, second)


async def assert_connects_again(plane, model, postgres_url):
    """After its connection was ended, and after a time in which the database took none."""
    server, _, database = postgres_url.rpartition("/")
    server, before = f"{server}/postgres", await followed(plane, model)
    end_all = f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{database}'"
    execute(server, end_all)
    assert await followed(plane, model) == before
    execute(server, f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
    execute(server, end_all)
    _, [waiting] = await asyncio.wait([asyncio.create_task(followed(plane, model))], timeout=0.2)
    execute(server, f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")
    assert await waiting == before


def run_manual(package, folder, setup=""):
    """Run the manual's snippet for a package, after the aggregate with which its page begins."""
    first, *rest = (
        it.content for it in tokens(ROOT / "docs/following-eventsourcing.md") if it.type == "fence"
    )
    [snippet] = (it for it in rest if f'"{package}"' in it)
    (folder / "page.py").write_text("\n".join([setup, first, snippet]))
    subprocess.run([sys.executable, "page.py"], cwd=folder, check=True, timeout=60)
