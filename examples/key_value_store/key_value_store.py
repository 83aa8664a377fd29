"""A small store plugin that holds copies of snapshots and event records. Its URLs are `keyvalue:///<path>`.

It uses a SQLite file as a plain key-value database with transactions, and leaves all filtering, sorting and
grouping to `ScanningRecords`. There are two tables: `generations`, with each one's checkpoint and lease, and
`entries`, with their rows.
"""

import asyncio
import secrets
import sqlite3
import time
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from msgspec import json
from msgspec.structs import replace

from wowquery import StorageFailed
from wowquery.spi.plan import Bindings, Condition, equalities
from wowquery.spi.store import (
    AggregateKey,
    Changes,
    Checkpoint,
    Generation,
    GenerationInfo,
    KeyCodec,
    ScanningRecords,
    Store,
    StoreContext,
    StoredCommit,
    StoredRow,
    View,
    Views,
)

T = TypeVar("T")

# The `version` of an entry is an event record's own, or one of these.
SNAPSHOT, SET_ASIDE = 0, -1
BATCH_SIZE = 500
TABLES = (
    """CREATE TABLE IF NOT EXISTS {prefix}generations (
        model TEXT, id TEXT, checkpoint BLOB, touched REAL, lease_holder TEXT, lease_end REAL DEFAULT 0,
        PRIMARY KEY (model, id))""",
    """CREATE TABLE IF NOT EXISTS {prefix}entries (
        model TEXT, id TEXT, tenant TEXT, aggregate TEXT, version INT, position INT, record BLOB, keys BLOB,
        PRIMARY KEY (model, id, tenant, aggregate, version))""",
)


class Transaction:
    """One transaction on the file, with the steps that several methods share."""

    def __init__(self, connection: sqlite3.Connection, prefix: str) -> None:
        self._connection = connection
        self._prefix = prefix

    def execute(self, sql: str, *values: object) -> sqlite3.Cursor:
        """Run a statement, in which `{prefix}` stands for the store's `prefix` setting."""
        return self._connection.execute(sql.format(prefix=self._prefix), values)

    def find_checkpoint(self, model: str, id: str) -> Checkpoint | None:
        """A generation's checkpoint, or `None` if there is no such generation."""
        sql = "SELECT checkpoint FROM {prefix}generations WHERE model = ? AND id = ?"
        found = self.execute(sql, model, id).fetchone()
        return json.decode(found[0], type=Checkpoint) if found else None

    def checkpoint(self, model: str, id: str) -> Checkpoint:
        """The checkpoint of a generation that must exist."""
        if (checkpoint := self.find_checkpoint(model, id)) is None:
            raise StorageFailed(f"generation {id} of {model} does not exist: open the plane again")
        return checkpoint

    def set_checkpoint(self, model: str, id: str, checkpoint: Checkpoint) -> None:
        sql = "UPDATE {prefix}generations SET checkpoint = ? WHERE model = ? AND id = ?"
        self.execute(sql, json.encode(checkpoint), model, id)


class Database:
    """The file. Transactions run on a thread, so that they never block the event loop."""

    def __init__(self, context: StoreContext) -> None:
        self.context = context
        self.thread = ThreadPoolExecutor(max_workers=1)
        self._path = context.properties.url.reveal().partition(":///")[2]
        if not self._path:
            raise context.refusal("url", "name a file, as in keyvalue:///copies.db")

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """Run a function in a transaction that sees the file as of one moment."""
        return await asyncio.wrap_future(self.thread.submit(self._run, "BEGIN", work))

    async def write(self, work: Callable[[Transaction], T]) -> T:
        """Run a function in a transaction that holds the file's write lock."""
        return await asyncio.wrap_future(self.thread.submit(self._run, "BEGIN IMMEDIATE", work))

    def _run(self, begin: str, work: Callable[[Transaction], T]) -> T:
        try:
            with closing(sqlite3.connect(self._path, self.context.write_timeout)) as connection, connection:
                connection.execute("PRAGMA secure_delete = ON")
                connection.execute(begin)
                return work(Transaction(connection, self.context.properties.prefix))
        except sqlite3.Error as error:
            raise StorageFailed(f"wow.stores.{self.context.name} failed: {error}") from error


