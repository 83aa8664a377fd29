"""Finds where one version of an event class cannot rightly read what another version can write.

It compares stored types, not events. A start and `wowquery check` report what it finds.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from wowquery.model.schema.shapes import Path
from wowquery.model.versions.stored_types import (
    StoredClass,
    StoredClassRef,
    StoredEventType,
    StoredField,
    StoredList,
    StoredMap,
    StoredOption,
    StoredScalar,
    StoredType,
    has_same_tag,
)

_NUMBERS = ("integer", "float", "decimal")
_WIDER = {
    "integer": ("float", "decimal"),
    "float": ("decimal",),
    "decimal": ("float",),
    **dict.fromkeys(["uuid", "instant", "date", "time", "duration"], ("text",)),
}
"""For each kind of value, the other kinds that read all its values rightly."""


class Incompatibility(NamedTuple):
    """One way in which a written event type does not fit the type that reads it."""

    text: str
    kind: Literal["unreadable", "renamed", "misread"] = "unreadable"
    """`unreadable` makes decoding fail. The others give a wrong value, and no error."""
    remedy: str = ""
    """What to write in the reading class to mend it."""

    def __str__(self) -> str:
        return f"{self.text}: {self.remedy}" if self.remedy else self.text


def incompatibilities(written: StoredEventType, reader: StoredEventType) -> list[Incompatibility]:
    """All the ways in which `reader` would fail on, or misread, an event that `written` can write."""
    if written.revision > reader.revision:
        read = f"read up to {reader.revision}"
        return [Incompatibility(f"{written.name} is written at revision {written.revision}, and {read}")]
    if written.stored_name not in (reader.name, *reader.former_names):
        fix = f'keep @event(former_names=["{written.stored_name}"]) on it, and give no other class that name'
        return [Incompatibility(f"the log has {written.name} as {written.stored_name}", "misread", fix)]
    if written.revision < reader.revision and reader.has_upcast:
        return []
    comparison = _Comparison(written, reader)
    found = list(comparison.compare_classes(0, 0, ()))
    if gained := [path for path in comparison.gained if path[-1] not in written.dropped]:
        found += [likely_rename(reader, it, gained) for it in comparison.lost if it[-1] not in reader.dropped]
    return list(dict.fromkeys(found))


def likely_rename(reader: StoredEventType, lost: Path, gained: Sequence[Path]) -> Incompatibility:
    """The incompatibility for a field that is stored but not read, while others are read but not stored."""
    beside = [path for path in gained if path[:-1] == lost[:-1]]
    rename = f'{beside[0][-1]}: Annotated[..., FormerNames("{lost[-1]}")]' if beside else _upcast_hint(reader)
    wanted = " and ".join(f"`{name}`" for name in map(".".join, gained))
    return Incompatibility(
        f"{reader.name} is stored with `{'.'.join(lost)}`, which is not read, and without {wanted}",
        "renamed",
        f"if it was {'renamed' if beside else 'moved'}, write {rename}; "
        f'if not, @event(dropped=["{lost[-1]}"])',
    )


def _upcast_hint(reader: StoredEventType) -> str:
    return f"@event(revision={reader.revision + 1}, upcast=...)"


class _Comparison:
    """Walks a written event type and its reader side by side.

    `lost` gathers the fields that are written but not read, and `gained` those that are read but not written.
    """

    def __init__(self, written: StoredEventType, reader: StoredEventType) -> None:
        self.lost: list[Path] = []
        self.gained: list[Path] = []
        self._written = written
        self._reader = reader
        self._entered: set[tuple[int, int]] = set()

    def compare_classes(self, written: int, reader: int, path: Path) -> Iterator[Incompatibility]:
        """Compare two classes, given by their numbers, field by field."""
        if (written, reader) in self._entered:
            return
        self._entered.add((written, reader))
        stored = {each.stored_name: each for each in self._written.classes[written]}
        fields = self._reader.classes[reader]
        own, renamed = {each.name for each in fields}, {it.name: it for it in stored.values() if it.stored_as}
        for field in fields:
            name = next((it for it in _names_read(field, own) if it in stored), None)
            if (earlier := renamed.get(field.name)) and name != earlier.stored_name:
                fix = f'keep FormerNames("{earlier.stored_name}") on it, and give no other field that name'
                text = f"the log has `{self._full_path((*path, field.name))}` as `{earlier.stored_name}`"
                yield Incompatibility(text, "misread", fix)
            elif taken := _names_taken_by_others(field, own, self._written.classes[written]):
                text = (
                    f"`{self._full_path((*path, taken[0]))}` is now `{field.name}`, and another has its name"
                )
                yield Incompatibility(text, "misread", f"write {_upcast_hint(self._reader)}")
            elif name is not None:
                yield from self._compare_types(stored.pop(name).type, field.type, (*path, name))
            elif field.absent != "derived":
                self.gained.append((*path, field.stored_name))
                if field.absent != "default":
                    why = "has no default" if field.absent == "refused" else "its default differs each time"
                    yield Incompatibility(
                        f"`{self._full_path((*path, field.name))}` is not written, and {why}"
                    )
        self.lost += [(*path, name) for name, each in stored.items() if each.absent != "derived"]

    def _compare_types(
        self, written: StoredType, reader: StoredType, path: Path
    ) -> Iterator[Incompatibility]:
        if any(isinstance(each, StoredScalar) and each.kind == "any" for each in reader.options):
            return
        if written.nullable and not reader.nullable:
            yield Incompatibility(
                f"`{self._full_path(path)}` may be written as None, which its reader refuses"
            )
        if set(reader.constraints) - {"", *written.constraints}:
            yield Incompatibility(
                f"`{self._full_path(path)}` is read with limits that it is not written with"
            )
        for option in written.options:
            if (own := self._matching_option(option, written, reader.options)) is None:
                kinds = " | ".join(map(_label, reader.options)) or "None"
                yield Incompatibility(
                    f"`{self._full_path(path)}` is written as {_label(option)}, and read as {kinds}"
                )
            else:
                yield from self._compare_options(option, own, path)

    def _matching_option(
        self, written: StoredOption, among: StoredType, options: Sequence[StoredOption]
    ) -> StoredOption | None:
        """The one among a reader's `options` that would decode the JSON of a written option."""
        found = [each for each in options if _json_kind(each) == _json_kind(written)]
        is_union = len(found) > 1 or sum(isinstance(each, StoredClassRef) for each in among.options) > 1
        if isinstance(written, StoredClassRef) and is_union:
            fields, classes = self._written.classes[written.number], self._reader.classes
            found = [
                it
                for it in found
                if not isinstance(it, StoredClassRef) or has_same_tag(fields, classes[it.number])
            ]
        same = (it for it in found if getattr(it, "kind", None) == getattr(written, "kind", None))
        return next(same, found[0] if found else None)

    def _compare_options(
        self, written: StoredOption, reader: StoredOption, path: Path
    ) -> Iterator[Incompatibility]:
        match written, reader:
            case StoredScalar(), StoredScalar():
                yield from self._compare_scalars(written, reader, path)
            case StoredClassRef(), StoredClassRef():
                yield from self.compare_classes(written.number, reader.number, path)
            case StoredMap(), StoredMap():
                yield from self._compare_scalars(written.key, reader.key, path)
                yield from self._compare_types(written.value, reader.value, path)
            case StoredList(), StoredList(fixed=False):
                for element in written.elements:
                    yield from self._compare_types(element, reader.elements[0], path)
            case StoredList(fixed=True), StoredList() if len(written.elements) == len(reader.elements):
                for pair in zip(written.elements, reader.elements, strict=True):
                    yield from self._compare_types(*pair, path)
            case _:
                yield Incompatibility(
                    f"`{self._full_path(path)}` is written as {_label(written)}, and read as {_label(reader)}"
                )

    def _compare_scalars(
        self, written: StoredScalar, reader: StoredScalar, path: Path
    ) -> Iterator[Incompatibility]:
        at, upcast = f"`{self._full_path(path)}`", f"write {_upcast_hint(self._reader)}"
        if written.kind != reader.kind and reader.kind not in _WIDER.get(written.kind, ()):
            text = f"{at} is written as {_label(written)}, and read as {_label(reader)}"
            is_base64 = "bytes" in (written.kind, reader.kind)
            yield Incompatibility(text, "misread", upcast) if is_base64 else Incompatibility(text)
        elif reader.choices and (missing := {*(written.choices or ["any value"])} - {*reader.choices}):
            yield Incompatibility(
                f"{at} may be written as {', '.join(sorted(missing))}, which its reader lacks"
            )
        if written.epoch and reader.epoch and written.epoch != reader.epoch:
            yield Incompatibility(
                f"{at} is written in {written.epoch}, and read in {reader.epoch}", "misread", upcast
            )
        before, after = dict(written.members), dict(reader.members)
        meanings = {value: name for name, value in reader.members}
        for name, value in written.members:
            if (other := meanings.get(value, name)) != name and (name in after or other in before):
                yield Incompatibility(
                    f"{at} is written as {value} for {name}, which is read as {other}", "misread", upcast
                )

    def _full_path(self, path: Path) -> str:
        return ".".join((self._reader.name, *path))


def _names_read(field: StoredField, own: set[str]) -> list[str]:
    """The names that a field is read by. A former name that another field has now is that one's."""
    return [field.name, *(name for name in field.former_names if name not in own)]


def _names_taken_by_others(field: StoredField, own: set[str], written: StoredClass) -> list[str]:
    """A field's former names that other fields have now, and that the writer still used for it."""
    known = next((each.former_names for each in written if each.name == field.name), ())
    names = {each.name for each in written} & own - {field.name, *known}
    return [name for name in field.former_names if name in names]


def _json_kind(option: StoredOption) -> str:
    if not isinstance(option, StoredScalar):
        return "array" if isinstance(option, StoredList) else "object"
    if option.kind in _NUMBERS:
        return "number"
    return option.kind if option.kind in ("boolean", "any") else "text"


def _label(option: StoredOption) -> str:
    if isinstance(option, StoredMap):
        return "a dict"
    return "a class" if isinstance(option, StoredClassRef) else option.label
