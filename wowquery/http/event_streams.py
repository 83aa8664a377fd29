"""Server-sent responses: how they begin, how long they run, and how they end."""

import asyncio
import signal
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import timedelta
from typing import TypeAlias

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Send

from wowquery.errors import Busy
from wowquery.http.connection import while_connected
from wowquery.http.responses import NO_SNIFF, NO_STORE, encoded, problem_document

END_REASONS = "complete", "hold-expired", "permit-reclaimed", "node-stopping"

_HEADERS = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"x-accel-buffering", b"no"),
    NO_STORE,
    NO_SNIFF,
)
_POLL = 0.1
_GRACE = 3.0
"""Seconds that a stopping node gives a stream to take its last event."""


EventBatches: TypeAlias = AsyncGenerator[bytes, None]
"""Gives one batch of events or more. It waits between them, where it is cancelled when its time is up."""


def event(name: bytes, data: bytes, id: str | None = None) -> bytes:
    """`data` is JSON on one line."""
    if id is None:
        return b"event: %b\ndata: %b\n\n" % (name, data)
    return b"id: %b\nevent: %b\ndata: %b\n\n" % (id.encode(), name, data)


class EventStreams:
    """The streams that are open on one node."""

    def __init__(self, max_hold: timedelta) -> None:
        self._max_hold = max_hold.total_seconds()
        self._open: set[_Stream] = set()
        self._stopped = False
        self._poll: asyncio.TimerHandle | None = None

    @property
    def stopping(self) -> bool:
        # uvicorn waits for every response before it tells the application, so ask it by its signal handler.
        server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
        return self._stopped or getattr(server, "should_exit", False) is True

    async def serve(self, source: EventBatches, receive: Receive, send: Send) -> None:
        """Raises a failure that comes before the first batch, when nothing has been sent."""
        hold = asyncio.get_running_loop().time() + self._max_hold if self._max_hold else None
        async with aclosing(source):
            first = await while_connected(receive, anext(source))
            # The client has left, or has not read its last event in the time that a stopping node gives.
            with suppress(ClientDisconnect, OSError):
                async with asyncio.timeout(None) as patience:
                    await while_connected(receive, self._run(_Stream(source, send, hold, patience), first))

    def stop(self) -> None:
        """End each stream with `node-stopping`."""
        self._stopped = True
        for stream in self._open:
            stream.stop()

    async def _run(self, stream: "_Stream", first: bytes) -> None:
        self._open.add(stream)
        try:
            if self._poll is None:
                self._watch_node()
            await stream.run(first)
        finally:
            self._open.remove(stream)

    def _watch_node(self) -> None:
        if self.stopping:
            for stream in self._open:
                stream.stop()
        self._poll = asyncio.get_running_loop().call_later(_POLL, self._watch_node) if self._open else None


class _Stream:
    """The hold closes the source even if the reader has stalled. Only the last event then waits for it."""

    def __init__(
        self, source: EventBatches, send: Send, hold: float | None, patience: asyncio.Timeout
    ) -> None:
        self._source = source
        self._send = send
        self._hold = hold
        self._patience = patience
        self._stopping = False
        self._relaying: asyncio.Timeout | None = None

    async def run(self, first: bytes) -> None:
        await self._send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
        # Outside the hold, so that each resumption gets further.
        await self._write(first)
        last = await self._relay()
        await self._source.aclose()
        await self._send({"type": "http.response.body", "body": last})

    def stop(self) -> None:
        if not self._stopping:
            self._stopping, self._hold = True, 0
            self._patience.reschedule(asyncio.get_running_loop().time() + _GRACE)
            if self._relaying is not None and not self._relaying.expired():
                self._relaying.reschedule(0)

    async def _relay(self) -> bytes:
        """Send the other batches, and give the last event."""
        relaying = self._relaying = asyncio.timeout_at(self._hold)
        try:
            async with relaying:
                async for batch in self._source:
                    await self._write(batch)
        except Busy:
            return _end("permit-reclaimed")
        except ClientDisconnect:
            raise
        except Exception as error:
            if self._stopping or relaying.expired():
                return _end("node-stopping" if self._stopping else "hold-expired")
            return event(b"error", encoded(problem_document(error)))
        finally:
            self._relaying = None
        return _end("complete")

    async def _write(self, batch: bytes) -> None:
        try:
            await self._send({"type": "http.response.body", "body": batch, "more_body": True})
        except OSError:
            raise ClientDisconnect from None


def _end(reason: str) -> bytes:
    return event(b"end", encoded({"reason": reason, "resumable": reason != "complete"}))
