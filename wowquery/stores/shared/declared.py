"""Where in a record's keys a declared index points."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from wowquery.ir.conditions import Entry, Field
from wowquery.model.shapes import Either, ListOf, MapOf, Object, Scalar, Shape
from wowquery.stores.shared.documents import Steps


def resolve_index(shape: Shape, path: str) -> tuple[Steps, Steps, Field | None]:
    """A path's steps up to its first list, its steps without lists, and its field if it is one scalar."""
    segments = path.split(".")
    steps: Steps = ()
    root: Steps | None = None
    while True:
        match shape:
            case Either(options):
                name = _option(options, segments)
                steps, shape = (*steps, name), options[name]
            case ListOf(element) if segments and segments[0].isdecimal():
                steps, shape = (*steps, int(segments.pop(0))), element
            case ListOf(element):
                root, shape = root or steps, element
            case Object(members) if segments:
                steps, shape = (*steps, segments[0]), members[segments.pop(0)]
            case MapOf(value) if segments:
                steps, shape = (*steps, Entry(segments.pop(0))), value
            case _:
                field = Field(steps, shape.type) if isinstance(shape, Scalar) and root is None else None
                named = takewhile(lambda step: not isinstance(step, int), root or steps)
                return tuple(named), without_positions(steps), field


def without_positions(steps: Steps) -> Steps:
    return tuple(step for step in steps if not isinstance(step, int))


def _option(options: Mapping[str, Shape], segments: Sequence[str]) -> str:
    """The first option of a union that the rest of a path can lead through."""

    def leads(option: Shape) -> bool:
        if isinstance(option, Object):
            return bool(segments) and segments[0] in option.members
        return isinstance(option, ListOf | MapOf) if segments else isinstance(option, Scalar)

    return next((name for name, option in options.items() if leads(option)), next(iter(options)))
