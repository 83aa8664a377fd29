"""Looks inside arbitrary objects for `code_digest`, without running any of the application's code.

`isinstance`, `getattr` and `==` may run such code, so these functions go through types and dictionaries.
"""

import dataclasses
import gc
import re
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, timedelta
from decimal import Context, Decimal
from dis import opmap
from functools import cached_property, partial, partialmethod
from itertools import chain
from string import Template
from struct import Struct
from types import (
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    UnionType,
)
from typing import Annotated, Any, NamedTuple, TypeAlias, Union, get_args, get_origin

import msgspec

from wowquery.model.markers import Marker

Parts: TypeAlias = list[Any]
Namespace: TypeAlias = Mapping[str, Any]


def word_set(text: str) -> frozenset[str]:
    """The words of a text, as a set."""
    return frozenset(text.split())


MISSING: Any = object()
SCALARS = frozenset(map(id, (type(None), bool, float, complex, str, bytes, Decimal, date, timedelta, range)))
SEQUENCES = (list, tuple, deque)
LOCATION_NAMES = word_set("__doc__ __file__ __module__ __name__ __package__ __qualname__ __spec__")
"""Attributes that say where or how something is written, and not what it does."""
BOOKKEEPING = LOCATION_NAMES | word_set(
    "__annotate__ __annotate_func__ __annotations__ __dict__ __signature__ __weakref__ _abc_impl"
)
_FIELD_OPTIONS = (
    *("name", "default", "default_factory", "init", "kw_only", "compare", "eq_key", "order_key", "alias"),
    *("converter", "validator", "on_setattr"),
)
_PYDANTIC_OPTIONS = ("default", "default_factory", "validation_alias")
_STRUCT_OPTIONS = ("eq", "order", "frozen", "tag", "tag_field", "array_like", "omit_defaults")


class Unordered(NamedTuple):
    """Items whose order must not count in a digest, such as those of a set."""

    items: Parts


def scalar_text(value: Any) -> str:
    """The text that stands for a scalar in a digest, or `""` for any other value."""
    if type(value) is int:
        return hex(value)
    return repr(value) if id(type(value)) in SCALARS else ""


def has_type(value: object, kinds: type | tuple[type, ...]) -> bool:
    """Like `isinstance`, but it does not ask the value for its `__class__`."""
    return issubclass(type(value), kinds)


mro_of, class_vars, qualified_name = (
    vars(type)[name].__get__ for name in ("__mro__", "__dict__", "__qualname__")
)


def module_name(cls: type) -> str:
    """The name of the module that defines a class."""
    with suppress(AttributeError):
        if type(name := vars(type)["__module__"].__get__(cls)) is str:
            return name
    return "builtins"


def lookup(cls: type, name: str) -> Any:
    """A member of a class or its bases, as it was defined, or `MISSING`."""
    for base in mro_of(cls):
        if name in (members := class_vars(base)):
            return members[name]
    return MISSING


def vars_of(value: object) -> dict[str, Any]:
    """An object's own `__dict__`, or an empty dict if it has none."""
    for base in mro_of(type(value)):
        descriptor = class_vars(base).get("__dict__")
        if has_type(descriptor, (MemberDescriptorType, type(vars(type)["__dict__"]))):
            found = descriptor.__get__(value)
            return found if has_type(found, dict) else {}
    return {}


def sorted_items(namespace: Namespace) -> tuple[tuple[str, Any], ...]:
    """The entries of a namespace whose names are text, by name."""
    return tuple((name, namespace[name]) for name in sorted(key for key in namespace if type(key) is str))


def is_special(name: str) -> bool:
    """Whether a name starts and ends with an underscore, as `__init__` and an enum's `_value_` do."""
    return name.startswith("_") and name.endswith("_") and len(name) > 2


def is_dispatcher(value: Any) -> bool:
    """Whether a value is a function that `functools.singledispatch` made."""
    return type(value) is FunctionType and value.__code__.co_qualname == "singledispatch.<locals>.wrapper"


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The variables that a function closes over, by name, but for those that have no value yet."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def closure_constants(wrapper: FunctionType) -> Parts:
    """The constants that a library's function was made with, unless it keeps counters beside them."""
    if opmap["STORE_DEREF"] in wrapper.__code__.co_code[::2]:
        return []
    return [each for each in closure_of(wrapper).values() if scalar_text(each) or has_type(each, type)]


def attributes_of(value: Any) -> dict[str, Any]:
    """An instance's attributes and slots, without those that are filled on first use."""
    kind = type(value)
    found = {
        name: each
        for name, each in vars_of(value).items()
        if name not in BOOKKEEPING and not has_type(lookup(kind, name), cached_property)
    }
    for base in mro_of(kind):
        members = class_vars(base)
        fields = [each.name for each in members.get("__attrs_attrs__", ())]
        for name in fields or members:
            if type(members.get(name)) is MemberDescriptorType and name not in BOOKKEEPING:
                with suppress(AttributeError):
                    found[name] = members[name].__get__(value)
    return found


