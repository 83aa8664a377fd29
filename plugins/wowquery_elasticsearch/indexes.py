"""The names of the store's indexes and aliases, and the settings and mapping that an index is created with.

A generation is an alias of one index. The index has a second alias of its own, for writers: a write to that
cannot land in the index that has taken its place, nor make the server create one that was dropped.
"""

import re
import secrets
from typing import Final

from wowquery.spi.store import ValueType
from wowquery.stores.shared.encoding import short_digest
from wowquery_elasticsearch import layout
from wowquery_elasticsearch.layout import MappedValue
from wowquery_elasticsearch.server import NO_INDEX, Json, ServerApi
from wowquery_elasticsearch.settings import SearchOptions

FORMAT: Final = 2
"""The version of the stored format."""
MAX_PREFIX_LENGTH: Final = 100


RESULT_WINDOW: Final = 10_000
"""How far into its hits one search can reach, with no scroll."""

_META = "_mapping?filter_path=error,*.mappings._meta,*.mappings.dynamic"
_KEYWORD = {"type": "keyword"}
_KEYWORD_NO_DOC_VALUES = {"type": "keyword", "doc_values": False}
# As a doc value, which is read several times faster than `_source` or a stored field.
_BYTES = {"type": "binary", "doc_values": True}
_TYPES: dict[ValueType, str] = {
    "text": "keyword",
    "uuid": "keyword",
    "decimal": "keyword",
    "boolean": "boolean",
    "float": "double",
}
_FIXED_FIELDS = {
    layout.KIND: _KEYWORD_NO_DOC_VALUES,
    layout.AGGREGATE: _KEYWORD,
    layout.POSITION: {"type": "long"},
    layout.RECORD: _BYTES,
    layout.KEYS: _BYTES,
    layout.WORDS: {"type": "text", "analyzer": "whitespace", "norms": False},
    layout.STATE: {"type": "text", "index": False, "store": True},
    layout.CLOCK: {"type": "date"},
    layout.TRUNCATED: _KEYWORD,
    layout.PRESENT: _KEYWORD_NO_DOC_VALUES,
}


def model_name(prefix: str, model: str) -> str:
    """The text that starts the names of a model's indexes, in every stored format."""
    return f"{prefix}{re.sub('[^a-z0-9]', '_', model.lower())[:60]}_{short_digest(prefix, model)}".lstrip("_")


def stem(prefix: str, model: str) -> str:
    """The text that starts the names of a model's indexes and aliases in this format.

    It includes the format, so that a process of an earlier one does not take these indexes for its own.
    """
    return f"{model_name(prefix, model)}_{FORMAT}"


def generation_alias(stem: str, generation_id: str) -> str:
    """The alias through which a generation is read."""
    return f"{stem}-{generation_id}"


def new_index_name(stem: str) -> str:
    """A random name for a new index."""
    return f"{stem}.{secrets.token_hex(6)}"


def stem_of(index: str) -> str | None:
    """An index's stem, or `None` if the store did not name it, as with somebody's clone of an index."""
    match = re.fullmatch(r"(\w+)\.[0-9a-f]{12}", index)
    return match[1] if match else None


def first_epoch(index: str) -> int:
    """An index's first epoch. It comes from the name, so an index has a checkpoint as soon as it exists."""
    return int(short_digest(index), 16)


def index_pattern(stem: str) -> str:
    """A wildcard that matches all of a model's indexes."""
    return f"{stem}.*"


def write_alias(index: str) -> str:
    """The alias through which an index is written. It never moves to another."""
    return f"{index}.own"


def retired_index(prefix: str) -> str:
    """The name of the empty index that format 1 aliases are moved to."""
    return f"{prefix}retired_{short_digest(prefix)}"


def mapped_fields(root: MappedValue) -> Json:
    """The `properties` of an index's mapping: the fixed fields, and those of the schema's layout."""
    return _FIXED_FIELDS | _fields_of(root)


def index_meta(prefix: str, fields: Json) -> Json:
    """The mapping's `_meta`, which says which store and format an index is of, and which fields it has."""
    return {"wowquery": FORMAT, "prefix": prefix, "fields": short_digest(fields)}


async def read_metas(server: ServerApi, target: str) -> dict[str, Json] | None:
    """The `_meta` of each index that an alias or a pattern names. `None` if there is no such alias."""
    found = await server.call("GET", f"/{target}/{_META}", expected=[NO_INDEX])
    if "failure" in found:
        return None
    return {index: about["mappings"].get("_meta", {}) for index, about in found.items()}


def index_definition(fields: Json, meta: Json, options: SearchOptions) -> Json:
    """The body of the request that creates an index."""
    settings = {
        "number_of_shards": options.shards,
        # Writers refresh before they move a checkpoint, and nothing else needs to.
        "refresh_interval": "-1",
        "translog.durability": "request",
        "max_result_window": RESULT_WINDOW,
        "mapping.total_fields.limit": layout.MAX_FIELDS + 100,
        "mapping.nested_fields.limit": layout.MAX_LISTS,
        "mapping.nested_objects.limit": layout.MAX_ELEMENTS,
    }
    if options.replicas is not None:
        settings["number_of_replicas"] = options.replicas
    mappings = {"dynamic": "strict", "_source": {"enabled": False}, "_meta": meta, "properties": fields}
    return {"settings": {"index": settings}, "mappings": mappings}


def _fields_of(mapped: MappedValue) -> Json:
    fields: Json = {}
    if mapped.type is not None:
        fields[mapped.name] = {"type": _TYPES.get(mapped.type, "long")}
    if mapped.type == "text":
        fields[mapped.name + layout.FOLDED] = _KEYWORD_NO_DOC_VALUES
    if mapped.type == "decimal":
        fields[mapped.name + layout.RANK] = {"type": "long"}
    if mapped.element is not None:
        inner = {
            layout.ELEMENT_LABEL: _KEYWORD_NO_DOC_VALUES,
            layout.PRESENT: _KEYWORD_NO_DOC_VALUES,
            **_fields_of(mapped.element),
        }
        fields[mapped.name] = {"type": "nested", "properties": inner}
    for member in mapped.members.values():
        fields |= _fields_of(member)
    return fields
