"""What lets equal reads share one call to the store: the key that tells them apart, and the call itself."""

import asyncio
import copy
import hashlib
from collections.abc import Coroutine
from typing import Any, Generic, TypeVar

from wowquery.errors import WowError

T = TypeVar("T")


def digest_of(*parts: object) -> bytes:
    """Return a digest of operands and queries, for a key that is small and holds none of their values.

    It goes by their `repr`, since values that mean different things may be equal, as `1` and `True` are.
    """
    return hashlib.blake2b(repr(parts).encode()).digest()


class SharedCall(Generic[T]):
    """Work in a task of its own, which any number of reads wait for. The last to leave cancels it."""

    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self.task = asyncio.create_task(work)
        self._waiters = 0

    @property
    def may_be_joined(self) -> bool:
        """Whether it has a result, or may yet have one."""
        if self.task.done():
            return not self.task.cancelled() and self.task.exception() is None
        return not self.task.cancelling()

    async def result(self) -> T:
        """Wait for the work's result. If it fails, each read gets an error object of its own."""
        if self.task.done():
            return self.task.result()
        self._waiters += 1
        try:
            await asyncio.wait([self.task])
        finally:
            self._waiters -= 1
            if not self._waiters and self.task.cancel():
                # So that its permit is back by the time that the last read has left.
                await asyncio.wait([self.task])
            error = self.task.exception() if self.task.done() and not self.task.cancelled() else None
        if self._waiters and isinstance(error, WowError):
            raise copy.copy(error) from error.__cause__
        return self.task.result()
