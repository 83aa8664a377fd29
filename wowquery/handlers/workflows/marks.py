"""The `Sensitive` marks on a workflow's attributes, whose types need not be ones that can be stored."""

from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from wowquery.errors import ModelError
from wowquery.model.markers import Sensitive
from wowquery.model.parameters import resolved
from wowquery.model.written import annotations_of


def attribute_marks(cls: type) -> Iterator[Sensitive]:
    for base in cls.__mro__:
        for annotation in annotations_of(base).values():
            # What only a type checker imports cannot be looked up.
            with suppress(ModelError):
                yield from _marks(resolved(base.__name__, base, annotation))


def _marks(annotation: object) -> Iterator[Sensitive]:
    if isinstance(annotation, Sensitive):
        yield annotation
    for part in get_args(annotation):
        yield from _marks(part)
