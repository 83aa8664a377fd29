"""A primary's address comes to lead to a hot standby, and then to a primary again."""

import asyncio
import socket
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import urlsplit

import pytest
from sqlalchemy.ext.asyncio import create_async_engine

from tests.plugins.sql.following.conftest import Events
from tests.plugins.sql.shop import eventually, execute, ids, order_type, plane_on, save, snapshots
from tests.servers.postgres import PostgresServer, fresh_database
from tests.servers.processes import HOST
from wowquery import StorageUnavailable


@pytest.fixture(scope="module")
def cluster(real_server):
    with PostgresServer() as primary, primary.replica() as standby:
        yield primary, standby


@pytest.fixture
def database(cluster):
    with fresh_database(cluster[0].url) as url:
        cluster[1].catch_up()
        yield url


def at(url, *ports):
    parts = urlsplit(url)
    hosts = ",".join(f"{HOST}:{port}" for port in ports)
    return parts._replace(netloc=f"{parts.username}:{parts.password}@{hosts}").geturl()


class ClusterAddress:
    """Leads new connections to `target`, as a name in the DNS does."""

    def __init__(self, target):
        self.target = target
        self._writers = []

    def cut(self):
        while self._writers:
            self._writers.pop().close()

    async def forward(self, reader, writer):
        upstream, to_upstream = await asyncio.open_connection(HOST, self.target.port)
        self._writers += [writer, to_upstream]
        await asyncio.gather(self._copy(reader, to_upstream), self._copy(upstream, writer))

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()


@asynccontextmanager
async def address_of(server, url):
    address = ClusterAddress(server)
    async with await asyncio.start_server(address.forward, HOST, 0) as listener:
        address.url = at(url, listener.sockets[0].getsockname()[1])
        try:
            yield address
        finally:
            address.cut()


async def fail_over(address, standby):
    await asyncio.to_thread(standby.catch_up)
    address.target = standby
    address.cut()
    await asyncio.sleep(0.1)


def fill_pool(plane):
    database = plane.container.stores()["main"].database
    return asyncio.gather(*(database.fetch("SELECT pg_sleep(0.05)", (), False) for _ in range(4)))


@pytest.mark.parametrize("lent", [False, True])
async def test_the_first_append_after_a_failover_succeeds(cluster, database, lent):
    primary, standby = cluster
    async with address_of(primary, database) as address, AsyncExitStack() as stack:
        plane = plane_on(address.url)
        if lent:
            engine = create_async_engine(address.url.replace("://", "+asyncpg://"), pool_size=8)
            stack.push_async_callback(engine.dispose)
            plane.container.clients.override({"main": engine})
        await stack.enter_async_context(plane)
        await save(plane, "a")
        await fail_over(address, standby)
        with pytest.raises(StorageUnavailable, match="read-only"):
            await save(plane, "lost")
        # A standby may lack what was acknowledged.
        with pytest.raises(StorageUnavailable, match="read-only"):
            await plane.api.trusted().strong().snapshots("shop.order").list()
        await fill_pool(plane)
        async with AsyncExitStack() as own:
            for _ in range(6 * lent):
                await own.enter_async_context(engine.connect())
        address.target = primary
        await save(plane, "b")
        assert ids(await snapshots(plane).list()) == ["a", "b"]


async def test_sessions_that_turn_read_only_are_dropped_together(cluster, database):
    def read_only(value):
        execute(cluster[0].url, f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        execute(cluster[0].url, "SELECT pg_reload_conf()")

    ours = "SELECT pid FROM pg_stat_activity WHERE application_name = 'wowquery'"
    shown = "SHOW default_transaction_read_only"
    async with plane_on(database) as plane:
        await save(plane, "a")
        await fill_pool(plane)
        before = set(execute(database, ours))
        read_only("on")
        try:
            await eventually(lambda: execute(database, shown) == [("on",)])
            with pytest.raises(StorageUnavailable, match="read-only") as refused:
                await save(plane, "a")
            assert refused.value.__cause__.sqlstate == "25006"
            await eventually(lambda: not before & set(execute(database, ours)))
            assert await snapshots(plane).count() == 1
        finally:
            read_only("off")
            await eventually(lambda: execute(database, shown) == [("off",)])
        assert (await save(plane, "a")).version == 2


async def test_a_follower_goes_on_by_itself(cluster, database):
    primary, standby = cluster
    async with (
        address_of(primary, database) as address,
        plane_on(database, order_type()) as old,
        plane_on(address.url, order_type(revision=2)) as new,
    ):
        await fail_over(address, standby)
        await fill_pool(new)
        await save(old, "a")
        await asyncio.to_thread(standby.catch_up)
        address.target = primary
        await eventually(lambda: execute(database, "SELECT min(position) FROM wow_checkpoints") == [(1,)])
        assert ids(await snapshots(new).list()) == ["a"]


async def test_a_followed_table_is_unavailable_and_then_read_again(cluster, database):
    primary, standby = cluster
    async with address_of(primary, database) as address:
        events = Events(database)
        events.url = address.url
        async with events.follow({"state": {"min-version-wait": "300ms"}}) as plane:
            events.url = database
            await fail_over(address, standby)
            events.add("a", 1)
            with pytest.raises(StorageUnavailable):
                await plane.load(events.model, "a")
            with pytest.raises(StorageUnavailable, match="read-only"):
                await plane.load(events.model, "a")
            address.target = primary
            assert (await plane.load(events.model, "a")).version == 1


@pytest.mark.parametrize("target", ["", "&target_session_attrs=read-write", "&target_session_attrs=primary"])
async def test_the_primary_is_found_behind_a_silent_host_and_a_standby(cluster, database, target):
    with socket.create_server((HOST, 0)) as silent:
        url = at(database, silent.getsockname()[1], cluster[1].port, cluster[0].port)
        async with plane_on(f"{url}?connect_timeout=0.5{target}", store={"pool-size": 1}) as plane:
            assert (await save(plane, "a")).version == 1


async def test_hosts_that_do_not_suit_are_named(cluster, database):
    port = cluster[1].port
    with pytest.raises(StorageUnavailable, match=f"{port}: it is not what target_session_attrs=read-write"):
        await plane_on(f"{at(database, port)}?target_session_attrs=read-write").open()


async def test_appends_move_to_a_standby_that_is_promoted(private_postgres):
    with private_postgres.replica() as standby:
        url = at(private_postgres.url, private_postgres.port, standby.port)
        async with plane_on(url) as plane:
            await save(plane, "a")
            standby.catch_up()
            await asyncio.to_thread(private_postgres.kill)
            with pytest.raises(StorageUnavailable):
                await save(plane, "b")
            await asyncio.to_thread(standby.promote)
            assert (await save(plane, "a")).version == 2
