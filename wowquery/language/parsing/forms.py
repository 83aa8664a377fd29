"""Derives from each annotation in the query tree how its JSON is read, and its JSON Schema.

So a new node needs no parsing code. msgspec could do neither job: it stops at the first fault, and gives each
class of a union a single tag.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from datetime import time, timedelta
from functools import cache, reduce
from itertools import islice
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, get_args, get_origin, get_type_hints

from msgspec import Meta, structs

from wowquery.language.aggregation import Derivation, Group, Having, HistogramGroup, Metric, TermsGroup
from wowquery.language.expressions import Expression
from wowquery.language.filters import Comparison, Filter
from wowquery.language.nodes import MAX_DEPTH, Id, Number, Operand, QueryNode, ZoneName
from wowquery.language.parsing import scalars
from wowquery.language.parsing.faults import (
    MAX_FAULTS,
    ParseFault,
    ParseFaults,
    too_deep,
    unknown,
    wrong_type,
)
from wowquery.language.parsing.text import ObjectWithDuplicates
from wowquery.language.queries import Query

JsonSchema: TypeAlias = dict[str, Any]

TAGS = ("op", "type", "kind")
"""The members that tell the nodes of a union apart."""
SCHEMA_REF_PREFIX = "#/components/schemas/"
UNIONS: Mapping[Any, str] = {
    Query: "Query",
    Filter: "Filter",
    Expression: "Expression",
    Group: "Group",
    Metric: "Metric",
    Derivation: "Derivation",
    Having: "Having",
}
"""The unions of nodes, each with the name of its schema."""
SCALARS: Mapping[Any, tuple[Callable[[object], Any], JsonSchema]] = {
    str: (scalars.read_text, {"type": "string"}),
    bool: (scalars.read_boolean, {"type": "boolean"}),
    int: (scalars.read_integer, {"type": "integer"}),
    Number: (scalars.read_number, {"type": "number"}),
    Operand: (scalars.read_operand, {"type": ["string", "number", "boolean"]}),
    Id: (scalars.read_id, {"type": ["string", "integer"], "minLength": 1}),
    ZoneName: (scalars.read_zone, {"type": "string", "examples": ["America/New_York", "+05:30"]}),
    time: (scalars.read_time, {"type": "string", "examples": ["17:30:00"]}),
    timedelta: (scalars.read_duration, {"type": "string", "examples": ["PT15M", "-P1D"]}),
}
BOUNDS = {
    "gt": (operator.gt, "above", "exclusiveMinimum"),
    "ge": (operator.ge, "at least", "minimum"),
    "le": (operator.le, "at most", "maximum"),
}
"""For each bound of msgspec's `Meta`: its test, its words in a message, and its JSON Schema keyword."""


class JsonForm(NamedTuple):
    """The reader and the JSON Schema of one annotation."""

    read: Callable[[Any, int], Any]
    """Takes a value and the number of nodes around it. Returns the value for the tree, or raises
    `ParseFaults`."""
    schema: JsonSchema


class NodeLayout(NamedTuple):
    """What `read_node` needs to know of a node class. Members go by their names in JSON."""

    members: Mapping[str, tuple[str, Callable[[Any, int], Any]]]
    """The attribute and the reader of each member."""
    required: tuple[str, ...]
    check: Callable[[Any], None] | None


@cache
def form_of(annotation: Any) -> JsonForm:
    """Returns the JSON form of an annotation in the query tree."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in SCALARS:
        read, schema = SCALARS[annotation]
        return JsonForm(lambda value, _: read(value), schema)
    if annotation in UNIONS:
        return _union(arguments, UNIONS[annotation])
    if origin is Annotated:
        return _constrained(form_of(arguments[0]), arguments[1])
    if origin is Literal:
        return _choice(arguments)
    if origin in (tuple, Sequence):
        return _array(form_of(arguments[0]))
    if NoneType in arguments:
        return _nullable(form_of(reduce(operator.or_, (each for each in arguments if each is not NoneType))))
    return _node(annotation)


def read_node(cls: type[QueryNode], document: Mapping[Any, Any], depth: int) -> QueryNode:
    """Reads a node of this class from a JSON object. Raises `ParseFaults` with all its members' faults."""
    if depth > MAX_DEPTH:
        raise too_deep()
    members, required, check = node_layout(cls)
    values: dict[str, Any] = {}
    found = _duplicate_faults(document) if type(document) is ObjectWithDuplicates else []
    for name, value in document.items():
        try:
            if name not in members:
                raise ParseFaults.one("unknown-property", unknown("member", _member_name(name), members))
            attribute, read = members[name]
            values[attribute] = read(value, depth + 1)
        except ParseFaults as faults:
            found += faults.under(_member_name(name))
            if len(found) >= MAX_FAULTS:
                break
    for name in required:
        if name not in document:
            found.append(ParseFault((name,), "invalid-request", f"{name} is required"))
    if found:
        raise ParseFaults(found)
    node = cls(**values)
    if check is not None:
        check(node)
    return node


