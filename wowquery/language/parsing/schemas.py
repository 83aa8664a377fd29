"""The JSON Schema of the query language."""

from typing import get_args

from msgspec import structs

from wowquery.language.aggregation import Elements
from wowquery.language.nodes import Node, Sort
from wowquery.language.parsing.forms import TAGS, UNIONS, Schema, form_of, hints
from wowquery.language.queries import Pagination, Projection


def query_schemas() -> dict[str, Schema]:
    """`Query` and all that it refers to, as the `components.schemas` of an OpenAPI document."""
    unions = {name: get_args(union) for union, name in UNIONS.items()}
    classes: list[type[Node]] = [Sort, Projection, Pagination, Elements]
    classes += [cls for each in unions.values() for cls in each]
    schemas = {name: {"oneOf": [form_of(cls).schema for cls in each]} for name, each in unions.items()}
    return schemas | {cls.__name__: _object(cls) for cls in classes}


def _object(cls: type[Node]) -> Schema:
    fields = structs.fields(cls)
    return {
        "type": "object",
        "properties": {field.encode_name: form_of(hints(cls)[field.name]).schema for field in fields},
        "required": [field.encode_name for field in fields if field.required or field.name in TAGS],
        "additionalProperties": False,
    }
