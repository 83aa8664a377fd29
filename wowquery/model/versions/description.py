"""What a store remembers of a model: the code that has run on its log, and the fields that were sensitive."""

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
    """One version of the code, as far as it reads and writes events."""

    event_decoding: str = msgspec.field(name="reader")
    """Its `Fingerprints.reader`."""
    types: tuple[str, ...]
    ignored: tuple[str, ...] = ()


class ModelDescription(Struct, frozen=True, omit_defaults=True):
    log: str | None = None
    """For a model that was renamed: the name that its log, and its description, are stored under."""
    types: dict[str, StoredEventType] = {}
    """By their digests, the oldest first."""
    codes: dict[str, CodeVersion] = {}
    """By the generation of their event records."""
    sensitive_fields: dict[str, SensitiveField] = msgspec.field(name="marks", default_factory=dict)
    """By path, such as `state.phone` or `events.phone`."""

    @staticmethod
    def decode(stored: bytes | None) -> "ModelDescription":
        return ModelDescription() if stored is None else msgspec.json.decode(stored, type=ModelDescription)

    def encoded(self) -> bytes:
        return msgspec.json.encode(self)

    def has_run(self, reader: str) -> bool:
        return any(code.event_decoding == reader for code in self.codes.values())

    def has_types(self, types: Iterable[StoredEventType], ignored: Collection[str]) -> bool:
        """Whether some code that has run declares just these."""
        digests = {*map(digest_of, types)}
        return any({*code.types} == digests and {*code.ignored} == {*ignored} for code in self.codes.values())

    def sensitive_fields_except(self, names: Collection[str]) -> dict[str, SensitiveField]:
        """Without the fields that have these names or paths."""
        return {
            path: it
            for path, it in self.sensitive_fields.items()
            if path not in names and short_name(path) not in names
        }

    def versions_of(self, names: Collection[str]) -> list[StoredEventType]:
        """The event types that had any of these names, in the code or in the log."""
        return [each for each in self.types.values() if each.stored_name in names or each.name in names]

    def earlier_fields(self, event_class: EventClass) -> list[set[str]]:
        """Those of each version of a class that its upcast is for."""
        history, versions = event_class.history, self.versions_of(event_class.names)
        return [
            {name for field in each.classes[0] for name in (field.name, *field.former_names)}
            for each in versions
            if history.upcast and each.revision < history.revision
        ]

    def stored_names(self, event_class: EventClass) -> StoredNames | None:
        """Those that other code reads it by, unless they are its own. No other code reads a new revision."""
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
        self, generation: str, reader: str, types: Iterable[StoredEventType], ignored: Iterable[str]
    ) -> "ModelDescription":
        added = {digest_of(each): each for each in types}
        code = CodeVersion(reader, tuple(sorted(added)), tuple(sorted(ignored)))
        return replace(self, types=self.types | added, codes=self.codes | {generation: code})

    def without_types(
        self, misread: Collection[StoredEventType], unwritten: Collection[StoredEventType]
    ) -> "ModelDescription":
        """As if the code that declares the `misread` types had never run. The `unwritten` ones go too."""
        digests = {digest for digest, each in self.types.items() if each in misread}
        codes = {name: code for name, code in self.codes.items() if digests.isdisjoint(code.types)}
        return replace(
            self, types={key: it for key, it in self.types.items() if it not in unwritten}, codes=codes
        )


def _has_former_names(declared: DeclaredType) -> bool:
    return any(each.marked(FormerNames) for each in walk_types(declared))


def _match_fields(
    declared: DeclaredType,
    numbers: Sequence[int],
    stored: StoredEventType,
    found: dict[tuple[ClassType, str], str],
    entered: set[tuple[ClassType, int]],
) -> None:
    """Note the stored name of each field beneath an annotation, which stands where these classes stood."""
    for form in declared.options:
        if not isinstance(form, ClassType):
            for inner in inner_types(form):
                _match_fields(inner, numbers, stored, found, entered)
            continue
        matching = numbers
        if len(numbers) > 1 or sum(isinstance(each, ClassType) for each in declared.options) > 1:
            _, [own, *_] = describe_state(DeclaredType((form,)))
            matching = [each for each in numbers if has_same_tag(stored.classes[each], own)]
        if matching and (form, number := matching[0]) not in entered:
            entered.add((form, number))
            for field in sorted(stored.classes[number], key=lambda it: it.name not in form.by_name):
                if member := form.by_stored_name.get(field.stored_name):
                    found.setdefault((form, member.name), field.stored_name)
                    _match_fields(member.declared, list(class_numbers(field.type)), stored, found, entered)
