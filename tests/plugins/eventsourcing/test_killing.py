import os
import random
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from tests.plugins.eventsourcing.killable import orders_of
from tests.plugins.eventsourcing.shop import Money, Order, Shop, on_sqlite
from wowquery import QueryPlane, load_settings

ROOT = Path(__file__).parents[3]
KILLS = 8


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgresql", marks=pytest.mark.server)])
async def test_a_follower_that_is_killed_again_and_again_loses_and_doubles_nothing(store, request, tmp_path):
    url = f"sqlite:///{tmp_path}/log.db" if store == "sqlite" else request.getfixturevalue("postgres_url")
    environment = {
        **on_sqlite(tmp_path / "shop.db"),
        "WOW_STORES__MAIN__URL": url,
        "WOW_QUERY__STATE__MIN_VERSION_WAIT": "60s",
    }
    shop, chance = Shop(environment), random.Random(store)
    orders = [Order("x", "ann", [], "555") for _ in range(100)]
    events = [event for order in orders for event in order.collect_events()]
    for number in range(1100):
        order = chance.choice(orders)
        if number % 20:
            order.add("sku", Money(Decimal(number)))
        else:
            order.transfer(chance.choice("xyz"), "ann")
        events += order.collect_events()
    shop.save(*events)

    command = [sys.executable, "-m", "tests.plugins.eventsourcing.killable", store, str(KILLS)]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("WOW_")}
    variables = {**inherited, **environment, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT}/plugins"}
    lags = list(map(int, subprocess.check_output(command, cwd=tmp_path, env=variables).split()))
    assert len({lag for lag in lags if lag}) > KILLS / 2, "most of them should die with work left"

    model = orders_of(shop)
    async with QueryPlane([model], settings=load_settings([], environ=environment)) as plane:
        reader = plane.api.trusted().strong()
        rows = await reader.snapshots(model).list()
        assert {row.aggregate_id: (row.tenant_id, row.version, row.state.total) for row in rows} == {
            str(order.id): (order.shop, order.version, order.total) for order in orders
        }
        assert await reader.events(model).count() == (await plane.status())[model.name].commits == len(events)
