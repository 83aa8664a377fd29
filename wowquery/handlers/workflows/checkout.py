"""Checks a workflow's run out of the cache for one query, and back in afterwards.

While a handler has the run, nothing else can read or advance it: a signal, or a query that tires of waiting,
replays a run of its own.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TypeAlias, TypeVar

from wowquery.errors import AggregateNotFound
from wowquery.gateway.aggregate_read import AggregateRead
from wowquery.handlers.thread_permits import ThreadPermit
from wowquery.handlers.workflows.run import WorkflowRun
from wowquery.model.commits import AggregateKey
from wowquery.projections.replay import FoldedAggregate

T = TypeVar("T")
_RunId: TypeAlias = tuple[str, AggregateKey]
"""A workflow's name, and the key of one of its runs."""

_RETURN_WAIT = 0.05
"""Seconds that a query waits for a run that is checked out, before it replays one of its own."""


class RunCheckouts:
    """Tracks which runs of a plane are checked out, so that other queries can wait for them."""

    def __init__(self) -> None:
        self.checked_out = Counter[_RunId]()
        self.returned = asyncio.Event()

    def checkout(self, read: AggregateRead, record: bytes) -> "Checkout":
        """Return a checkout of the run whose snapshot is `record`, at that version or a later one."""
        return Checkout(self, read, record)


class Checkout:
    """One query's sole use of a run, for an `async with` block.

    Entering takes the run from the cache, or replays it, and brings it up to date. Leaving caches it, unless
    a handler may have changed it.
    """

    __slots__ = ("_aggregate", "_checkouts", "_epoch", "_read", "_record", "_reusable", "_run_id")
    _aggregate: FoldedAggregate

    def __init__(self, checkouts: RunCheckouts, read: AggregateRead, record: bytes) -> None:
        self._checkouts = checkouts
        self._read = read
        self._record = record
        self._run_id = read.model.name, read.key
        self._reusable = True

    @property
    def run(self) -> WorkflowRun:
        """The run that is checked out."""
        run: WorkflowRun = self._aggregate.accumulator
        return run

    async def __aenter__(self) -> Self:
        cached = self._read.take_cached(self._record)
        if cached is None and self._run_id in self._checkouts.checked_out:
            cached = await self._wait_for_return()
        self._epoch = self._read.cache.epoch
        self._checkouts.checked_out[self._run_id] += 1
        try:
            current = await self._read.advance(cached, self._record)
            if current is None:
                raise AggregateNotFound(f"there is no {self._run_id[0]} of that id")
        except BaseException:
            # Folding a commit takes the accumulator away, so an aggregate that still has one was not touched.
            if cached is not None and cached.accumulator is not None:
                self._read.cache.put(self._read.key, cached, self._epoch)
            self._end()
            raise
        self._aggregate = current
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._reusable:
            self._read.cache.put(self._read.key, self._aggregate, self._epoch)
        self._end()

    async def run_handler(self, permit: ThreadPermit, handler: Callable[[], T]) -> T:
        """Call a handler on a thread. Unless it ends in time and changes nothing, the run is dropped."""
        self._reusable, run = False, self.run
        reply, self._reusable = await permit.run(lambda: run.call_and_check(handler))
        return reply

    async def _wait_for_return(self) -> FoldedAggregate | None:
        cached = None
        with suppress(TimeoutError):
            async with asyncio.timeout(_RETURN_WAIT):
                while cached is None and self._run_id in self._checkouts.checked_out:
                    await self._checkouts.returned.wait()
                    cached = self._read.take_cached(self._record)
        return cached

    def _end(self) -> None:
        checkouts = self._checkouts
        checkouts.checked_out[self._run_id] -= 1
        if not checkouts.checked_out[self._run_id]:
            del checkouts.checked_out[self._run_id]
        checkouts.returned.set()
        checkouts.returned.clear()
