"""The private names of asyncpg and SQLAlchemy that the PostgreSQL store needs. These fail if one moves."""

import asyncpg
import pytest
from sqlalchemy.ext.asyncio import create_async_engine

from wowquery_sql.postgresql.connection import PostgresConnection
from wowquery_sql.postgresql.pool import ConnectionPool


@pytest.mark.parametrize(
    ("pool_size", "max_overflow", "size"), [(2, 0, 2), (2, 3, 5), (8, 8, 10), (2, -1, 10), (0, 0, 10)]
)
def test_a_pool_takes_no_more_connections_than_its_engine_can_give(pool_size, max_overflow, size):
    engine = create_async_engine("postgresql+asyncpg://", pool_size=pool_size, max_overflow=max_overflow)
    assert ConnectionPool(engine, 10, appends=True).size == size


async def test_asyncpg_stops_naming_statements_behind_a_pooler_and_starts_again(postgres_url):
    named = "SELECT count(*) FROM pg_prepared_statements"
    driver = await asyncpg.connect(postgres_url)
    try:
        connection = PostgresConnection(driver)
        await connection.open(behind_pooler=True)
        assert await driver.fetchval(named) == 0
        connection.restore()
        assert await driver.fetchval(named) == 1
    finally:
        await driver.close()
