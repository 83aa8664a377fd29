"""The stores that are measured. Each set of data has one database, which wowquery and its peer share."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

from pymongo import MongoClient
from sqlalchemy import make_url

from benchmarks.peers import tables
from benchmarks.peers.odm import opened_odm
from benchmarks.peers.search import Searcher, opened_searcher
from benchmarks.reads import plane_on
from benchmarks.servers import PersistentMongo, PersistentPostgres, PersistentSearch
from benchmarks.workloads.workload import Workload
from tests.servers.postgres import LINGUISTIC, execute
from tests.servers.processes import HOST
from tests.servers.search import request
from wowquery import Commit, QueryPlane

_READ_FROM = "snapshots|^aggregates$|^customers$"
_PREWARM = f"""
    SELECT pg_prewarm(relid), (SELECT count(pg_prewarm(indexrelid)) FROM pg_index WHERE indrelid = relid)
    FROM pg_stat_user_tables WHERE relname ~ '{_READ_FROM}'
"""


class BenchStore(Protocol):
    """A database server or folder that is measured.

    It is pickled for the processes that load its data, so it holds no connection.
    """

    name: ClassVar[str]

    def version(self) -> str: ...

    def url(self, database: str) -> str: ...

    def empty(self, database: str) -> str:
        """Make it anew, and give its URL."""

    def fill_peer(self, database: str, workload: Workload, states: Iterable[tuple[Commit, Any]]) -> None:
        """Store the peer's rows beside those of wowquery, and leave both equally ready to be read."""

    def warm(self, database: str) -> None:
        """Bring both sides' data into memory, so that no figure depends on which row ran before it."""


@dataclass(frozen=True)
class Sqlite:
    name: ClassVar[str] = "SQLite"
    folder: Path

    def version(self) -> str:
        return sqlite3.sqlite_version

    def url(self, database: str) -> str:
        return f"sqlite:///{self.folder / database}.db"

    def empty(self, database: str) -> str:
        for file in self.folder.glob(f"{database}.db*"):
            file.unlink()
        return self.url(database)

    def fill_peer(self, database: str, workload: Workload, states: Iterable[tuple[Commit, Any]]) -> None:
        # wowquery never runs ANALYZE, so neither side has statistics.
        tables.fill(self.url(database), workload, states)

    def warm(self, database: str) -> None:
        with (self.folder / f"{database}.db").open("rb") as file:
            while file.read(1 << 24):
                pass


@dataclass(frozen=True)
class Postgres:
    name: ClassVar[str] = "PostgreSQL"
    server_url: str
    log: Path
    """The server's output, in which a line begins with the name of its database."""

    def version(self) -> str:
        return str(execute(self.server_url, "SHOW server_version")[0][0])

    def url(self, database: str) -> str:
        return make_url(self.server_url).set(database=database).render_as_string(hide_password=False)

    def empty(self, database: str) -> str:
        execute(self.server_url, f"DROP DATABASE IF EXISTS {database} WITH (FORCE)")
        execute(self.server_url, f"CREATE DATABASE {database} {LINGUISTIC}")
        return self.url(database)

    def fill_peer(self, database: str, workload: Workload, states: Iterable[tuple[Commit, Any]]) -> None:
        tables.fill(self.url(database), workload, states)
        self.settle(database)

    def settle(self, database: str) -> None:
        """Do what autovacuum and the checkpointer would do for both sides in the middle of a measurement."""
        execute(self.url(database), "VACUUM ANALYZE")
        execute(self.url(database), "CHECKPOINT")

    def warm(self, database: str) -> None:
        execute(self.url(database), "CREATE EXTENSION IF NOT EXISTS pg_prewarm")
        execute(self.url(database), _PREWARM)


@dataclass(frozen=True)
class Mongo:
    name: ClassVar[str] = "MongoDB"
    address: str

    def version(self) -> str:
        with MongoClient[Any](self.address) as client:
            return str(client.server_info()["version"])

    def url(self, database: str) -> str:
        return f"mongodb://{self.address}/{database}"

    def empty(self, database: str) -> str:
        with MongoClient[Any](self.address) as client:
            client.drop_database(database)
        return self.url(database)

    def fill_peer(self, database: str, workload: Workload, states: Iterable[tuple[Commit, Any]]) -> None:
        async def fill() -> None:
            async with opened_odm(self.url(database), workload) as odm:
                await odm.fill(states)

        asyncio.run(fill())

    def warm(self, database: str) -> None:
        with MongoClient[Any](self.address) as client:
            for name in client[database].list_collection_names(filter={"name": {"$regex": _READ_FROM}}):
                collection = client[database][name]
                for hint in {"$natural": 1}, *collection.index_information():
                    collection.count_documents({}, hint=hint)


@dataclass(frozen=True)
class Search:
    """A database is a log on SQLite, and the indexes whose names begin with its own."""

    name: ClassVar[str] = "OpenSearch"
    logs: Sqlite
    address: str

    def version(self) -> str:
        return str(self._ask("GET", "/")["version"]["number"])

    def url(self, database: str) -> str:
        return self.logs.url(database)

    def empty(self, database: str) -> str:
        for index in self._ask("GET", f"/{database}_*/_alias"):
            self._ask("DELETE", f"/{index}")
        return self.logs.empty(database)

    def fill_peer(self, database: str, workload: Workload, states: Iterable[tuple[Commit, Any]]) -> None:
        async def fill() -> None:
            async with self.plane(database, workload) as plane, self.peer(database, workload) as peer:
                await peer.fill(states)
                await plane.api.trusted().strong().snapshots(workload.model).count()

        asyncio.run(fill())
        # What the server would do for both sides, but in the middle of a measurement.
        self._ask("POST", f"/{database}_*/_forcemerge?max_num_segments=1")
        self._ask("POST", f"/{database}_*/_refresh")

    def warm(self, database: str) -> None:
        """Its row warms the server with the reads themselves, which Java has to compile."""

    def plane(self, database: str, workload: Workload) -> QueryPlane:
        copy = {"url": f"opensearch://{self.address}", "prefix": f"{database}_"}
        return plane_on(self.url(database), workload.model, copy=copy, state={"min-version-wait": "1h"})

    def peer(self, database: str, workload: Workload) -> AbstractAsyncContextManager[Searcher]:
        return opened_searcher(f"http://{self.address}", f"{database}_peer", workload)

    def _ask(self, method: str, path: str) -> Any:
        return request(f"http://{self.address}", method, path)


@contextmanager
def _search(folder: Path, timed: bool) -> Iterator[BenchStore]:
    with PersistentSearch(folder / "indexes", timed) as server:
        yield Search(Sqlite(folder), f"{HOST}:{server.port}")


@contextmanager
def _mongo(folder: Path, timed: bool) -> Iterator[BenchStore]:
    with PersistentMongo(folder) as server:
        yield Mongo(server.address)


@contextmanager
def _sqlite(folder: Path, timed: bool) -> Iterator[BenchStore]:
    yield Sqlite(folder)


@contextmanager
def _postgres(folder: Path, timed: bool) -> Iterator[BenchStore]:
    with PersistentPostgres(folder, timed) as server:
        yield Postgres(server.url, server.log)


STORES: dict[str, Callable[[Path, bool], AbstractContextManager[BenchStore]]] = {
    "sqlite": _sqlite,
    "postgresql": _postgres,
    "mongodb": _mongo,
    "opensearch": _search,
}
"""Each starts its store on a folder, which may hold an earlier run's data, to be timed or only checked."""
