"""Compiles, for a type, one pass over a value that checks it and gives both its JSON and its keys."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from operator import itemgetter
from typing import Any, Final

import msgspec

from wowquery.model.codec.exact import encode_json
from wowquery.model.codec.side_data import UNSET_FIELDS
from wowquery.model.schema.class_adapters import adapter_for
from wowquery.model.schema.declared_types import (
    ClassType,
    CollectionType,
    DeclaredType,
    MapType,
    TupleType,
    TypeOption,
)
from wowquery.model.schema.keys import MAX_INTEGER, MIN_INTEGER
from wowquery.model.schema.scalar_types import STANDARD_SCALARS, Encode, MaskedJson, ScalarType
from wowquery.model.schema.shape_builder import option_name, option_shape
from wowquery.model.schema.shapes import Either, Object, Shape
from wowquery.model.value_errors import MAX_DEPTH, InvalidValue, TooDeep, wrong_type

_UNKEYED: Final = object()

# When one of these holds for `{0}`, it is its own JSON and key, and no call is needed.
_ALREADY_WRITTEN: Mapping[TypeOption, str] = {
    STANDARD_SCALARS[str]: "type({0}) is str and {0}.isascii()",
    STANDARD_SCALARS[int]: f"type({{0}}) is int and {MIN_INTEGER} <= {{0}} <= {MAX_INTEGER}",
    STANDARD_SCALARS[float]: "type({0}) is float and {0} and {0} - {0} == 0",
    STANDARD_SCALARS[bool]: "type({0}) is bool",
}
_CLASS = """\
def write(value, depth):
    if type(value) is not cls:
        admit(value)
    if depth >= MAX_DEPTH:
        raise TooDeep
    depth += 1
    try:
        name = None
{members}
    except InvalidValue as refusal:
        raise refusal.prefixed(name)
    except (AttributeError, KeyError):
        raise InvalidValue("is not set", name) from None
    plain, keys = {{{plain}}}, {{{keys}}}
{finish}
    return plain, keys
