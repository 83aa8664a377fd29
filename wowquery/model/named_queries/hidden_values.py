"""What a named query's handler gets in place of the sensitive values that it may not see.

The stars and `None` that a reader gets would pass for real values, and give wrong answers. A `HiddenValue`
can only be copied into a reply: any other use of it fails the query.
"""

import dis
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from types import CodeType
from typing import Any, ClassVar, NoReturn

from msgspec import Raw

from wowquery.model.codec.decoders import DecoderCompiler, DecodeSteps
from wowquery.model.markers import Sensitive
from wowquery.model.masking.masker import Masker
from wowquery.model.named_queries.guard import fail_handler
from wowquery.model.schema.class_adapters import ClassAdapter, FieldValues, adapter_for
from wowquery.model.schema.declared_types import (
    ClassType,
    CollectionType,
    DeclaredType,
    inner_types,
    walk_types,
)
from wowquery.model.schema.scalar_types import MaskedJson, encoding_reply
from wowquery.model.schema.shape_builder import option_shape
from wowquery.model.schema.shapes import Shape, child_shapes, reachable, walk

_NAME = re.compile(r"<hidden value of ([^>]+)>")
_NULL = Raw(b"null")
_SPECIAL_METHODS = """bool eq ne lt le gt ge hash len iter reversed contains getitem
    str repr format bytes fspath int float index round neg abs
    add radd sub rsub mul rmul truediv rtruediv floordiv rfloordiv mod rmod pow rpow
    and rand or ror xor rxor"""
"""The special methods by which Python uses a value."""


class HiddenValue(MaskedJson):
    """Stands for a sensitive value, and fails the handler that uses it in any way.

    Each field has a subclass, named after it so that Python's own type errors say which it was.
    """

    __slots__ = ()
    misuse_message: ClassVar[str]
    hides_none: ClassVar[bool]
    """Whether the real value may be `None`, or another that a handler might test for with `is`."""

    def __getattribute__(self, name: str) -> NoReturn:
        # Before 0.22, msgspec asks this of each value that it encodes.
        if name == "__dataclass_fields__":
            raise AttributeError(name)
        refuse_use(self)


def refuse_use(hidden: Any, *_: object) -> NoReturn:
    """Fail the handler for using a `HiddenValue`."""
    fail_handler(type(hidden).misuse_message)


for _name in _SPECIAL_METHODS.split():
    setattr(HiddenValue, f"__{_name}__", refuse_use)


@cache
def _hidden_value_class(path: str, confidential: bool = False, hides_none: bool = False) -> type[HiddenValue]:
    members = {
        "__slots__": (),
        "misuse_message": _misuse_message(path, confidential),
        "hides_none": hides_none,
    }
    return type(f"<hidden value of {path}>", (HiddenValue,), members)


def _hides_none(value: Any) -> bool:
    return issubclass(type(value), HiddenValue) and type(value).hides_none


def misuse_in(error: BaseException) -> str | None:
    """The message for an error that a built-in function or pydantic raised on a `HiddenValue`, or `None`."""
    with suppress(Exception):
        if found := _NAME.search(str(error)):
            return _misuse_message(found[1], confidential=False)
    return None


def _misuse_message(path: str, confidential: bool) -> str:
    if confidential:
        return f"used {path}, which is confidential: no handler sees it, even with revealed=True"
    return (
        f"used {path}, which is sensitive: register it with revealed=True, and mark with Sensitive "
        "whatever in its reply must not reach every caller"
    )


