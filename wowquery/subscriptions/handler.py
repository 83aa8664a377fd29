"""Calls a subscription's handler with a batch of commits: an async one in a task, a plain one on a thread."""

import asyncio
import inspect
import time
import traceback
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import Any

from wowquery.errors import DecodeFailed
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import Committed, as_committed
from wowquery.projections.merged_log import NamedCommit
from wowquery.subscriptions.declaration import Handler
from wowquery.threads import Job, ThreadPool

_LONGEST_TURN = 0.002
"""Seconds for which a handler that never waits keeps the event loop from appends and queries."""
_CANCEL_WAIT = 1.0


@dataclass
class Outcome:
    """How a batch went: the handler has returned for its first `delivered` commits."""

    delivered: int = 0
    error: BaseException | None = None
    """What the commit after those raised."""
    reason: str = ""
    """That error in words, with no value from the commit or from the error's own text."""

    def fail(self, error: BaseException, was_called: bool) -> None:
        """Note the error of the next commit, which came from decoding it unless the handler `was_called`."""
        self.error = error
        if isinstance(error, DecodeFailed) and not was_called:
            self.reason = str(error)
            return
        # The first frame is this module's, and the second the handler's own.
        frames = [(it.f_code.co_filename, line) for it, line in traceback.walk_tb(error.__traceback__)]
        place = "".join(f" in {PurePath(file).name}, line {line}" for file, line in frames[1:2])
        self.reason = f"{'the handler' if was_called else 'decoding'} raised {type(error).__name__}{place}"


class HandlerRunner:
    """Decodes commits and calls one handler with them, one at a time. `models` are by their logs' names."""

    def __init__(self, name: str, handler: Handler, models: Mapping[str, AggregateType[Any]]) -> None:
        self.is_stopping = False
        """Once this is set, no further call begins."""
        self._handler = handler
        self._decoders = {log: (it.name, it.event_codec.events) for log, it in models.items()}
        self._is_async = any(map(inspect.iscoroutinefunction, (handler, type(handler).__call__)))
        self._name = f"wowquery subscription {name}"
        self._thread = ThreadPool(self._name)
        self._batch: asyncio.Future[None] | None = None
        self._batch_ended = asyncio.Event()

    @property
    def is_running(self) -> bool:
        """Whether a call of the handler is under way."""
        return self._batch is not None and not self._batch.done()

    async def run(self, commits: Sequence[NamedCommit], until: float) -> Outcome:
        """Deliver commits in order, up to the first that fails. Past `until`, a call is the last."""
        outcome = Outcome()
        if commits and not self.is_stopping:
            if self._is_async:
                self._batch = asyncio.create_task(self._call_async(commits, until, outcome), name=self._name)
            else:
                self._batch = self._start_on_thread(commits, until, outcome)
            self._batch_ended = ended = asyncio.Event()
            self._batch.add_done_callback(lambda _: ended.set())
            await ended.wait()
        # A copy, as a call that was abandoned may yet return.
        return Outcome(outcome.delivered, outcome.error, outcome.reason)

    async def abandon(self) -> None:
        """Have `run` return without the call that is under way, which is cancelled if it is async."""
        self.is_stopping = True
        if isinstance(self._batch, asyncio.Task) and self._batch.cancel():
            await asyncio.wait([self._batch], timeout=_CANCEL_WAIT)
        self._batch_ended.set()
        self._thread.close()

    async def _call_async(self, commits: Sequence[NamedCommit], until: float, outcome: Outcome) -> None:
        handler: Any = self._handler
        turn_ends = time.monotonic() + _LONGEST_TURN
        for log, stored in commits:
            commit: Committed | None = None
            try:
                await handler(commit := as_committed(stored, *self._decoders[log]))
            except (KeyboardInterrupt, GeneratorExit):
                raise
            except BaseException as error:
                if not (self.is_stopping and isinstance(error, asyncio.CancelledError)):
                    outcome.fail(error, commit is not None)
                return
            outcome.delivered += 1
            if (now := time.monotonic()) > turn_ends:
                await asyncio.sleep(0)
                turn_ends = (now := time.monotonic()) + _LONGEST_TURN
            if self.is_stopping or now > until:
                return

    def _start_on_thread(
        self, commits: Sequence[NamedCommit], until: float, outcome: Outcome
    ) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[None] = loop.create_future()
        job = Job(partial(self._call_plain, commits, until, outcome, loop))
        job.on_end = lambda _: loop.call_soon_threadsafe(ended.set_result, None)
        self._thread.submit(job, threads=1)
        return ended

    def _call_plain(
        self, commits: Sequence[NamedCommit], until: float, outcome: Outcome, loop: asyncio.AbstractEventLoop
    ) -> None:
        for log, stored in commits:
            commit: Committed | None = None
            try:
                result = self._handler(commit := as_committed(stored, *self._decoders[log]))
                # A lambda or a decorator may hide an async function.
                if result is not None and inspect.isawaitable(result):
                    asyncio.run_coroutine_threadsafe(_awaited(result), loop).result()
            except BaseException as error:
                outcome.fail(error, commit is not None)
                return
            outcome.delivered += 1
            if self.is_stopping or time.monotonic() > until:
                return


async def _awaited(result: Awaitable[object]) -> None:
    await result
