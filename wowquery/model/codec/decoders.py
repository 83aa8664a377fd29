"""Compiles the decoder of a declared type: the function from its JSON back to a value.

Where msgspec reads a type rightly it decodes straight into it. Otherwise it decodes into a generated *wire*
type, from which the value is built. `values.Codec` and `records.RecordCodec` run these decoders.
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
"""Who wrote the JSON that is decoded.

- `current`: this code.
- `lenient`: this code, keeping values that it would refuse.
- `older`: older code, so fields may be missing or have former names.
- `outside`: a user, so it is validated.
- `given`: a source, and the log has kept it undecoded. It is validated too.
"""

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


class DecodeSteps(NamedTuple):
    """How a type is decoded: msgspec decodes its JSON as `wire`, then `build`, if any, makes the value."""

    wire: Any
    build: Build | None = None

    def decoder(self) -> Build:
        """Both steps as one function. It is compiled on first use, when recursive types are complete."""
        build, decode = self.build, cache(lambda: msgspec.json.Decoder(self.wire).decode)
        return (lambda json: build(decode()(json))) if build else (lambda json: decode()(json))


class DecoderCompiler:
    """Compiles the `DecodeSteps` of declared types, for JSON of one kind.

    - `origin`: who wrote the JSON.
    - `masker`: the JSON has been masked by it, so sensitive values are decoded as `Masked` text and `None`.
    - `has_side_data`: the JSON may name zones in its datetimes, and list unset fields. That is slower.
    - `dropped`: the only unknown fields that a user's JSON may hold.
    """

    def __init__(
        self,
        origin: JsonOrigin = "current",
        masker: Masker | None = None,
        has_side_data: bool = False,
        dropped: Collection[str] = (),
    ) -> None:
        self._dropped = dropped
        self._has_side_data = has_side_data
        self._origin = "outside" if origin == "given" else origin
        self.is_lenient = origin == "lenient"
        self._is_from_log = origin in ("older", "given")
        self._masker = masker
        self._classes: dict[tuple[ClassType, int, bool], DecodeSteps] = {}

    def compile(self, declared: DeclaredType, shape: Shape, above: Sensitive | None = None) -> DecodeSteps:
        """The steps that decode a type. `above` is the sensitivity of the field that holds it."""
        sensitivity = self._masker.sensitivity_of(shape, above) if self._masker else None
        masked = self._hides_anything(shape, sensitivity)
        all_steps = [
            self._compile_option(option, option_shape(shape, option), sensitivity)
            for option in declared.options
        ]
        if len(all_steps) != 1:
            return _union_steps(declared, all_steps, masked)
        wire, build = all_steps[0]
        if declared.constraints and not masked and self._origin != "lenient" and build is not zoned_instant:
            wire = Annotated[wire, *declared.constraints]
        if wire is Raw or wire is Any or not (declared.nullable or masked):
            return DecodeSteps(wire, build)
        return DecodeSteps(Optional[wire], build and (lambda value: None if value is None else build(value)))  # noqa: UP045

    def _compile_inner(
        self, declared: DeclaredType, shape: Shape, sensitivity: Sensitive | None
    ) -> DecodeSteps:
        steps = self.compile(declared, shape, sensitivity)
        return _lenient_steps(declared, steps) if self._origin == "lenient" else steps

    def _hides_anything(self, shape: Shape, sensitivity: Sensitive | None) -> bool:
        return self._masker is not None and self._masker.hides_anything(shape, sensitivity)

    def _compile_option(self, option: TypeOption, shape: Any, sensitivity: Sensitive | None) -> DecodeSteps:
        match option:
            case ScalarType():
                return _masked_scalar_steps(option) if sensitivity else self._compile_scalar(option)
            case CollectionType():
                return _collection_steps(
                    option.cls, self._compile_inner(option.element, shape.element, sensitivity)
                )
            case TupleType(elements):
                return _tuple_steps(
                    [self._compile_inner(each, shape.element, sensitivity) for each in elements]
                )
            case MapType(key):
                names = DecodeSteps(str, Masked) if sensitivity else self._compile_scalar(key)
                return _map_steps(names, self._compile_inner(option.value, shape.value, sensitivity))
            case ClassType():
                zoned = self._has_side_data and holds_instants(shape)
                if (
                    self._origin == "current"
                    and not (zoned or self._hides_anything(shape, sensitivity))
                    and _is_native(option)
                ):
                    return DecodeSteps(option.annotation)
                return self._compile_class(option, shape, sensitivity)

    def _compile_scalar(self, scalar: ScalarType) -> DecodeSteps:
        if self._has_side_data and scalar.type == "instant":
            return DecodeSteps(str, zoned_instant)
        return DecodeSteps(
            scalar.wire, scalar.parse if scalar.parse and self._origin == "outside" else scalar.build
        )

    def _compile_class(
        self, class_type: ClassType, shape: Object, sensitivity: Sensitive | None
    ) -> DecodeSteps:
        key = class_type, id(shape.members), sensitivity is not None
        if key in self._classes:
            return self._classes[key]
        names = {f"f{n}": member.name for n, member in enumerate(class_type.members)}
        former = self._former_names(class_type)
        unset_field = (
            {"unset": UNSET_FIELDS} if self._has_side_data and class_type.adapter.other_default_fields else {}
        )
        known = names | unset_field | {field: name for field, (name, _) in former.items()}
        dropped = [
            it for it in self._dropped if it not in class_type.stored_fields and it not in known.values()
        ]
        wire_struct = self._wire_struct(
            class_type, known | {f"gone{n}": name for n, name in enumerate(dropped)}
        )
        # A class may hold itself, so it needs an entry while its members are being compiled.
        self._classes[key] = DecodeSteps(wire_struct, lambda value: build(value))
        all_steps = [
            self._compile_inner(each.declared, shape.members[each.name], sensitivity)
            for each in class_type.members
        ]
        wires = {field: steps.wire for field, steps in zip(names, all_steps, strict=True)}
        wires |= {field: all_steps[n].wire for field, (_, n) in former.items()}
        wire_struct.__annotations__ = wire_struct.__annotations__ | wires
        make = self._maker(class_type.adapter, self._hides_anything(shape, sensitivity))
        complete = partial(_make_with_defaults, class_type, make, set() if self._is_from_log else None)
        build = _generate_builder(
            class_type, all_steps, {field: n for field, (_, n) in former.items()}, make, complete
        )
        if unset_field:
            build = _marking_unset(
                class_type, build, {name: class_type.members[n].name for name, n in former.values()}
            )
        self._classes[key] = DecodeSteps(wire_struct, build)
        return self._classes[key]

    def _former_names(self, class_type: ClassType) -> dict[str, tuple[str, int]]:
        """For each wire field that reads a member under a former name: that name, and the member's number."""
        found = {
            name: n
            for n, member in enumerate(class_type.members)
            for name in member.former_names
            if self._origin in ("older", "outside") and name not in class_type.stored_fields
        }
        return {f"was_{name}": (name, n) for name, n in found.items()}

    def _wire_struct(self, class_type: ClassType, names: dict[str, str]) -> Any:
        """A Struct to decode a class's JSON into. Its fields are typed later, as they may refer to it."""
        if class_type.tag:
            names = names | {"tag": class_type.tag[0]}
        fields = [(field, Any, UNSET) for field in names]
        strict = self._origin == "outside"
        return msgspec.defstruct(
            class_type.label, fields, rename=names, forbid_unknown_fields=strict, gc=False
        )

    def _maker(self, adapter: ClassAdapter, masked: bool) -> Callable[[FieldValues], Any]:
        """The function that makes an instance from its fields. Only a user's input is validated."""
        post_init = adapter.post_init
        if self._origin == "outside":
            return adapter.make_validated
        if post_init is None:
            return adapter.make
        if not masked and self._origin != "lenient":
            return lambda fields: ClassAdapter.make_validated(adapter, fields)

        def make_anyway(fields: FieldValues) -> Any:
            # `post_init` may set attributes that are not fields, but must not refuse or change what was read.
            instance = adapter.make(dict(fields))
            with suppress(Exception):
                post_init(instance)
            adapter.assign(instance, fields)
            return instance

        return make_anyway


