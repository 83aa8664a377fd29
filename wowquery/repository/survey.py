"""Reads a whole log with new code, to find what that code cannot read or would misread."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from wowquery.errors import DecodeFailed
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import StoredCommit
from wowquery.model.compatibility import Conflict, conflicts, likely_rename, were_side_by_side
from wowquery.model.description import Description
from wowquery.model.event_classes import EventClass, short_name
from wowquery.model.events import DeclaredEvents, StoredEvent
from wowquery.model.exact import decode_json
from wowquery.model.source import NeverRead
from wowquery.model.stored_bodies import Path, objects_in
from wowquery.model.stored_types import EventType
from wowquery.model.unset import UNSET_FIELDS
from wowquery.model.upcasting import Stored
from wowquery.projections.backlog import read_after
from wowquery.stores.roles import Log

_MOST_CAUSES = 20
_READ_TWICE = 3
"""Events of each name and revision, to find an upcast that gives another result each time."""


@dataclass
class _LostField:
    """A stored field that its class does not read, with the class's fields that are or are not beside it."""

    present: set[Path] = field(default_factory=set)
    missing: set[Path] = field(default_factory=set)


class Survey:
    """A change of types is a fault only where the log holds an event that it concerns."""

    def __init__(self, model: AggregateType[Any], description: Description) -> None:
        self.commits = 0
        self._model = model
        self._description = description
        self._held = Counter[tuple[str, int]]()
        """The stored events, by name and revision."""
        self._unreadable = Counter[str]()
        self._examples: dict[str, StoredCommit] = {}
        self._unreadable_names: set[tuple[str, int]] = set()
        self._lost = defaultdict[tuple[type, Path], _LostField](_LostField)
        self.conflicts: list[tuple[EventType, Conflict]] = [
            (written, conflict)
            for each in model.events.classes
            if each.cls in model.event_types
            for written in description.versions_of(each.names)
            for conflict in conflicts(
                written, model.event_types[each.cls], description.versions_of(each.names)
            )
        ]
        """Between the types that earlier code declared and this code's, whether or not the log has them."""

    async def read(self, log: Log, on_progress: Callable[[int], None] = lambda position: None) -> None:
        after = 0
        while commits := await read_after(log, after):
            for commit in commits:
                if not commit.is_tombstone:
                    self._take(commit)
            on_progress(after := commits[-1].position)

    def faults(self) -> list[str]:
        """Each with what to write."""
        found = [*self._renames(), *self._inherited_revisions()]
        for written, conflict in self.conflicts:
            held = self._unreadable_names if conflict.kind == "unreadable" else self._held
            if conflict.kind != "renamed" and (written.stored_name, written.revision) in held:
                found.append(conflict.text)
        for cause, count in self._unreadable.items():
            first = self._examples[cause]
            where = f"tenant {first.tenant!r}, id {first.id!r}, version {first.version}"
            found.append(f"{cause} ({count:,} stored, the first in {where})")
        return list(dict.fromkeys(found))

    def _take(self, commit: StoredCommit) -> None:
        self.commits += 1
        codec = self._model.event_codec
        try:
            if isinstance(codec, DeclaredEvents):
                # No code has read one that was kept as it was given, so it holds up no start.
                for each in filter(lambda it: it.given is None, codec.parsed(commit.events)):
                    self._take_event(codec, each, commit)
            else:
                codec.events(commit.events)
        except NeverRead:
            pass
        except DecodeFailed as error:
            self._note(str(error), commit)

    def _take_event(self, codec: DeclaredEvents, stored: StoredEvent, commit: StoredCommit) -> None:
        name = short_name(stored.name), stored.revision
        self._held[name] += 1
        try:
            codec.read(stored, self._notice)
            if self._held[name] <= _READ_TWICE and codec.read_twice_differs(stored):
                raise DecodeFailed(
                    f"the event {name[0]}, stored at revision {name[1]}, is read differently each time: "
                    "keep clocks and random values out of its upcast and its class"
                )
        except DecodeFailed as error:
            self._unreadable_names.add(name)
            self._note(str(error), commit)

    def _note(self, cause: str, commit: StoredCommit) -> None:
        if cause in self._examples or len(self._examples) < _MOST_CAUSES:
            self._examples.setdefault(cause, commit)
            self._unreadable[cause] += 1

    def _notice(self, event_class: EventClass, json: bytes, is_upcast: bool) -> None:
        names, lost = self._model.stored_names.get(event_class.cls), []
        present, missing = set[Path](), set[Path]()
        for path, form, stored in objects_in(Stored(decode_json(json), None, None), event_class.declared):
            read, known = form.by_stored_name, (UNSET_FIELDS, *form.stored, *event_class.history.dropped)
            lost += [(*path, name) for name in stored.value if name not in read and name not in known]
            given = {read[name].name for name in stored.value if name in read}
            for member in form.members:
                own = *path, names.fields.get((form, member.name), member.name) if names else member.name
                (present if member.name in given or member.derived else missing).add(own)
        for path in lost:
            # An upcast may leave old fields in its result. What counts is one that it was written to give.
            if not is_upcast or self._was_declared(event_class, path):
                self._lost[event_class.cls, path].present |= present
                self._lost[event_class.cls, path].missing |= missing

    def _was_declared(self, event_class: EventClass, path: Path) -> bool:
        versions = self._description.versions_of(event_class.names)
        return any(it.revision == event_class.history.revision and it.has_path(path) for it in versions)

    def _renames(self) -> Iterator[str]:
        for (cls, path), lost in self._lost.items():
            reader = self._model.event_types[cls]
            versions = self._description.versions_of([reader.name, *reader.former_names])
            if gained := [
                it for it in sorted(lost.missing - lost.present) if not were_side_by_side(path, it, versions)
            ]:
                yield likely_rename(reader, path, gained)

    def _inherited_revisions(self) -> Iterator[str]:
        """Format 1 stored a subclass at its own revision, whatever its base's was."""
        for each in () if self._description.codes else self._model.events.classes:
            base, revision = each.history.revised_by, each.history.revision
            is_older = any(name in each.names and stored < revision for name, stored in self._held)
            if base not in (None, each.cls) and each.history.upcast and is_older:
                yield (
                    f"{each.cls.__name__} now takes the upcast of its base, but may have been stored in the "
                    f"new form already: write @event(revision={revision}, upcast=..., overrides=True) on it, "
                    "with an upcast that reads what is stored"
                )
