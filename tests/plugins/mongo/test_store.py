"""Settings, clients, limits and what is left in the database."""

import asyncio
import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from motor.frameworks.asyncio import max_workers
from motor.motor_asyncio import AsyncIOMotorClient
from pymongo import AsyncMongoClient

from tests.plugins import linked
from tests.plugins.logged import logged
from tests.plugins.mongo.direct import EVENTS, writer_on
from tests.plugins.mongo.server_side import collections, database, failing
from tests.plugins.sql.shop import eventually, ids, order_type, orders, plane_on, save, snapshots
from tests.servers.mongo import UNSYNCED, ReplicaSet, Secondary, Standalone
from tests.servers.processes import HOST, free_port
from wowquery import Caller, F, SettingsError, StorageFailed, StorageUnavailable
from wowquery.settings import StoreProperties, Url
from wowquery.spi.store import PoolSize, StoreContext
from wowquery.testing.kit.stored import advance, commit, event_record, records_of, stored_records
from wowquery_mongo import MongoStore
from wowquery_mongo.settings import MongoOptions


async def opened(plane):
    async with plane:
        pass


@pytest.mark.parametrize(
    ("url", "store", "message"),
    [
        (f"mongodb://{HOST}", {}, "names no usable database"),
        (f"mongodb://{HOST}/a.b", {}, "names no usable database"),
        (f"mongodb://ann:hunter@2@{HOST}/shop", {}, "not a usable MongoDB URL"),
        (f"mongodb://ann:hunter@{HOST}:port/shop", {}, "not a usable MongoDB URL"),
        (f"mongodb://ann:hunter/2@{HOST}/shop", {}, r"%-encode.*wow\.stores\.main\.password"),
        (f"mongodb://ann:2/hunter@{HOST}", {}, "%-encode"),
        (f"mongodb://ann:2?hunter@{HOST}/shop?w=1", {}, "%-encode"),
        (f"mongodb://ann:hunter%@{HOST}/shop", {}, "%-encode"),
        (f"mongodb://ann:hunter@{HOST}/admin", {}, "server's own database.*authSource=admin"),
        (f"mongodb://{HOST}/shop?tls=yes", {}, "option 'tls'.*wrong value"),
        (f"mongodb://{HOST}/shop?pasword=hunter", {}, "option 'pasword'.*unknown"),
        (f"mongodb://{HOST}/shop?tlsCAFile=missing.pem", {}, "option 'tlsCAFile'"),
        (f"mongodb://{HOST}/shop", {"driver": "mongoose"}, "motor"),
        (f"mongodb://{HOST}/shop", {"prefix": "p" * 91}, "shorten it"),
    ],
)
async def test_a_wrong_setting_is_named_without_the_password(url, store, message):
    with pytest.raises(SettingsError, match=message) as raised:
        await opened(plane_on(url, store=store))
    assert "hunter" not in logged(raised.value)


async def test_a_server_that_is_not_there_is_unavailable():
    with pytest.raises(StorageUnavailable, match=r"wow\.stores\.main"):
        await opened(plane_on(f"mongodb://{HOST}:{free_port()}/shop?serverSelectionTimeoutMS=50"))


async def test_a_standalone_server_takes_a_password_and_says_why_it_holds_no_log(real_server):
    with Standalone("--auth") as server:
        server.admin("createUser", "ann", pwd="p@ss/word", roles=["readWriteAnyDatabase"])
        url = f"mongodb://ann@{server.address}/shop?authSource=admin"
        with pytest.raises(StorageFailed, match="authentication failed"):
            await opened(plane_on(url, store={"password": "wrong"}))
        with pytest.raises(SettingsError, match=r"standalone.*--replSet"):
            await opened(plane_on(url, store={"password": "p@ss/word"}))


