"""Folds an application's events as the library does: by applying them to an instance of the aggregate."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import partial, singledispatch
from typing import Any, NamedTuple, TypeAlias, TypeVar

from wowquery import InvalidCommit
from wowquery.model.fold import Folded
from wowquery.model.value_errors import redacted
from wowquery_eventsourcing.left_folds import is_left_fold

T = TypeVar("T")

Projector: TypeAlias = Callable[[Any, Iterable[Any]], Any]
"""The library's `projector_func`: it takes an aggregate or `None`, and events, and returns the aggregate."""


class LiveAggregate(NamedTuple):
    """An instance of the application's aggregate class. A deleted one is kept, for its last state."""

    aggregate: Any
    deleted: bool
    history: tuple[Callable[[], Any], ...] = ()
    """Kept only by `replay`. For each event so far, a function that gives a new copy of it."""


Step: TypeAlias = Callable[[LiveAggregate | None, Any], LiveAggregate]
"""Takes an aggregate or `None`, and one event, and returns the aggregate after it."""


@singledispatch
def event_name(event: object) -> str:
    """What errors and event records call an event: its class's name, unless that only wraps the event."""
    return type(event).__name__


def step_of(projector: Projector) -> "partial[LiveAggregate]":
    """The `Step` that gives what the repository gets from a projector, by `mutate` if that is the same."""
    return partial(mutate if is_left_fold(projector) else replay, projector)


def mutate(projector: Projector, live: LiveAggregate | None, event: Any) -> LiveAggregate:
    """Apply one event with the projector. An event that leaves no aggregate deletes it.

    The aggregate is changed in place, and may keep parts of the event. This function's name is in every
    followed model's fingerprint, so to rename it would rebuild their snapshots.
    """
    return _project(projector, None if live is None or live.deleted else live.aggregate, [event], live, event)


def replay(projector: Projector, live: LiveAggregate | None, event: Any) -> LiveAggregate:
    """Call the projector as the repository does: with `None`, and all the events up to this one.

    They are copies, since it may change them. This function's name is in fingerprints too.
    """
    history = (*(live.history if live else ()), _copier(event))
    return _project(projector, None, (copy() for copy in history), live, event)._replace(history=history)


def _project(
    projector: Projector, start: Any, events: Iterable[Any], before: LiveAggregate | None, last: Any
) -> LiveAggregate:
    try:
        aggregate = projector(start, events)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise InvalidCommit(f"applying {event_name(last)} raised {type(error).__name__}") from redacted(error)
    if aggregate is not None:
        return LiveAggregate(aggregate, False)
    if before is None:
        raise InvalidCommit(f"{event_name(last)} made no aggregate")
    return LiveAggregate(before.aggregate, True)


def read_from(aggregate: Any, read: Callable[[Any], T]) -> T:
    """Call a function of a live aggregate, and undo what that sets on it.

    A `cached_property` would otherwise keep its first value, where the repository gives a new instance.
    """
    attributes = getattr(aggregate, "__dict__", {})
    before = attributes.copy()
    try:
        return read(aggregate)
    finally:
        attributes.clear()
        attributes.update(before)


def _copier(event: Any) -> Callable[[], Any]:
    """A function that gives new copies of an event. Unpickling is several times as fast as `deepcopy`."""
    try:
        return partial(pickle.loads, pickle.dumps(event))
    except (pickle.PicklingError, AttributeError, TypeError):
        return partial(deepcopy, event)


class ProjectorFold:
    """The fold of a followed model: it keeps the live aggregate, and reads the state from that.

    An aggregate may hold more than its state does, so the fold cannot resume from a snapshot.
    """

    resumes = False

    def __init__(self, projector: Projector, state_of: Callable[[Any], Any]) -> None:
        self._step = step_of(projector)
        self._state_of = state_of

    def apply(self, accumulator: Any, events: Sequence[Any]) -> Folded:
        for event in events:
            accumulator = self._step(accumulator, event)
        return Folded(accumulator, accumulator.deleted)

    def state(self, accumulator: Any) -> Any:
        return read_from(accumulator.aggregate, self._state_of)
