"""Compiles, for a type, the way from its JSON back to a value.

Where msgspec reads a type rightly it decodes straight into it. Otherwise it decodes a stand-in, from which
the value is built.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Annotated, Any, Literal, NamedTuple, Optional, TypeAlias

import msgspec
from msgspec import UNSET, Raw

from wowquery.model.codec.side_data import UNSET_FIELDS, holds_instants, zoned_instant
from wowquery.model.markers import Masked, Sensitive
from wowquery.model.masking.masker import Masker
from wowquery.model.schema.class_adapters import ClassAdapter, FieldValues
from wowquery.model.schema.declared_types import (
    ClassType,
    CollectionType,
    DeclaredType,
    MapType,
    TupleType,
    TypeOption,
    discriminator,
    json_kind_of,
    json_kinds,
    walk_types,
)
from wowquery.model.schema.scalar_types import ScalarType
from wowquery.model.schema.shape_builder import option_shape
from wowquery.model.schema.shapes import Object, Shape
from wowquery.model.value_errors import InvalidValue
from wowquery.model.versions.varying_defaults import varies

Build: TypeAlias = Callable[[Any], Any]
JsonOrigin: TypeAlias = Literal["current", "lenient", "older", "outside", "given"]
"""Who wrote the JSON: this code; this code, keeping values that it would refuse; older code; a user; a user,
and the log has kept it as it was given."""

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


class DecodeSteps(NamedTuple):
    wire: Any
    """What msgspec decodes."""
    build: Build | None = None

    def decoder(self) -> Build:
        """From JSON to the value. msgspec is asked on first use, when recursive stand-ins are complete."""
        build, decode = self.build, cache(lambda: msgspec.json.Decoder(self.wire).decode)
        return (lambda json: build(decode()(json))) if build else (lambda json: decode()(json))


class DecoderCompiler:
    """With a `masking`, the JSON has been through it, and is read as `Masked` text and `None`.

    If `annotated`, it may name zones in its datetimes, and list unset fields. That reading is slower.
    JSON from outside may hold no unknown fields but the `dropped` ones.
    """

    def __init__(
        self,
        origin: JsonOrigin = "current",
        masking: Masker | None = None,
        annotated: bool = False,
        dropped: Collection[str] = (),
    ) -> None:
        self._dropped = dropped
        self._annotated = annotated
        self._origin = "outside" if origin == "given" else origin
        self.is_lenient = origin == "lenient"
        self._is_from_log = origin in ("older", "given")
        self._masking = masking
        self._classes: dict[tuple[ClassType, int, bool], DecodeSteps] = {}

    def reader(self, declared: DeclaredType, shape: Shape, above: Sensitive | None = None) -> DecodeSteps:
        mark = self._masking.sensitivity_of(shape, above) if self._masking else None
        masked = self._touches(shape, mark)
        readers = [self._form(form, option_shape(shape, form), mark) for form in declared.options]
        if len(readers) != 1:
            return _union(declared, readers, masked)
        wire, build = readers[0]
        if declared.constraints and not masked and self._origin != "lenient" and build is not zoned_instant:
            wire = Annotated[wire, *declared.constraints]
        if wire is Raw or wire is Any or not (declared.nullable or masked):
            return DecodeSteps(wire, build)
        return DecodeSteps(Optional[wire], build and (lambda value: None if value is None else build(value)))  # noqa: UP045

    def _inner(self, declared: DeclaredType, shape: Shape, mark: Sensitive | None) -> DecodeSteps:
        reader = self.reader(declared, shape, mark)
        return _forgiving(declared, reader) if self._origin == "lenient" else reader

    def _touches(self, shape: Shape, mark: Sensitive | None) -> bool:
        return self._masking is not None and self._masking.hides_anything(shape, mark)

    def _form(self, form: TypeOption, shape: Any, mark: Sensitive | None) -> DecodeSteps:
        match form:
            case ScalarType():
                return _masked_leaf(form) if mark else self._leaf(form)
            case CollectionType():
                return _many(form.cls, self._inner(form.element, shape.element, mark))
            case TupleType(elements):
                return _fixed([self._inner(each, shape.element, mark) for each in elements])
            case MapType(key):
                names = DecodeSteps(str, Masked) if mark else self._leaf(key)
                return _map(names, self._inner(form.value, shape.value, mark))
            case ClassType():
                zoned = self._annotated and holds_instants(shape)
                if (
                    self._origin == "current"
                    and not (zoned or self._touches(shape, mark))
                    and _is_native(form)
                ):
                    return DecodeSteps(form.annotation)
                return self._class(form, shape, mark)

    def _leaf(self, leaf: ScalarType) -> DecodeSteps:
        if self._annotated and leaf.type == "instant":
            return DecodeSteps(str, zoned_instant)
        return DecodeSteps(leaf.wire, leaf.parse if leaf.parse and self._origin == "outside" else leaf.build)

    def _class(self, form: ClassType, shape: Object, mark: Sensitive | None) -> DecodeSteps:
        key = form, id(shape.members), mark is not None
        if key in self._classes:
            return self._classes[key]
        names = {f"f{n}": member.name for n, member in enumerate(form.members)}
        former = self._former_names(form)
        notes = {"unset": UNSET_FIELDS} if self._annotated and form.adapter.other_default_fields else {}
        known = names | notes | {field: name for field, (name, _) in former.items()}
        dropped = [it for it in self._dropped if it not in form.stored_fields and it not in known.values()]
        stand_in = self._stand_in(form, known | {f"gone{n}": name for n, name in enumerate(dropped)})
        self._classes[key] = DecodeSteps(stand_in, lambda value: build(value))
        readers = [self._inner(each.declared, shape.members[each.name], mark) for each in form.members]
        wires = {field: reader.wire for field, reader in zip(names, readers, strict=True)}
        wires |= {field: readers[n].wire for field, (_, n) in former.items()}
        stand_in.__annotations__ = stand_in.__annotations__ | wires
        make = self._maker(form.adapter, self._touches(shape, mark))
        complete = partial(_completed, form, make, set() if self._is_from_log else None)
        build = _builder(form, readers, {field: n for field, (_, n) in former.items()}, make, complete)
        if notes:
            build = _noting_unset(form, build, {name: form.members[n].name for name, n in former.values()})
        self._classes[key] = DecodeSteps(stand_in, build)
        return self._classes[key]

    def _former_names(self, form: ClassType) -> dict[str, tuple[str, int]]:
        """For each field that reads a member under an earlier name: that name, and the member's number."""
        found = {
            name: n
            for n, member in enumerate(form.members)
            for name in member.former_names
            if self._origin in ("older", "outside") and name not in form.stored_fields
        }
        return {f"was_{name}": (name, n) for name, n in found.items()}

    def _stand_in(self, form: ClassType, names: dict[str, str]) -> Any:
        if form.tag:
            names = names | {"tag": form.tag[0]}
        fields = [(field, Any, UNSET) for field in names]
        strict = self._origin == "outside"
        return msgspec.defstruct(form.label, fields, rename=names, forbid_unknown_fields=strict, gc=False)

    def _maker(self, adapter: ClassAdapter, masked: bool) -> Callable[[FieldValues], Any]:
        hook = adapter.hook
        if self._origin == "outside":
            return adapter.validated
        if hook is None:
            return adapter.make
        if not masked and self._origin != "lenient":
            return lambda fields: ClassAdapter.validated(adapter, fields)

        def make_anyway(fields: FieldValues) -> Any:
            # The hook may set attributes that are not fields, but must not refuse or change what was read.
            instance = adapter.make(dict(fields))
            with suppress(Exception):
                hook(instance)
            adapter.assign(instance, fields)
            return instance

        return make_anyway