@pytest.mark.parametrize("client_type", [AsyncMongoClient, AsyncIOMotorClient])
async def test_the_applications_client_is_used_as_it_is_and_stays_open(mongo_url, client_type):
    client = client_type(
        mongo_url, tz_aware=True, w=0, readPreference="secondary", serverSelectionTimeoutMS=2000
    )
    plane = plane_on(f"mongodb://{HOST}:{free_port()}{urlsplit(mongo_url).path}")
    plane.container.clients.override({"main": client})
    async with plane:
        await save(plane, "a")
        await plane.rebuild(orders)
        assert ids(await snapshots(plane).list()) == ["a"]
    assert (await client.admin.command("ping"))["ok"]
    if closing := client.close():
        await closing


async def test_another_kind_of_client_is_refused():
    plane = plane_on(f"mongodb://{HOST}/shop")
    plane.container.clients.override({"main": object()})
    with pytest.raises(SettingsError, match="AsyncMongoClient"):
        await opened(plane)


async def test_admission_is_told_of_the_pool_and_of_each_append(mongo_url):
    told = []
    async with writer_on(mongo_url, append_listeners=[lambda *it: told.append(it)]) as writer:
        assert writer.store.pool == PoolSize(16, shared=True)
        await writer.write("a")
    [(seconds, waited)] = told
    assert (seconds > 0, waited) == (True, False)


@pytest.mark.parametrize("external", [False, True])
async def test_on_motor_queries_share_its_threads_with_appends_whatever_the_pools(external):
    url, size = f"mongodb://{HOST}:{free_port()}/shop", max_workers * 2
    properties = StoreProperties(url=Url(url), query_url=Url(url), pool_size=size)
    client = AsyncIOMotorClient(url, maxPoolSize=size) if external else None
    options = MongoOptions(driver="pymongo" if external else "motor")
    store = MongoStore(StoreContext("main", properties, options=options, query_client=client))
    assert store.pool == PoolSize(max_workers, shared=True)


async def test_a_server_that_cannot_write_to_several_collections_at_once_gets_a_command_for_each(mongo_url):
    async with writer_on(mongo_url) as writer:
        with failing(mongo_url, ["bulkWrite"], errorCode=115):
            assert [await writer.write(id) for id in "ab"] == [1, 2]
        assert list(await writer.view.load([("t", "b")])) == [("t", "b")]


async def test_a_newer_format_is_refused(mongo_url):
    await opened(plane_on(mongo_url))
    with database(mongo_url) as own:
        assert own.wow_format.update_one({"version": 2}, {"$set": {"version": 3}}).modified_count
    with pytest.raises(StorageFailed, match=r"format 3.*upgrade"):
        await opened(plane_on(mongo_url))


async def test_a_new_index_is_created_checked_or_done_without(mongo_url):
    await opened(plane_on(mongo_url, order_type()))
    more = order_type(["state.weight"])
    with pytest.raises(StorageFailed, match=r"lacks the index on state\.weight"):
        await opened(plane_on(mongo_url, more, ddl="validate"))
    for ddl in "none", "auto", "validate":
        await opened(plane_on(mongo_url, more, ddl=ddl))


async def test_a_commit_too_large_for_a_document_is_refused_alone(mongo_url):
    async with plane_on(mongo_url, order_type()) as plane:
        sizes = {"small": 1, "too large": 9 << 20, "large": 7 << 20, "larger": 8_000_000, "third": 7 << 20}
        saves = [save(plane, id, title="x" * size) for id, size in sizes.items()]
        _, refusal, *_ = await asyncio.gather(*saves, return_exceptions=True)
        assert isinstance(refusal, StorageFailed)
        assert "at most 16,760,832" in str(refusal)
        page = await snapshots(plane).paged(sort=[F.state.title.asc()])
        assert (ids(page.items), page.total) == (["small", "large", "third", "larger"], 4)


async def test_a_rebuild_leaves_one_set_of_collections_and_idle_readers_find_it(mongo_url):
    idle = {"follow": False, "query": {"count-cache": {"enabled": False}}}
    async with plane_on(mongo_url) as plane:
        await save(plane, "a")
        async with plane_on(mongo_url, **idle) as other:
            reads = [lambda mine: mine.list(), lambda mine: mine.count(), lambda mine: mine.paged()]
            for read in reads:
                before, old = await read(snapshots(other)), collections(mongo_url, "snapshots")
                await plane.rebuild(orders)
                assert await read(snapshots(other)) == before
                [new] = collections(mongo_url, "snapshots")
                assert [new] != old


