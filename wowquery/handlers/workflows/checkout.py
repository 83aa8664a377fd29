"""Lends cached runs to queries, so that nothing else reads or advances a run while a handler has it."""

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
_Name: TypeAlias = tuple[str, AggregateKey]

_PATIENCE = 0.05
"""Seconds that a query waits for a run that is out, before it replays a copy of its own."""


class RunCheckouts:
    def __init__(self) -> None:
        self.out = Counter[_Name]()
        self.returned = asyncio.Event()

    def loan(self, read: AggregateRead, record: bytes) -> "Checkout":
        """Of the run that a snapshot is of, as it is there or later."""
        return Checkout(self, read, record)


class Checkout:
    __slots__ = ("_aggregate", "_epoch", "_lender", "_name", "_read", "_record", "_sound")
    _aggregate: FoldedAggregate

    def __init__(self, lender: RunCheckouts, read: AggregateRead, record: bytes) -> None:
        self._lender = lender
        self._read = read
        self._record = record
        self._name = read.model.name, read.key
        self._sound = True

    @property
    def run(self) -> WorkflowRun:
        run: WorkflowRun = self._aggregate.accumulator
        return run

    async def __aenter__(self) -> Self:
        copy = self._read.take_cached(self._record)
        if copy is None and self._name in self._lender.out:
            copy = await self._when_returned()
        self._epoch = self._read.cache.epoch
        self._lender.out[self._name] += 1
        try:
            current = await self._read.advanced(copy, self._record)
            if current is None:
                raise AggregateNotFound(f"there is no {self._name[0]} of that id")
        except BaseException:
            # A step uses the accumulator up, so a copy that has one was not touched.
            if copy is not None and copy.accumulator is not None:
                self._read.cache.put(self._read.key, copy, self._epoch)
            self._end()
            raise
        self._aggregate = current
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._sound:
            self._read.cache.put(self._read.key, self._aggregate, self._epoch)
        self._end()

    async def show(self, seat: ThreadPermit, handler: Callable[[], T]) -> T:
        """Let a handler see the run. Unless it ends in time and changes nothing, the run is dropped."""
        self._sound, run = False, self.run
        reply, self._sound = await seat.run(lambda: run.watched(handler))
        return reply

    async def _when_returned(self) -> FoldedAggregate | None:
        copy = None
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                while copy is None and self._name in self._lender.out:
                    await self._lender.returned.wait()
                    copy = self._read.take_cached(self._record)
        return copy

    def _end(self) -> None:
        lender = self._lender
        lender.out[self._name] -= 1
        if not lender.out[self._name]:
            del lender.out[self._name]
        lender.returned.set()
        lender.returned.clear()