@cache
def node_layout(cls: type[QueryNode]) -> NodeLayout:
    """Returns the members of a node class, each with its reader."""
    fields = structs.fields(cls)
    members = {field.encode_name: (field.name, form_of(type_hints(cls)[field.name]).read) for field in fields}
    return NodeLayout(
        members, tuple(field.encode_name for field in fields if field.required), NODE_CHECKS.get(cls)
    )


@cache
def type_hints(cls: type[QueryNode]) -> Mapping[str, Any]:
    """Returns a node class's annotations, with forward references resolved."""
    return get_type_hints(cls, include_extras=True)


def _nullable(form: JsonForm) -> JsonForm:
    read = form.read
    schema = {"anyOf": [form.schema, {"type": "null"}]}
    return JsonForm(lambda value, depth: None if value is None else read(value, depth), schema)


def _choice(options: tuple[str, ...]) -> JsonForm:
    def read(value: Any, _: int) -> Any:
        if not isinstance(value, str):
            raise wrong_type(f"one of {', '.join(options)}", value)
        if value not in options:
            raise ParseFaults.one("unknown-value", unknown("value", value, options))
        return value

    return JsonForm(read, {"type": "string", "enum": list(options)})


def _constrained(form: JsonForm, meta: Meta) -> JsonForm:
    """Adds the bounds of an `Annotated[..., Meta(...)]` to a form."""
    inner, non_empty = form.read, meta.min_length == 1
    bounds = [(bound, *BOUNDS[name]) for name in BOUNDS if (bound := getattr(meta, name)) is not None]

    def read(value: Any, depth: int) -> Any:
        value = inner(value, depth)
        if non_empty and not value:
            raise ParseFaults.one("invalid-value", "must not be empty")
        for bound, holds, words, _ in bounds:
            if not holds(value, bound):
                raise ParseFaults.one("invalid-value", f"must be {words} {bound}, not {value}")
        return value

    schema = form.schema | {keyword: bound for bound, _, _, keyword in bounds}
    if non_empty:
        schema["minItems" if "items" in schema else "minLength"] = 1
    return JsonForm(read, schema)


def _array(element: JsonForm) -> JsonForm:
    read_element = element.read

    def read(value: Any, depth: int) -> tuple[Any, ...]:
        if not isinstance(value, (list, tuple, set, frozenset)):
            raise wrong_type("an array", value)
        elements: list[Any] = []
        found: list[ParseFault] = []
        for index, each in enumerate(value):
            try:
                elements.append(read_element(each, depth))
            except ParseFaults as faults:
                found += faults.under(index)
                if len(found) >= MAX_FAULTS:
                    break
        if found:
            raise ParseFaults(found)
        return tuple(elements)

    return JsonForm(read, {"type": "array", "items": element.schema})


def _node(cls: type[QueryNode]) -> JsonForm:
    def read(value: Any, depth: int) -> QueryNode:
        if isinstance(value, cls):
            return value
        if not isinstance(value, (dict, Mapping)):
            raise wrong_type(f"an object ({cls.__name__})", value)
        return read_node(cls, value, depth)

    return JsonForm(read, {"$ref": SCHEMA_REF_PREFIX + cls.__name__})


def _union(classes: tuple[type[QueryNode], ...], name: str) -> JsonForm:
    """Returns the form of a union of nodes.

    An object's tag chooses the class, and a node that is already built is taken as it is.
    """
    (tag,) = (each for each in TAGS if each in classes[0].__struct_fields__)
    by_tag = {value: cls for cls in classes for value in get_args(type_hints(cls)[tag])}
    node_classes = frozenset(classes)

    def read(value: Any, depth: int) -> Any:
        if type(value) in node_classes:
            return value
        if not isinstance(value, (dict, Mapping)):
            raise wrong_type(f"an object ({name})", value)
        chosen = value.get(tag)
        if not isinstance(chosen, str):
            raise ParseFaults.one("invalid-request", f"{tag} is required, as text", tag)
        if chosen not in by_tag:
            raise ParseFaults.one("unknown-type", unknown(tag, chosen, by_tag), tag)
        return read_node(by_tag[chosen], value, depth)

    return JsonForm(read, {"$ref": SCHEMA_REF_PREFIX + name})


def _member_name(name: object) -> str:
    return name if isinstance(name, str) else f"<{type(name).__name__}>"


def _duplicate_faults(document: ObjectWithDuplicates) -> list[ParseFault]:
    names = islice(document.repeated, MAX_FAULTS)
    return [ParseFault((name,), "duplicate-property", "given more than once") for name in names]


def _null_only_for_equality(node: Comparison) -> None:
    if node.value is None and node.op not in ("eq", "ne"):
        raise ParseFaults.one(
            "invalid-value", f"{node.op} never matches null: use is-null or is-not-null", "value"
        )


def _has_field_or_expression(node: TermsGroup | HistogramGroup) -> None:
    if (node.field is None) == (node.expression is None):
        raise ParseFaults.one("invalid-request", f"a {node.type} group takes either field or expression")


NODE_CHECKS: Mapping[type, Callable[[Any], None]] = {
    Comparison: _null_only_for_equality,
    TermsGroup: _has_field_or_expression,
    HistogramGroup: _has_field_or_expression,
}
"""The checks that involve more than one member of a node."""