"""


class EncoderCompiler:
    """If `lenient`, a value that would be refused is kept as well as JSON can, for `count_unkeyed`.

    If `sparse`, the JSON leaves out a `None` that its object knows was never given, and lists any other
    default that was never given, for `take_unset`.

    If `copies`, a `MaskedJson` may stand for any value, and is left in the JSON for its encoder.
    """

    def __init__(self, lenient: bool = False, sparse: bool = False, copies: bool = False) -> None:
        self._copies = copies
        self._lenient = lenient
        self._sparse = sparse
        self._classes: dict[tuple[ClassType, int], Encode] = {}

    def writer(self, declared: DeclaredType, shape: Shape) -> Encode:
        writers = [self._option(form, shape) for form in declared.options]
        write = writers[0] if len(writers) == 1 else _union(declared, writers)
        if self._copies:
            write = _copying(write)
        if not declared.nullable:
            return write
        return lambda value, depth: (None, None) if value is None else write(value, depth)

    def _inner(self, declared: DeclaredType, shape: Shape) -> Encode:
        write = self.writer(declared, shape)
        return _forgiving(write) if self._lenient else write

    def _option(self, form: TypeOption, shape: Shape) -> Encode:
        write, name = self._form(form, option_shape(shape, form)), option_name(form)
        if not isinstance(shape, Either):
            return write

        def write_option(value: Any, depth: int) -> tuple[Any, Any]:
            plain, key = write(value, depth)
            return plain, {name: key}

        return write_option

    def _form(self, form: TypeOption, shape: Any) -> Encode:
        match form:
            case ScalarType():
                return form.write
            case CollectionType():
                write = _sequence(form, self._inner(form.element, shape.element))
                return _sorted(write, form.element) if set in form.classes else write
            case TupleType(elements):
                return _fixed([self._inner(each, shape.element) for each in elements])
            case MapType():
                return _map(form.key, self._inner(form.value, shape.value))
            case ClassType():
                key = form, id(shape.members)
                if key not in self._classes:
                    self._classes[key] = lambda value, depth: self._classes[key](value, depth)
                    self._classes[key] = self._class(form, shape)
                return self._classes[key]

    def _class(self, form: ClassType, shape: Object) -> Encode:
        """Generated, as straight-line code takes half the time of a loop over the fields."""
        scope: dict[str, Any] = {"cls": form.adapter.instances, "admit": self._admission(form)}
        scope |= {"MAX_DEPTH": MAX_DEPTH, "TooDeep": TooDeep, "InvalidValue": InvalidValue}
        lines, finish, names = [], [], {}
        if form.tag:
            names["t"] = form.tag[0]
            scope["pt"], scope["kt"] = self.writer(form.tag[1], shape.members[form.tag[0]])(form.tag[2], 0)
        for n, member in enumerate(form.members):
            names[str(n)], member_shape = member.name, shape.members[member.name]
            scope[f"write{n}"] = self._inner(member.declared, member_shape)
            sound = _sound(member.declared, member_shape, f"p{n}")
            read = f"value[{member.name!r}]" if scope["cls"] is dict else f"value.{member.name}"
            if member.optional:
                read, sound = f"value.get({member.name!r})", f"{sound} or name not in value"
                finish.append(
                    f"if {member.name!r} not in value: del plain[{member.name!r}], keys[{member.name!r}]"
                )
            lines += [f"name = {member.name!r}", f"p{n} = k{n} = {read}"]
            lines += [f"if not ({sound}): p{n}, k{n} = write{n}(p{n}, depth)"]
        for name in form.adapter.default_none_fields if self._sparse else ():
            finish.append(
                f"if plain[{name!r}] is None and {name!r} not in value.model_fields_set: del plain[{name!r}]"
            )
        if self._sparse and form.adapter.other_default_fields:
            scope["defaulted"] = form.adapter.other_default_fields
            finish.append(
                "if unset := [it for it in defaulted if it not in value.model_fields_set]: "
                f"plain[{UNSET_FIELDS!r}] = tuple(unset)"
            )
        if form.adapter.check and not self._lenient:
            scope["check"] = form.adapter.check
            finish.append("check(value)")
        source = _CLASS.format(
            members="\n".join(" " * 8 + line for line in lines),
            plain=", ".join(f"{name!r}: p{n}" for n, name in names.items()),
            keys=", ".join(f"{name!r}: k{n}" for n, name in names.items()),
            finish="\n".join(" " * 4 + line for line in finish),
        )
        exec(compile(source, f"<writer of {form.label}>", "exec"), scope)
        write: Encode = scope["write"]
        return write

    def _admission(self, form: ClassType) -> Callable[[Any], None]:
        cls = form.adapter.instances
        # pydantic makes a class of each `Box[int]`, and takes a bare `Box` for one.
        generic = getattr(cls, "__pydantic_generic_metadata__", {}).get("origin")

        def admit(value: Any) -> None:
            if type(value) is generic or (self._copies and value.__class__ is cls):
                return
            if not isinstance(value, cls):
                raise wrong_type(value, form.label)
            if cls is not dict and not self._lenient:
                raise InvalidValue(
                    f"is of type {type(value).__name__}, which would come back as its base {form.label}: "
                    "declare a union of the classes"
                )

        return admit


def _sound(declared: DeclaredType, shape: Shape, variable: str) -> str:
    tests = ["{0} is None"] * declared.nullable
    if not isinstance(shape, Either):
        tests += [_ALREADY_WRITTEN[form] for form in declared.options if form in _ALREADY_WRITTEN]
    return " or ".join(tests).format(variable) or "False"


def _copying(write: Encode) -> Encode:
    return lambda value, depth: (value, None) if issubclass(type(value), MaskedJson) else write(value, depth)


def _union(declared: DeclaredType, writers: Sequence[Encode]) -> Encode:
    by_class: dict[type, list[Encode]] = {}
    for form, write in zip(declared.options, writers, strict=True):
        for cls in form.classes:
            by_class.setdefault(cls, []).append(write)

    def write_union(value: Any, depth: int) -> tuple[Any, Any]:
        refusals = []
        for write in by_class.get(type(value), writers):
            try:
                return write(value, depth)
            except TooDeep:
                raise
            except InvalidValue as refusal:
                refusals.append(refusal)
        raise refusals[0] if type(value) in by_class else wrong_type(value, declared.label)

    return write_union


def _sequence(form: CollectionType, write: Encode) -> Encode:
    classes = form.classes

    def write_sequence(value: Any, depth: int) -> tuple[Any, Any]:
        if type(value) not in classes:
            _admit_collection(value, form)
        if depth >= MAX_DEPTH:
            raise TooDeep
        plains: list[Any] = []
        keys = []
        try:
            for element in value:
                plain, key = write(element, depth + 1)
                plains.append(plain)
                keys.append(key)
        except InvalidValue as refusal:
            raise refusal.prefixed(len(plains)) from None
        return plains, keys

    return write_sequence


def _admit_collection(value: Any, form: CollectionType | TupleType) -> None:
    if not isinstance(value, form.classes):
        raise wrong_type(value, form.label)
    if getattr(value, "__dict__", None):
        raise InvalidValue(
            f"is of type {type(value).__name__}, which holds more than a {form.label} can store"
        )


def _sorted(write: Encode, element: DeclaredType) -> Encode:
    """A set's own order differs between processes."""
    by_key = all(isinstance(form, ScalarType) and form.type not in (None, "time") for form in element.options)

    def write_set(value: Any, depth: int) -> tuple[Any, Any]:
        pairs = list(zip(*write(value, depth), strict=True))
        comparable = by_key and len({type(key) for _, key in pairs} - {str, int, float, Decimal}) == 0
        pairs.sort(key=itemgetter(1) if comparable else lambda pair: encode_json(pair[0]))
        return [plain for plain, _ in pairs], [key for _, key in pairs]

    return write_set


