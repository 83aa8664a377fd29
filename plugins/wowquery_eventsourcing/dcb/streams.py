"""Presents a DCB log as streams: it finds the ids of each event, and the earlier events of an id."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from cachetools import LRUCache
from eventsourcing.dcb.api import DCBEvent, DCBQuery, DCBRecorder, DCBSequencedEvent
from eventsourcing.persistence import Notification

from wowquery import DecodeFailed, InvalidCommit, WowError
from wowquery.model.identifiers import Identifier, identifier
from wowquery.model.value_errors import redacted
from wowquery_eventsourcing.dcb.events import Decode, LogEvent, in_stream
from wowquery_eventsourcing.dcb.styles import Style

_MAX_IDS = 100_000
_PAGE = 1000


@dataclass(frozen=True)
class IdFinder:
    """Says which of a model's aggregates an event belongs to, by the `ids` that was given to `follow`."""

    ids: Callable[[Any], Iterable[Identifier]]
    decode: Decode
    style: Style

    def of(self, entry: DCBSequencedEvent) -> dict[str, Identifier]:
        """An event's ids by their text, each once and in order. Raises `DecodeFailed`."""
        try:
            implied: dict[str, Identifier] = {tag: tag for tag in self.style.implied_ids(entry.event)}
            given = sorted((implied | self._given(entry.event)).items())
            return {text: id for text, id in given if self.style.takes(id, entry.event)}
        except WowError as error:
            raise DecodeFailed(f"event {entry.position}: {error}") from error

    def _given(self, event: DCBEvent) -> dict[str, Identifier]:
        try:
            given = self.ids(LogEvent(event, self.decode))
            is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | bytearray | Mapping)
            listed = list(given) if is_list else None
        except DecodeFailed:
            raise
        except Exception as error:
            raise InvalidCommit(
                f"the function given as ids raised {type(error).__name__} on {event.type}"
            ) from redacted(error)
        if listed is None:
            raise InvalidCommit(
                f"the function given as ids returned {'None' if given is None else type(given).__name__}: "
                "return a list, such as [id] for one aggregate and [] for none"
            )
        if not all(isinstance(id, Identifier) and id != "" for id in listed):
            raise InvalidCommit(
                "the function given as ids listed something that is no id: give each as a str that is not "
                "empty, an int or a UUID, and [] for none"
            )
        texts = {identifier(id, "ids"): id for id in listed}
        return {text: text if isinstance(id, str) else id for text, id in texts.items()}


class Streams:
    """Splits the events that an import reads into streams, and stands for the recorder of those.

    It remembers each id's latest position for as long as it is given every event. So the log is asked for an
    id's earlier events only after a restart, a gap, or a batch that another process imported.

    Of those it takes only the positions for which `is_known` is true. One that has filled a gap, and that the
    import has yet to read, must not count until it does.
    """

    def __init__(self, recorder: DCBRecorder, finder: IdFinder, is_known: Callable[[int], bool]) -> None:
        self._recorder = recorder
        self._is_known = is_known
        self._finder = finder
        self._latest: LRUCache[str, int] = LRUCache(_MAX_IDS)
        self._has_all = True
        """Whether `_latest` has every id that came before the present event."""
        self._position = 0
        self._present: tuple[Identifier, Notification]

    def split(self, entry: DCBSequencedEvent) -> Iterator[Notification]:
        """Give an event once for each of its ids. `select_events` is about the one that was given last."""
        if entry.position != self._position + 1:
            self._latest.clear()
            self._has_all = False
        self._position = entry.position
        for text, id in self._finder.of(entry).items():
            self._present = id, in_stream(entry, id)
            yield self._present[1]
            self._latest[text] = entry.position
            self._has_all &= len(self._latest) < _MAX_IDS

    def select_events(
        self, originator_id: Any, *, gt: int | None = None, lte: int | None = None, limit: int | None = None
    ) -> list[Notification]:
        """The present id's events with positions above `gt`, up to `lte` or the present one."""
        id, present = self._present
        latest = self._latest.get(originator_id, 0 if self._has_all else None)
        events: Iterable[Notification] = [present]
        if self._finder.style.reads_back and (latest is None or latest > (gt or 0)):
            events = self._read(id, gt or 0, 1 if limit == 1 else _PAGE)
        return list(islice((it for it in events if lte is None or it.id <= lte), limit))

    def history(self, id: Identifier, is_wanted: Callable[[int], bool]) -> list[Notification]:
        """Read those of an id's events from the log whose positions are wanted."""
        entries = (it for it in self._entries(id, 0, _PAGE) if is_wanted(it.position))
        return [in_stream(it, id) for it in entries if str(id) in self._finder.of(it)]

    def _read(self, id: Identifier, after: int, size: int) -> Iterator[Notification]:
        """Read an id's events from the log, up to the present one."""
        for entry in self._entries(id, after, size):
            is_wanted = entry.position <= self._position and self._is_known(entry.position)
            if is_wanted and str(id) in self._finder.of(entry):
                yield in_stream(entry, id)
            if entry.position >= self._position:
                return

    def _entries(self, id: Identifier, after: int, size: int) -> Iterator[DCBSequencedEvent]:
        """Read the events that may be an id's, in pages that grow from `size`."""
        query = DCBQuery(self._finder.style.query(id))
        while page := list(self._recorder.read(query, after=after, limit=size)):
            yield from page
            after, size = page[-1].position, min(size * 10, _PAGE)
