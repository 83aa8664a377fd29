"""How an aggregate's events become its state."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, Final, NamedTuple, Protocol

from wowquery.errors import InvalidCommit
from wowquery.model.value_errors import safe_cause


class Deleted(Enum):
    DELETED = "DELETED"


DELETED: Final = Deleted.DELETED
"""What `evolve` returns to delete an aggregate."""


class Folded(NamedTuple):
    accumulator: Any
    deleted: bool


class Fold(Protocol):
    """Applies commits to an accumulator, which need not be the state that is stored."""

    @property
    def resumes(self) -> bool:
        """Whether a stored state serves as the accumulator. If not, one is made by replaying the log."""

    def apply(self, accumulator: Any, events: Sequence[Any]) -> Folded:
        """Apply one commit, to `None` at first. The accumulator may be changed, even by a failure."""

    def state(self, accumulator: Any) -> Any: ...


class Evolve:
    """The fold of an `evolve` function."""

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
                raise _failure(event, f"raised {type(error).__name__}") from safe_cause(
                    error, self._has_secrets
                )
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