class HiddenValueDecoderCompiler(DecoderCompiler):
    """Compiles decoders that put a `HiddenValue` in the place of each masked value of a state."""

    _paths: dict[Shape, str] | None = None

    def compile(self, declared: DeclaredType, shape: Shape, above: Sensitive | None = None) -> DecodeSteps:
        masker = self._masker
        if self._paths is None:
            self._paths = {each: ".".join(path) for path, each in walk(shape, ("state",))}
        if masker is None or not (
            masker.sensitivity_of(shape) or self._is_hidden_whole(declared, shape, masker)
        ):
            return super().compile(declared, shape)
        confidential = all(it.sensitive.level == "confidential" for it in reachable(shape) if it.sensitive)
        cls = _hidden_value_class(self._paths[shape], confidential, masker.masks_as_none(shape))
        return DecodeSteps(Raw, lambda json: cls(bytes(json)) if cls.hides_none or json != _NULL else None)

    def _is_hidden_whole(self, declared: DeclaredType, shape: Shape, masker: Masker) -> bool:
        """Whether a collection must be one `HiddenValue`, rather than hold some.

        A set cannot hash them, and no collection can refuse to give one out for a test with `is None`.
        """
        is_set = any(
            isinstance(option, CollectionType) and set in option.classes for option in declared.options
        )
        return self._hides_anything(shape, None) and (
            is_set or any(map(masker.masks_as_none, _element_shapes(declared, shape)))
        )

    def _maker(self, adapter: ClassAdapter, masked: bool) -> Callable[[FieldValues], Any]:
        if not masked:
            return super()._maker(adapter, masked)

        def make(fields: FieldValues) -> Any:
            chosen = _guarded_adapter(adapter.cls) if any(map(_hides_none, fields.values())) else adapter
            instance = chosen.make(dict(fields))
            if adapter.post_init is not None:
                _run_post_init(instance, adapter.post_init)
                chosen.assign(instance, fields)
            return instance

        return make


def _element_shapes(declared: DeclaredType, shape: Shape) -> Iterator[Shape]:
    """The shapes that a type's collections hold directly. Named tuples and typed dicts count too."""
    for option in declared.options:
        own = option_shape(shape, option)
        if not isinstance(option, ClassType):
            yield from child_shapes(own) if inner_types(option) else ()
        elif issubclass(option.adapter.instance_class, dict | tuple):
            yield from (own.members[name] for name in option.stored_fields)


def _run_post_init(instance: Any, post_init: Callable[[Any], object]) -> None:
    """Run a class's `post_init`.

    If a hidden value stops it, the private attributes that it would have set must not read as defaults.
    """
    try:
        post_init(instance)
    except Exception:
        private = getattr(instance, "__pydantic_private__", None) or {}
        for name in private:
            private[name] = _hidden_value_class(f"{type(instance).__name__}.{name}")(b"null")


class _NoneCheckGuard:
    """A mixin that fails a handler which reads a field that is masked as `None`.

    A `HiddenValue` cannot notice `is None`, so the object that holds it has to refuse to give it out. That
    object reports its other base as its `__class__`.
    """

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        """Keep the application's class from being told of this subclass."""

    @classmethod
    def __pydantic_init_subclass__(cls) -> None:
        """Keep pydantic from telling it, too."""

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return type(self).__bases__[1]
        value = super().__getattribute__(name)
        if _hides_none(value) and not encoding_reply.get():
            refuse_use(value)
        return value

    def __eq__(self, other: object) -> NoReturn:
        fail_handler(_misuse_message(f"a field of {type(self).__name__}", confidential=False))


def is_misled_by_type(handler: Callable[..., Any], state: DeclaredType, shape: Shape, revealed: bool) -> bool:
    """Whether a handler calls `type`, and a union in the state has a class for which that would be wrong.

    For such a class, `type` gives the subclass that has `_NoneCheckGuard`.
    """
    if not _calls_type(getattr(inspect.unwrap(handler), "__code__", None)):
        return False
    masker = Masker(revealed)
    guarded = {path[-1] for path, it in walk(shape) if path and masker.masks_as_none(it)}
    unions = ([it for it in each.options if isinstance(it, ClassType)] for each in walk_types(state))
    return any(
        guarded & option.stored_fields.keys() for union in unions if len(union) > 1 for option in union
    )


@cache
def _calls_type(code: object) -> bool:
    return isinstance(code, CodeType) and (
        any(it.opname == "LOAD_GLOBAL" and it.argval == "type" for it in dis.get_instructions(code))
        or any(_calls_type(it) for it in code.co_consts if isinstance(it, CodeType))
    )


@cache
def _guarded_adapter(cls: type) -> ClassAdapter:
    """The adapter of a subclass of `cls` that has `_NoneCheckGuard` mixed in."""
    adapter = adapter_for(type(cls)(cls.__name__, (_NoneCheckGuard, cls), {"__module__": cls.__module__}))
    assert adapter is not None
    return adapter
