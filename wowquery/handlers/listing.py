"""The built-in queries, and what `__query_types` says of each query."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Final

from wowquery.errors import UnknownQuery
from wowquery.model.codec.exact import encode_json
from wowquery.model.named_queries.registry import NamedQuery

QUERY_TYPES: Final = "__query_types"
STACK_TRACE: Final = "__stack_trace"

_BUILT_IN = {
    QUERY_TYPES: ("list", "The queries that can be asked now."),
    STACK_TRACE: ("str", "Where the run is waiting, or where it failed."),
}


def listing(queries: Mapping[str, NamedQuery], built_in: Iterable[str]) -> bytes:
    entries = [_entry(queries[name]) for name in sorted(queries)]
    for name in built_in:
        returns, description = _BUILT_IN[name]
        entries.append({"name": name, "parameters": [], "returns": returns, "description": description})
    return encode_json(entries)


def unknown(model: str, name: str, queries: Iterable[str], built_in: Iterable[str]) -> UnknownQuery:
    known = (*sorted(queries), *built_in)
    return UnknownQuery(f"{model} has no query {name[:100]!r}: it has {', '.join(known)}", known)


def description(query: NamedQuery) -> str:
    return inspect.cleandoc(query.function.__doc__ or "") if inspect.isroutine(query.function) else ""


def _entry(query: NamedQuery) -> dict[str, Any]:
    parameters = [
        {"name": name, "type": each.codec.declared.label, "required": each.required}
        for name, each in query.parameters.by_name.items()
    ]
    return {
        "name": query.name,
        "parameters": parameters,
        "returns": query.reply.declared.label,
        "description": description(query),
    }
