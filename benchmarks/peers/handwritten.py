"""A log and snapshots written by hand for orders alone. It checks nothing, and cannot query its events."""

import sqlite3
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from itertools import groupby
from operator import itemgetter
from time import time_ns
from typing import Any, TypeAlias

import asyncpg
import msgspec

from benchmarks.workloads.orders import Moved, Order, Placed, evolve
from wowquery import Commit

Row: TypeAlias = tuple[str, str, int, Order]
"""A tenant, an id, a version and a state."""

_encode = msgspec.json.Encoder().encode
_STATE = msgspec.json.Decoder(Order)
_NAMED = msgspec.json.Decoder(list[tuple[str, msgspec.Raw]])
_EVENTS: dict[str, msgspec.json.Decoder[Any]] = {
    event.__name__: msgspec.json.Decoder(event) for event in (Placed, Moved)
}

_LOG = """
    CREATE TABLE log (
        position {serial} PRIMARY KEY, tenant {text}, id {text}, version int, time bigint, events {bytes},
        UNIQUE (tenant, id, version)
    )
"""
_LOG_COLUMNS = "tenant", "id", "version", "time", "events"
_BY_AGGREGATE = "SELECT tenant, id, version, time, events FROM log ORDER BY tenant, id, version"
_NEXT = """
    CREATE TABLE next (
        tenant {text}, id {text}, version int, time bigint, status {text}, total numeric, weight float,
        state {bytes}
    )
"""
_SWAP = [
    "DROP TABLE IF EXISTS snapshots",
    "ALTER TABLE next RENAME TO snapshots",
    "CREATE UNIQUE INDEX by_id ON snapshots (tenant, id)",
    "CREATE INDEX by_total ON snapshots (tenant, status, total, id)",
    "CREATE INDEX by_weight ON snapshots (tenant, status, weight, id)",
]
_ROWS = "SELECT tenant, id, version, state FROM snapshots ORDER BY tenant, id"
_LOAD = "SELECT version, state FROM snapshots WHERE tenant = $1 AND id = $2"
_APPEND = """
    WITH logged AS (INSERT INTO log (tenant, id, version, time, events) VALUES ($1, $2, $3, $4, $9))
    UPDATE snapshots SET version = $3, time = $4, status = $5, total = $6, weight = $7, state = $8
    WHERE tenant = $1 AND id = $2
"""
_SQLITE_TYPES = {"serial": "integer", "text": "text", "bytes": "blob"}
_POSTGRES_TYPES = {"serial": "bigserial", "text": 'text COLLATE "C"', "bytes": "bytea"}


class SqliteLog:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    async def fill(self, commits: Iterable[Commit]) -> None:
        with self._connection as connection:
            connection.execute(_LOG.format_map(_SQLITE_TYPES))
            connection.executemany("INSERT INTO log VALUES (NULL, ?, ?, ?, ?, ?)", _logged(commits))

    async def rebuild(self) -> None:
        with self._connection as connection:
            connection.execute("BEGIN")
            connection.execute(_NEXT.format_map(_SQLITE_TYPES))
            rows = _folded(connection.execute(_BY_AGGREGATE))
            connection.executemany("INSERT INTO next VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            for statement in _SWAP:
                connection.execute(statement)

    async def rows(self) -> list[Row]:
        return _decoded(self._connection.execute(_ROWS))


class PostgresLog:
    def __init__(self, connection: "asyncpg.Connection[Any]") -> None:
        self._connection = connection

    async def fill(self, commits: Iterable[Commit]) -> None:
        await self._connection.execute(_LOG.format_map(_POSTGRES_TYPES))
        await self._connection.copy_records_to_table("log", records=_logged(commits), columns=_LOG_COLUMNS)

    async def rebuild(self) -> None:
        connection = self._connection
        async with connection.transaction():
            await connection.execute(_NEXT.format_map(_POSTGRES_TYPES))
            rows = _folded(await connection.fetch(_BY_AGGREGATE))
            await connection.copy_records_to_table("next", records=rows)
            await connection.execute(";".join(_SWAP))

    async def rows(self) -> list[Row]:
        return _decoded(await self._connection.fetch(_ROWS))

    async def load(self, tenant: str, id: str) -> tuple[int, Order]:
        [(version, state)] = await self._connection.fetch(_LOAD, tenant, id)
        return version, _STATE.decode(state)

    async def append(self, tenant: str, id: str, version: int, order: Order, event: Moved) -> None:
        """To the order as it was loaded. The log's key refuses it if the version has moved."""
        snapshot = _snapshot(tenant, id, version + 1, _now(), evolve(order, event))
        await self._connection.execute(_APPEND, *snapshot, _events([event]))


@asynccontextmanager
async def on_sqlite(url: str) -> AsyncIterator[SqliteLog]:
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA cache_size = -48000")
        yield SqliteLog(connection)


@asynccontextmanager
async def on_postgres(url: str) -> AsyncIterator[PostgresLog]:
    connection = await asyncpg.connect(url)
    try:
        yield PostgresLog(connection)
    finally:
        await connection.close()


def _now() -> int:
    return time_ns() // 1000


def _events(events: Sequence[object]) -> bytes:
    return _encode([(type(event).__name__, event) for event in events])


def _logged(commits: Iterable[Commit]) -> Iterator[tuple[object, ...]]:
    versions = Counter[object]()
    for commit in commits:
        key = commit.tenant, commit.id
        versions[key] += 1
        yield *key, versions[key], _now(), _events(commit.events)


def _folded(commits: Iterable[Any]) -> Iterator[tuple[object, ...]]:
    for _, own in groupby(commits, itemgetter(0, 1)):
        order: Any = None
        for commit in own:
            for name, body in _NAMED.decode(commit[4]):
                order = evolve(order, _EVENTS[name].decode(body))
        yield _snapshot(commit[0], commit[1], commit[2], commit[3], order)


def _snapshot(tenant: str, id: str, version: int, time: int, order: Order) -> tuple[object, ...]:
    return tenant, id, version, time, order.status, str(order.total), order.weight, _encode(order)


def _decoded(rows: Iterable[Any]) -> list[Row]:
    return [(tenant, id, version, _STATE.decode(state)) for tenant, id, version, state in rows]
