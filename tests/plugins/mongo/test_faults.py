"""Servers that fail, and callers that give up."""

import asyncio

import pytest
from motor.motor_asyncio import AsyncIOMotorClient
from pymongo import AsyncMongoClient
from pymongo.errors import ConfigurationError

from tests.plugins.mongo.direct import writer_on
from tests.plugins.mongo.load import under_load
from tests.plugins.mongo.server_side import database, failing
from tests.plugins.sql.shop import Line, Order, eventually, order_type, plane_on, save, save_all, snapshots
from tests.servers.mongo import UNSYNCED, ReplicaSet, Secondary, Standalone, fresh_database
from wowquery import F, OutcomeUnknown, QueryTimeout, StorageFailed, StorageUnavailable
from wowquery_mongo.drivers import maybe_await

bare = order_type()
drivers = pytest.mark.parametrize("driver", ["pymongo", "motor"])


@pytest.fixture(scope="module")
def server(real_server):
    with ReplicaSet(*UNSYNCED) as server:
        yield server


@pytest.fixture
def url(server):
    with fresh_database(server.url) as url:
        yield url


@pytest.fixture(scope="module")
def slow_url(server):
    async def fill():
        async with plane_on(url, bare) as plane:
            await save_all(plane, {f"slow{n}": Order(title="a" * 4000 + "-0123456789") for n in range(1000)})

    with fresh_database(server.url) as url, asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(fill())
        yield url


def slow_query(plane):
    """Half a minute or more of work for the server, which looks for an interrupt between records."""
    absent = F.any(*(F.state.title.contains(f"{'a' * 400}{n}", ignore_case=True) for n in range(20)))
    return asyncio.create_task(snapshots(plane).list(absent))


def queries_running(url):
    with database(url) as own:
        active = {"active": True, "ns": {"$regex": f"^{own.name}.*_snapshots_"}}
        return own.client.admin.command("currentOp", **active)["inprog"]


async def all_stop(url):
    async with asyncio.timeout(15):
        await eventually(lambda: not queries_running(url))


@drivers
@pytest.mark.parametrize("ending", ["timeout", "cancel"])
async def test_a_query_that_is_given_up_stops_in_the_server(slow_url, driver, ending):
    budget = {"budgets": {"in-process": {"timeout": "200ms" if ending == "timeout" else "0s"}}}
    async with plane_on(slow_url, bare, store={"driver": driver}, query=budget) as plane:
        query = slow_query(plane)
        if ending == "cancel":
            await eventually(lambda: queries_running(slow_url))
            query.cancel()
        with pytest.raises(QueryTimeout if ending == "timeout" else asyncio.CancelledError):
            await query
        await all_stop(slow_url)
        assert await plane.api.trusted(tenant="acme").unbounded().snapshots(bare).get("slow0")


@drivers
async def test_only_a_commit_that_is_never_confirmed_has_an_unknown_outcome(url, driver):
    once, conflict = {"times": 1}, {"errorCode": 112}
    async with plane_on(url, bare, store={"driver": driver, "write-timeout": "4s"}) as plane:
        with failing(url, ["bulkWrite"], {"times": 2}, **conflict):
            await save(plane, "conflicts")
        with failing(url, ["findAndModify"], once, closeConnection=True):
            await save(plane, "cut at the start")
        with failing(url, ["bulkWrite"], once, closeConnection=True):
            await save(plane, "cut in the middle")
        with failing(url, ["commitTransaction"], {"times": 3}, closeConnection=True):
            await save(plane, "cut at the end")
        with failing(url, ["bulkWrite"], **conflict), pytest.raises(StorageUnavailable) as raised:
            await save(plane, "never")
        assert not isinstance(raised.value, OutcomeUnknown)
        with failing(url, ["bulkWrite"], errorCode=13), pytest.raises(StorageFailed, match="privilege"):
            await save(plane, "forbidden")
        unconfirmed = {"writeConcernError": {"code": 64, "errmsg": "", "errInfo": {"wtimeout": True}}}
        with failing(url, ["commitTransaction"], **unconfirmed), pytest.raises(OutcomeUnknown):
            await save(plane, "unconfirmed")
        stored = [commit.id async for commit, _ in plane.commits(bare)]
        assert stored[:4] == ["conflicts", "cut at the start", "cut in the middle", "cut at the end"]


