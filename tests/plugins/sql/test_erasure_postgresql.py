"""When `erase` returns, the aggregate's values are not in the planner's statistics."""

import asyncio
import secrets
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.plugins.sql.shop import (
    Order,
    Saved,
    eventually,
    order_type,
    plane_on,
    save,
    save_all,
    snapshot_table,
)
from tests.servers.pgbouncer import PgBouncer
from tests.servers.postgres import PostgresServer, execute
from wowquery import StorageFailed, StorageUnavailable

SECRET = "zzsecret"


def holders(url):
    """The tables and indexes whose statistics have the secret, as text or as bytes."""
    query = "SELECT DISTINCT tablename FROM pg_stats AS it WHERE it::text ~ %s"
    return [name for (name,) in execute(url, query, [f"{SECRET}|{SECRET.encode().hex()}"])]


async def save_secrets(plane):
    """Two, since no value is kept of a table that has only one row."""
    order = Order(title=SECRET, note=SECRET, labels={"colour": SECRET})
    for id in ("a", "b"):
        await plane.append("shop.order", id, [Saved(order)], tenant="acme", owner=SECRET, request_id=SECRET)


async def erase_secrets(plane):
    for id in ("a", "b"):
        await plane.erase("shop.order", id, tenant="acme")


def add_expression_indexes(url):
    """As a model gets for a field that has no column."""
    field, table = "(document #>> '{state,labels,colour}')", snapshot_table(url)
    execute(url, f"CREATE INDEX whole ON {table} ({field})")
    execute(url, f"CREATE INDEX owned ON {table} (owner_id, {field}) WHERE owner_id IS NOT NULL")


@pytest.mark.parametrize("others", [0, 50])
async def test_they_go_from_every_table_and_index_of_any_code(postgres_url, others):
    execute(postgres_url, "CREATE PUBLICATION everything FOR ALL TABLES")
    async with plane_on(postgres_url) as plane:
        await save_secrets(plane)
        await save_all(plane, {number: Order(title=str(number)) for number in range(others)})
        add_expression_indexes(postgres_url)
    async with plane_on(postgres_url, order_type(revision=2)) as plane:
        execute(postgres_url, "ANALYZE")
        before = holders(postgres_url)
        assert {"whole", "owned"} <= set(before)
        assert [sum(role in name for name in before) for role in ("snapshots", "commits")] == [2, 1]
        await erase_secrets(plane)
        assert holders(postgres_url) == []
        assert await plane.api.trusted().snapshots("shop.order").count() == others


async def test_they_go_behind_a_pooler(postgres_url):
    execute(postgres_url, "CREATE SCHEMA shop")
    with PgBouncer(postgres_url) as pooler:
        async with plane_on(f"{pooler.url}?search_path=shop") as plane:
            await save_secrets(plane)
            execute(postgres_url, "ANALYZE")
            await erase_secrets(plane)
    assert holders(postgres_url) == []


async def test_an_analyze_that_lasts_makes_it_raise_and_holds_up_no_append(postgres_url):
    async with plane_on(postgres_url, follow=False, **{"write-timeout": "2s"}) as plane:
        await save_secrets(plane)
        with psycopg.connect(postgres_url) as other:
            other.execute(f"ANALYZE {snapshot_table(postgres_url)}")
            erasing, appended = asyncio.create_task(erase_secrets(plane)), 0
            while not erasing.done():
                await save(plane, "other", rank=(appended := appended + 1))
                await asyncio.sleep(0.01)
            with pytest.raises(StorageUnavailable, match=r"erased values of shop\.order in pg_stats"):
                await erasing
        assert appended > 3
        assert holders(postgres_url)
        await erase_secrets(plane)
        assert holders(postgres_url) == []


async def test_autovacuum_gives_way_to_it(real_server):
    slow = "autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1"
    with PostgresServer(deadlock_timeout="100ms", autovacuum_naptime=1) as server:
        async with plane_on(server.url, order_type()) as plane:
            await save_secrets(plane)
            table = snapshot_table(server.url)
            execute(server.url, f"ALTER TABLE {table} SET ({slow}); ANALYZE {table}")
            await save_all(plane, {number: Order(title="x" * 500) for number in range(300)})
            # A session that ends reports its changes at once.
            execute(server.url, f"UPDATE {table} SET version = version")
            running = f"SELECT 1 FROM pg_stat_activity WHERE query LIKE 'autovacuum: %{table}%'"
            await eventually(lambda: execute(server.url, running))
            await erase_secrets(plane)
        assert holders(server.url) == []


async def test_no_process_does_again_what_one_has_done(postgres_url):
    async with plane_on(postgres_url) as plane:
        await save_secrets(plane)
        await erase_secrets(plane)
    with psycopg.connect(postgres_url) as other:
        other.execute(f"ANALYZE {snapshot_table(postgres_url)}")
        async with plane_on(postgres_url) as plane:
            await plane.container.stores()["main"].views.scrub("shop.order", 4)


async def test_a_user_who_may_not_analyze_is_told_so(postgres_url):
    async with plane_on(postgres_url) as plane:
        await save_secrets(plane)
    user, place = f"app_{secrets.token_hex(4)}", urlsplit(postgres_url)
    execute(postgres_url, f"CREATE ROLE {user} LOGIN PASSWORD 'app'; ANALYZE")
    execute(postgres_url, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {user}")
    execute(postgres_url, f"GRANT USAGE, SELECT ON ALL SEQUENCES IN SCHEMA public TO {user}")
    url = place._replace(netloc=f"{user}:app@{place.hostname}:{place.port}").geturl()
    async with plane_on(url, ddl="validate") as plane:
        with pytest.raises(StorageFailed, match="grant it MAINTAIN"):
            await erase_secrets(plane)
        execute(postgres_url, f"GRANT MAINTAIN ON ALL TABLES IN SCHEMA public TO {user}")
        await erase_secrets(plane)
    assert holders(postgres_url) == []