def _generate_builder(
    class_type: ClassType,
    all_steps: Sequence[DecodeSteps],
    former: dict[str, int],
    make: Callable[[FieldValues], Any],
    complete: Callable[[FieldValues], Any],
) -> Build:
    """Generate the function that makes an instance from its wire Struct.

    It calls `complete` if a field is missing. Straight-line code takes half the time of a loop over the
    fields.
    """
    members = class_type.members
    scope: dict[str, Any] = {"UNSET": UNSET, "make": make, "completed": complete}
    lines = [f"if it.f{n} is UNSET: it.f{n} = it.{field}" for field, n in former.items()]
    values = []
    for n, (member, steps) in enumerate(zip(members, all_steps, strict=True)):
        scope[f"build{n}"] = steps.build
        lines.append(f"f{n} = it.f{n}")
        values.append(
            f"{member.name!r}: " + (f"f{n} if f{n} is UNSET else build{n}(f{n})" if steps.build else f"f{n}")
        )
    lines.append(f"fields = {{{', '.join(values)}}}")
    if members:
        absent = " or ".join(f"f{n} is UNSET" for n in range(len(members)))
        lines.append(f"if {absent}: return completed(fields)")
    source = "\n    ".join(["def build(it):", *lines, "return make(fields)"])
    exec(compile(source, "<builder>", "exec"), scope)
    build: Build = scope["build"]
    return build


def _marking_unset(class_type: ClassType, build: Build, renamed: dict[str, str]) -> Build:
    """Have a builder tell each instance which of its fields were never given."""

    def build_and_mark(stored: Any) -> Any:
        instance = build(stored)
        if stored.unset is not UNSET:
            class_type.adapter.mark_unset(instance, [renamed.get(name, name) for name in stored.unset])
        return instance

    return build_and_mark


