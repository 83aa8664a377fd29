"""Each setting reaches the part that it is for. These are those that their parts' own tests do not cover."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from tests.catalog.entries import DIRECTORY, save
from tests.gateway.shop import Order, Placed, Tap, everything, orders, shop, until
from tests.handlers import shop as handlers
from wowquery import Busy, QueryPlane, StorageFailed, load_settings


def keys(**variables):
    return load_settings([], environ={f"WOW_{name}": str(value) for name, value in variables.items()})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def crowd(permits, read, size=12, held=0):
    """How many of some reads at once run, wait and are refused, while the test holds `held` permits."""
    tasks = [asyncio.ensure_future(read()) for _ in range(size)]
    await until(lambda: permits.running + permits.queued + sum(task.done() for task in tasks) == size + held)
    refused = [task.exception() for task in tasks if task.done()]
    assert all(isinstance(error, Busy) for error in refused)
    found = permits.running, permits.queued, len(refused)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    return found


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (12, 0, 0)),
        ({"QUERY_MAX_CONCURRENT": 2}, (2, 10, 0)),
        ({"QUERY_MAX_CONCURRENT": 2, "QUERY_MAX_QUEUED": 3}, (2, 3, 7)),
        ({"QUERY_MAX_CONCURRENT": 2, "STORES_MAIN_QUERY_MAX_CONCURRENT": 1}, (1, 11, 0)),
        ({"QUERY_MAX_CONCURRENT": 2, "STORES_MAIN_QUERY_MAX_QUEUED": 1}, (2, 1, 9)),
        ({"QUERY_MAX_CONCURRENT": 2, "STORES_MAIN_QUERY_MAX_WAIT": 0}, (2, 0, 10)),
        ({"QUERY_ADAPTIVE_CEILING": 3}, (3, 9, 0)),
        ({"QUERY_ADAPTIVE_CEILING": 3, "STORES_MAIN_QUERY_ADAPTIVE_CEILING": 5}, (5, 7, 0)),
    ],
)
async def test_the_bound_of_a_store(variables, expected, monkeypatch):
    Tap(monkeypatch, "select").gate.clear()
    settings = keys(STORES_MAIN_URL="memory://", QUERY_MAX_WAIT="1m", **variables)
    async with QueryPlane([orders], settings=settings) as plane:
        assert await crowd(plane.container.permits()["main"], everything(plane).list) == expected


@pytest.mark.parametrize("key", ["QUERY_ADAPTIVE_FLOOR", "STORES_MAIN_QUERY_ADAPTIVE_FLOOR"])
async def test_a_floor_lifts_the_bound(key, monkeypatch):
    Tap(monkeypatch, "select").gate.clear()
    settings = keys(STORES_MAIN_URL="memory://", QUERY_MAX_WAIT=0, **{key: 18})
    async with QueryPlane([orders], settings=settings) as plane:
        assert await crowd(plane.container.permits()["main"], everything(plane).list, 20) == (18, 0, 2)


@pytest.mark.parametrize(
    ("own", "expected"), [({}, (1, 11, 0)), ({"max-queued": 2}, (1, 2, 9)), ({"max-wait": 0}, (1, 0, 11))]
)
async def test_the_queue_for_handlers(own, expected):
    model, gate = handlers.new_orders(), handlers.Gate()
    model.query(name="stuck")(lambda order: gate.wait())
    async with handlers.shop(model, max_wait="1m", handlers={"max-concurrent": 1, **own}) as plane:
        permits, reader = plane.container.handler_permits(), plane.api.trusted()
        try:
            assert await crowd(permits, lambda: reader.ask(model, "o-1", "stuck")) == expected
        finally:
            gate.open()


@pytest.fixture
def visits(tmp_path):
    """The keys of a dataset that is declared outside the usual folder."""
    with closing(sqlite3.connect("shop.db", isolation_level=None)) as connection:
        connection.execute("CREATE TABLE visits AS SELECT 7 AS id")
    declared = tmp_path / "etc/wow/dataset/shop.visit.json"
    declared.parent.mkdir(parents=True)
    declared.write_text(json.dumps({"table": "visits", "shared": True, "columns": {"id": "integer"}}))
    return {"STORES_MAIN_URL": "sqlite:///shop.db", "QUERY_DATASET_CONFIG_DIRECTORY": "etc"}


async def test_datasets_are_declared_in_the_config_directory(visits):
    async with QueryPlane(settings=keys(**visits)) as plane:
        assert await plane.api.trusted().dataset("shop.visit").list() == [{"id": 7}]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (1, 12, 0)),
        ({"QUERY_DATASET_MAX_QUEUED": 2}, (1, 2, 10)),
        ({"QUERY_DATASET_MAX_WAIT": 0}, (1, 0, 12)),
    ],
)
async def test_the_queue_for_datasets(visits, variables, expected):
    settings = keys(QUERY_MAX_WAIT="1m", QUERY_DATASET_MAX_CONCURRENT=1, **visits, **variables)
    async with QueryPlane(settings=settings) as plane, plane.container.dataset_permits().take():
        read = plane.api.trusted().dataset("shop.visit").list
        assert await crowd(plane.container.dataset_permits(), read, held=1) == expected


async def test_the_catalog_is_read_from_its_directory(tmp_path):
    save("all", {})
    DIRECTORY.rename(tmp_path / "queries")
    for wow, expected in (({}, []), ({"catalog": {"directory": "queries"}}, ["sales"])):
        async with shop(wow=wow) as plane:
            assert [each.name for each in await plane.api.trusted().catalog.catalogs()] == expected


async def test_a_stores_own_ddl_overrides_the_global_one():
    store = {"STORES_MAIN_URL": "sqlite:///shop.db"}
    with pytest.raises(StorageFailed, match="ddl"):
        await QueryPlane([orders], settings=keys(**store, STORES_MAIN_DDL="validate")).open()
    async with QueryPlane([orders], settings=keys(**store, DDL="none", STORES_MAIN_DDL="auto")) as plane:
        assert await everything(plane).count() == 0


async def test_another_processs_write_is_noticed_at_the_next_poll():
    def polling(interval):
        settings = keys(STORES_MAIN_URL="sqlite:///shop.db", QUERY_WATCH_POLL_INTERVAL=interval)
        return QueryPlane([orders], settings=settings)

    async with polling("1h") as writer, polling("1h") as rare, polling("2ms") as often:
        late, soon = (everything(plane).watch({"kind": "count"}) for plane in (rare, often))
        assert [(await anext(each))["count"] for each in (late, soon)] == [0, 0]
        await writer.append(orders, "o", [Placed(Order())])
        assert (await asyncio.wait_for(anext(soon), 20))["count"] == 1
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(late), 0.5)
