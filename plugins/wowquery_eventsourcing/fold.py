"""Folds an application's events as the library does: by applying them to an instance of the aggregate."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from wowquery import InvalidCommit
from wowquery.model.fold import Folded
from wowquery.model.value_errors import redacted

Projector: TypeAlias = Callable[[Any, Iterable[Any]], Any]
"""The library's `projector_func`: it takes an aggregate or `None`, and events, and returns the aggregate."""


class LiveAggregate(NamedTuple):
    """An instance of the application's aggregate class. A deleted one is kept, for its last state."""

    aggregate: Any
    deleted: bool


def mutate(projector: Projector, live: LiveAggregate | None, event: Any) -> LiveAggregate:
    """Apply one event with the projector. An event that leaves no aggregate deletes it.

    The aggregate is changed in place, and may keep parts of the event. This function's name is in every
    followed model's fingerprint, so to rename it would rebuild their snapshots.
    """
    try:
        aggregate = projector(None if live is None or live.deleted else live.aggregate, [event])
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise InvalidCommit(f"applying {type(event).__name__} raised {type(error).__name__}") from redacted(
            error
        )
    if aggregate is not None:
        return LiveAggregate(aggregate, False)
    if live is None:
        raise InvalidCommit(f"{type(event).__name__} made no aggregate")
    return LiveAggregate(live.aggregate, True)


class ProjectorFold:
    """The fold of a followed model: it keeps the live aggregate, and reads the state from that.

    An aggregate may hold more than its state does, so the fold cannot resume from a snapshot.
    """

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
