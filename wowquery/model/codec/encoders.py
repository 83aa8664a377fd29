"""Compiles the encoder of a declared type: one pass over a value that checks it and gives its data and keys.

The data is made of dicts, lists and scalars, ready for `encode_json`. `values.Codec` runs these encoders.
"""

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

# When one of these holds for `{0}`, it is its own data and key, and no call is needed.
_FAST_PATH_TESTS: Mapping[TypeOption, str] = {
    STANDARD_SCALARS[str]: "type({0}) is str and {0}.isascii()",
    STANDARD_SCALARS[int]: f"type({{0}}) is int and {MIN_INTEGER} <= {{0}} <= {MAX_INTEGER}",
    STANDARD_SCALARS[float]: "type({0}) is float and {0} and {0} - {0} == 0",
    STANDARD_SCALARS[bool]: "type({0}) is bool",
}
_CLASS_TEMPLATE = """\
def encode(value, depth):
    if type(value) is not cls:
        check_class(value)
    if depth >= MAX_DEPTH:
        raise TooDeep
    depth += 1
    try:
        name = None
{members}
    except InvalidValue as invalid:
        raise invalid.prefixed(name)
    except (AttributeError, KeyError):
        raise InvalidValue("is not set", name) from None
    data, keys = {{{data}}}, {{{keys}}}
{finish}
    return data, keys
"""


class EncoderCompiler:
    """Compiles `Encode` functions for declared types.

    - `lenient`: a value that would be refused is kept as well as JSON can. Call `count_unkeyed` on the keys.
    - `sparse`: the data leaves out a `None` that its object knows was never given, and lists any other
      default that was never given. Call `take_unset` on the data.
    - `allows_masked_json`: a `MaskedJson` may stand for any value, and is left in the data.
    """

    def __init__(self, lenient: bool = False, sparse: bool = False, allows_masked_json: bool = False) -> None:
        self._allows_masked_json = allows_masked_json
        self._lenient = lenient
        self._sparse = sparse
        self._classes: dict[tuple[ClassType, int], Encode] = {}

    def compile(self, declared: DeclaredType, shape: Shape) -> Encode:
        """The encoder of a type. `shape` is the one that the type went into, and decides the keys' layout."""
        encoders = [self._compile_keyed_option(option, shape) for option in declared.options]
        encode = encoders[0] if len(encoders) == 1 else _union_encoder(declared, encoders)
        if self._allows_masked_json:
            encode = _passing_masked_json(encode)
        if not declared.nullable:
            return encode
        return lambda value, depth: (None, None) if value is None else encode(value, depth)

    def _compile_inner(self, declared: DeclaredType, shape: Shape) -> Encode:
        encode = self.compile(declared, shape)
        return _lenient_encoder(encode) if self._lenient else encode

    def _compile_keyed_option(self, option: TypeOption, shape: Shape) -> Encode:
        """The encoder of one option. In an `Either`, it puts the key under the option's name."""
        encode, name = self._compile_option(option, option_shape(shape, option)), option_name(option)
        if not isinstance(shape, Either):
            return encode

        def encode_option(value: Any, depth: int) -> tuple[Any, Any]:
            data, key = encode(value, depth)
            return data, {name: key}

        return encode_option

    def _compile_option(self, option: TypeOption, shape: Any) -> Encode:
        match option:
            case ScalarType():
                return option.encode
            case CollectionType():
                encode = _sequence_encoder(option, self._compile_inner(option.element, shape.element))
                return _set_encoder(encode, option.element) if set in option.classes else encode
            case TupleType(elements):
                return _tuple_encoder([self._compile_inner(each, shape.element) for each in elements])
            case MapType():
                return _map_encoder(option.key, self._compile_inner(option.value, shape.value))
            case ClassType():
                key = option, id(shape.members)
                if key not in self._classes:
                    # A class may hold itself, so it needs an entry while its encoder is being compiled.
                    self._classes[key] = lambda value, depth: self._classes[key](value, depth)
                    self._classes[key] = self._compile_class(option, shape)
                return self._classes[key]

    def _compile_class(self, class_type: ClassType, shape: Object) -> Encode:
        """Generate the source of a class's encoder, as that takes half the time of a loop over the fields."""
        scope: dict[str, Any] = {
            "cls": class_type.adapter.instance_class,
            "check_class": self._class_check(class_type),
        }
        scope |= {"MAX_DEPTH": MAX_DEPTH, "TooDeep": TooDeep, "InvalidValue": InvalidValue}
        # In the source, `p0` and `k0` are the data and the key of field 0. `pt` and `kt` are the tag's.
        lines, finish, names = [], [], {}
        if class_type.tag:
            names["t"] = class_type.tag[0]
            scope["pt"], scope["kt"] = self.compile(class_type.tag[1], shape.members[class_type.tag[0]])(
                class_type.tag[2], 0
            )
        for n, member in enumerate(class_type.members):
            names[str(n)], member_shape = member.name, shape.members[member.name]
            scope[f"encode{n}"] = self._compile_inner(member.declared, member_shape)
            needs_no_call = _fast_path_test(member.declared, member_shape, f"p{n}")
            read = f"value[{member.name!r}]" if scope["cls"] is dict else f"value.{member.name}"
            if member.optional:
                read, needs_no_call = f"value.get({member.name!r})", f"{needs_no_call} or name not in value"
                finish.append(
                    f"if {member.name!r} not in value: del data[{member.name!r}], keys[{member.name!r}]"
                )
            lines += [f"name = {member.name!r}", f"p{n} = k{n} = {read}"]
            lines += [f"if not ({needs_no_call}): p{n}, k{n} = encode{n}(p{n}, depth)"]
        for name in class_type.adapter.default_none_fields if self._sparse else ():
            finish.append(
                f"if data[{name!r}] is None and {name!r} not in value.model_fields_set: del data[{name!r}]"
            )
        if self._sparse and class_type.adapter.other_default_fields:
            scope["defaulted"] = class_type.adapter.other_default_fields
            finish.append(
                "if unset := [it for it in defaulted if it not in value.model_fields_set]: "
                f"data[{UNSET_FIELDS!r}] = tuple(unset)"
            )
        if class_type.adapter.check_instance and not self._lenient:
            scope["check"] = class_type.adapter.check_instance
            finish.append("check(value)")
        source = _CLASS_TEMPLATE.format(
            members="\n".join(" " * 8 + line for line in lines),
            data=", ".join(f"{name!r}: p{n}" for n, name in names.items()),
            keys=", ".join(f"{name!r}: k{n}" for n, name in names.items()),
            finish="\n".join(" " * 4 + line for line in finish),
        )
        exec(compile(source, f"<encoder of {class_type.label}>", "exec"), scope)
        encode: Encode = scope["encode"]
        return encode

    def _class_check(self, class_type: ClassType) -> Callable[[Any], None]:
        """The check that is run on a value which is not of exactly the declared class."""
        cls = class_type.adapter.instance_class
        # pydantic makes a class of each `Box[int]`, and takes a bare `Box` for one.
        generic = getattr(cls, "__pydantic_generic_metadata__", {}).get("origin")

        def check_class(value: Any) -> None:
            if type(value) is generic or (self._allows_masked_json and value.__class__ is cls):
                return
            if not isinstance(value, cls):
                raise wrong_type(value, class_type.label)
            if cls is not dict and not self._lenient:
                raise InvalidValue(
                    f"is of type {type(value).__name__}, which would come back as its base "
                    f"{class_type.label}: declare a union of the classes"
                )

        return check_class


