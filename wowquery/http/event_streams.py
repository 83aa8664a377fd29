"""Sends a response as server-sent events, for streams of rows and for live queries.

A stream ends with an `end` event that gives the reason, or with an `error` event. It is ended early when it
has run for `max-hold`, or when the server is stopping.
"""

import asyncio
import signal
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import timedelta
from typing import TypeAlias

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Send

from wowquery.errors import Busy
from wowquery.http.connection import Disconnects
from wowquery.http.responses import NO_SNIFF, NO_STORE, encode_document, problem_document

END_REASONS = "complete", "hold-expired", "permit-reclaimed", "node-stopping"

_HEADERS = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"x-accel-buffering", b"no"),
    NO_STORE,
    NO_SNIFF,
)
_STOP_CHECK_SECONDS = 0.1
_GRACE_SECONDS = 3.0
"""How long a stopping server gives a client to take its stream's last event."""


EventBatches: TypeAlias = AsyncGenerator[bytes, None]
"""What a route returns to stream: one batch of encoded events or more. When its time is up, it is cancelled
where it waits between two."""


def event(name: bytes, data: bytes, id: str | None = None) -> bytes:
    """Encode one server-sent event. `data` is JSON on one line."""
    if id is None:
        return b"event: %b\ndata: %b\n\n" % (name, data)
    return b"id: %b\nevent: %b\ndata: %b\n\n" % (id.encode(), name, data)


class EventStreams:
    """The event streams that one application has open."""

    def __init__(self, max_hold: timedelta) -> None:
        self._max_hold = max_hold.total_seconds()
        self._open: set[_EventStream] = set()
        self._disconnects = Disconnects()
        self._stopped = False
        self._stop_check: asyncio.TimerHandle | None = None

    @property
    def stopping(self) -> bool:
        """Whether the plane or the server has begun to stop."""
        # uvicorn waits for every response before it tells the application, so ask it by its signal handler.
        server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
        return self._stopped or getattr(server, "should_exit", False) is True

    async def serve(self, batches: EventBatches, receive: Receive, send: Send) -> None:
        """Send the batches as one response, until they end, their time is up or the client leaves.

        A failure before the first batch is raised, since nothing has been sent and it can be an ordinary
        error response.
        """
        deadline = asyncio.get_running_loop().time() + self._max_hold if self._max_hold else None
        async with aclosing(batches):
            first = await self._disconnects.while_connected(receive, anext(batches))
            # The client has left, or has not read its last event in the time that a stopping node gives.
            with suppress(ClientDisconnect, OSError):
                async with asyncio.timeout(None) as grace:
                    await self._disconnects.while_connected(
                        receive, self._run(_EventStream(batches, send, deadline, grace), first)
                    )

    def stop(self) -> None:
        """End each stream with `node-stopping`."""
        self._stopped = True
        for stream in self._open:
            stream.stop()

    async def _run(self, stream: "_EventStream", first: bytes) -> None:
        self._open.add(stream)
        try:
            if self._stop_check is None:
                self._check_for_stop()
            await stream.run(first)
        finally:
            self._open.remove(stream)

    def _check_for_stop(self) -> None:
        if self.stopping:
            for stream in self._open:
                stream.stop()
        self._stop_check = (
            asyncio.get_running_loop().call_later(_STOP_CHECK_SECONDS, self._check_for_stop)
            if self._open
            else None
        )


class _EventStream:
    """One open response.

    At the deadline its batches are closed even if the client has stalled. Only the last event then waits for
    the client.
    """

    def __init__(
        self, batches: EventBatches, send: Send, deadline: float | None, grace: asyncio.Timeout
    ) -> None:
        self._batches = batches
        self._send = send
        self._deadline = deadline
        self._grace = grace
        self._stopping = False
        self._sending: asyncio.Timeout | None = None

    async def run(self, first: bytes) -> None:
        await self._send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
        # The first batch has no deadline, so that each resumption gets further.
        await self._write(first)
        last = await self._send_rest()
        await self._batches.aclose()
        await self._send({"type": "http.response.body", "body": last})

    def stop(self) -> None:
        if not self._stopping:
            self._stopping, self._deadline = True, 0
            self._grace.reschedule(asyncio.get_running_loop().time() + _GRACE_SECONDS)
            if self._sending is not None and not self._sending.expired():
                self._sending.reschedule(0)

    async def _send_rest(self) -> bytes:
        """Send the batches after the first, and return the event that ends the stream."""
        sending = self._sending = asyncio.timeout_at(self._deadline)
        try:
            async with sending:
                async for batch in self._batches:
                    await self._write(batch)
        except Busy:
            return _end_event("permit-reclaimed")
        except ClientDisconnect:
            raise
        except Exception as error:
            if self._stopping or sending.expired():
                return _end_event("node-stopping" if self._stopping else "hold-expired")
            return event(b"error", encode_document(problem_document(error)))
        finally:
            self._sending = None
        return _end_event("complete")

    async def _write(self, batch: bytes) -> None:
        try:
            await self._send({"type": "http.response.body", "body": batch, "more_body": True})
        except OSError:
            raise ClientDisconnect from None


def _end_event(reason: str) -> bytes:
    return event(b"end", encode_document({"reason": reason, "resumable": reason != "complete"}))
