"""The entry points of parsing.

A *document* is the JSON form of a query, or of a part of one, as Python values.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cache
from typing import Any, TypeVar, cast, get_args

from msgspec import structs, to_builtins

from wowquery.errors import MalformedQuery
from wowquery.language.aggregation import Elements
from wowquery.language.nodes import QueryNode, Sort
from wowquery.language.parsing.faults import ParseFaults, describe_type
from wowquery.language.parsing.forms import TAGS, UNIONS, JsonSchema, form_of, read_node, type_hints
from wowquery.language.parsing.text import parse_json
from wowquery.language.queries import Pagination, Projection, Query

N = TypeVar("N", bound=QueryNode)

READ_QUERY = form_of(Query).read


def parse_query(document: Mapping[str, Any] | bytes | str) -> Query:
    """Parses a query from JSON text or a mapping. Raises `MalformedQuery`, with up to 20 faults.

    A mapping may hold Python values as operands, and nodes built with `F` in place of objects.
    """
    try:
        value = parse_json(document) if isinstance(document, (bytes, str)) else document
        if not isinstance(value, (dict, Mapping)):
            raise MalformedQuery.at(
                "", "body-not-object", f"a query is an object, not {describe_type(value)}"
            )
        return cast(Query, READ_QUERY(value, 0))
    except ParseFaults as faults:
        raise faults.error() from None


def build(cls: type[N], /, **members: object) -> N:
    """Makes a node from unchecked Python arguments, and holds them to the rules of its JSON form.

    `F` builds with this.
    """
    names = _json_names(cls)
    try:
        return cast(N, read_node(cls, {names[name]: value for name, value in members.items()}, 0))
    except ParseFaults as faults:
        raise faults.error() from None


@cache
def _json_names(cls: type[QueryNode]) -> Mapping[str, str]:
    return dict(zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True))


def to_document(node: QueryNode) -> dict[str, Any]:
    """Returns the JSON form of a query or a part of one, without its defaults. Decimals stay `Decimal`."""
    return {
        field.encode_name: _to_json_value(value)
        for field in _fields_tag_first(type(node))
        if (value := getattr(node, field.name)) != field.default or field.name in TAGS
    }


@cache
def _fields_tag_first(cls: type[QueryNode]) -> Sequence[structs.FieldInfo]:
    return sorted(structs.fields(cls), key=lambda field: field.name not in TAGS)


def _to_json_value(value: object) -> Any:
    if isinstance(value, QueryNode):
        return to_document(value)
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_to_json_value(each) for each in value]
    return to_builtins(value, builtin_types=(Decimal,))


def query_schemas() -> dict[str, JsonSchema]:
    """Returns the JSON Schemas of `Query` and all that it refers to, as the `components.schemas` of an
    OpenAPI document.
    """
    unions = {name: get_args(union) for union, name in UNIONS.items()}
    classes: list[type[QueryNode]] = [Sort, Projection, Pagination, Elements]
    classes += [cls for each in unions.values() for cls in each]
    schemas = {name: {"oneOf": [form_of(cls).schema for cls in each]} for name, each in unions.items()}
    return schemas | {cls.__name__: _node_schema(cls) for cls in classes}


def _node_schema(cls: type[QueryNode]) -> JsonSchema:
    fields = structs.fields(cls)
    return {
        "type": "object",
        "properties": {field.encode_name: form_of(type_hints(cls)[field.name]).schema for field in fields},
        "required": [field.encode_name for field in fields if field.required or field.name in TAGS],
        "additionalProperties": False,
    }