def _fast_path_test(declared: DeclaredType, shape: Shape, variable: str) -> str:
    """The source of a test that a variable is its own data and key, so its encoder need not be called."""
    tests = ["{0} is None"] * declared.nullable
    if not isinstance(shape, Either):
        tests += [_FAST_PATH_TESTS[option] for option in declared.options if option in _FAST_PATH_TESTS]
    return " or ".join(tests).format(variable) or "False"


def _passing_masked_json(encode: Encode) -> Encode:
    return lambda value, depth: (value, None) if issubclass(type(value), MaskedJson) else encode(value, depth)


def _union_encoder(declared: DeclaredType, encoders: Sequence[Encode]) -> Encode:
    by_class: dict[type, list[Encode]] = {}
    for option, encode in zip(declared.options, encoders, strict=True):
        for cls in option.classes:
            by_class.setdefault(cls, []).append(encode)

    def encode_union(value: Any, depth: int) -> tuple[Any, Any]:
        failures = []
        for encode in by_class.get(type(value), encoders):
            try:
                return encode(value, depth)
            except TooDeep:
                raise
            except InvalidValue as invalid:
                failures.append(invalid)
        raise failures[0] if type(value) in by_class else wrong_type(value, declared.label)

    return encode_union


def _sequence_encoder(collection: CollectionType, encode: Encode) -> Encode:
    classes = collection.classes

    def encode_sequence(value: Any, depth: int) -> tuple[Any, Any]:
        if type(value) not in classes:
            _check_collection(value, collection)
        if depth >= MAX_DEPTH:
            raise TooDeep
        items: list[Any] = []
        keys = []
        try:
            for element in value:
                data, key = encode(element, depth + 1)
                items.append(data)
                keys.append(key)
        except InvalidValue as invalid:
            raise invalid.prefixed(len(items)) from None
        return items, keys

    return encode_sequence