async def test_a_snapshot_that_is_not_available_is_asked_for_again(url):
    async with writer_on(url) as writer:
        with failing(url, ["find"], {"times": 2}, errorCode=246):
            assert await writer.ids() == []
        with failing(url, ["find"], errorCode=246), pytest.raises(StorageUnavailable, match="code 246"):
            await writer.ids()


@pytest.mark.parametrize("fault", [{"closeConnection": True}, {"errorCode": 6}])
async def test_a_read_that_loses_its_server_is_sent_once_more(url, fault):
    async with writer_on(url) as writer:
        with failing(url, ["find"], {"times": 1}, **fault):
            assert await writer.ids() == []
        with failing(url, ["find"], {"times": 2}, **fault), pytest.raises(StorageUnavailable):
            await writer.ids()


async def test_a_probe_fails_while_the_server_takes_no_writes(server, url):
    async with writer_on(url, write_timeout=1) as writer:
        server.admin("fsync", lock=True)
        try:
            with pytest.raises(StorageUnavailable):
                await writer.store.logs.probe()
        finally:
            server.admin("fsyncUnlock")
        await writer.store.logs.probe()


async def test_a_connection_that_was_made_before_the_server_was_ready_is_dropped(real_server):
    with Standalone("--replSet", "rs0", *UNSYNCED) as server:
        url = f"{server.url}?directConnection=true"
        clients = AsyncMongoClient(url), AsyncIOMotorClient(url)
        for client in clients:
            await client.admin.command("ping")
        server.admin("replSetInitiate", {"_id": "rs0", "members": [{"_id": 0, "host": server.address}]})
        await eventually(lambda: server.admin("hello")["isWritablePrimary"])
        for n, client in enumerate(clients, 1):
            with pytest.raises(ConfigurationError, match="Sessions are not supported"):
                await client.admin.command("ping", session=await maybe_await(client.start_session()))
            async with writer_on(url, client=client) as writer:
                assert await writer.write(f"{n}") == n
            await maybe_await(client.close())


@pytest.mark.parametrize("pool", ["url", "query-url"])
async def test_appends_and_kills_get_through_while_queries_take_all_that_they_may(slow_url, pool):
    store = {"pool-size": 3, pool: slow_url}
    async with plane_on(slow_url, bare, store=store, query={"max-concurrent": 8}) as plane:
        flood = [slow_query(plane) for _ in range(8)]
        await eventually(lambda: len(queries_running(slow_url)) >= 2)
        await save(plane, "b")
        assert not any(each.done() for each in flood)
        for each in flood:
            each.cancel()
        await asyncio.wait(flood)
        await all_stop(slow_url)


async def test_groups_larger_than_the_servers_memory_limits_are_still_exact(server, url):
    limits = "DocumentSourceSetWindowFieldsMaxMemoryBytes", "QueryMaxAddToSetBytes", "QueryMaxPushBytes"
    async with plane_on(url, bare) as plane:
        await save(plane, "a", lines=[Line(f"sku {n}", n) for n in range(1, 5001)])
        before = [server.admin("setParameter", **{f"internal{name}": 20_000})["was"] for name in limits]
        try:
            metrics = [F.sku.distinct_count("skus"), F.quantity.percentile(99, "p99")]
            found = await snapshots(plane).aggregate(elements=[F.state.lines.elements()], metrics=metrics)
        finally:
            for name, was in zip(limits, before, strict=True):
                server.admin("setParameter", **{f"internal{name}": was})
    assert found == [{"skus": 5000, "p99": 4950}]


async def test_a_server_killed_under_load_loses_nothing_and_both_drivers_recover(server, url):
    async with under_load(f"{url}?serverSelectionTimeoutMS=300") as faults:
        await asyncio.to_thread(server.kill)
        await eventually(lambda: faults)
        await asyncio.to_thread(server.start)


async def test_a_primary_that_steps_down_under_load_loses_nothing_and_both_drivers_follow(real_server):
    with ReplicaSet(*UNSYNCED) as first, Secondary(first, votes=1) as second:
        async with under_load(f"mongodb://{first.address},{second.address}/shop?replicaSet={first.name}"):
            await asyncio.to_thread(first.admin, "replSetStepDown", 120, secondaryCatchUpPeriodSecs=60)
            await eventually(lambda: second.admin("hello")["isWritablePrimary"])