def _fixed(writers: Sequence[Encode]) -> Encode:
    def write_fixed(value: Any, depth: int) -> tuple[Any, Any]:
        _admit_collection(value, TupleType(()))
        if len(value) != len(writers):
            raise InvalidValue(f"has {len(value)} elements, but is declared with {len(writers)}")
        pairs: list[tuple[Any, Any]] = []
        try:
            for write, element in zip(writers, value, strict=True):
                pairs.append(write(element, depth + 1))
        except InvalidValue as refusal:
            raise refusal.prefixed(len(pairs)) from None
        return [plain for plain, _ in pairs], [key for _, key in pairs]

    return write_fixed


def _map(names: ScalarType, write: Encode) -> Encode:
    def write_map(value: Any, depth: int) -> tuple[Any, Any]:
        if type(value) is not dict and not isinstance(value, Mapping):
            raise wrong_type(value, "dict")
        if depth >= MAX_DEPTH:
            raise TooDeep
        plains, keys = {}, {}
        for given, entry in value.items():
            try:
                name = str(names.write(given, depth)[0])
            except InvalidValue as refusal:
                raise InvalidValue(f"has a key that {refusal.reason}") from None
            try:
                plains[name], keys[name] = write(entry, depth + 1)
            except InvalidValue as refusal:
                # A key is users' data too, so no error spells it.
                raise refusal.prefixed("*") from None
        return plains, keys

    return write_map


def _forgiving(write: Encode) -> Encode:
    def write_anyway(value: Any, depth: int) -> tuple[Any, Any]:
        try:
            try:
                return write(value, depth)
            except TooDeep:
                raise
            except InvalidValue:
                return _salvaged(value, depth), _UNKEYED
        except TooDeep:
            # Going on beside it would unroll a cycle along every one of its branches.
            if depth > 1:
                raise
            return None, _UNKEYED

    return write_anyway


def _salvaged(value: Any, depth: int) -> Any:
    """As much of a refused value as JSON can spell. An undeclared class may have secrets, and is left out."""
    if depth >= MAX_DEPTH:
        raise TooDeep
    if isinstance(value, Enum):
        return _salvaged(value.value, depth + 1)
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        return str(Decimal(value))
    if adapter_for(type(value)):
        return None
    if isinstance(value, Mapping):
        return {str(_salvaged(k, depth + 1)): _salvaged(v, depth + 1) for k, v in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        elements = [_salvaged(each, depth + 1) for each in value]
        return elements if isinstance(value, Sequence) else sorted(elements, key=encode_json)
    try:
        return msgspec.Raw(encode_json(value))
    except (TypeError, ValueError):
        return None


def count_unkeyed(keys: Any) -> int:
    """Give a null key to each value that a lenient writer could not key, and say how many there were."""
    if not isinstance(keys, dict | list):
        return 0
    count = 0
    for place, key in keys.items() if isinstance(keys, dict) else enumerate(keys):
        if key is _UNKEYED:
            keys[place] = None
        count += 1 if key is _UNKEYED else count_unkeyed(key)
    return count
