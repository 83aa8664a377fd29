"""What a store remembers of a model: each version of the code that has run, and the sensitive fields.

The store keeps it as opaque JSON. `wowquery.repository` checks new code against it, and adds that code to it.
"""

from collections.abc import Collection, Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wowquery.model.event_classes import EventClass, StoredNames, short_name
from wowquery.model.markers import FormerNames
from wowquery.model.masking.inheritance import SensitiveField
from wowquery.model.schema.declared_types import ClassType, DeclaredType, inner_types, walk_types
from wowquery.model.versions.stored_types import (
    StoredEventType,
    class_numbers,
    describe_state,
    digest_of,
    has_same_tag,
)


class CodeVersion(Struct, frozen=True, omit_defaults=True):
    """One version of a model's code, as far as it reads and writes events."""

    event_decoding: str = msgspec.field(name="reader")
    """Its `Fingerprints.event_decoding`."""
    types: tuple[str, ...]
    """The digests of its event types."""
    ignored: tuple[str, ...] = ()


class ModelDescription(Struct, frozen=True, omit_defaults=True):
    """The event types, code versions and sensitive fields that a model has had in one store."""

    log: str | None = None
    """For a model that was renamed: the name that its log, and its description, are stored under."""
    types: dict[str, StoredEventType] = {}
    """Every version of every event type, by its digest, the oldest first."""
    codes: dict[str, CodeVersion] = {}
    """Each version of the code, by the fingerprint of its event records."""
    sensitive_fields: dict[str, SensitiveField] = msgspec.field(name="marks", default_factory=dict)
    """Each field that any version declared sensitive, by path, such as `state.phone` or `events.phone`."""
    projections: tuple[str, ...] = ()
    """The names of the projections that have had it as a source, so that any process's erasure finds them."""
    unique_in: str = ""
    """The fingerprint of the code that started last, if it has unique constraints. The log kept them then."""

    @staticmethod
    def decode(stored: bytes | None) -> "ModelDescription":
        """Read what a store holds. If it holds nothing, the description is empty."""
        return ModelDescription() if stored is None else msgspec.json.decode(stored, type=ModelDescription)

    def encoded(self) -> bytes:
        """The JSON for a store to keep."""
        return msgspec.json.encode(self)

    def has_run(self, event_decoding: str) -> bool:
        """Whether code with this `Fingerprints.event_decoding` has run on the log."""
        return any(code.event_decoding == event_decoding for code in self.codes.values())

    def has_types(self, types: Iterable[StoredEventType], ignored: Collection[str]) -> bool:
        """Whether some code that has run declares just these event types, and ignores just these events."""
        digests = {*map(digest_of, types)}
        return any({*code.types} == digests and {*code.ignored} == {*ignored} for code in self.codes.values())

    def sensitive_fields_except(self, names: Collection[str]) -> dict[str, SensitiveField]:
        """The remembered sensitive fields, without those that have these names or paths."""
        return {
            path: it
            for path, it in self.sensitive_fields.items()
            if path not in names and short_name(path) not in names
        }

    def versions_of(self, names: Collection[str]) -> list[StoredEventType]:
        """The event types that had any of these names, in the code or in the log."""
        return [each for each in self.types.values() if each.stored_name in names or each.name in names]

    def later_versions(self, own: StoredEventType) -> list[StoredEventType]:
        """The other types of an event, at the same revision, that first ran on the log after this one."""
        versions = self.versions_of([own.name, *own.former_names])
        later = versions[versions.index(own) + 1 :] if own in versions else versions
        return [each for each in later if each.revision == own.revision]

    def earlier_fields(self, event_class: EventClass) -> list[set[str]]:
        """The names of the fields of each earlier revision of a class, if it has an upcast for them."""
        history, versions = event_class.history, self.versions_of(event_class.names)
        return [
            {name for field in each.classes[0] for name in (field.name, *field.former_names)}
            for each in versions
            if history.upcast and each.revision < history.revision
        ]

    def stored_names(self, event_class: EventClass) -> StoredNames | None:
        """The names under which a class must be written, so that other code on this log can read it.

        `None` if they are its own. That includes a new revision, which no other code reads.
        """
        revision, own = event_class.history.revision, event_class.names[0]
        versions = [each for each in self.versions_of(event_class.names) if each.revision == revision]
        versions = [each for each in versions if each.stored_name in event_class.names]
        if not versions or not (event_class.history.former_names or _has_former_names(event_class.declared)):
            return None
        name = max(reversed(versions), key=lambda it: it.name == own).stored_name
        fields: dict[tuple[ClassType, str], str] = {}
        for each in reversed(versions):
            if each.stored_name == name:
                _match_fields(event_class.declared, [0], each, fields, set())
        renamed = {key: stored for key, stored in fields.items() if stored != key[1]}
        return StoredNames(name, renamed) if renamed or name != own else None

    def with_code(
        self, generation: str, event_decoding: str, types: Iterable[StoredEventType], ignored: Iterable[str]
    ) -> "ModelDescription":
        """A copy that also records this version of the code, and its event types."""
        added = {digest_of(each): each for each in types}
        code = CodeVersion(event_decoding, tuple(sorted(added)), tuple(sorted(ignored)))
        return replace(self, types=self.types | added, codes=self.codes | {generation: code})

    def without_types(
        self, misread: Collection[StoredEventType], unwritten: Collection[StoredEventType]
    ) -> "ModelDescription":
        """A copy in which the code that declares the `misread` types has never run.

        The `unwritten` types, of which the log holds no event, are forgotten too.
        """
        digests = {digest for digest, each in self.types.items() if each in misread}
        codes = {name: code for name, code in self.codes.items() if digests.isdisjoint(code.types)}
        return replace(
            self, types={key: it for key, it in self.types.items() if it not in unwritten}, codes=codes
        )


def _has_former_names(declared: DeclaredType) -> bool:
    return any(each.markers_of(FormerNames) for each in walk_types(declared))


def _match_fields(
    declared: DeclaredType,
    numbers: Sequence[int],
    stored: StoredEventType,
    found: dict[tuple[ClassType, str], str],
    entered: set[tuple[ClassType, int]],
) -> None:
    """Add to `found` the name that the log has for each field within a declared type.

    `numbers` are those of the classes that the `stored` type has in the same place.
    """
    for option in declared.options:
        if not isinstance(option, ClassType):
            for inner in inner_types(option):
                _match_fields(inner, numbers, stored, found, entered)
            continue
        matching = numbers
        if len(numbers) > 1 or sum(isinstance(each, ClassType) for each in declared.options) > 1:
            _, [own, *_] = describe_state(DeclaredType((option,)))
            matching = [each for each in numbers if has_same_tag(stored.classes[each], own)]
        if matching and (option, number := matching[0]) not in entered:
            entered.add((option, number))
            for field in sorted(stored.classes[number], key=lambda it: it.name not in option.by_name):
                if member := option.by_stored_name.get(field.stored_name):
                    found.setdefault((option, member.name), field.stored_name)
                    _match_fields(member.declared, list(class_numbers(field.type)), stored, found, entered)
