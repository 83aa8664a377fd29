"""Reads a whole log with new code, to find the stored events that this code cannot read or would misread.

It runs when code that is new to a store starts, and in `wowquery check`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from wowquery.errors import DecodeFailed
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.events import DeclaredEventCodec, StoredEvent
from wowquery.model.codec.exact import decode_json
from wowquery.model.codec.stored_bodies import StoredBody, objects_in, unread_fields
from wowquery.model.commits import StoredCommit
from wowquery.model.event_classes import EventClass, short_name
from wowquery.model.schema.shapes import Path
from wowquery.model.source import NeverDecoded
from wowquery.model.versions.compatibility import Incompatibility, incompatibilities, likely_rename
from wowquery.model.versions.description import ModelDescription
from wowquery.model.versions.stored_types import StoredEventType
from wowquery.projections.log_reading import log_batches
from wowquery.stores.roles import Log

_MOST_CAUSES = 20
_READ_TWICE = 3
"""How many events of each name and revision are read twice, to find an upcast whose result varies."""


@dataclass
class _LostField:
    """A stored field that its event class no longer reads, which may have been renamed.

    The class's fields that are missing from the same events are the candidates for its new name.
    """

    present: set[Path] = field(default_factory=set)
    """The class's fields that some event with the lost field has."""
    missing: dict[Path, bool] = field(default_factory=dict)
    """The class's fields that some such event lacks, each with whether code may leave it out."""


