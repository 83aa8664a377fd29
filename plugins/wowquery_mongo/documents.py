"""The documents that records are stored as, and the collections that hold them."""

import re
from typing import Any, NamedTuple

import bson
from bson import Decimal128
from bson.raw_bson import RawBSONDocument

from wowquery.spi import (
    DocumentMaker,
    Row,
    Schema,
    StorageFailed,
    digest,
    passages,
    record_words,
    searchable_paths,
)

RECORD = "record"
POSITION = "position"
WORDS = "words"
PASSAGES = "passages"


# The server's log entry for a write holds the document, and has to fit the limit too.
_LARGEST = (16 << 20) - (16 << 10)


class Place(NamedTuple):
    """The names of a generation's collections."""

    snapshots: str
    events: str


def model_stem(prefix: str, model: str) -> str:
    """How the names of a model's collections begin."""
    return f"{prefix}{re.sub('[^a-z0-9_]', '_', model.lower())[:40]}_{digest(prefix, model)}_"


def identity(*key: object) -> str:
    """One text for several, which no other key shares."""
    return "".join([f"{len(part)}:{part}" for part in map(str, key)])


def encoded(document: dict[str, Any], what: str) -> RawBSONDocument:
    data = bson.encode(document)
    if len(data) > _LARGEST:
        raise StorageFailed(
            f"{what} takes {len(data):,} bytes in MongoDB, whose documents hold at most {_LARGEST:,}: "
            "keep large values elsewhere, and refer to them"
        )
    return RawBSONDocument(data)


class RowFormat:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._keys = DocumentMaker({"decimal": Decimal128}, ()).remainder(schema.root)
        self._searchable = bool(searchable_paths(schema))
        self._what = f"{'a snapshot' if schema.kind == 'snapshot' else 'an event record'} of {schema.model}"

    def address(self, row: Row) -> dict[str, Any]:
        """It holds the shard key, without which a router cannot upsert."""
        keys = row.keys
        own = identity(*[keys[name] for name in self._schema.key])
        return {"_id": own, "tenantId": keys["tenantId"], "aggregateId": keys["aggregateId"]}

    def document(self, row: Row) -> RawBSONDocument:
        document = self._keys(row.keys)
        if self._searchable and (text := record_words(passages(self._schema, row.keys))):
            document[WORDS], document[PASSAGES] = list(dict.fromkeys(text[1:-1].split(" "))), text
        document[POSITION], document[RECORD] = row.position, row.record
        return encoded(document, self._what)
