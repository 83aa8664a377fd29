"""Names a generation by all that decides what its rows hold."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from wowquery.model.event_classes import EventClass
from wowquery.model.schema.declared_types import ClassType, DeclaredType, MapType, walk_types
from wowquery.model.schema.scalar_types import ScalarType
from wowquery.model.schema.shapes import Schema
from wowquery.model.schema.text import searchable_paths
from wowquery.model.versions.code_digest import code_digest
from wowquery.model.versions.stored_types import describe_event, describe_state, digest_of


class Fingerprints:
    """They are taken at first use, when the modules that define the code have been run to their ends."""

    def __init__(
        self,
        state: DeclaredType,
        classes: Sequence[EventClass],
        ignored: Collection[str],
        revision: int,
        tracks: bool,
    ) -> None:
        bodies = [each.declared for each in classes]
        upcasts = [each.history.upcast for each in sorted(classes, key=lambda it: it.name)]
        self.code_of_events: list[object] = [*_classes(bodies), *upcasts]
        self.code_of_state: list[object] = _classes([state, *bodies])
        self._state = state
        self._events = classes
        self._ignored = ignored
        self._revision = revision
        self._tracks = tracks

    @cached_property
    def event_decoding(self) -> str:
        """Of all that decides which events the log is read as."""
        types = {each.name: describe_event(each) for each in self._events}
        code = code_digest(self.code_of_events) if self._tracks else self._revision
        return digest_of([types, sorted(self._ignored), code])

    def of(self, schema: Schema) -> str:
        """Of the snapshots, or of the event records, in which the state and `evolve` have no part."""
        fold = self._fold if schema.kind == "snapshot" else None
        return digest_of(
            [schema.model, self._revision, self.event_decoding, fold, sorted(searchable_paths(schema))]
        )

    @cached_property
    def _fold(self) -> str:
        return digest_of([describe_state(self._state), self._tracks and code_digest(self.code_of_state)])


def _classes(roots: Sequence[DeclaredType]) -> list[Any]:
    """In an order that does not depend on that of the events."""
    found: list[type] = []
    for form in (
        form for each in walk_types(*sorted(roots, key=lambda it: it.label)) for form in each.options
    ):
        if isinstance(form, ClassType):
            found.append(form.adapter.cls)
        elif isinstance(leaf := form.key if isinstance(form, MapType) else form, ScalarType):
            found += leaf.classes
    return list(dict.fromkeys(found))