class CompatibilityScan:
    """One pass over a log. Call `read`, and then `faults`.

    A change of event types is a fault only if the log holds an event that it concerns. For a `rollback`,
    events that a version with other types may have written are not judged.
    """

    def __init__(
        self, model: AggregateType[Any], description: ModelDescription, rollback: bool = False
    ) -> None:
        self.commits = 0
        self._model = model
        self._description = description
        self._stored_counts = Counter[tuple[str, int]]()
        """How many events the log has of each name and revision."""
        self._unreadable = Counter[str]()
        """How many events failed for each cause."""
        self._examples: dict[str, StoredCommit] = {}
        self._unreadable_names: set[tuple[str, int]] = set()
        self._lost = defaultdict[tuple[type, Path], _LostField](_LostField)
        self.conflicts: list[tuple[StoredEventType, Incompatibility]] = [
            (written, conflict)
            for reader in model.event_types.values()
            for written in self._earlier_versions(reader)
            for conflict in incompatibilities(written, reader)
        ]
        """The conflicts between earlier code's types and this code's, whether or not the log has such
        events."""
        own = {name for each in model.events.classes for name in each.names}
        others = [it for it in description.types.values() if it.stored_name not in own]
        others += [written for written, conflict in self.conflicts if conflict.kind != "misread"]
        self._exempt = {(it.stored_name, it.revision) for it in others if rollback}
        """The names and revisions of the events that a rollback does not judge."""

    async def read(self, log: Log, on_progress: Callable[[int], None] = lambda position: None) -> None:
        """Decode every commit in the log, and note what goes wrong."""
        async for commits in log_batches(log, 0):
            for commit in commits:
                if not commit.is_tombstone:
                    self._scan_commit(commit)
            on_progress(commits[-1].position)

    def has_events_of(self, written: StoredEventType) -> bool:
        """Whether the log has an event that this earlier type wrote or, by its upcast, stands for."""
        lowest = 1 if written.has_upcast else written.revision
        names = (written.stored_name, *written.former_names) if written.has_upcast else [written.stored_name]
        return any(
            name in names and lowest <= revision <= written.revision for name, revision in self._stored_counts
        )

    def faults(self) -> list[str]:
        """A message for each fault that was found, with the way to mend it."""
        found = [*self._likely_renames(), *self._lost_upcasts(), *self._inherited_revisions()]
        for written, conflict in self.conflicts:
            if conflict.kind == "misread" and self.has_events_of(written):
                found.append(str(conflict))
            if (
                conflict.kind == "unreadable"
                and (written.stored_name, written.revision) in self._unreadable_names
            ):
                found.append(str(conflict))
        for cause, count in self._unreadable.items():
            first = self._examples[cause]
            where = f"tenant {first.tenant!r}, id {first.id!r}, version {first.version}"
            found.append(f"{cause} ({count:,} stored, the first in {where})")
        return list(dict.fromkeys(found))

    def _scan_commit(self, commit: StoredCommit) -> None:
        self.commits += 1
        codec = self._model.event_codec
        try:
            if isinstance(codec, DeclaredEventCodec):
                # An event that was imported raw has never been read by any code, so it holds up no start.
                for each in filter(lambda it: it.given is None, codec.parse(commit.events)):
                    self._scan_event(codec, each, commit)
            else:
                codec.events(commit.events)
        except NeverDecoded:
            pass
        except DecodeFailed as error:
            self._note_unreadable(str(error), commit)

    def _scan_event(self, codec: DeclaredEventCodec, stored: StoredEvent, commit: StoredCommit) -> None:
        name = short_name(stored.name), stored.revision
        self._stored_counts[name] += 1
        if name in self._exempt:
            return
        try:
            codec.read(stored, self._note_lost_fields)
            if self._stored_counts[name] <= _READ_TWICE and codec.reads_differently_each_time(stored):
                raise DecodeFailed(
                    f"the event {name[0]}, stored at revision {name[1]}, is read differently each time: "
                    "keep clocks and random values out of its upcast and its class"
                )
        except DecodeFailed as error:
            self._unreadable_names.add(name)
            self._note_unreadable(str(error), commit)

    def _note_unreadable(self, cause: str, commit: StoredCommit) -> None:
        if cause in self._examples or len(self._examples) < _MOST_CAUSES:
            self._examples.setdefault(cause, commit)
            self._unreadable[cause] += 1

    def _note_lost_fields(self, event_class: EventClass, json: bytes) -> None:
        """Note the stored fields of one event that its class does not read, with the class's own fields."""
        names, lost = self._model.stored_names.get(event_class.cls), []
        present, missing = set[Path](), {}
        for each in objects_in(StoredBody(decode_json(json), None, None), event_class.declared):
            (path, form, stored), read = each, each.class_type.by_stored_name
            lost += unread_fields(each, event_class.history.dropped)
            given = {read[name].name for name in stored.value if name in read}
            for member in form.members:
                own = *path, names.fields.get((form, member.name), member.name) if names else member.name
                if member.name in given or member.derived:
                    present.add(own)
                else:
                    missing[own] = member.optional or member.name in form.adapter.default_none_fields
        for path in lost:
            self._lost[event_class.cls, path].present |= present
            self._lost[event_class.cls, path].missing |= missing

    def _earlier_versions(self, reader: StoredEventType) -> list[StoredEventType]:
        """The types that earlier code declared for an event, under any of its names."""
        return self._description.versions_of([reader.name, *reader.former_names])

    def _likely_renames(self) -> Iterator[str]:
        """Yield a fault for each lost field whose events lack a field that the class has gained."""
        for (cls, path), lost in self._lost.items():
            versions = self._earlier_versions(reader := self._model.event_types[cls])
            writers = [each for each in versions if each.has_path(path)]
            since = versions[versions.index(writers[-1]) + 1 :] if writers else versions
            gained = [
                each
                for each, may_be_left_out in sorted(lost.missing.items())
                # It is no rename if a version that had already dropped the lost field had this one.
                if not any(version.has_path(each) for version in since)
                and not (
                    may_be_left_out and all(it.has_path(each) for it in writers)
                    if writers
                    else each in lost.present
                )
            ]
            if gained:
                yield str(likely_rename(reader, path, gained))

    def _lost_upcasts(self) -> Iterator[str]:
        """Yield a fault for each event that has lost an upcast which stored revisions still need."""
        for reader in self._model.event_types.values():
            names = reader.name, *reader.former_names
            upcast_below = max(
                (it.revision for it in self._earlier_versions(reader) if it.has_upcast), default=0
            )
            older = (
                name in names and revision < min(upcast_below, reader.revision)
                for name, revision in self._stored_counts
            )
            if not reader.has_upcast and any(older):
                yield f"{reader.name} has lost its upcast, and earlier revisions are stored: put it back"

    def _inherited_revisions(self) -> Iterator[str]:
        """Yield a fault for each subclass that would now take its base's upcast, in a log of storage format
        1.

        That format stored a subclass at its own revision, whatever its base's was.
        """
        for each in () if self._description.codes else self._model.events.classes:
            base, revision = each.history.revised_by, each.history.revision
            is_older = any(name in each.names and stored < revision for name, stored in self._stored_counts)
            if base not in (None, each.cls) and each.history.upcast and is_older:
                yield (
                    f"{each.cls.__name__} now takes the upcast of its base, but may have been stored in the "
                    f"new form already: write @event(revision={revision}, upcast=..., overrides=True) on it, "
                    "with an upcast that reads what is stored"
                )
