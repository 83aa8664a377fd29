"""Whether an event class reads rightly all that another version of it can write."""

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
"""The other kinds that read every value of a kind as what it is."""


class Incompatibility(NamedTuple):
    text: str
    kind: Literal["unreadable", "renamed", "misread"] = "unreadable"
    """`unreadable` makes decoding fail. The others give a wrong value, and no error."""
    remedy: str = ""
    """What to write in the reader."""

    def __str__(self) -> str:
        return f"{self.text}: {self.remedy}" if self.remedy else self.text


def incompatibilities(written: StoredEventType, reader: StoredEventType) -> list[Incompatibility]:
    if written.revision > reader.revision:
        read = f"read up to {reader.revision}"
        return [Incompatibility(f"{written.name} is written at revision {written.revision}, and {read}")]
    if written.stored_name not in (reader.name, *reader.former_names):
        fix = f'keep @event(former_names=["{written.stored_name}"]) on it, and give no other class that name'
        return [Incompatibility(f"the log has {written.name} as {written.stored_name}", "misread", fix)]
    if written.revision < reader.revision and reader.has_upcast:
        return []
    comparison = _Comparison(written, reader)
    found = list(comparison.classes(0, 0, ()))
    if gained := [path for path in comparison.gained if path[-1] not in written.dropped]:
        found += [likely_rename(reader, it, gained) for it in comparison.lost if it[-1] not in reader.dropped]
    return list(dict.fromkeys(found))


def likely_rename(reader: StoredEventType, lost: Path, gained: Sequence[Path]) -> Incompatibility:
    beside = [path for path in gained if path[:-1] == lost[:-1]]
    rename = f'{beside[0][-1]}: Annotated[..., FormerNames("{lost[-1]}")]' if beside else _upcast(reader)
    wanted = " and ".join(f"`{name}`" for name in map(".".join, gained))
    return Incompatibility(
        f"{reader.name} is stored with `{'.'.join(lost)}`, which is not read, and without {wanted}",
        "renamed",
        f"if it was {'renamed' if beside else 'moved'}, write {rename}; "
        f'if not, @event(dropped=["{lost[-1]}"])',
    )


def _upcast(reader: StoredEventType) -> str:
    return f"@event(revision={reader.revision + 1}, upcast=...)"


class _Comparison:
    def __init__(self, written: StoredEventType, reader: StoredEventType) -> None:
        self.lost: list[Path] = []
        self.gained: list[Path] = []
        self._written = written
        self._reader = reader
        self._entered: set[tuple[int, int]] = set()

    def classes(self, written: int, reader: int, path: Path) -> Iterator[Incompatibility]:
        if (written, reader) in self._entered:
            return
        self._entered.add((written, reader))
        stored = {each.stored_name: each for each in self._written.classes[written]}
        fields = self._reader.classes[reader]
        own, renamed = {each.name for each in fields}, {it.name: it for it in stored.values() if it.stored_as}
        for field in fields:
            name = next((it for it in _names(field, own) if it in stored), None)
            if (earlier := renamed.get(field.name)) and name != earlier.stored_name:
                fix = f'keep FormerNames("{earlier.stored_name}") on it, and give no other field that name'
                text = f"the log has `{self._at((*path, field.name))}` as `{earlier.stored_name}`"
                yield Incompatibility(text, "misread", fix)
            elif taken := _given_away(field, own, self._written.classes[written]):
                text = f"`{self._at((*path, taken[0]))}` is now `{field.name}`, and another has its name"
                yield Incompatibility(text, "misread", f"write {_upcast(self._reader)}")
            elif name is not None:
                yield from self._types(stored.pop(name).type, field.type, (*path, name))
            elif field.absent != "derived":
                self.gained.append((*path, field.stored_name))
                if field.absent != "default":
                    why = "has no default" if field.absent == "refused" else "its default differs each time"
                    yield Incompatibility(f"`{self._at((*path, field.name))}` is not written, and {why}")
        self.lost += [(*path, name) for name, each in stored.items() if each.absent != "derived"]

    def _types(self, written: StoredType, reader: StoredType, path: Path) -> Iterator[Incompatibility]:
        if any(isinstance(each, StoredScalar) and each.kind == "any" for each in reader.options):
            return
        if written.nullable and not reader.nullable:
            yield Incompatibility(f"`{self._at(path)}` may be written as None, which its reader refuses")
        if set(reader.constraints) - {"", *written.constraints}:
            yield Incompatibility(f"`{self._at(path)}` is read with limits that it is not written with")
        for option in written.options:
            if (own := self._reading(option, written, reader.options)) is None:
                kinds = " | ".join(map(_label, reader.options)) or "None"
                yield Incompatibility(
                    f"`{self._at(path)}` is written as {_label(option)}, and read as {kinds}"
                )
            else:
                yield from self._options(option, own, path)

    def _reading(
        self, written: StoredOption, among: StoredType, options: Sequence[StoredOption]
    ) -> StoredOption | None:
        """The option that JSON of this one is given to."""
        found = [each for each in options if _spelling(each) == _spelling(written)]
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

    def _options(self, written: StoredOption, reader: StoredOption, path: Path) -> Iterator[Incompatibility]:
        match written, reader:
            case StoredScalar(), StoredScalar():
                yield from self._values(written, reader, path)
            case StoredClassRef(), StoredClassRef():
                yield from self.classes(written.number, reader.number, path)
            case StoredMap(), StoredMap():
                yield from self._values(written.key, reader.key, path)
                yield from self._types(written.value, reader.value, path)
            case StoredList(), StoredList(fixed=False):
                for element in written.elements:
                    yield from self._types(element, reader.elements[0], path)
            case StoredList(fixed=True), StoredList() if len(written.elements) == len(reader.elements):
                for pair in zip(written.elements, reader.elements, strict=True):
                    yield from self._types(*pair, path)
            case _:
                yield Incompatibility(
                    f"`{self._at(path)}` is written as {_label(written)}, and read as {_label(reader)}"
                )

    def _values(self, written: StoredScalar, reader: StoredScalar, path: Path) -> Iterator[Incompatibility]:
        at, upcast = f"`{self._at(path)}`", f"write {_upcast(self._reader)}"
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

    def _at(self, path: Path) -> str:
        return ".".join((self._reader.name, *path))


def _names(field: StoredField, own: set[str]) -> list[str]:
    """Those that it is read by. A former name that another field has now is that one's."""
    return [field.name, *(name for name in field.former_names if name not in own)]


def _given_away(field: StoredField, own: set[str], written: StoredClass) -> list[str]:
    """Its former names that other fields have now, and that the writer still used for it."""
    known = next((each.former_names for each in written if each.name == field.name), ())
    names = {each.name for each in written} & own - {field.name, *known}
    return [name for name in field.former_names if name in names]


def _spelling(option: StoredOption) -> str:
    if isinstance(option, StoredScalar):
        return (
            "number"
            if option.kind in _NUMBERS
            else option.kind
            if option.kind in ("boolean", "any")
            else "text"
        )
    return "array" if isinstance(option, StoredList) else "object"


def _label(option: StoredOption) -> str:
    return (
        "a dict"
        if isinstance(option, StoredMap)
        else "a class"
        if isinstance(option, StoredClassRef)
        else option.label
    )
