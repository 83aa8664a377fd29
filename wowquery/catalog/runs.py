"""One run of a task: what its caller holds, and how far it has come."""

import warnings
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from typing import Any

from wowquery.errors import FailedEntity, OutcomeUnknown, QueryTimeout, WowError

NOTHING_STORED = "Nothing is stored: mend the cause, and run all of it again."


class CatalogRun:
    """Await it for a list of its results, or iterate over them as they come."""

    def __init__(self, items: AsyncGenerator[Any, None], update: str | None) -> None:
        """`update` is the entry's name, if it writes."""
        self._items = items
        self._unbegun = update

    def __await__(self) -> Generator[Any, None, list[Any]]:
        return self._all().__await__()

    def __aiter__(self) -> AsyncGenerator[Any, None]:
        self._unbegun = None
        return self._items

    async def __anext__(self) -> Any:
        return await anext(aiter(self))

    async def aclose(self) -> None:
        await self.__aiter__().aclose()

    def __del__(self) -> None:
        """As Python does for a coroutine."""
        if self._unbegun is not None:
            warnings.warn(
                f"the run of {self._unbegun} was never awaited, so it wrote nothing", RuntimeWarning, 2
            )

    async def _all(self) -> list[Any]:
        return [item async for item in self]


class Progress:
    """`place` names the entity at an index."""

    def __init__(self, place: Callable[[int], str]) -> None:
        self._place = place
        self.done = 0
        self.failures: list[FailedEntity] = []
        self.in_doubt = False
        """An entity has begun, and has neither succeeded nor failed."""
        self.finished = False
        """No entity is left."""

    def succeed(self) -> None:
        self.done += 1
        self.in_doubt = False

    def fail(self, entity: Mapping[str, Any], error: WowError) -> None:
        self.failures.append(FailedEntity(self.done + len(self.failures), entity, error))
        self.in_doubt = False

    def stored(self) -> str:
        """Which of an update's entities are stored, and how to go on without storing one twice."""
        tried, failed = self.done + len(self.failures), [each.index for each in self.failures]
        doubtful = [
            each.index for each in self.failures if isinstance(each.error, OutcomeUnknown | QueryTimeout)
        ]
        doubtful += [tried] * self.in_doubt
        if not self.done and not doubtful:
            return NOTHING_STORED
        if self.finished:
            sentence = "All that did not fail are stored: to store none twice, run only those that failed."
        else:
            while failed and failed[-1] == tried - 1:
                tried = failed.pop()
            but = f" but {self._places(failed)}" if failed else ""
            sentence = (
                f"All before {self._place(tried)}{but} are stored: to store none twice, "
                f"run only {'those, and the rest' if failed else 'the rest,'} from {self._place(tried)} on."
            )
        return f"{sentence} First see whether {self._places(doubtful)} was stored." if doubtful else sentence

    def _places(self, indexes: list[int]) -> str:
        return ", ".join(map(self._place, indexes))
