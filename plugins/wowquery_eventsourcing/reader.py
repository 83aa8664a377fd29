"""Calls an application's event store from the event loop, on a thread and a connection of the follower's.

The application's connections are few, and are not safe to use after a fork, so the follower does not share
them.
"""

from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from wowquery import StorageUnavailable
from wowquery.model.value_errors import redacted
from wowquery.threads import Worker
from wowquery_eventsourcing.recorders import follower_recorder

R = TypeVar("R")
T = TypeVar("T")


class StoreReader(Generic[R]):
    """Runs blocking calls on `recorder`, the follower's copy of an application's. `name` is the
    application's.
    """

    def __init__(self, name: str, recorder: R) -> None:
        self._name = name
        self._own = follower_recorder(recorder)
        self._fetch = partial(self.call, self._own.fetch)
        self.recorder: R = self._own.recorder
        self.gaps = self._unchecked_gaps = self._own.gaps(self._fetch)
        self._worker = Worker("wowquery-eventsourcing")

    async def check_gaps(self) -> None:
        """Raise `ModelError` if gaps in the ids cannot be watched. Once it has passed, it does nothing."""
        if self._unchecked_gaps is not None:
            await self._unchecked_gaps.check(self._fetch)
            self._unchecked_gaps = None

    async def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a repeatable function that uses `recorder`. An outage is `StorageUnavailable`."""
        try:
            return await self._worker.call(self._own.run, function, *arguments)
        except self._own.outages as error:
            # PostgreSQL's details follow the first line, and sqlite3 quotes text that it cannot decode.
            reason = str(error).partition("\n")[0].partition(" with text ")[0]
            raise StorageUnavailable(
                f"the event store of {self._name} is unavailable: {reason}"
            ) from redacted(error)

    async def close(self) -> None:
        """Close the connection and end the thread."""
        await self._worker.stop(self._own.close)
