"""What a named query's handler gets in place of the sensitive values that it may not see.

A reader's stars and `None` would pass for real values and give wrong answers. A stand-in can only be copied
into a reply: any other use of it fails the query.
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

_NAME = re.compile(r"<stand-in for ([^>]+)>")
_NULL = Raw(b"null")
_USES = """bool eq ne lt le gt ge hash len iter reversed contains getitem
    str repr format bytes fspath int float index round neg abs
    add radd sub rsub mul rmul truediv rtruediv floordiv rfloordiv mod rmod pow rpow
    and rand or ror xor rxor"""
"""The special methods by which Python uses a value."""


class HiddenValue(MaskedJson):
    """Each field has a subclass, named after it so that Python's own type errors say which it was."""

    __slots__ = ()
    refusal: ClassVar[str]
    hides_none: ClassVar[bool]
    """Whether the real value may be `None`, or another one that `is` would tell."""

    def __getattribute__(self, name: str) -> NoReturn:
        # Before 0.22, msgspec asks this of each value that it encodes.
        if name == "__dataclass_fields__":
            raise AttributeError(name)
        refuse_use(self)


def refuse_use(stand_in: Any, *_: object) -> NoReturn:
    fail_handler(type(stand_in).refusal)


for _name in _USES.split():
    setattr(HiddenValue, f"__{_name}__", refuse_use)


@cache
def _stand_in_type(path: str, confidential: bool = False, hides_none: bool = False) -> type[HiddenValue]:
    members = {"__slots__": (), "refusal": _refusal(path, confidential), "hides_none": hides_none}
    return type(f"<stand-in for {path}>", (HiddenValue,), members)


def _hides_none(value: Any) -> bool:
    return issubclass(type(value), HiddenValue) and type(value).hides_none


def misuse_in(error: BaseException) -> str | None:
    """The refusal, if this is the error of a built-in function or of pydantic that was given a stand-in."""
    with suppress(Exception):
        if found := _NAME.search(str(error)):
            return _refusal(found[1], confidential=False)
    return None


def _refusal(path: str, confidential: bool) -> str:
    if confidential:
        return f"used {path}, which is confidential: no handler sees it, even with revealed=True"
    return (
        f"used {path}, which is sensitive: register it with revealed=True, and mark with Sensitive "
        "whatever in its reply must not reach every caller"
    )


class HiddenValueDecoderCompiler(DecoderCompiler):
    """Reads a masked state with a stand-in for each masked value."""

    _paths: dict[Shape, str] | None = None

    def reader(self, declared: DeclaredType, shape: Shape, above: Sensitive | None = None) -> DecodeSteps:
        masking = self._masking
        if self._paths is None:
            self._paths = {each: ".".join(path) for path, each in walk(shape, ("state",))}
        if masking is None or not (
            masking.sensitivity_of(shape) or self._is_withheld_whole(declared, shape, masking)
        ):
            return super().reader(declared, shape)
        confidential = all(it.sensitive.level == "confidential" for it in reachable(shape) if it.sensitive)
        cls = _stand_in_type(self._paths[shape], confidential, masking.masks_as_none(shape))
        return DecodeSteps(Raw, lambda json: cls(bytes(json)) if cls.hides_none or json != _NULL else None)

    def _is_withheld_whole(self, declared: DeclaredType, shape: Shape, masking: Masker) -> bool:
        """A set cannot hash stand-ins, and no collection can refuse to give one out for `is None`."""
        is_set = any(isinstance(form, CollectionType) and set in form.classes for form in declared.options)
        return self._touches(shape, None) and (
            is_set or any(map(masking.masks_as_none, _items(declared, shape)))
        )

    def _maker(self, adapter: ClassAdapter, masked: bool) -> Callable[[FieldValues], Any]:
        if not masked:
            return super()._maker(adapter, masked)

        def make(fields: FieldValues) -> Any:
            chosen = _guarded(adapter.cls) if any(map(_hides_none, fields.values())) else adapter
            instance = chosen.make(dict(fields))
            if adapter.hook is not None:
                _complete(instance, adapter.hook)
                chosen.assign(instance, fields)
            return instance

        return make


def _items(declared: DeclaredType, shape: Shape) -> Iterator[Shape]:
    """The shapes of what its collections hold directly."""
    for form in declared.options:
        own = option_shape(shape, form)
        if not isinstance(form, ClassType):
            yield from child_shapes(own) if inner_types(form) else ()
        elif issubclass(form.adapter.instances, dict | tuple):
            yield from (own.members[name] for name in form.stored_fields)


def _complete(instance: Any, hook: Callable[[Any], object]) -> None:
    """Run the class's hook. If a stand-in stops it, what it would have set must not read as a default."""
    try:
        hook(instance)
    except Exception:
        private = getattr(instance, "__pydantic_private__", None) or {}
        for name in private:
            private[name] = _stand_in_type(f"{type(instance).__name__}.{name}")(b"null")


class _Guard:
    """Refuses to give out a stand-in for which `is None` would be wrong. It passes for its other base."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        """The guarded class is not told of this subclass."""

    @classmethod
    def __pydantic_init_subclass__(cls) -> None:
        """Nor is it told by pydantic."""

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return type(self).__bases__[1]
        value = super().__getattribute__(name)
        if _hides_none(value) and not encoding_reply.get():
            refuse_use(value)
        return value

    def __eq__(self, other: object) -> NoReturn:
        fail_handler(_refusal(f"a field of {type(self).__name__}", confidential=False))


def is_misled_by_type(handler: Callable[..., Any], state: DeclaredType, shape: Shape, revealed: bool) -> bool:
    """Whether it calls `type`, which would give a `_Guard`'s subclass for a class in one of the unions."""
    if not _calls_type(getattr(inspect.unwrap(handler), "__code__", None)):
        return False
    masking = Masker(revealed)
    guarded = {path[-1] for path, it in walk(shape) if path and masking.masks_as_none(it)}
    unions = ([it for it in each.options if isinstance(it, ClassType)] for each in walk_types(state))
    return any(guarded & form.stored_fields.keys() for union in unions if len(union) > 1 for form in union)


@cache
def _calls_type(code: object) -> bool:
    return isinstance(code, CodeType) and (
        any(it.opname == "LOAD_GLOBAL" and it.argval == "type" for it in dis.get_instructions(code))
        or any(_calls_type(it) for it in code.co_consts if isinstance(it, CodeType))
    )


@cache
def _guarded(cls: type) -> ClassAdapter:
    adapter = adapter_for(type(cls)(cls.__name__, (_Guard, cls), {"__module__": cls.__module__}))
    assert adapter is not None
    return adapter
