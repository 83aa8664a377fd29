"""The `Sensitive` marks on a workflow's attributes, whose types need not be ones that can be stored."""

from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from wowquery.errors import ModelError
from wowquery.model.markers import Sensitive, strictest
from wowquery.model.schema.type_hints import annotations_of, resolved


def attribute_marks(cls: type) -> dict[str, Sensitive]:
    """Each attribute's strictest."""
    found: dict[str, Sensitive] = {}
    for base in cls.__mro__:
        for name, annotation in annotations_of(base).items():
            # What only a type checker imports cannot be looked up.
            with suppress(ModelError):
                if mark := strictest(found.get(name), *_marks(resolved(base.__name__, base, annotation))):
                    found[name] = mark
    return found


def _marks(annotation: object) -> Iterator[Sensitive]:
    if isinstance(annotation, Sensitive):
        yield annotation
    for part in get_args(annotation):
        yield from _marks(part)
