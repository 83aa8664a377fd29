"""The follower's recorder for the package `eventsourcing-umadb`."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from eventsourcing.persistence import OperationalError
from umadb import Client, Query, SequencedEvent, TransportError

from wowquery_eventsourcing.recorders.shared import FollowerRecorder, copy_with

T = TypeVar("T")


class OwnRecorder(FollowerRecorder):
    """Uses the application's client, which threads may share, and translates its errors."""

    def __init__(self, recorder: Any) -> None:
        super().__init__(copy_with(recorder, umadb=_CheckedClient(recorder.umadb)))

    def run(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            return function(*arguments)
        except Exception as error:
            # A connection that breaks during a response raises `Exception` itself.
            if isinstance(error, TransportError) or type(error) is Exception:
                raise OperationalError(str(error).partition(", source: ")[0]) from error
            raise


class _CheckedClient:
    """Stands for a client, and gives whole responses or raises.

    A server that is shut down ends its responses early, and without an error.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self.head = client.head

    def read(
        self,
        query: Query | None = None,
        start: int | None = None,
        backwards: bool = False,
        limit: int | None = None,
    ) -> "_Response":
        assert not backwards
        return _Response(self._events(query, start, limit), self.head)

    def _events(self, query: Query | None, start: int | None, limit: int | None) -> Iterator[SequencedEvent]:
        """Read on from where a response ends, until a server that is still there has no more."""
        while True:
            asked_from = start
            for event in self._client.read(query, start=start, limit=limit):
                start, limit = event.position + 1, limit and limit - 1
                yield event
            if limit == 0 or (self.head() or 0) < (start or 1) or start == asked_from:
                return


class _Response:
    """What the recorders use of a client's response: its events, and `head`, the log's last position."""

    def __init__(self, events: Iterator[SequencedEvent], head: Callable[[], int | None]) -> None:
        self._events = events
        self.head = head

    def __iter__(self) -> Iterator[SequencedEvent]:
        return self._events

    def __next__(self) -> SequencedEvent:
        return next(self._events)