def _make_with_defaults(
    class_type: ClassType,
    make: Callable[[FieldValues], Any],
    constant_defaults: set[str] | None,
    fields: FieldValues,
) -> Any:
    """Make an instance whose JSON lacks some fields, from their defaults.

    A stored event must read the same each time, so a default that varies is refused, unless
    `constant_defaults` is `None`. That set gathers the fields whose defaults have passed the check.
    """
    absent = [member for member in class_type.members if fields[member.name] is UNSET]
    for member in absent:
        if member.default:
            if constant_defaults is not None and member.name not in constant_defaults:
                if varies(member, fields):
                    raise InvalidValue(
                        f"the field `{member.name}` is missing, and its default differs each time"
                    )
                constant_defaults.add(member.name)
            fields[member.name] = member.default(fields)
        elif member.optional or member.derived:
            del fields[member.name]
        else:
            raise InvalidValue(f"the field `{member.name}` is missing, and has no default")
    instance = make(fields)
    class_type.adapter.mark_unset(instance, [member.name for member in absent])
    return instance


def _is_native(class_type: ClassType) -> bool:
    """Whether msgspec by itself decodes a class, and all within it, as wowquery would."""
    adapter, annotation = class_type.adapter, class_type.annotation
    if not adapter.native or not all(each.native for each in walk_types(DeclaredType((class_type,)))):
        return False
    if annotation is not adapter.cls and getattr(annotation, "__parameters__", None):
        return False
    try:
        msgspec.json.Decoder(annotation)
    except (TypeError, NameError, KeyError):
        return False
    return True


def _masked_scalar_steps(scalar: ScalarType) -> DecodeSteps:
    if scalar.type != "text" or scalar.enum:
        return DecodeSteps(Raw, lambda json: None)
    if scalar.secret and (secret := scalar.build):
        return DecodeSteps(str, lambda text: secret(Masked(text)))
    return DecodeSteps(str, Masked)


def _collection_steps(cls: Any, element: DecodeSteps) -> DecodeSteps:
    wire, build = element
    if build is None:
        return DecodeSteps(cls[wire, ...] if cls is tuple else cls[wire])
    return DecodeSteps(list[wire], lambda elements: cls(map(build, elements)))  # type: ignore[valid-type]


def _tuple_steps(elements: Sequence[DecodeSteps]) -> DecodeSteps:
    wire = tuple.__class_getitem__(tuple(element.wire for element in elements))
    builds = [element.build for element in elements]
    if not any(builds):
        return DecodeSteps(wire)
    return DecodeSteps(
        wire, lambda values: tuple(b(v) if b else v for b, v in zip(builds, values, strict=True))
    )


def _map_steps(names: DecodeSteps, values: DecodeSteps) -> DecodeSteps:
    wire, name, value = dict.__class_getitem__((names.wire, values.wire)), names.build, values.build
    if name is None and value is None:
        return DecodeSteps(wire)
    return DecodeSteps(
        wire, lambda it: {name(k) if name else k: value(v) if value else v for k, v in it.items()}
    )


def _union_steps(declared: DeclaredType, all_steps: Sequence[DecodeSteps], masked: bool) -> DecodeSteps:
    """The steps for a union, which choose the option by the kind of JSON value."""
    decoders = {option: steps.decoder() for option, steps in zip(declared.options, all_steps, strict=True)}
    by_json_kind = {kind: decoders[option] for option in declared.options for kind in json_kinds(option)}
    if "fraction" in by_json_kind:
        by_json_kind.setdefault("integer", by_json_kind["fraction"])
    if declared.nullable or masked:
        by_json_kind["null"] = lambda json: None
    if len(classes := [option for option in declared.options if isinstance(option, ClassType)]) > 1:
        by_json_kind["object"] = _tagged_decoder(classes, decoders, masked)

    def build(json: Raw) -> Any:
        if decode := by_json_kind.get(json_kind_of(json)):
            return decode(json)
        if masked:
            return None
        raise InvalidValue(f"holds a value that is not {declared.label}")

    return DecodeSteps(Raw, build)


def _tagged_decoder(classes: Sequence[ClassType], decoders: dict[TypeOption, Build], masked: bool) -> Build:
    """The decoder for a union of classes, which chooses the class by the discriminator field."""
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


def _lenient_steps(declared: DeclaredType, steps: DecodeSteps) -> DecodeSteps:
    """Steps by which a value that is not of its type comes back as the JSON value that it was kept as."""
    decode = steps.decoder()
    holds_float = any(
        isinstance(option, ScalarType) and option.type == "float" for option in declared.options
    )

    def build(json: Raw) -> Any:
        try:
            return decode(json)
        except (msgspec.ValidationError, InvalidValue, ValueError, TypeError):
            value = msgspec.json.decode(json)
            return float(value) if holds_float and value in _NOT_FINITE else value

    return DecodeSteps(Raw, build)
