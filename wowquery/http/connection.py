"""Reads what comes over a client's connection: the body of its request, and the news that it has left."""

import asyncio
from collections.abc import Awaitable, Mapping
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from wowquery.http.headers import is_json
from wowquery.http.responses import BodyTooLarge, UnsupportedMediaType

T = TypeVar("T")

_LISTEN_AFTER = 0.02
"""Seconds before a task listens for a disconnect. Most answers are ready sooner, and never pay for one."""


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


async def while_connected(receive: Receive, work: Awaitable[T]) -> T:
    """Await work, but if the client leaves first, cancel it and raise `ClientDisconnect`.

    The body must have been read. The work is cancelled once, so its own clean-up may wait. Starlette's task
    groups would cancel that too.
    """
    loop, interruption = asyncio.get_running_loop(), asyncio.timeout(None)
    watching: list[asyncio.TimerHandle | asyncio.Task[None]] = []

    async def listen() -> None:
        if (await receive())["type"] == "http.disconnect":
            interruption.reschedule(0)

    try:
        async with interruption:
            watching.append(
                loop.call_later(_LISTEN_AFTER, lambda: watching.append(loop.create_task(listen())))
            )
            return await work
    except TimeoutError:
        if interruption.expired():
            raise ClientDisconnect from None
        raise
    finally:
        while watching:
            watching.pop().cancel()
