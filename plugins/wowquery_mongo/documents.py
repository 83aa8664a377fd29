"""The documents that records are stored as, and the collections that hold them."""

import re
import struct
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import bson
from bson import Decimal128
from bson.raw_bson import RawBSONDocument

from wowquery import StorageFailed
from wowquery.model.schema.text import passages, searchable_paths
from wowquery.spi.plan import record_tokens
from wowquery.spi.store import AggregateKey, Changes, HistorySnapshot, Schema, SetAsideRecord, StoredRow
from wowquery.stores.shared.encoding import short_digest
from wowquery.stores.shared.keys import DocumentMaker

Document: TypeAlias = dict[str, Any]
Pipeline: TypeAlias = list[Document]

RECORD = "record"
POSITION = "position"
WORDS = "words"
PASSAGES = "passages"

LARGEST = 2**61
"""Stands for any larger number, which the server's 64 bits might not hold."""


# The server's log entry for a write holds the document, and has to fit the limit too.
_LARGEST = (16 << 20) - (16 << 10)
_INT32, _INT64 = struct.Struct("<i").pack, struct.Struct("<q").pack


class Place(NamedTuple):
    """The names of a generation's collections. Only snapshots beside their log have history snapshots."""

    records: str
    history: str


@cache
def model_stem(prefix: str, model: str) -> str:
    """How the names of a model's collections begin."""
    return f"{prefix}{re.sub('[^a-z0-9_]', '_', model.lower())[:40]}_{short_digest(prefix, model)}_"


def identity(*key: object) -> str:
    """One text for several, which no other key shares."""
    return "".join([f"{len(part)}:{part}" for part in map(str, key)])


def encoded(document: dict[str, Any], what: str) -> bytes:
    data = bson.encode(document)
    if len(data) > _LARGEST:
        raise StorageFailed(
            f"{what} takes {len(data):,} bytes in MongoDB, whose documents hold at most {_LARGEST:,}: "
            "keep large values elsewhere, and refer to them"
        )
    return data


def numbered(document: bytes, **numbers: int) -> RawBSONDocument:
    """An encoded document with more members. They are known only once the lock is held."""
    members = b"".join([b"\x12%b\0%b" % (name.encode(), _INT64(n)) for name, n in numbers.items()])
    return RawBSONDocument(b"".join([_INT32(len(document) + len(members)), members, document[4:]]))


def address(*key: Any) -> dict[str, Any]:
    """For a key that starts with a tenant and an id: the shard key, without which a router cannot upsert."""
    return {"_id": identity(*key), "tenantId": key[0], "aggregateId": key[1]}


class EncodedRow(NamedTuple):
    address: dict[str, Any]
    document: bytes
    """Without its position."""
    position: int


class EncodedChanges(NamedTuple):
    rows: Sequence[EncodedRow]
    history: Sequence[EncodedRow]


def set_aside_address(token: str, key: AggregateKey) -> dict[str, Any]:
    return address(*key, token)


def set_aside_row(model: str, token: str, it: SetAsideRecord) -> EncodedRow:
    own = set_aside_address(token, it.key)
    return EncodedRow(
        own, bson.encode(own | {"model": model, "token": token, RECORD: it.record}), it.position
    )


class RowFormat:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._keys = DocumentMaker({"decimal": Decimal128}, ()).remainder(schema.root)
        self._searchable = bool(searchable_paths(schema))
        self._what = f"{'a snapshot' if schema.kind == 'snapshot' else 'an event record'} of {schema.model}"

    def encode(self, changes: Changes) -> EncodedChanges:
        """A row that is too large is refused here, before anything is written."""
        return EncodedChanges(list(map(self._row, changes.rows)), list(map(self._earlier, changes.history)))

    def _row(self, row: StoredRow) -> EncodedRow:
        document = self._keys(row.keys)
        if self._searchable and (text := record_tokens(passages(self._schema, row.keys))):
            document[WORDS], document[PASSAGES] = list(dict.fromkeys(text[1:-1].split(" "))), text
        document[RECORD] = row.record
        own = address(*[row.keys[name] for name in self._schema.key])
        return EncodedRow(own, encoded(document, self._what), row.position)

    def _earlier(self, snapshot: HistorySnapshot) -> EncodedRow:
        own = address(*snapshot.key, snapshot.version)
        document = own | {"version": snapshot.version, RECORD: snapshot.record}
        return EncodedRow(own, encoded(document, self._what), 0)
