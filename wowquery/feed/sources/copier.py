"""Moves commits from a source to the model's log."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec import UNSET

from wowquery.errors import DecodeFailed, StorageUnavailable, WowError
from wowquery.feed.backlog import BATCH, FIRST_BATCH, next_size
from wowquery.feed.batch import unchanged
from wowquery.feed.folding import Stopped, restored
from wowquery.feed.polling import log_stop
from wowquery.feed.sources.bookmark import Bookmark
from wowquery.feed.sources.copying import Copying, Unfit, arrival
from wowquery.feed.sources.rereading import clear_some, start_afresh
from wowquery.feed.writer import Writer
from wowquery.model.aggregate import AggregateType
from wowquery.model.refusal import withheld
from wowquery.model.source import Measured, Position, Source, SourceReplaced
from wowquery.stores.roles import Log
from wowquery.stores.values import Head

T = TypeVar("T")


class Copier:
    """Any number of processes may run one: a batch is stored only if the bookmark is still where it began."""

    def __init__(
        self, model: AggregateType[Any], tenant: str | None, source: Source, log: Log, writer: Writer
    ) -> None:
        self._model = model
        self._tenant = tenant
        self._source = source
        self._log = log
        self._writer = writer
        self._turn = asyncio.Lock()
        self._reported: str | None = None
        self._limit = min(FIRST_BATCH, BATCH)
        """Halved by each failure, which finds the commit at fault and stores all that came before it."""

    async def copy(self, go_on: Callable[[Bookmark, bool], Awaitable[bool]]) -> Bookmark | None:
        """Copy all that the source holds now, and give the bookmark if it came to that. Raises `Stopped`.

        Before each batch, `go_on` gets the bookmark and whether another process stored the last one first.
        """
        head: Position = UNSET
        outrun = False
        async with self._turn:
            while await go_on(bookmark := Bookmark.of(stored := (await self._log.head()).source), outrun):
                if bookmark.clearing is not None:
                    await clear_some(self._writer, bookmark)
                    continue
                limit, self._limit = self._limit, max(self._limit // 2, 1)
                try:
                    done = head is not UNSET and await self.reached(bookmark, head)
                    taken, weight = (0, 0) if done else await self._take(stored, bookmark, limit)
                    if taken != 0 and head is UNSET:
                        head = await self.head()
                except Unfit as unfit:
                    if limit == 1:
                        await self._stop(stored, bookmark, unfit)
                    continue
                self._limit, outrun = min(next_size(limit, taken or 0, weight), BATCH), taken is None
                if taken == 0:
                    return bookmark
                # Neither a source nor a store in memory ever suspends.
                await asyncio.sleep(0)
        return None

    async def start_afresh(self) -> None:
        await start_afresh(self._writer)

    async def head(self) -> Position:
        return await self._ask(self._source.head)

    async def reached(self, bookmark: Bookmark, head: Position) -> bool:
        if bookmark.error is not None or bookmark.clearing is not None:
            return False
        if bookmark.position is None:
            return not await self._ask(self._source.read, None, 1)
        return await self._ask(self._source.reached, bookmark.position, head)

    async def lag(self, bookmark: Bookmark) -> int:
        if isinstance(self._source, Measured):
            return await self._ask(self._source.lag, bookmark.position)
        return len(await self._ask(self._source.read, bookmark.position, BATCH))

    async def _take(self, stored: bytes | None, bookmark: Bookmark, limit: int) -> tuple[int | None, int]:
        """How many entries the source gave, or `None` if another process stored them first, and the bytes."""
        entries = (await self._ask(self._source.read, bookmark.position, limit))[:limit]
        if not entries and bookmark.error is None:
            return 0, 0
        arrivals = [arrival(self._model, self._tenant, it) for it, _ in entries if it is not None]
        keys = {key for it in arrivals for key in (it.key, it.origin)}
        try:
            after = Bookmark(entries[-1][1] if entries else bookmark.position, round=bookmark.round).encoded()
        except DecodeFailed as error:
            raise Unfit(str(error)) from error
        async with self._writer.batch(keys) as batch:
            if batch.source != stored:
                return None, 0
            await Copying(self._model, batch).take_all(arrivals, keys)
            batch.source = after
        self._reported = None
        return len(entries), batch.size

    async def _stop(self, stored: bytes | None, bookmark: Bookmark, unfit: Unfit) -> None:
        """Returns only if another process has moved the bookmark meanwhile."""
        name, replaced = self._model.name, isinstance(unfit.__cause__, SourceReplaced)
        error = f"{name} stopped following its source: {unfit}".encode(errors="backslashreplace").decode()
        if replaced:
            error += f", {restored(name)}"
        # Processes that fail in different words must not keep writing over each other.
        if bookmark.error is None or error not in (bookmark.error, self._reported):
            async with self._writer.locked() as transaction:
                if transaction.head.source != stored:
                    return
                marked = Bookmark(bookmark.position, error, replaced, bookmark.round)
                head = Head(transaction.head.position, marked.encoded())
                await transaction.commit((), head, unchanged(transaction.checkpoint))
        if error != self._reported:
            log_stop(error, unfit)
        self._reported = error
        raise Stopped(error) from unfit.__cause__

    async def _ask(self, method: Callable[..., Awaitable[T]], *arguments: object) -> T:
        try:
            return await method(*arguments)
        except StorageUnavailable:
            raise
        except OSError as error:
            raise StorageUnavailable(
                f"the source of {self._model.name} is unavailable ({type(error).__name__})"
            ) from withheld(error)
        except WowError as error:
            raise Unfit(str(error)) from error
        except Exception as error:
            raise Unfit(f"reading it raised {type(error).__name__}") from withheld(error)
