"""What only the migration of SQLite and PostgreSQL has to get right."""

import asyncio
import re

import psycopg
import pytest

from tests.migration.application import Added, contents, every_model, plane_of, shop
from tests.migration.test_migration import assert_sequences_follow_time, contents_of
from tests.plugins.sql.shop import eventually, execute, tables
from tests.servers.pgbouncer import PgBouncer
from wowquery_sql.stored import migration

# They run the released code, which cannot on the lowest versions that this one allows.
pytestmark = pytest.mark.slow

POSTGRES_CATALOG = """
    SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
    UNION ALL SELECT concat_ws(
        ' ', table_name, ordinal_position, column_name, data_type, collation_name, is_nullable, column_default
    ) FROM information_schema.columns WHERE table_schema = 'public'
    UNION ALL SELECT sequencename FROM pg_sequences
"""
SQLITE_CATALOG = """
    SELECT sql FROM sqlite_master WHERE type <> 'table' AND sql NOT NULL
    UNION ALL SELECT printf('%s %s %s %s %s %s', it.name, cid, c.name, c.type, "notnull", pk)
    FROM sqlite_master AS it, pragma_table_info(it.name) AS c WHERE it.type = 'table'
"""


def on(url, **keys):
    return {"stores": {"main": {"url": url, **keys}}, "query": {"state": {"min-version-wait": "60s"}}}


def catalog(url):
    """Without the random part of each index's name."""
    rows = execute(url, SQLITE_CATALOG if url.startswith("sqlite") else POSTGRES_CATALOG)
    return sorted(re.sub(r"\bwow_[0-9a-f]{10}_", "wow_", line) for (line,) in rows)


def drop_tables(url):
    if url.startswith("sqlite"):
        for name in sorted(tables(url), key=len):
            execute(url, f"DROP TABLE IF EXISTS {name}")
    else:
        execute(url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")


async def test_it_ends_with_the_tables_and_indexes_of_a_new_store(released, url, monkeypatch):
    monkeypatch.setattr(migration, "BATCH", 2)
    written = released("fill", on(url))
    # As if its first start had been killed before it stored its name.
    execute(url, "DELETE FROM wow_generations WHERE model = 'shop.unused'")
    async with plane_of(every_model(), on(url)) as plane:
        assert await contents(plane) == written
        await assert_sequences_follow_time(plane)
    migrated = catalog(url)
    assert execute(url, "SELECT version FROM wow_format") == [(2,)]

    drop_tables(url)
    await contents_of(on(url))
    assert migrated == catalog(url)


async def test_a_store_under_another_prefix_is_left_alone(released, url):
    other = on(url, prefix="wow_shop_")
    released("start", on(url))
    released("start", other)
    before = {name for name in tables(url) if name.startswith("wow_shop_shop_")}
    await contents_of(on(url))
    assert before <= set(tables(url))
    released("start", other | {"ddl": "validate"})


async def test_a_store_that_holds_only_a_copy_is_given_no_log(released, url, tmp_path):
    wow = on(f"sqlite:///{tmp_path}/log.db")
    wow["stores"]["copy"] = {"url": url}
    wow["aggregates"] = {"shop.order": {"query": {"snapshot": {"store": "copy"}}}}
    written = released("fill", wow)
    assert await contents_of(wow) == written
    assert execute(url, "SELECT model FROM wow_heads") == []


async def test_it_outlasts_the_timeouts_of_the_role(released, postgres_url):
    written = released("fill", on(postgres_url))
    for timeout in "statement_timeout", "lock_timeout":
        execute(postgres_url, f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET {timeout} = '1s'")
    waited = "SELECT 1 FROM pg_locks WHERE waitstart < now() - interval '1.2 s'"
    with psycopg.connect(postgres_url) as backup:
        backup.execute("LOCK wow_generations IN ACCESS SHARE MODE")
        migrating = asyncio.create_task(contents_of(on(postgres_url)))
        await eventually(lambda: migrating.done() or execute(postgres_url, waited))
    assert await migrating == written


async def test_it_works_behind_a_pooler_where_all_tables_are_published(released, postgres_url):
    execute(postgres_url, "CREATE SCHEMA shop")
    written = released("fill", on(f"{postgres_url}?search_path=shop"))
    execute(postgres_url, "CREATE PUBLICATION everything FOR ALL TABLES")
    with PgBouncer(postgres_url, default_pool_size=2) as pooler:
        wow = on(f"{pooler.url}?search_path=shop")
        assert await contents_of(wow) == written
        async with plane_of([shop()], wow) as plane:
            assert (await plane.append("shop.order", "a", [Added(1)], tenant="acme")).version == 3
    assert tables(postgres_url) == []
