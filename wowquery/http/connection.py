"""Reads what comes over a client's connection: the body of its request, and the news that it has left."""

import asyncio
from collections.abc import Awaitable, Mapping
from contextvars import Context
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from wowquery.http.headers import is_json
from wowquery.http.responses import BodyTooLarge, UnsupportedMediaType

T = TypeVar("T")

_LISTEN_AFTER = 0.02
"""Seconds within which a task listens for a disconnect. Most answers are ready first, and pay for none."""


async def read_body(receive: Receive, headers: Mapping[str, str], limit: int) -> bytes:
    """Read a request's whole body. It is refused unless it is empty, or JSON of at most `limit` bytes."""
    declared = headers.get("Content-Length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise _too_large(f"{declared} bytes long, above {limit}")
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        if part := message.get("body"):
            _require_json(headers)
            if len(body) + len(part) > limit:
                raise _too_large(f"more than {limit} bytes long")
            body += part
        if not message.get("more_body"):
            return bytes(body)


def _require_json(headers: Mapping[str, str]) -> None:
    if not is_json(media := headers.get("Content-Type", "")):
        raise UnsupportedMediaType(
            f"the body's type is {media[:80]!r}: send JSON, with Content-Type: application/json"
        )
    if (encoding := headers.get("Content-Encoding", "identity")).lower() != "identity":
        raise UnsupportedMediaType(f"the body's encoding is {encoding[:40]!r}: send it uncompressed")


def _too_large(size: str) -> BodyTooLarge:
    return BodyTooLarge(f"the body is {size}: send less, or raise wow.http.max-body-size")


class Disconnects:
    """Cancels the work of requests whose clients leave. One timer serves all that are under way."""

    def __init__(self) -> None:
        self._unwatched: set[_Client] = set()
        self._timer: asyncio.TimerHandle | None = None

    async def while_connected(self, receive: Receive, work: Awaitable[T]) -> T:
        """Await work, but if the client leaves first, cancel it and raise `ClientDisconnect`.

        The body must have been read. The work is cancelled once, so its own clean-up may wait. Starlette's
        task groups would cancel that too.
        """
        self._unwatched.add(client := _Client(receive))
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LISTEN_AFTER, self._watch, context=Context())
        try:
            return await work
        except asyncio.CancelledError:
            if client.alone_cancelled():
                raise ClientDisconnect from None
            raise
        finally:
            self._unwatched.discard(client)
            client.stop_listening()

    def _watch(self) -> None:
        self._timer = None
        while self._unwatched:
            self._unwatched.pop().listen()


class _Client:
    """The client that the current task answers."""

    __slots__ = ("_cancelling", "_has_left", "_listener", "_receive", "_task")

    def __init__(self, receive: Receive) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._receive, self._task, self._cancelling = receive, task, task.cancelling()
        self._listener: asyncio.Task[None] | None = None
        self._has_left = False

    def listen(self) -> None:
        """Have the task cancelled when the client leaves."""
        self._listener = asyncio.create_task(self._cancel_on_leaving())

    def alone_cancelled(self) -> bool:
        """Whether the task was cancelled because the client left, and by nothing else."""
        return self._has_left and self._task.cancelling() <= self._cancelling + 1

    def stop_listening(self) -> None:
        if self._has_left:
            self._task.uncancel()
        elif self._listener is not None:
            self._listener.cancel()
        self._listener = None

    async def _cancel_on_leaving(self) -> None:
        if (await self._receive())["type"] == "http.disconnect" and self._listener is not None:
            self._has_left = self._task.cancel()
