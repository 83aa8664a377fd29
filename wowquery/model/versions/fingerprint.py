"""Computes a model's fingerprints, the digests of its types and code that are the ids of its generations."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from wowquery.model.event_classes import EventClass
from wowquery.model.schema.declared_types import ClassType, DeclaredType, MapType, walk_types
from wowquery.model.schema.scalar_types import ScalarType
from wowquery.model.schema.shapes import Schema
from wowquery.model.schema.text import searchable_paths
from wowquery.model.unique import UniqueValues
from wowquery.model.versions.code_digest import code_digest
from wowquery.model.versions.stored_types import describe_event, describe_state, digest_of


class Fingerprints:
    """The fingerprints of one aggregate type.

    `code_of_events` and `code_of_state` list the functions and classes from which the code is digested. The
    digests are taken at first use, when the modules that define that code have been run to their ends.
    """

    def __init__(
        self,
        state: DeclaredType,
        classes: Sequence[EventClass],
        ignored: Collection[str],
        revision: int,
        track_code: bool,
        unique: UniqueValues | None,
    ) -> None:
        bodies = [each.declared for each in classes]
        upcasts = [each.history.upcast for each in sorted(classes, key=lambda it: it.name)]
        self.code_of_events: list[object] = [*_classes_reached(bodies), *upcasts]
        self.code_of_state: list[object] = _classes_reached([state, *bodies])
        self._state = state
        self._events = classes
        self._ignored = ignored
        self._revision = revision
        self._track_code = track_code
        self._unique = [(each.paths, each.ignore_case) for each in unique.constraints] if unique else []

    @cached_property
    def event_decoding(self) -> str:
        """A digest of all that decides which events the log is read as: types, upcasts and ignored events."""
        types = {each.name: describe_event(each) for each in self._events}
        code = code_digest(self.code_of_events) if self._track_code else self._revision
        return digest_of([types, sorted(self._ignored), code])

    def of(self, schema: Schema) -> str:
        """The fingerprint of one kind of record. That of event records leaves out the state and `evolve`."""
        fold = self._fold_digest if schema.kind == "snapshot" else None
        return digest_of(
            [schema.model, self._revision, self.event_decoding, fold, sorted(searchable_paths(schema))]
        )

    @cached_property
    def _fold_digest(self) -> str:
        code = self._track_code and code_digest(self.code_of_state)
        return digest_of([describe_state(self._state), code, *self._unique])


def _classes_reached(roots: Sequence[DeclaredType]) -> list[Any]:
    """The classes that these types use, in an order that does not depend on that of the events."""
    found: list[type] = []
    for option in (
        option for each in walk_types(*sorted(roots, key=lambda it: it.label)) for option in each.options
    ):
        if isinstance(option, ClassType):
            found.append(option.adapter.cls)
        elif isinstance(scalar := option.key if isinstance(option, MapType) else option, ScalarType):
            found += scalar.classes
    return list(dict.fromkeys(found))
