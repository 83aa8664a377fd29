"""Finds the references that fields follow, for a store that has to join their targets."""

from collections.abc import Iterator

from msgspec.structs import astuple, replace

from wowquery.ir.conditions import AnyReferrer, AnyTarget, Field, Link, Node


def is_joined(field: Field) -> bool:
    """Whether a field is in the target of a reference."""
    return bool(field.steps) and type(field.steps[0]) is Link


def split_links(field: Field) -> tuple[tuple[Link, ...], Field]:
    """The links that a field follows, and the field within the last one's target."""
    links = tuple(step for step in field.steps if type(step) is Link)
    return links, replace(field, steps=field.steps[len(links) :]) if links else field


def joins_of(*nodes: Node) -> list[tuple[Link, ...]]:
    """The chains of links that the fields in these nodes follow, each once and after all its beginnings.

    Those within an `AnyTarget` or an `AnyReferrer` are left out, since they start at another record.
    """
    return list(dict.fromkeys(_chains(nodes)))


def _chains(part: object) -> Iterator[tuple[Link, ...]]:
    if isinstance(part, Field):
        links, _ = split_links(part)
        yield from (links[: index + 1] for index in range(len(links)))
    elif isinstance(part, tuple | Node) and not isinstance(part, AnyTarget | AnyReferrer):
        for inner in part if isinstance(part, tuple) else astuple(part):
            yield from _chains(inner)
