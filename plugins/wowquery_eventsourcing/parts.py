"""What `follow` makes an aggregate type from, whichever kind of application it is given."""

from collections.abc import Sequence
from typing import NamedTuple

from wowquery_eventsourcing.introspection import EventBodies, with_subclasses
from wowquery_eventsourcing.source import ApplicationSource


class ModelParts(NamedTuple):
    """A followed model's source, the bodies of its events, and the roots of the code that decodes those."""

    source: ApplicationSource
    bodies: EventBodies
    decoding_code: Sequence[object]


def followed_classes(aggregate_class: type) -> list[type]:
    """The class that is followed, then its subclasses."""
    return [aggregate_class, *in_order(list(with_subclasses(aggregate_class))[1:])]


def in_order(classes: Sequence[type]) -> list[type]:
    """Sort classes, so that the digest of their code does not depend on the order of imports."""
    return sorted(set(classes), key=lambda cls: (cls.__qualname__, cls.__module__))
