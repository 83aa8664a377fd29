"""`FollowerRecorder`: what the follower needs of an application's event store, whichever that is."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from eventsourcing.persistence import InterfaceError, OperationalError

from wowquery.sources.postgres_gaps import Fetch, PostgresGaps

T = TypeVar("T")


class FollowerRecorder:
    """The recorder that the follower reads with. This class uses the application's own, and subclasses a
    copy with its own connection.

    All but `gaps` may block, and is called on the follower's one thread.
    """

    def __init__(self, recorder: Any) -> None:
        self.recorder = recorder

    @property
    def outages(self) -> tuple[type[Exception], ...]:
        """The errors which mean that the store cannot be reached now."""
        return InterfaceError, OperationalError

    def run(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a function that uses the recorder. It may be called again, if the connection was lost."""
        return function(*arguments)

    def gaps(self, fetch: Fetch) -> PostgresGaps | None:
        """What watches gaps in the notification ids, on PostgreSQL. `fetch` awaits this object's `fetch`."""
        return None

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Sequence[Sequence[Any]]:
        """Run a query of `gaps`, whose parameters are `$1`, `$2` and so on."""
        raise NotImplementedError

    def close(self) -> None:
        """Close the follower's connection, and none of the application's."""


def copy_with(original: T, **attributes: object) -> T:
    """A shallow copy with other values for some attributes. It keeps a subclass's methods and settings."""
    duplicate = copy.copy(original)
    vars(duplicate).update(attributes)
    return duplicate