def contents_of(value: Any) -> Parts:
    """The items of a built-in container, or of an instance of a subclass."""
    if has_type(value, dict):
        items = (OrderedDict if has_type(value, OrderedDict) else dict).items(value)
        factory = (
            [vars(defaultdict)["default_factory"].__get__(value)] if has_type(value, defaultdict) else []
        )
        return [] if value is sys.modules else [*factory, *chain.from_iterable(items)]
    base: Any
    for base in (*SEQUENCES, set, frozenset):
        if has_type(value, base):
            found = list(base.__iter__(value))
            return found if base in SEQUENCES else [Unordered(found)]
    return []


def settings_of(value: Any) -> Parts:
    """What decides the behaviour of the standard objects that cannot be compared or reduced."""
    for kind, names in _DEFINING_ATTRIBUTES:
        if has_type(value, kind):
            return [getattr(value, name) for name in names]
    if type(value) is MappingProxyType or has_type(
        value, (type({}.keys()), type({}.values()), type({}.items()))
    ):
        return gc.get_referents(value)
    if type(value) is Context:
        traps = sorted(signal.__name__ for signal, on in value.traps.items() if on)
        return [value.prec, value.rounding, value.Emin, value.Emax, value.clamp, traps]
    return []


_DEFINING_ATTRIBUTES: list[tuple[Any, tuple[str, ...]]] = [
    ((partial, partialmethod), ("func", "args", "keywords")),
    ((staticmethod, classmethod), ("__func__",)),
    (property, ("fget", "fset", "fdel")),
    (re.Pattern, ("pattern", "flags")),
    (Template, ("template",)),
    (Struct, ("format",)),
    (UnionType, ("__args__",)),
]


def keyed_contents(value: Any) -> list[tuple[Any, Any]]:
    """All that a container, a function or an instance holds, each with its key or name, or with `None`."""
    if has_type(value, dict):
        return list(dict.items(value))
    if has_type(value, SEQUENCES):
        return [(None, each) for each in contents_of(value)]
    if type(value) is FunctionType:
        return [*sorted_items(vars(value)), *closure_of(value).items(), (None, value.__defaults__)]
    return [*sorted_items(attributes_of(value)), *((None, each) for each in settings_of(value))]


def fields_of(cls: Any) -> Parts:
    """A class's fields in their order, with the defaults, options and validators that its library keeps."""
    members = class_vars(cls)
    parts = [members.get(name) for name in ("__match_args__", "_fields", "_field_defaults", "_member_map_")]
    if "__dataclass_params__" in members:
        parts.append(repr(members["__dataclass_params__"]))
    declared = members.get("__dataclass_fields__", {}).values()
    declared = [each for each in declared if each._field_type.name != "_FIELD_CLASSVAR"]
    for field in (*declared, *members.get("__attrs_attrs__", ())):
        parts += [getattr(field, name, None) for name in _FIELD_OPTIONS]
    if has_type(cls, type(msgspec.Struct)):
        parts += [cls.__struct_fields__, cls.__struct_encode_fields__]
        parts += [getattr(cls.__struct_config__, name) for name in _STRUCT_OPTIONS]
        for default in cls.__struct_defaults__:
            parts += ["factory", default.factory] if qualified_name(type(default)) == "Factory" else [default]
    if decorators := members.get("__pydantic_decorators__"):
        if not members.get("__pydantic_complete__") and hasattr(cls, "model_rebuild"):
            # Its first use would resolve its annotations, and so change the digest.
            cls.model_rebuild(raise_errors=False, _parent_namespace_depth=0)
        for name, field in (members.get("__pydantic_fields__") or members.get("model_fields", {})).items():
            parts += [name, *(getattr(field, option) for option in _PYDANTIC_OPTIONS)]
            parts += [
                each for held in (field.annotation, *field.metadata) for each in _annotation_parts(held)
            ]
        for group in dataclasses.fields(decorators):
            parts += [(each.func, each.info) for each in getattr(decorators, group.name).values()]
        parts.append(members.get("__private_attributes__"))
    return parts


def _annotation_parts(annotation: Any) -> Parts:
    """What an annotation holds, such as validators. wowquery's markers decide no value, and are left out."""
    if (origin := get_origin(annotation)) is None:
        return [] if has_type(annotation, get_args(Marker)) else [annotation]
    held = [part for each in get_args(annotation) for part in _annotation_parts(each)]
    return held if origin in (Annotated, Union, UnionType) else [origin, *held]
