"""Turns an async object's methods into blocking ones of the same types."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Generic, ParamSpec, TypeVar

from wowquery.api.blocking.loop_thread import Portal

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

ROWS_PER_HOP = 500


class Shell(Generic[T]):
    """Keeps the way to its object, not just the object, since a forked process has to make its own."""

    def __init__(self, portal: Callable[[], Portal], make: Callable[[], T]) -> None:
        self._portal = portal
        self._make = make
        self._made: tuple[Portal, T] | None = None

    def reach(self) -> tuple[Portal, T]:
        portal, made = self._portal(), self._made
        if made is None or made[0] is not portal:
            made = self._made = portal, self._make()
        return made

    def then(self, derive: Callable[[T], R]) -> "Shell[R]":
        shell = Shell(self._portal, lambda: derive(self.reach()[1]))
        shell.reach()
        return shell

    def calling(self, pick: Callable[[T], Callable[P, Awaitable[R]]]) -> Callable[P, R]:
        def call(*args: P.args, **keywords: P.kwargs) -> R:
            portal, target = self.reach()
            return portal.call(lambda: pick(target)(*args, **keywords))

        return call

    def iterating(
        self, pick: Callable[[T], Callable[P, AsyncIterator[R]]], per_hop: int = ROWS_PER_HOP
    ) -> Callable[P, Iterator[R]]:
        def iterate(*args: P.args, **keywords: P.kwargs) -> Iterator[R]:
            portal, target = self.reach()
            return _drain(portal, pick(target)(*args, **keywords), per_hop)

        return iterate


def _drain(portal: Portal, items: AsyncIterator[R], per_hop: int) -> Iterator[R]:
    taken: list[R] = []

    async def take() -> bool:
        async for item in items:
            taken.append(item)
            if len(taken) == per_hop:
                return True
        return False

    # If the caller walks away, the loop's finaliser closes the async generator.
    more = True
    while more:
        try:
            more = portal.call(take)
        except Exception:
            yield from taken
            raise
        yield from taken
        taken.clear()
