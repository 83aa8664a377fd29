"""A query's operators and declared fields, with `?` for all that its caller chose freely."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Literal, get_args, get_origin

from msgspec import structs

from wowquery.language.aggregation import Elements
from wowquery.language.filters import ElementMatch
from wowquery.language.nodes import QueryNode
from wowquery.language.parsing.forms import TAGS
from wowquery.language.queries import AggregateQuery
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField, resolve

_MOST_PIECES = 300
"""It bounds the depth too: a query that was refused for its size has a shape all the same."""
_PATHS = {"field", "fields", "path", "start", "end", "order_by", "include", "exclude"}
_UNNAMED = {"field", "path", "operands", "predicate"}


def shape_of(query: QueryNode, root: ResolvedField) -> str:
    pieces = _Shaper(root).node(query, root)
    return "".join(islice(pieces, _MOST_PIECES)) + ("..." if any(pieces) else "")


class _Shaper:
    def __init__(self, root: ResolvedField) -> None:
        self._root = root

    def node(self, node: QueryNode, level: ResolvedField | None) -> Iterator[str]:
        fields, separator = _fields(type(node)), ""
        if getattr(node, "scope", None) == "root":
            level = self._root
        yield "".join(_word(each, getattr(node, each.name)) for each in fields if each.name in TAGS) + "("
        for field in fields:
            value = getattr(node, field.name)
            if field.name not in TAGS and not (type(value) is type(field.default) and value == field.default):
                yield separator + ("" if field.name in _UNNAMED else f"{field.encode_name}=")
                yield from self._value(field, value, _level_of(node, field.name, level))
                separator = ", "
        yield ")"

    def _value(self, field: structs.FieldInfo, value: object, level: ResolvedField | None) -> Iterator[str]:
        if isinstance(value, QueryNode):
            yield from self.node(value, level)
        elif isinstance(value, str):
            yield _path(_place(level, value)) if field.name in _PATHS else _word(field, value)
        elif (
            isinstance(value, Sequence)
            and value
            and (field.name in _PATHS or isinstance(value[0], QueryNode))
        ):
            for index, each in enumerate(value):
                yield ", " if index else "["
                yield from self._value(field, each, level)
                level = _inside(level, each.path) if isinstance(each, Elements) else level
            yield "]"
        else:
            yield "?"


@cache
def _fields(cls: type[QueryNode]) -> Sequence[structs.FieldInfo]:
    return structs.fields(cls)


def _word(field: structs.FieldInfo, value: object) -> str:
    return str(value) if get_origin(field.type) is Literal and value in get_args(field.type) else "?"


def _level_of(node: QueryNode, member: str, level: ResolvedField | None) -> ResolvedField | None:
    """Where the paths in one member of a node start. `None` if that is not known."""
    match node, member:
        case (ElementMatch(field=path), "predicate") | (Elements(path=path), "filter"):
            return _inside(level, path)
        case AggregateQuery(elements=lists), "group_by" | "metrics":
            for each in lists:
                level = _inside(level, each.path)
            return level
        case AggregateQuery(), "sort":
            return None
    return level


def _inside(level: ResolvedField | None, path: str) -> ResolvedField | None:
    place = _place(level, path)
    return place.list.element if place and place.list else None


def _place(level: ResolvedField | None, path: str) -> ResolvedField | None:
    try:
        return resolve(level, path, True) if level and isinstance(path, str) else None
    except PlanFault:
        return None


def _path(place: ResolvedField | None) -> str:
    """`*` stands for a map's key or a position."""
    names = []
    while place and place.parent:
        if place.segments != place.parent.segments:
            names.append(step if isinstance(step := place.steps[-1], str) else "*")
        place = place.parent
    return ".".join(reversed(names)) or "?"
