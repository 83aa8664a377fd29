"""Applies events as the library does, to a live aggregate."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from wowquery import InvalidCommit
from wowquery.model.fold import Folded
from wowquery.model.value_errors import redacted

Projector: TypeAlias = Callable[[Any, Iterable[Any]], Any]


class LiveAggregate(NamedTuple):
    """A deleted aggregate is kept, for its last state."""

    aggregate: Any
    deleted: bool


def mutate(projector: Projector, life: LiveAggregate | None, event: Any) -> LiveAggregate:
    """The aggregate is changed in place, and may keep parts of the event."""
    try:
        aggregate = projector(None if life is None or life.deleted else life.aggregate, [event])
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise InvalidCommit(f"applying {type(event).__name__} raised {type(error).__name__}") from redacted(
            error
        )
    if aggregate is not None:
        return LiveAggregate(aggregate, False)
    if life is None:
        raise InvalidCommit(f"{type(event).__name__} made no aggregate")
    return LiveAggregate(life.aggregate, True)


class ProjectorFold:
    """An aggregate may hold more than its state does, so it cannot be made again from that."""

    resumes = False

    def __init__(self, projector: Projector, state_of: Callable[[Any], Any]) -> None:
        self._projector = projector
        self._state_of = state_of

    def apply(self, accumulator: Any, events: Sequence[Any]) -> Folded:
        for event in events:
            accumulator = mutate(self._projector, accumulator, event)
        return Folded(accumulator, accumulator.deleted)

    def state(self, accumulator: Any) -> Any:
        return self._state_of(accumulator.aggregate)