async def test_event_records_that_get_ahead_of_their_snapshots_are_hidden_until_those_follow(mongo_url):
    first, second = commit(1, "a"), commit(2, "b")
    async with writer_on(mongo_url) as reader, writer_on(mongo_url) as writer:
        read, written = [await each.store.views.view(EVENTS) for each in (reader, writer)]
        await advance(writer.view, first)
        await advance(written, first)
        assert await stored_records(read) == records_of(event_record(first))
        await advance(written, second)
        for _ in range(2):
            assert await stored_records(read) == records_of(event_record(first))
        await advance(writer.view, second)
        for _ in range(2):
            assert await stored_records(read) == records_of(event_record(first), event_record(second))


async def test_rows_and_total_agree_while_others_write(mongo_url):
    async with plane_on(mongo_url) as plane:

        async def write():
            for n in range(30):
                await save(plane, f"{n}")

        writing = asyncio.create_task(write())
        while not writing.done():
            page = await snapshots(plane).paged(size=100)
            assert len(page.items) == page.total
        await writing


async def test_a_secondary_answers_all_but_strong_reads_and_never_from_half_a_rebuild(real_server):
    with ReplicaSet(*UNSYNCED) as primary, Secondary(primary) as secondary:
        async with plane_on(
            primary.url, store={"query-url": f"{primary.url}?readPreference=secondary"}
        ) as plane:
            mine, strong = snapshots(plane), plane.api.of(Caller(tenant="acme")).strong().snapshots(orders)
            await save(plane, "a")
            await eventually(lambda: holds_a_snapshot(secondary))
            secondary.pause()
            await save(plane, "b")
            assert (ids(await mine.list()), await mine.count(), await strong.count()) == (["a"], 1, 2)
            secondary.resume()
            await plane.rebuild(orders)
            assert (ids(await mine.list()), await mine.count()) == (["a", "b"], 2)
            assert await plane.api.of(Caller(tenant="acme")).events(orders).count() == 2
        await assert_a_join_is_answered_by_a_secondary(primary, secondary)


async def assert_a_join_is_answered_by_a_secondary(primary, secondary):
    async with linked.plane_on(
        primary.url, prefix="j_", query_url=f"{primary.url}?readPreference=secondary"
    ) as plane:
        await linked.save(plane, linked.customers, {"ann": linked.Customer("Ann")})
        await linked.save(plane, linked.orders, {"a": linked.Order("ann")})
        caller, named = plane.api.of(Caller(tenant="acme")), linked.CUSTOMER.name == "Ann"
        await eventually(lambda: holds_a_snapshot(secondary, "j_shop_order"))
        secondary.pause()
        await linked.save(plane, linked.customers, {"ann": linked.Customer("Anne")})
        assert ids(await caller.snapshots(linked.orders).list(named)) == ["a"]
        assert await caller.strong().snapshots(linked.orders).list(named) == []
        secondary.resume()


def holds_a_snapshot(server, prefix=""):
    url = f"{server.url}?directConnection=true&readConcernLevel=majority"
    with database(url) as own:
        return any(own[name].find_one() for name in collections(url, "snapshots") if name.startswith(prefix))


LEFT_OPEN = """
import os, sys
from tests.accounts import Deposited, accounts
from tests.planes import plane_for

plane = plane_for([accounts], stores={"main": {"url": sys.argv[1]}}).blocking()
plane.append(accounts, "a", [Deposited(1)])
if os.fork():
    print(os.wait()[1], plane.api.trusted().strong().snapshots(accounts).get("a").state.balance)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_blocking_plane_that_is_left_open_lets_its_process_and_a_forked_child_exit_quietly(mongo_url):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", LEFT_OPEN, mongo_url]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (run.stdout, run.stderr, run.returncode) == ("0 1\n", "", 0)
