"""The record that a copy keeps in its target: whether it is finished, and which process is at work on it.

It is a description under a reserved name, so a store needs no code for it. It is not itself copied.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from secrets import token_hex
from typing import Final, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wowquery.errors import StorageFailed, WowError
from wowquery.stores.store import Store

MARKER: Final = "(copy)"
"""The name of the description. No application's model can have it."""
HEARTBEAT = 0.5
"""Seconds between a running copy's signs of life."""
_MISSED_HEARTBEATS = 6


class CopyFailed(WowError):
    """A store cannot be copied to this target, or the result differs from it. The message says why."""

    code, status = "wow.copy.failed", 409


class CopyMarker(Struct, frozen=True):
    """What a store remembers of the copies that were made into it."""

    id: str = ""
    """Drawn by the first copy, so two stores have the same only if one is the other, or a backup of it."""
    unfinished: bool = False
    heartbeat: str = ""
    """A running copy keeps changing it. Empty if the last one ended, unless it was killed."""
    checked: dict[str, int] = {}
    """The position in each log up to which the last finished copy found both sides equal."""


class StoredMarker:
    """A store's `CopyMarker` as this process last saw it, and the means to change it."""

    def __init__(self, store: Store, stored: bytes | None) -> None:
        self._store = store
        self._stored = stored
        self._changing = asyncio.Lock()
        self.value = CopyMarker() if stored is None else msgspec.json.decode(stored, type=CopyMarker)

    @classmethod
    async def read(cls, store: Store) -> Self:
        """Read the marker. In a store that was never a target, it is empty."""
        return cls(store, await store.logs.description(MARKER))

    async def require_no_running_copy(self) -> None:
        """Raise if another process is copying. After one was killed, it takes some seconds to be sure."""
        for _ in range(_MISSED_HEARTBEATS if self.value.heartbeat else 0):
            await asyncio.sleep(HEARTBEAT)
            if await self._store.logs.description(MARKER) != self._stored:
                raise _other_copy_error()

    @asynccontextmanager
    async def copying(self) -> AsyncIterator[None]:
        """Mark the store as unfinished, and keep other copies out. The block is ended if one takes over."""
        await self.change(id=self.value.id or token_hex(16), unfinished=True, heartbeat=token_hex(8))
        ended = asyncio.Event()
        try:
            async with asyncio.timeout(None) as block:
                beating = asyncio.create_task(self._beat(ended, block))
                yield
        except TimeoutError:
            if not block.expired():
                raise
            raise _other_copy_error() from None
        finally:
            # It is not cancelled, which would leave unknown whether its last change was stored.
            ended.set()
            await beating
            with suppress(WowError):
                await self.change(heartbeat="")

    async def change(self, **fields: object) -> None:
        """Store new values of some fields. Raises if another process has changed the marker."""
        async with self._changing:
            encoded = msgspec.json.encode(value := replace(self.value, **fields))
            if not await self._store.logs.replace_description(MARKER, self._stored, encoded):
                raise _other_copy_error()
            self.value, self._stored = value, encoded

    async def _beat(self, ended: asyncio.Event, block: asyncio.Timeout) -> None:
        while not await _is_set_within(ended, HEARTBEAT):
            try:
                await self.change(heartbeat=token_hex(8))
            except CopyFailed:
                if not ended.is_set():
                    block.reschedule(0)
                return
            except WowError:
                pass  # The copy's own next call reports a store that is lost.


async def require_finished(store: Store) -> None:
    """Raise if a copy into the store is running or was cut short, as commits would be missing."""
    if (await StoredMarker.read(store)).value.unfinished:
        raise StorageFailed(
            f"a copy into wow.stores.{store.context.name} has not finished, so commits may be missing: let "
            "`wowquery copy` finish, or run it again. To use the store as it is, run it with --abandon"
        )


async def abandon_copy(store: Store) -> bool:
    """Let applications start on a store as it is. Returns whether a copy into it was unfinished."""
    marker = await StoredMarker.read(store)
    if unfinished := marker.value.unfinished:
        await marker.require_no_running_copy()
        await marker.change(unfinished=False, heartbeat="")
    return unfinished


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()


def _other_copy_error() -> CopyFailed:
    return CopyFailed("another `wowquery copy` is writing to the target: let that one finish")