class KeyValueStore(Store):
    """The plugin's entry point. It plays one role, `Views`, so the log has to be in another store."""

    def __init__(self, context: StoreContext) -> None:
        super().__init__(context)
        self._database = Database(context)

    async def open(self) -> None:
        if self.context.ddl == "auto":
            await self._database.write(lambda transaction: [transaction.execute(sql) for sql in TABLES])

    async def close(self) -> None:
        self._database.thread.shutdown(wait=False, cancel_futures=True)

    @property
    def views(self) -> Views:
        return KeyValueViews(self._database)


class KeyValueViews(Views):
    """Opens, lists, swaps and drops generations, and erases aggregates from them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def view(self, generation: Generation) -> View:
        sql = "INSERT OR IGNORE INTO {prefix}generations (model, id, checkpoint, touched) VALUES (?, ?, ?, ?)"
        # A random epoch keeps a batch that was read for a dropped generation out of a new one with its id.
        start = json.encode(Checkpoint(epoch=secrets.randbits(48)))
        row = generation.model, generation.id, start, time.time()
        await self._database.write(lambda transaction: transaction.execute(sql, *row))
        return KeyValueView(self._database, generation)

    async def generations(self, model: str) -> Sequence[GenerationInfo]:
        sql = "SELECT id, checkpoint, touched FROM {prefix}generations WHERE model = ? ORDER BY id"
        found = await self._database.read(lambda transaction: transaction.execute(sql, model).fetchall())
        return [
            GenerationInfo(id, json.decode(checkpoint, type=Checkpoint), time.time() - touched)
            for id, checkpoint, touched in found
        ]

    async def touch(self, generations: Sequence[Generation]) -> None:
        def touch(transaction: Transaction) -> None:
            sql = "UPDATE {prefix}generations SET touched = ? WHERE model = ? AND id = ?"
            for generation in generations:
                transaction.execute(sql, time.time(), generation.model, generation.id)

        await self._database.write(touch)

    async def promote(self, staged: Generation, live: Generation) -> bool:
        def promote(transaction: Transaction) -> bool:
            model = live.model
            new, old = transaction.checkpoint(model, staged.id), transaction.checkpoint(model, live.id)
            if not new.can_replace(old):
                return False
            transaction.execute("DELETE FROM {prefix}entries WHERE model = ? AND id = ?", model, live.id)
            move = "UPDATE {prefix}entries SET id = ? WHERE model = ? AND id = ?"
            transaction.execute(move, live.id, model, staged.id)
            transaction.set_checkpoint(model, live.id, replace(new, epoch=old.epoch + 1))
            return _drop(transaction, model, staged.id)

        return await self._database.write(promote)

    async def drop(self, model: str, generation_id: str) -> bool:
        return await self._database.write(lambda transaction: _drop(transaction, model, generation_id))

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        def erase(transaction: Transaction) -> None:
            before = transaction.find_checkpoint(model, generation_id)
            if before and (new := [each for each in tombstones if each.position > before.erased_up_to]):
                sql = (
                    "DELETE FROM {prefix}entries WHERE model = ? AND id = ? AND tenant = ? AND aggregate = ?"
                )
                for tombstone in new:
                    transaction.execute(sql, model, generation_id, *tombstone.key)
                after = replace(before, epoch=before.epoch + 1, erased=new[-1].position)
                transaction.set_checkpoint(model, generation_id, after)

        await self._database.write(erase)

    async def scrub(self, model: str, erased: int) -> None:
        """`secure_delete` has overwritten the erased rows already."""


def _drop(transaction: Transaction, model: str, id: str) -> bool:
    transaction.execute("DELETE FROM {prefix}entries WHERE model = ? AND id = ?", model, id)
    transaction.execute("DELETE FROM {prefix}generations WHERE model = ? AND id = ?", model, id)
    return True


class KeyValueView(View):
    """One generation: a follower writes batches to it, and queries read it through `records`."""

    def __init__(self, database: Database, generation: Generation) -> None:
        self.generation = generation
        self.records = KeyValueRecords(database, generation)
        self._database = database
        self._name = generation.model, generation.id
        self._keys = KeyCodec(generation.schema)

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        return await self._database.read(lambda transaction: transaction.checkpoint(*self._name))

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        def load(transaction: Transaction) -> dict[AggregateKey, bytes]:
            transaction.checkpoint(*self._name)
            sql = """SELECT record FROM {prefix}entries
                WHERE model = ? AND id = ? AND tenant = ? AND aggregate = ? AND version = ?"""
            return {
                key: row[0] for key in keys for row in transaction.execute(sql, *self._name, *key, SNAPSHOT)
            }

        return await self._database.read(load)

    async def set_aside(self, after: int) -> Sequence[bytes]:
        def read(transaction: Transaction) -> list[bytes]:
            transaction.checkpoint(*self._name)
            sql = """SELECT record FROM {prefix}entries
                WHERE model = ? AND id = ? AND version = ? AND position > ?"""
            return [row[0] for row in transaction.execute(sql, *self._name, SET_ASIDE, after)]

        return await self._database.read(read)

    async def advance(self, before: Checkpoint, after: Checkpoint, changes: Changes) -> bool:
        def advance(transaction: Transaction) -> bool:
            found = transaction.checkpoint(*self._name)
            if (found.position, found.epoch, found.cursor) != (before.position, before.epoch, before.cursor):
                return False
            put = "INSERT OR REPLACE INTO {prefix}entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            for row in changes.rows:
                version = row.keys["version"] if self.generation.schema.kind == "events" else SNAPSHOT
                key = row.keys["tenantId"], row.keys["aggregateId"], version
                transaction.execute(
                    put, *self._name, *key, row.position, row.record, self._keys.encode(row.keys)
                )
            for note in changes.set_aside:
                transaction.execute(put, *self._name, *note.key, SET_ASIDE, note.position, note.record, None)
            transaction.set_checkpoint(*self._name, after)
            return True

        return await self._database.write(advance)

    async def lease(self, holder: str, seconds: float) -> bool:
        def take(transaction: Transaction) -> bool:
            transaction.checkpoint(*self._name)
            sql = """UPDATE {prefix}generations SET lease_holder = ?, lease_end = ?
                WHERE model = ? AND id = ? AND (lease_holder = ? OR lease_end <= ?)"""
            now = time.time()
            return transaction.execute(sql, holder, now + seconds, *self._name, holder, now).rowcount == 1

        return await self._database.write(take)


class KeyValueRecords(ScanningRecords):
    """Answers every query from `scan`."""

    def __init__(self, database: Database, generation: Generation) -> None:
        super().__init__(generation.schema)
        self._database = database
        self._name = generation.model, generation.id
        self._keys = KeyCodec(generation.schema)

    async def scan(self, where: Condition, bindings: Bindings) -> AsyncGenerator[Sequence[StoredRow], None]:
        sql = "SELECT record, keys, position FROM {prefix}entries WHERE model = ? AND id = ? AND version != ?"
        values: list[object] = [*self._name, SET_ASIDE]
        # Optional: the primary key can find one tenant's rows, or one aggregate's.
        slots = equalities(where)
        for field, column in (("tenantId", "tenant"), ("aggregateId", "aggregate")):
            if (slot := slots.get((field,))) is not None:
                sql += f" AND {column} = ?"
                values.append(bindings.values[slot])

        def read(transaction: Transaction) -> list[tuple[bytes, bytes, int]]:
            transaction.checkpoint(*self._name)
            return transaction.execute(sql, *values).fetchall()

        found = await self._database.read(read)
        for start in range(0, len(found), BATCH_SIZE):
            batch = found[start : start + BATCH_SIZE]
            yield [StoredRow(record, self._keys.decode(keys), position) for record, keys, position in batch]
