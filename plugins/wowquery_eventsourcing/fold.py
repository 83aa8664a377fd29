"""Applies events as the library does, to a live aggregate."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from wowquery import InvalidCommit
from wowquery.spi import Folded


class Life(NamedTuple):
    """A deleted aggregate is kept, for its last state."""

    aggregate: Any
    deleted: bool


def mutate(life: Life | None, event: Any) -> Life:
    """The aggregate is changed in place, and may keep parts of the event."""
    try:
        aggregate = event.mutate(None if life is None or life.deleted else life.aggregate)
    except Exception as error:
        # Its text may quote a sensitive value, so it is only the cause.
        raise InvalidCommit(f"applying {type(event).__name__} raised {type(error).__name__}") from error
    if aggregate is not None:
        return Life(aggregate, False)
    if life is None:
        raise InvalidCommit(f"{type(event).__name__} made no aggregate")
    return Life(life.aggregate, True)


class Mutation:
    """An aggregate may hold more than its state does, so it cannot be made again from that."""

    resumes = False

    def __init__(self, state_of: Callable[[Any], Any]) -> None:
        self._state_of = state_of

    def apply(self, accumulator: Any, events: Sequence[Any]) -> Folded:
        for event in events:
            accumulator = mutate(accumulator, event)
        return Folded(accumulator, self._state_of(accumulator.aggregate), accumulator.deleted)
