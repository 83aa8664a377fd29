"""The fastest possible read: a bare connection, a hand-written query of wowquery's table, and msgspec."""

import sqlite3
from binascii import a2b_base64
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, closing
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import aiohttp
import asyncpg
import msgspec
from bson import Decimal128
from pymongo import AsyncMongoClient

from benchmarks.workloads.windows import Window
from benchmarks.workloads.workload import Workload
from wowquery import Snapshot
from wowquery_sql.sqlite.numbers import decimal_key
from wowquery_sql.stored.names import column_name

Read: TypeAlias = Callable[[Window, int], Awaitable[list[Any]]]

_SNAPSHOTS = "LIKE 'wow_bench_%_snapshots___________'"


class Search(NamedTuple):
    """One read of an index of wowquery's."""

    alias: str
    size: int
    query: Any
    sort: Any


def as_stored(window: Window, url: str) -> Window:
    """With the keys that the table holds in place of the operands."""

    def key(value: datetime | Decimal) -> object:
        if isinstance(value, datetime):
            return int(value.timestamp()) * 1_000_000
        if url.startswith("mongodb"):
            return Decimal128(value)
        return decimal_key(value) if url.startswith("sqlite") else value

    return window._replace(low=key(window.low), high=key(window.high))


@asynccontextmanager
async def on_sqlite(url: str, workload: Workload) -> AsyncIterator[Read]:
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        [(table,)] = connection.execute(f"SELECT name FROM sqlite_schema WHERE name {_SNAPSHOTS}")
        statement, decode = _statement(table, workload).replace("$", "?"), _decoder(workload)

        async def read(window: Window, size: int) -> list[Any]:
            return decode(connection.execute(statement, (*window, size)).fetchall())

        yield read


@asynccontextmanager
async def on_postgres(url: str, workload: Workload) -> AsyncIterator[Read]:
    # Left to itself, the server would plan a statement with a LIMIT parameter anew for each call.
    connection = await asyncpg.connect(url, server_settings={"plan_cache_mode": "force_generic_plan"})
    try:
        [(table,)] = await connection.fetch(f"SELECT tablename FROM pg_tables WHERE tablename {_SNAPSHOTS}")
        statement, decode = _statement(table, workload), _decoder(workload)

        async def read(window: Window, size: int) -> list[Any]:
            return decode(await connection.fetch(statement, *window, size))

        yield read
    finally:
        await connection.close()


@asynccontextmanager
async def on_mongo(url: str, workload: Workload) -> AsyncIterator[Read]:
    async with AsyncMongoClient[Any](url) as client:
        database = client.get_default_database()
        [name] = await database.list_collection_names(filter={"name": {"$regex": "_snapshots_"}})
        collection, decode = database[name], _decoder(workload, "record")
        key, rank = f"state.{workload.key}", f"state.{workload.rank}"

        async def read(window: Window, size: int) -> list[Any]:
            between = {"$gte": window.low, "$lte": window.high}
            wanted = {"tenantId": window.tenant, key: window.key, rank: between, "deleted": False}
            found = collection.find(wanted, {"_id": 0, "record": 1}, limit=size, batch_size=size + 1)
            return decode(await found.sort([(rank, 1), ("aggregateId", 1)]).to_list())

        yield read


@asynccontextmanager
async def on_search(
    address: str, workload: Workload
) -> AsyncIterator[Callable[[Search], Awaitable[list[Any]]]]:
    """Its query and sort are given, since wowquery's indexes hold keys that are not written by hand."""
    decode = _decoder(workload)
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    async with aiohttp.ClientSession(address, headers=headers) as session:

        async def read(search: Search) -> list[Any]:
            body = {
                "query": {"constant_score": {"filter": search.query}},
                "sort": search.sort,
                "size": search.size,
                "stored_fields": "_none_",
                "docvalue_fields": ["record"],
                "track_total_hits": False,
            }
            path = f"/{search.alias}/_search?filter_path=hits.hits.fields"
            async with session.post(path, data=msgspec.json.encode(body)) as response:
                hits = msgspec.json.decode(await response.read())["hits"]["hits"]
            return decode([a2b_base64(hit["fields"]["record"][0] + "==")] for hit in hits)

        yield read


def _statement(table: str, workload: Workload) -> str:
    """The order is that of the index, nulls included, or PostgreSQL would sort every match."""
    key, rank = (column_name(("state", name)) for name in (workload.key, workload.rank))
    return f"""
        SELECT record FROM {table}
        WHERE tenant_id = $1 AND {key} = $2 AND {rank} BETWEEN $3 AND $4 AND deleted = 0
        ORDER BY {rank} NULLS FIRST, aggregate_id LIMIT $5
    """


def _decoder(workload: Workload, record: int | str = 0) -> Callable[[Iterable[Any]], list[Any]]:
    generic: Any = Snapshot
    decode = msgspec.json.Decoder(list[generic[workload.state]]).decode
    return lambda rows: decode(b"[%b]" % b",".join([row[record] for row in rows]))