def _builder(
    form: ClassType,
    readers: Sequence[DecodeSteps],
    former: dict[str, int],
    make: Callable[[FieldValues], Any],
    complete: Callable[[FieldValues], Any],
) -> Build:
    """Generated, as straight-line code takes half the time of a loop over the fields."""
    members = form.members
    scope: dict[str, Any] = {"UNSET": UNSET, "make": make, "completed": complete}
    lines = [f"if it.f{n} is UNSET: it.f{n} = it.{field}" for field, n in former.items()]
    values = []
    for n, (member, reader) in enumerate(zip(members, readers, strict=True)):
        scope[f"build{n}"] = reader.build
        lines.append(f"f{n} = it.f{n}")
        values.append(
            f"{member.name!r}: " + (f"f{n} if f{n} is UNSET else build{n}(f{n})" if reader.build else f"f{n}")
        )
    lines.append(f"fields = {{{', '.join(values)}}}")
    if members:
        absent = " or ".join(f"f{n} is UNSET" for n in range(len(members)))
        lines.append(f"if {absent}: return completed(fields)")
    source = "\n    ".join(["def build(it):", *lines, "return make(fields)"])
    exec(compile(source, "<builder>", "exec"), scope)
    build: Build = scope["build"]
    return build


def _noting_unset(form: ClassType, build: Build, renamed: dict[str, str]) -> Build:
    def build_and_note(stored: Any) -> Any:
        instance = build(stored)
        if stored.unset is not UNSET:
            form.adapter.unset(instance, [renamed.get(name, name) for name in stored.unset])
        return instance

    return build_and_note


