"""The follower's recorder for the package `eventsourcing-umadb`."""

from collections.abc import Callable
from typing import TypeVar

from eventsourcing.persistence import OperationalError
from umadb import TransportError

from wowquery_eventsourcing.recorders.shared import FollowerRecorder

T = TypeVar("T")


class OwnRecorder(FollowerRecorder):
    """Uses the application's client, which threads may share, and translates its errors."""

    def run(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            return function(*arguments)
        except Exception as error:
            # A connection that breaks during a response raises `Exception` itself.
            if isinstance(error, TransportError) or type(error) is Exception:
                raise OperationalError(str(error).partition(", source: ")[0]) from error
            raise
