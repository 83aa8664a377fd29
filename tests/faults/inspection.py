"""Reads what a run left in its stores: through a plane, and as raw tables and files."""

import asyncio
import re
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit

import msgspec
import psycopg
import pymongo

from tests.faults.application import CARD, MODELS, TENANT, plane_on
from tests.faults.history import Dump, Logged, Projection
from tests.servers import search
from wowquery import NotCaughtUp, StorageUnavailable

WAIT_LIMIT = 40
ENTRY = re.compile(rb"secret[0-9]{6}x")


async def inspect(urls, codes, history):
    """Add the logs, a last dump and each code's projections to the history.

    The dump is taken with only one code's plane open, which must finish the erasures of all.
    """

    async def finish_erasures():
        async with plane_on(urls, max(codes)) as plane:
            history.logs = {model: await _log(plane, model) for model in MODELS}
            logged = {commit.entry for log in history.logs.values() for commit in log}
            deadline = time.monotonic() + WAIT_LIMIT / 4
            while True:
                last = await asyncio.to_thread(dump, urls, files=False)
                if all(logged.issuperset(it) for it in last.tables.values()) or time.monotonic() > deadline:
                    history.dumps.append(last)
                    return
                await asyncio.sleep(0.2)

    async def projections(urls, code, stores):
        async with plane_on(urls, code) as plane:
            return [await _projection(plane, model, code, store) for model, store in stores.items()]

    await _with_retries(finish_erasures)
    for code in sorted(codes):
        history.projections += await _with_retries(projections, urls, code, {CARD: "copy"})
        home = dict.fromkeys(MODELS, "main")
        history.projections += await _with_retries(projections, {"main": urls["main"]}, code, home)


async def _with_retries(attempt, *arguments):
    """Retry for a while, since a killed process's lease must run out, and a busy machine may be late."""
    deadline = time.monotonic() + WAIT_LIMIT
    while time.monotonic() < deadline:
        with suppress(NotCaughtUp, StorageUnavailable):
            return await attempt(*arguments)
        await asyncio.sleep(0.1)
    return await attempt(*arguments)


async def _log(plane, model):
    log, commits = await plane.container.stores()["main"].logs.log(model), []
    while page := await log.read(commits[-1].position if commits else 0, 1000):
        commits += page
    return [Logged(it.position, it.sequence, it.id, it.version, _entry(it)) for it in commits]


def _entry(commit):
    return None if commit.is_tombstone else msgspec.json.decode(commit.events)[0]["body"]["entry"]


async def _projection(plane, model, code, store):
    reader = plane.api.trusted(tenant=TENANT).strong()
    snapshots, events = await reader.snapshots(model).list(), await reader.events(model).list()
    return Projection(
        model,
        code,
        store,
        {it.aggregate_id: (it.version, repr(it.state)) for it in snapshots},
        [(it.aggregate_id, it.version, it.events[0].body.entry) for it in events],
    )


def dump(urls, *, files=True):
    """Find the entries in the stores' raw tables and files.

    Reading an SQLite file drops the locks that this process has on it, so it must have no plane open.
    """
    found = Dump(time.monotonic(), {})
    readers = {"sqlite": _sqlite_tables, "postgresql": _postgres_tables, "mongodb": _collections}
    for store, url in urls.items():
        tables = readers.get(urlsplit(url).scheme, _search_indexes)(url)
        found.tables |= {f"{store}/{name}": _entries(content) for name, content in tables}
        if files and url.startswith("sqlite"):
            found.files |= {name: _entries(content) for name, content in _sqlite_files(url)}
    return found


def _entries(content):
    return sorted({entry.decode() for entry in ENTRY.findall(content)})


def _as_bytes(rows):
    return b" ".join(it if isinstance(it, bytes) else str(it).encode() for row in rows for it in row)


def _sqlite_tables(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"), WAIT_LIMIT)) as database:
        database.text_factory = bytes
        database.execute("BEGIN")
        for (name,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
            yield name.decode(), _as_bytes(database.execute(f'SELECT * FROM "{name.decode()}"'))


def _sqlite_files(url):
    """See sqlite.org/fileformat.html."""
    path = Path(url.removeprefix("sqlite:///"))
    content = path.read_bytes()
    size = int.from_bytes(content[16:18])
    yield path.name, b"".join(_used(content[at : at + size]) for at in range(size, len(content), size))
    with suppress(FileNotFoundError):
        frames = (wal := Path(f"{path}-wal")).read_bytes()
        yield wal.name, b"".join(_used(frames[at : at + size]) for at in range(56, len(frames), 24 + size))


def _used(page):
    """When SQLite moves a row it may leave a copy before a page's cells, which only VACUUM removes."""
    return page[int.from_bytes(page[5:7]) :] if page[0] in (2, 5, 10, 13) else page


def _postgres_tables(url):
    with psycopg.connect(url, autocommit=True, options="-c lock_timeout=100") as database:
        names = database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        for (name,) in names:
            # A promotion may be under way.
            with suppress(psycopg.errors.UndefinedTable, psycopg.errors.LockNotAvailable):
                yield name, _as_bytes(database.execute(f'SELECT * FROM "{name}"'))


def _collections(url):
    with pymongo.MongoClient(url) as client:
        database = client.get_default_database()
        for name in database.list_collection_names():
            # A promotion may be under way.
            with suppress(pymongo.errors.OperationFailure):
                yield name, b"".join(database[name].find_raw_batches())


def _search_indexes(url):
    search.request(url, "POST", "/_refresh?ignore_unavailable=true")
    for index in search.request(url, "GET", "/wow_*/_alias"):
        # A promotion may be under way.
        with suppress(HTTPError):
            yield index, str(search.request(url, "GET", f"/{index}/_search?size=10000")).encode()