def _completed(
    form: ClassType, make: Callable[[FieldValues], Any], constant: set[str] | None, fields: FieldValues
) -> Any:
    """A stored value must read the same each time. `constant` gathers the fields whose defaults do."""
    absent = [member for member in form.members if fields[member.name] is UNSET]
    for member in absent:
        if member.default:
            if constant is not None and member.name not in constant:
                if varies(member, fields):
                    raise InvalidValue(
                        f"the field `{member.name}` is missing, and its default differs each time"
                    )
                constant.add(member.name)
            fields[member.name] = member.default(fields)
        elif member.optional or member.derived:
            del fields[member.name]
        else:
            raise InvalidValue(f"the field `{member.name}` is missing, and has no default")
    instance = make(fields)
    form.adapter.unset(instance, [member.name for member in absent])
    return instance


def _is_native(form: ClassType) -> bool:
    if not form.adapter.native or not all(each.native for each in walk_types(DeclaredType((form,)))):
        return False
    if form.annotation is not form.adapter.cls and getattr(form.annotation, "__parameters__", None):
        return False
    try:
        msgspec.json.Decoder(form.annotation)
    except (TypeError, NameError, KeyError):
        return False
    return True


def _masked_leaf(leaf: ScalarType) -> DecodeSteps:
    if leaf.type != "text" or leaf.enum:
        return DecodeSteps(Raw, lambda json: None)
    if leaf.secret and (secret := leaf.build):
        return DecodeSteps(str, lambda text: secret(Masked(text)))
    return DecodeSteps(str, Masked)


def _many(cls: Any, element: DecodeSteps) -> DecodeSteps:
    wire, build = element
    if build is None:
        return DecodeSteps(cls[wire, ...] if cls is tuple else cls[wire])
    return DecodeSteps(list[wire], lambda elements: cls(map(build, elements)))  # type: ignore[valid-type]


def _fixed(elements: Sequence[DecodeSteps]) -> DecodeSteps:
    wire = tuple.__class_getitem__(tuple(element.wire for element in elements))
    builds = [element.build for element in elements]
    if not any(builds):
        return DecodeSteps(wire)
    return DecodeSteps(
        wire, lambda values: tuple(b(v) if b else v for b, v in zip(builds, values, strict=True))
    )


def _map(names: DecodeSteps, values: DecodeSteps) -> DecodeSteps:
    wire, name, value = dict.__class_getitem__((names.wire, values.wire)), names.build, values.build
    if name is None and value is None:
        return DecodeSteps(wire)
    return DecodeSteps(
        wire, lambda it: {name(k) if name else k: value(v) if value else v for k, v in it.items()}
    )


def _union(declared: DeclaredType, readers: Sequence[DecodeSteps], masked: bool) -> DecodeSteps:
    decoders = {form: reader.decoder() for form, reader in zip(declared.options, readers, strict=True)}
    by_spelling = {spelling: decoders[form] for form in declared.options for spelling in json_kinds(form)}
    if "fraction" in by_spelling:
        by_spelling.setdefault("integer", by_spelling["fraction"])
    if declared.nullable or masked:
        by_spelling["null"] = lambda json: None
    if len(classes := [form for form in declared.options if isinstance(form, ClassType)]) > 1:
        by_spelling["object"] = _tagged(classes, decoders, masked)

    def build(json: Raw) -> Any:
        if decode := by_spelling.get(json_kind_of(json)):
            return decode(json)
        if masked:
            return None
        raise InvalidValue(f"holds a value that is not {declared.label}")

    return DecodeSteps(Raw, build)


def _tagged(classes: Sequence[ClassType], decoders: dict[TypeOption, Build], masked: bool) -> Build:
    names, by_tag = discriminator(classes)
    rename = {"tag" + "_" * n: name for n, name in enumerate(names)}
    fields = [(field, str | int | bool | None if field == "tag" else Any, None) for field in rename]
    decode_tags: Build = msgspec.json.Decoder(msgspec.defstruct("Tagged", fields, rename=rename)).decode

    def decode(json: Raw) -> Any:
        if (tag := (tags := decode_tags(json)).tag) is None:
            tag = next((it for it in msgspec.structs.astuple(tags) if isinstance(it, str | int)), None)
        if found := by_tag.get(tag):
            return decoders[found](json)
        if masked:
            return None
        raise InvalidValue(
            f"the field `{names[0]}` names none of {', '.join(each.label for each in classes)}"
        )

    return decode


def _forgiving(declared: DeclaredType, reader: DecodeSteps) -> DecodeSteps:
    """A value that is not of its type comes back as the JSON value that it was kept as."""
    decode = reader.decoder()
    holds_float = any(isinstance(form, ScalarType) and form.type == "float" for form in declared.options)

    def build(json: Raw) -> Any:
        try:
            return decode(json)
        except (msgspec.ValidationError, InvalidValue, ValueError, TypeError):
            value = msgspec.json.decode(json)
            return float(value) if holds_float and value in _NOT_FINITE else value

    return DecodeSteps(Raw, build)
