"""Writes a query's *shape* for spans and the slow-query log: its operators and declared fields.

All that its caller chose freely, such as operands and aliases, is written as `?`, since it may be sensitive.
"""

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

_MAX_PIECES = 300
"""Where a shape is cut off. This bounds the depth too: a query that was refused for its size still has
one."""
_PATH_MEMBERS = {"field", "fields", "path", "start", "end", "order_by", "include", "exclude"}
_UNLABELLED_MEMBERS = {"field", "path", "operands", "predicate"}


def shape_of(query: QueryNode, root: ResolvedField) -> str:
    """Write a query as text without its values. `root` is the record in which its paths start."""
    pieces = _ShapeWriter(root).node(query, root)
    return "".join(islice(pieces, _MAX_PIECES)) + ("..." if any(pieces) else "")


class _ShapeWriter:
    """Yields a shape piece by piece. `base` is the field in which paths start, if that is known."""

    def __init__(self, root: ResolvedField) -> None:
        self._root = root

    def node(self, node: QueryNode, base: ResolvedField | None) -> Iterator[str]:
        fields, separator = _fields(type(node)), ""
        if getattr(node, "scope", None) == "root":
            base = self._root
        yield "".join(_keyword(each, getattr(node, each.name)) for each in fields if each.name in TAGS) + "("
        for field in fields:
            value = getattr(node, field.name)
            if field.name not in TAGS and not (type(value) is type(field.default) and value == field.default):
                yield separator + ("" if field.name in _UNLABELLED_MEMBERS else f"{field.encode_name}=")
                yield from self._value(field, value, _base_for(node, field.name, base))
                separator = ", "
        yield ")"

    def _value(self, field: structs.FieldInfo, value: object, base: ResolvedField | None) -> Iterator[str]:
        if isinstance(value, QueryNode):
            yield from self.node(value, base)
        elif isinstance(value, str):
            yield _path_text(_resolve(base, value)) if field.name in _PATH_MEMBERS else _keyword(field, value)
        elif (
            isinstance(value, Sequence)
            and value
            and (field.name in _PATH_MEMBERS or isinstance(value[0], QueryNode))
        ):
            for index, each in enumerate(value):
                yield ", " if index else "["
                yield from self._value(field, each, base)
                base = _element_of(base, each.path) if isinstance(each, Elements) else base
            yield "]"
        else:
            yield "?"


@cache
def _fields(cls: type[QueryNode]) -> Sequence[structs.FieldInfo]:
    return structs.fields(cls)


def _keyword(field: structs.FieldInfo, value: object) -> str:
    """Return a value as it is if it is one of its member's fixed choices, and else `?`."""
    return str(value) if get_origin(field.type) is Literal and value in get_args(field.type) else "?"


def _base_for(node: QueryNode, member: str, base: ResolvedField | None) -> ResolvedField | None:
    """Return the field in which the paths in one member of a node start. `None` if that is not known."""
    match node, member:
        case (ElementMatch(field=path), "predicate") | (Elements(path=path), "filter"):
            return _element_of(base, path)
        case AggregateQuery(elements=lists), "group_by" | "metrics":
            for each in lists:
                base = _element_of(base, each.path)
            return base
        case AggregateQuery(), "sort":
            return None
    return base


def _element_of(base: ResolvedField | None, path: str) -> ResolvedField | None:
    """Resolve the path of a list, and return its element."""
    resolved = _resolve(base, path)
    return resolved.list.element if resolved and resolved.list else None


def _resolve(base: ResolvedField | None, path: str) -> ResolvedField | None:
    try:
        return resolve(base, path, True) if base and isinstance(path, str) else None
    except PlanFault:
        return None


def _path_text(resolved: ResolvedField | None) -> str:
    """Write a field's path, with `*` for a map's key or a position in a list."""
    names = []
    while resolved and resolved.parent:
        if resolved.segments != resolved.parent.segments:
            names.append(step if isinstance(step := resolved.steps[-1], str) else "*")
        resolved = resolved.parent
    return ".".join(reversed(names)) or "?"
