"""Writes a query's *shape* for spans and the slow-query log: its operators and declared fields.

All that its caller chose freely, such as operands and aliases, is written as `?`, since it may be sensitive.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import Literal, get_args, get_origin

from msgspec import structs

from wowquery.language.aggregation import Elements
from wowquery.language.filters import ElementMatch, Referrers
from wowquery.language.nodes import QueryNode
from wowquery.language.parsing.forms import TAGS
from wowquery.language.queries import AggregateQuery, RecordQuery
from wowquery.planning.context import RecordRules
from wowquery.planning.fields import ResolvedField
from wowquery.planning.unchecked_paths import find_element, find_field, find_root

_MAX_PIECES = 300
"""Where a shape is cut off. This bounds the depth too: a query that was refused for its size still has
one."""
_PATH_MEMBERS = {"field", "fields", "path", "start", "end", "order_by", "include", "exclude"}
_UNLABELLED_MEMBERS = {"field", "path", "operands", "predicate"}


def shape_of(query: QueryNode, rules: RecordRules) -> str:
    """Write a query of the records that have these `rules` as text, without its values."""
    pieces = _ShapeWriter(rules).node(query, rules.root)
    return "".join(islice(pieces, _MAX_PIECES)) + ("..." if any(pieces) else "")


class _ShapeWriter:
    """Yields a shape piece by piece. `base` is the field in which paths start, if that is known."""

    def __init__(self, rules: RecordRules) -> None:
        self._rules = rules

    def node(self, node: QueryNode, base: ResolvedField | None) -> Iterator[str]:
        fields, separator = _fields(type(node)), ""
        if getattr(node, "scope", None) == "root":
            base = self._rules.root
        yield "".join(_keyword(each, getattr(node, each.name)) for each in fields if each.name in TAGS) + "("
        for field in fields:
            value = getattr(node, field.name)
            if field.name not in TAGS and not (type(value) is type(field.default) and value == field.default):
                yield separator + ("" if field.name in _UNLABELLED_MEMBERS else f"{field.encode_name}=")
                if (names := self._declared_names(node, field.name)) is not None:
                    yield from names
                else:
                    yield from self._value(field, value, self._base_for(node, field.name, base))
                separator = ", "
        yield ")"

    def _value(self, field: structs.FieldInfo, value: object, base: ResolvedField | None) -> Iterator[str]:
        if isinstance(value, QueryNode):
            yield from self.node(value, base)
        elif isinstance(value, str):
            yield self._path_text(base, value) if field.name in _PATH_MEMBERS else _keyword(field, value)
        elif (
            isinstance(value, Sequence)
            and value
            and (field.name in _PATH_MEMBERS or isinstance(value[0], QueryNode))
        ):
            for index, each in enumerate(value):
                yield ", " if index else "["
                yield from self._value(field, each, base)
                base = self._element_of(base, each.path) if isinstance(each, Elements) else base
            yield "]"
        else:
            yield "?"

    def _declared_names(self, node: QueryNode, member: str) -> Iterable[str] | None:
        """Write a member that names a model or references, with `?` for any that is not declared."""
        match node, member:
            case RecordQuery(include=tuple(names)), "include":
                known = self._rules.schema.references
                listed = (", " * bool(index) + _if_among(name, known) for index, name in enumerate(names))
                return chain("[", listed, "]")
            case Referrers(model=model), "model":
                return [_if_among(model, self._rules.models)]
            case Referrers(model=str(model), reference=name), "reference":
                root = find_root(self._rules, model)
                return [_if_among(name, root.schema.references if root else ())]
        return None

    def _base_for(self, node: QueryNode, member: str, base: ResolvedField | None) -> ResolvedField | None:
        """Return the field in which the paths in one member of a node start. `None` if that is not known."""
        match node, member:
            case (ElementMatch(field=path), "predicate") | (Elements(path=path), "filter"):
                return self._element_of(base, path)
            case Referrers(model=str(model)), "predicate":
                return find_root(self._rules, model)
            case AggregateQuery(elements=lists), "group_by" | "metrics":
                for each in lists:
                    base = self._element_of(base, each.path)
                return base
            case AggregateQuery(), "sort":
                return None
        return base

    def _element_of(self, base: ResolvedField | None, path: object) -> ResolvedField | None:
        return find_element(self._rules, base, path) if isinstance(path, str) else None

    def _path_text(self, base: ResolvedField | None, path: str) -> str:
        """Write a field's path, with `*` for a map's key or a position in a list."""
        if (found := find_field(self._rules, base, path)) is None:
            return "?"
        references, resolved = found
        names = []
        while resolved.parent:
            if resolved.segments != resolved.parent.segments:
                names.append(step if isinstance(step := resolved.steps[-1], str) else "*")
            resolved = resolved.parent
        return ".".join([*(f"refs.{name}" for name in references), *reversed(names)]) or "?"


def _if_among(name: object, declared: Container[str]) -> str:
    return name if isinstance(name, str) and name in declared else "?"


@cache
def _fields(cls: type[QueryNode]) -> Sequence[structs.FieldInfo]:
    return structs.fields(cls)


def _keyword(field: structs.FieldInfo, value: object) -> str:
    """Return a value as it is if it is one of its member's fixed choices, and else `?`."""
    return str(value) if get_origin(field.type) is Literal and value in get_args(field.type) else "?"