def _check_collection(value: Any, collection: CollectionType | TupleType) -> None:
    if not isinstance(value, collection.classes):
        raise wrong_type(value, collection.label)
    if getattr(value, "__dict__", None):
        raise InvalidValue(
            f"is of type {type(value).__name__}, which holds more than a {collection.label} can store"
        )


def _set_encoder(encode: Encode, element: DeclaredType) -> Encode:
    """Sort what an encoder gives for a set, whose own order differs between processes."""
    by_key = all(
        isinstance(option, ScalarType) and option.type not in (None, "time") for option in element.options
    )

    def encode_set(value: Any, depth: int) -> tuple[Any, Any]:
        pairs = list(zip(*encode(value, depth), strict=True))
        comparable = by_key and len({type(key) for _, key in pairs} - {str, int, float, Decimal}) == 0
        pairs.sort(key=itemgetter(1) if comparable else lambda pair: encode_json(pair[0]))
        return [data for data, _ in pairs], [key for _, key in pairs]

    return encode_set


def _tuple_encoder(encoders: Sequence[Encode]) -> Encode:
    def encode_tuple(value: Any, depth: int) -> tuple[Any, Any]:
        _check_collection(value, TupleType(()))
        if len(value) != len(encoders):
            raise InvalidValue(f"has {len(value)} elements, but is declared with {len(encoders)}")
        pairs: list[tuple[Any, Any]] = []
        try:
            for encode, element in zip(encoders, value, strict=True):
                pairs.append(encode(element, depth + 1))
        except InvalidValue as invalid:
            raise invalid.prefixed(len(pairs)) from None
        return [data for data, _ in pairs], [key for _, key in pairs]

    return encode_tuple


def _map_encoder(names: ScalarType, encode: Encode) -> Encode:
    def encode_map(value: Any, depth: int) -> tuple[Any, Any]:
        if type(value) is not dict and not isinstance(value, Mapping):
            raise wrong_type(value, "dict")
        if depth >= MAX_DEPTH:
            raise TooDeep
        items, keys = {}, {}
        for given, entry in value.items():
            try:
                name = str(names.encode(given, depth)[0])
            except InvalidValue as invalid:
                raise InvalidValue(f"has a key that {invalid.reason}") from None
            try:
                items[name], keys[name] = encode(entry, depth + 1)
            except InvalidValue as invalid:
                # A key is users' data too, so no error quotes it.
                raise invalid.prefixed("*") from None
        return items, keys

    return encode_map


def _lenient_encoder(encode: Encode) -> Encode:
    """Have an encoder keep a value that it refuses, with `_UNKEYED` as its key."""

    def encode_anyway(value: Any, depth: int) -> tuple[Any, Any]:
        try:
            try:
                return encode(value, depth)
            except TooDeep:
                raise
            except InvalidValue:
                return _best_effort_json(value, depth), _UNKEYED
        except TooDeep:
            # Going on beside it would unroll a cycle along every one of its branches.
            if depth > 1:
                raise
            return None, _UNKEYED

    return encode_anyway


def _best_effort_json(value: Any, depth: int) -> Any:
    """As much of a refused value as JSON can hold. An undeclared class may have secrets, and is left out."""
    if depth >= MAX_DEPTH:
        raise TooDeep
    if isinstance(value, Enum):
        return _best_effort_json(value.value, depth + 1)
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        return str(Decimal(value))
    if adapter_for(type(value)):
        return None
    if isinstance(value, Mapping):
        return {
            _key_text(_best_effort_json(k, depth + 1)): _best_effort_json(v, depth + 1)
            for k, v in value.items()
        }
    if isinstance(value, list | tuple | set | frozenset):
        elements = [_best_effort_json(each, depth + 1) for each in value]
        return elements if isinstance(value, Sequence) else sorted(elements, key=encode_json)
    try:
        return msgspec.Raw(encode_json(value))
    except (TypeError, ValueError):
        return None


def _key_text(key: Any) -> str:
    """A map's key, as `_best_effort_json` gave it, as text."""
    return bytes(key).decode().strip('"') if isinstance(key, msgspec.Raw) else str(key)


def count_unkeyed(keys: Any) -> int:
    """Give a null key to each value that a lenient encoder could not key, and return how many there were."""
    if not isinstance(keys, dict | list):
        return 0
    count = 0
    for place, key in keys.items() if isinstance(keys, dict) else enumerate(keys):
        if key is _UNKEYED:
            keys[place] = None
        count += 1 if key is _UNKEYED else count_unkeyed(key)
    return count
