"""Removes what erased aggregates leave in a SQLite store's full-text indexes and write-ahead log (WAL).

It works in short steps, between which appends go on.
"""

import asyncio
import random
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from wowquery import StorageUnavailable
from wowquery_sql.sqlite.database import SqliteDatabase
from wowquery_sql.sqlite.write_connection import LONGEST_POLL, SyncFetch
from wowquery_sql.stored.database import Command
from wowquery_sql.stored.erasure_cleanup import PendingCleanup, pending_cleanup
from wowquery_sql.stored.shared_tables import SharedTables

MERGE_PAGES = 256
"""How many pages of a full-text index one transaction merges."""
MAX_LEVELS = 1500
"""An index with more is rebuilt. Each full merge adds two, and SQLite 3.40 finds over 2,000 corrupt."""

_LONGEST_PAUSE = 0.1


async def clean_up_erasures(shared: SharedTables, database: SqliteDatabase, model: str, erased: int) -> None:
    """Do the model's clean-up if one is due. `StorageUnavailable` if it outlasts the write timeout."""
    context, obstacle = shared.context, "a write holds the file, or its full-text index is too large"
    try:
        async with asyncio.timeout(context.write_timeout):
            if (cleanup := await pending_cleanup(shared, model, erased)) is None:
                return
            for table in cleanup.tables:
                await _merge_words(database, f"{table}_words")
            obstacle = "a read or a transaction that was left open still needs its WAL"
            await _empty_wal(database, cleanup)
    except TimeoutError:
        raise StorageUnavailable(
            f"wow.stores.{context.name} still has erased data of {model} in its files after "
            f"{context.write_timeout:g} s, since {obstacle}: erase again later, or raise wow.write-timeout"
        ) from None


async def _empty_wal(database: SqliteDatabase, cleanup: PendingCleanup) -> None:
    pause = LONGEST_POLL
    while not await database.between_writes(lambda _, wal: wal.empty()):
        await asyncio.sleep(random.uniform(pause / 2, pause))
        pause = min(pause * 1.5, _LONGEST_PAUSE)
        if await database.read(*cleanup.done(), urgent=True):
            return
    await database.execute(*cleanup.record())


async def _merge_words(database: SqliteDatabase, index: str) -> None:
    """Merge a full-text index. FTS5 keeps a deleted row's words until it is one segment on its top level."""
    if not await database.read("SELECT 1 FROM pragma_table_info(?)", [f"{index}_data"], urgent=True):
        return
    first = True
    while await database.write(partial(_merge_step, index, first)):
        if not first:
            # Other processes' writers poll for the lock.
            await asyncio.sleep(2 * LONGEST_POLL)
        first = False


def _merge_step(index: str, first: bool, fetch: SyncFetch) -> tuple[bool, list[Command]]:
    """One transaction of a merge: whether there may be more to do, and the commands to run now.

    The names of wowquery's tables need no escapes.
    """
    levels = _levels(fetch, index)
    instruction = f'INSERT INTO "{index}" ("{index}", rank) VALUES (?, ?)'
    if not first:
        under_way = len(levels) > 1 and levels[-2].merging > 0
        return under_way, [Command(instruction, ("merge", MERGE_PAGES))] if under_way else []
    if not levels:
        return False, []
    if len(levels) > MAX_LEVELS or _would_miss_top(levels):
        return False, [Command(instruction, ("rebuild", None))]
    # Otherwise a few new segments, too few to be merged, keep the merge from going on.
    return True, [Command(instruction, ("usermerge", 2)), Command(instruction, ("merge", -MERGE_PAGES))]


class _Level(NamedTuple):
    """One level of an FTS5 index, which is a stack of levels of segments."""

    merging: int
    """How many of its segments are being merged into the next level."""
    segments: int


def _would_miss_top(levels: list[_Level]) -> bool:
    """Whether a merge would stop short: segments that are all on one level go only into the next."""
    total = sum(level.segments for level in levels)
    together = any(it.segments == total or it.segments == it.merging == total - 1 > 0 for it in levels)
    return together and not levels[-1].segments


def _levels(fetch: SyncFetch, index: str) -> list[_Level]:
    """Read the index's structure record (sqlite.org/fts5.html). It has no levels if it has been dropped."""
    if not fetch("SELECT 1 FROM pragma_table_info(?)", [f"{index}_data"]):
        return []
    [(record,)] = fetch(f'SELECT block FROM "{index}_data" WHERE id = 10', ())
    numbers, levels = _varints(record[4:]), []
    count, _, _ = next(numbers), next(numbers), next(numbers)
    for _ in range(count):
        levels.append(_Level(next(numbers), next(numbers)))
        for _ in range(3 * levels[-1].segments):
            next(numbers)
    return levels


def _varints(data: bytes) -> Iterator[int]:
    number = 0
    for byte in data:
        number = number << 7 | byte & 0x7F
        if byte < 0x80:
            yield number
            number = 0
