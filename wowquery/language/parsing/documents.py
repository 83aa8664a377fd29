"""Between documents and the tree."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cache
from typing import Any, TypeVar, cast

from msgspec import structs, to_builtins

from wowquery.errors import MalformedQuery
from wowquery.language.nodes import Node
from wowquery.language.parsing.faults import Faults, described
from wowquery.language.parsing.forms import TAGS, form_of, read_node
from wowquery.language.parsing.text import decode
from wowquery.language.queries import Query

N = TypeVar("N", bound=Node)

READ_QUERY = form_of(Query).read


def parse_query(document: Mapping[str, Any] | bytes | str) -> Query:
    """The query that JSON text or a mapping stands for, or `MalformedQuery` with its faults.

    A mapping may hold Python values as operands, and the builder's nodes in the place of objects.
    """
    try:
        value = decode(document) if isinstance(document, (bytes, str)) else document
        if not isinstance(value, (dict, Mapping)):
            raise MalformedQuery.at("", "body-not-object", f"a query is an object, not {described(value)}")
        return cast(Query, READ_QUERY(value, 0))
    except Faults as faults:
        raise faults.error() from None


def build(cls: type[N], /, **members: object) -> N:
    """A node from unchecked Python arguments, held to the rules of its JSON form."""
    names = _json_names(cls)
    try:
        return cast(N, read_node(cls, {names[name]: value for name, value in members.items()}, 0))
    except Faults as faults:
        raise faults.error() from None


@cache
def _json_names(cls: type[Node]) -> Mapping[str, str]:
    return dict(zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True))


def to_document(node: Node) -> dict[str, Any]:
    """The JSON form of a query or of any part of one, without its defaults. Decimals stay `Decimal`."""
    return {
        field.encode_name: _plain(value)
        for field in _fields(type(node))
        if (value := getattr(node, field.name)) != field.default or field.name in TAGS
    }


@cache
def _fields(cls: type[Node]) -> Sequence[structs.FieldInfo]:
    return sorted(structs.fields(cls), key=lambda field: field.name not in TAGS)


def _plain(value: object) -> Any:
    if isinstance(value, Node):
        return to_document(value)
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(each) for each in value]
    return to_builtins(value, builtin_types=(Decimal,))
