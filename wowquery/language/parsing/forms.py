"""The JSON form of each annotation in the tree: how it is read, and its JSON Schema.

msgspec could do neither: it stops at the first fault, and gives each class of a union a single tag.

What a node's members must satisfy together.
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
from wowquery.language.parsing.faults import MAX_FAULTS, ParseFault, ParseFaults, expected, too_deep, unknown
from wowquery.language.parsing.text import ObjectWithDuplicates
from wowquery.language.queries import Query

Schema: TypeAlias = dict[str, Any]

TAGS = ("op", "type", "kind")
SCHEMAS_AT = "#/components/schemas/"
UNIONS: Mapping[Any, str] = {
    Query: "Query",
    Filter: "Filter",
    Expression: "Expression",
    Group: "Group",
    Metric: "Metric",
    Derivation: "Derivation",
    Having: "Having",
}
SCALARS: Mapping[Any, tuple[Callable[[object], Any], Schema]] = {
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


class Form(NamedTuple):
    read: Callable[[Any, int], Any]
    """Takes a value and the number of nodes around it."""
    schema: Schema


class Layout(NamedTuple):
    """A node's members, by their names in JSON."""

    members: Mapping[str, tuple[str, Callable[[Any, int], Any]]]
    required: tuple[str, ...]
    rule: Callable[[Any], None] | None


@cache
def form_of(annotation: Any) -> Form:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in SCALARS:
        read, schema = SCALARS[annotation]
        return Form(lambda value, _: read(value), schema)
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
    return _single(annotation)


def _nullable(form: Form) -> Form:
    read = form.read
    schema = {"anyOf": [form.schema, {"type": "null"}]}
    return Form(lambda value, depth: None if value is None else read(value, depth), schema)


def _choice(options: tuple[str, ...]) -> Form:
    def read(value: Any, _: int) -> Any:
        if not isinstance(value, str):
            raise expected(f"one of {', '.join(options)}", value)
        if value not in options:
            raise ParseFaults.one("unknown-value", unknown("value", value, options))
        return value

    return Form(read, {"type": "string", "enum": list(options)})


def _constrained(form: Form, meta: Meta) -> Form:
    inner, filled = form.read, meta.min_length == 1
    bounds = [(bound, *BOUNDS[name]) for name in BOUNDS if (bound := getattr(meta, name)) is not None]

    def read(value: Any, depth: int) -> Any:
        value = inner(value, depth)
        if filled and not value:
            raise ParseFaults.one("invalid-value", "must not be empty")
        for bound, holds, words, _ in bounds:
            if not holds(value, bound):
                raise ParseFaults.one("invalid-value", f"must be {words} {bound}, not {value}")
        return value

    schema = form.schema | {keyword: bound for bound, _, _, keyword in bounds}
    if filled:
        schema["minItems" if "items" in schema else "minLength"] = 1
    return Form(read, schema)


def _array(element: Form) -> Form:
    read_element = element.read

    def read(value: Any, depth: int) -> tuple[Any, ...]:
        if not isinstance(value, (list, tuple, set, frozenset)):
            raise expected("an array", value)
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

    return Form(read, {"type": "array", "items": element.schema})


def _single(cls: type[QueryNode]) -> Form:
    def read(value: Any, depth: int) -> QueryNode:
        if isinstance(value, cls):
            return value
        if not isinstance(value, (dict, Mapping)):
            raise expected(f"an object ({cls.__name__})", value)
        return read_node(cls, value, depth)

    return Form(read, {"$ref": SCHEMAS_AT + cls.__name__})


def _union(classes: tuple[type[QueryNode], ...], name: str) -> Form:
    (tag,) = (each for each in TAGS if each in classes[0].__struct_fields__)
    by_tag = {value: cls for cls in classes for value in get_args(hints(cls)[tag])}
    built = frozenset(classes)

    def read(value: Any, depth: int) -> Any:
        if type(value) in built:
            return value
        if not isinstance(value, (dict, Mapping)):
            raise expected(f"an object ({name})", value)
        chosen = value.get(tag)
        if not isinstance(chosen, str):
            raise ParseFaults.one("invalid-request", f"{tag} is required, as text", tag)
        if chosen not in by_tag:
            raise ParseFaults.one("unknown-type", unknown(tag, chosen, by_tag), tag)
        return read_node(by_tag[chosen], value, depth)

    return Form(read, {"$ref": SCHEMAS_AT + name})


@cache
def hints(cls: type[QueryNode]) -> Mapping[str, Any]:
    return get_type_hints(cls, include_extras=True)


@cache
def layout(cls: type[QueryNode]) -> Layout:
    fields = structs.fields(cls)
    members = {field.encode_name: (field.name, form_of(hints(cls)[field.name]).read) for field in fields}
    return Layout(members, tuple(field.encode_name for field in fields if field.required), RULES.get(cls))


def read_node(cls: type[QueryNode], document: Mapping[Any, Any], depth: int) -> QueryNode:
    if depth > MAX_DEPTH:
        raise too_deep()
    members, required, rule = layout(cls)
    values: dict[str, Any] = {}
    found = _repeated(document) if type(document) is ObjectWithDuplicates else []
    for name, value in document.items():
        try:
            if name not in members:
                raise ParseFaults.one("unknown-property", unknown("member", _spelt(name), members))
            attribute, read = members[name]
            values[attribute] = read(value, depth + 1)
        except ParseFaults as faults:
            found += faults.under(_spelt(name))
            if len(found) >= MAX_FAULTS:
                break
    for name in required:
        if name not in document:
            found.append(ParseFault((name,), "invalid-request", f"{name} is required"))
    if found:
        raise ParseFaults(found)
    node = cls(**values)
    if rule is not None:
        rule(node)
    return node


def _spelt(name: object) -> str:
    return name if isinstance(name, str) else f"<{type(name).__name__}>"


def _repeated(document: ObjectWithDuplicates) -> list[ParseFault]:
    names = islice(document.repeated, MAX_FAULTS)
    return [ParseFault((name,), "duplicate-property", "given more than once") for name in names]


def _null_has_no_order(node: Comparison) -> None:
    if node.value is None and node.op not in ("eq", "ne"):
        raise ParseFaults.one(
            "invalid-value", f"{node.op} never matches null: use is-null or is-not-null", "value"
        )


def _one_source(node: TermsGroup | HistogramGroup) -> None:
    if (node.field is None) == (node.expression is None):
        raise ParseFaults.one("invalid-request", f"a {node.type} group takes either field or expression")


RULES: Mapping[type, Callable[[Any], None]] = {
    Comparison: _null_has_no_order,
    TermsGroup: _one_source,
    HistogramGroup: _one_source,
}
