"""Reads the annotations of an application's classes, which were not written for wowquery."""

import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import InitVar, field, make_dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Optional, get_origin

from wowquery import ModelError
from wowquery.model.codec import foreign_objects
from wowquery.model.schema.type_hints import annotations_of, enclosing_local_types, evaluate_annotation
from wowquery.model.value_errors import InvalidValue

_LIBRARIES = ("builtins.", "typing.", "abc.", "eventsourcing.", "pydantic.", "msgspec.")
_NO_ATTRIBUTE = re.compile(r"(\w+\.)?(ClassVar|InitVar)\b")


class Unresolved(NamedTuple):
    """Stands for an annotation that names what cannot be found. It is an error only if it is needed."""

    reason: str


def application_classes(cls: type) -> list[type]:
    """A class and its bases, the most basic first, without those of libraries."""
    return [base for base in reversed(cls.__mro__) if not f"{base.__module__}.".startswith(_LIBRARIES)]


def is_public(name: str) -> bool:
    """Whether an attribute's name is neither private nor a constant's."""
    return not name.startswith("_") and not name.isupper()


def annotated_attributes(owner: type) -> Iterator[tuple[str, Any]]:
    """The public instance attributes that a class itself annotates, each with its type."""
    # Before pydantic 2.10, only its dataclasses have `__pydantic_fields__`.
    declared = getattr(owner, "model_fields", None) or getattr(owner, "__pydantic_fields__", {})
    for name, written in annotations_of(owner).items():
        if is_public(name) and not (isinstance(written, str) and _NO_ATTRIBUTE.match(written)):
            annotation = resolve(written, owner)
            if ClassVar not in (annotation, get_origin(annotation)) and not isinstance(annotation, InitVar):
                yield name, _with_exclusion(annotation, declared.get(name))


def resolve(written: Any, owner: type, module: dict[str, Any] | None = None) -> Any:
    """Evaluate an annotation that was written in a class, or in another `module`, or return `Unresolved`."""
    if written is inspect.Parameter.empty:
        return Any
    module = module or getattr(sys.modules.get(owner.__module__), "__dict__", {})
    outer = module.get(owner.__qualname__.partition(".")[0], owner)
    nested = {name: it for cls in (outer, owner) for name, it in vars(cls).items() if isinstance(it, type)}
    try:
        return evaluate_annotation(written, enclosing_local_types(owner) | nested | module, {})
    except InvalidValue as invalid:
        return Unresolved(invalid.reason)


def is_storable(annotation: Any, path: str) -> bool:
    """Whether values of a type can be stored. Raises `ModelError`, naming `path`, if it is not resolved."""
    if isinstance(annotation, Unresolved):
        raise ModelError.at(path, "invalid-type", annotation.reason)
    return foreign_objects.is_storable(annotation, path)


def optional_dataclass(name: str, annotations: Mapping[str, Any]) -> type:
    """Make a dataclass whose fields are all optional, since one may be set only by a later event."""
    fields = [(each, Optional[it], field(default=None)) for each, it in annotations.items()]  # noqa: UP045
    return make_dataclass(name, fields, frozen=True)


def _with_exclusion(annotation: Any, field_info: Any) -> Any:
    """Move pydantic's `Field(exclude=True)` into the type, as the class that is made is not pydantic's."""
    excluded = getattr(field_info, "exclude", None) is True and not isinstance(annotation, Unresolved)
    return Annotated[annotation, field_info] if excluded else annotation
