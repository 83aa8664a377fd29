"""How an aggregate's events become its state: the `Fold` protocol, and its implementation by `evolve`."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, Final, NamedTuple, Protocol

from wowquery.errors import InvalidCommit
from wowquery.model.value_errors import safe_cause


class Deleted(Enum):
    """The type of `DELETED`, for the return annotation of an `evolve` that deletes: `-> Order | Deleted`."""

    DELETED = "DELETED"


DELETED: Final = Deleted.DELETED
"""What `evolve` returns to delete an aggregate. It is only hidden, and a later event can restore it."""


class Folded(NamedTuple):
    """The result of applying one commit: the new accumulator, and whether the aggregate is now deleted."""

    accumulator: Any
    deleted: bool


class Fold(Protocol):
    """Applies an aggregate's commits, one by one, to an accumulator.

    For `evolve` the accumulator is the state itself. For a workflow it is the run, from which the state is
    derived.
    """

    @property
    def resumes(self) -> bool:
        """Whether a stored state can serve as the accumulator. If not, the commits are replayed."""

    def apply(self, accumulator: Any, events: Sequence[Any]) -> Folded:
        """Apply one commit's events. The accumulator is `None` at first, and even a failure may change it."""

    def state(self, accumulator: Any) -> Any:
        """The state to store for an accumulator."""


class Evolve:
    """The `Fold` that calls an application's `evolve` function. If that fails, it raises `InvalidCommit`."""

    resumes = True

    def __init__(self, evolve: Callable[[Any, Any], Any], has_secrets: bool) -> None:
        self._evolve = evolve
        self._has_secrets = has_secrets

    def apply(self, accumulator: Any, events: Sequence[Any]) -> Folded:
        state, deleted = accumulator, False
        for event in events:
            try:
                result = self._evolve(state, event)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                failure = _failure(event, f"raised {type(error).__name__}")
                raise failure from safe_cause(error, self._has_secrets)
            if result is None:
                raise _failure(event, "returned None: return the state, or DELETED")
            deleted = result is DELETED
            if not deleted:
                state = result
            elif state is None:
                raise _failure(event, "returned DELETED for an aggregate that does not exist")
        return Folded(state, deleted)

    def state(self, accumulator: Any) -> Any:
        return accumulator


def _failure(event: object, what: str) -> InvalidCommit:
    return InvalidCommit(f"evolve, given {type(event).__name__}, {what}")
