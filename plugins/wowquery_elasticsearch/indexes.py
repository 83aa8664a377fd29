"""The names of indexes and aliases.

A generation is an alias of one index. The index has a second alias of its own, for writers: a write to it
cannot land in the index that has taken its place, nor make the server create one that was dropped.

The definition of a generation's index.
"""

import re
import secrets
from typing import Final

from wowquery.spi.store import ValueType
from wowquery.stores.shared.encoding import short_digest
from wowquery_elasticsearch import layout
from wowquery_elasticsearch.layout import Place
from wowquery_elasticsearch.server import NO_INDEX, Json, Server
from wowquery_elasticsearch.settings import SearchOptions

FORMAT: Final = 2
LONGEST_PREFIX: Final = 100


def model_name(prefix: str, model: str) -> str:
    """It starts the names of a model's indexes in every format."""
    return f"{prefix}{re.sub('[^a-z0-9]', '_', model.lower())[:60]}_{short_digest(prefix, model)}".lstrip("_")


def stem(prefix: str, model: str) -> str:
    """With the format, so that a process of an earlier one does not take these indexes for its own."""
    return f"{model_name(prefix, model)}_{FORMAT}"


def generation_alias(stem: str, generation_id: str) -> str:
    return f"{stem}-{generation_id}"


def new_index(stem: str) -> str:
    return f"{stem}.{secrets.token_hex(6)}"


def stem_of(index: str) -> str | None:
    """`None` unless `new_index` gave the name, as for somebody's clone of an index."""
    match = re.fullmatch(r"(\w+)\.[0-9a-f]{12}", index)
    return match[1] if match else None


def first_epoch(index: str) -> int:
    """From its random name, so that an index has a checkpoint from the moment it exists."""
    return int(short_digest(index), 16)


def every_index(stem: str) -> str:
    return f"{stem}.*"


def own_alias(index: str) -> str:
    return f"{index}.own"


def retired_index(prefix: str) -> str:
    return f"{prefix}retired_{short_digest(prefix)}"


WINDOW: Final = 10_000
"""The most hits that one search reaches."""

_META = "_mapping?filter_path=error,*.mappings._meta,*.mappings.dynamic"
_KEYWORD = {"type": "keyword"}
_TERM = {"type": "keyword", "doc_values": False}
# In a column, which is read several times faster than the source or a stored field.
_BYTES = {"type": "binary", "doc_values": True}
_TYPES: dict[ValueType, str] = {
    "text": "keyword",
    "uuid": "keyword",
    "decimal": "keyword",
    "boolean": "boolean",
    "float": "double",
}
_OWN = {
    layout.KIND: _TERM,
    layout.AGGREGATE: _KEYWORD,
    layout.POSITION: {"type": "long"},
    layout.RECORD: _BYTES,
    layout.KEYS: _BYTES,
    layout.WORDS: {"type": "text", "analyzer": "whitespace", "norms": False},
    layout.STATE: {"type": "text", "index": False, "store": True},
    layout.CLOCK: {"type": "date"},
    layout.CUT: _KEYWORD,
    layout.HAS: _TERM,
}


def properties(root: Place) -> Json:
    return _OWN | _fields(root)


def meta_of(prefix: str, fields: Json) -> Json:
    """It says whose an index is, and what it holds."""
    return {"wowquery": FORMAT, "prefix": prefix, "fields": short_digest(fields)}


async def metas(server: Server, target: str) -> dict[str, Json] | None:
    """By index, or `None` if there is no such alias."""
    found = await server.call("GET", f"/{target}/{_META}", expected=[NO_INDEX])
    if "failure" in found:
        return None
    return {index: about["mappings"].get("_meta", {}) for index, about in found.items()}


def definition(fields: Json, meta: Json, options: SearchOptions) -> Json:
    settings = {
        "number_of_shards": options.shards,
        # Writers refresh before they move a checkpoint, and nothing else needs to.
        "refresh_interval": "-1",
        "translog.durability": "request",
        "max_result_window": WINDOW,
        "mapping.total_fields.limit": layout.MOST_FIELDS + 100,
        "mapping.nested_fields.limit": layout.MOST_LISTS,
        "mapping.nested_objects.limit": layout.MOST_ELEMENTS,
    }
    if options.replicas is not None:
        settings["number_of_replicas"] = options.replicas
    mappings = {"dynamic": "strict", "_source": {"enabled": False}, "_meta": meta, "properties": fields}
    return {"settings": {"index": settings}, "mappings": mappings}


def _fields(place: Place) -> Json:
    fields: Json = {}
    if place.type is not None:
        fields[place.name] = {"type": _TYPES.get(place.type, "long")}
    if place.type == "text":
        fields[place.name + layout.FOLDED] = _TERM
    if place.type == "decimal":
        fields[place.name + layout.RUNG] = {"type": "long"}
    if place.element is not None:
        inner = {layout.AT: _TERM, layout.HAS: _TERM, **_fields(place.element)}
        fields[place.name] = {"type": "nested", "properties": inner}
    for member in place.members.values():
        fields |= _fields(member)
    return fields
