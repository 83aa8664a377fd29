"""Reads the annotations of an application's classes, which were not written for a model."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from dataclasses import InitVar, field, make_dataclass
from typing import Annotated, Any, ClassVar, Final, Optional, get_origin, get_type_hints

UNRESOLVED: Final = object()


def family(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = cls.__subclasses__()
    for subclass in subclasses:
        yield from family(subclass)


def own_classes(cls: type) -> list[type]:
    """The class and its bases, the most basic first, but for those of the libraries."""
    libraries = ("builtins.", "typing.", "abc.", "eventsourcing.", "pydantic.", "msgspec.")
    return [base for base in reversed(cls.__mro__) if not f"{base.__module__}.".startswith(libraries)]


def annotated_attributes(owner: type) -> Iterator[tuple[str, Any]]:
    """Those of its instances that the class itself declares."""
    # Before pydantic 2.10, only its dataclasses have the second.
    declared = getattr(owner, "model_fields", None) or getattr(owner, "__pydantic_fields__", {})
    for name, written in inspect.get_annotations(owner).items():
        annotation = resolved(written, owner)
        is_attribute = ClassVar not in (annotation, get_origin(annotation)) and not isinstance(
            annotation, InitVar
        )
        if is_attribute and not name.startswith("_") and not name.isupper():
            yield name, _with_exclusion(annotation, declared.get(name))


def _with_exclusion(annotation: Any, field_info: Any) -> Any:
    """The class that is made from it is not pydantic's, so `Field(exclude=True)` moves into the type."""
    excluded = getattr(field_info, "exclude", None) is True and annotation is not UNRESOLVED
    return Annotated[annotation, field_info] if excluded else annotation


def resolved(written: Any, owner: type) -> Any:
    if written is inspect.Parameter.empty:
        return Any
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    outer = module.get(owner.__qualname__.partition(".")[0], owner)
    nested = {name: it for cls in (outer, owner) for name, it in vars(cls).items() if isinstance(it, type)}
    holder = type("Holder", (), {"__annotations__": {"it": written}})
    try:
        return get_type_hints(holder, nested, module, include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return UNRESOLVED


def class_of(name: str, annotations: Mapping[str, Any]) -> type:
    """Every field is optional, since an attribute may be set only by a later event, or a later release."""
    fields = [(each, Optional[it], field(default=None)) for each, it in annotations.items()]  # noqa: UP045
    return make_dataclass(name, fields, frozen=True)
