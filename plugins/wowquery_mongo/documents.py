"""How rows are stored: their BSON documents, their ids, and the names of the collections that hold them.

A row's document has the record as finished JSON, and beside it the keys that queries compare.
"""

import re
import struct
from collections.abc import Collection, Iterable, Sequence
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

# The fields that a row's document has beside the record's keys.
RECORD = "record"
"""The record as finished JSON."""
POSITION = "position"
"""The log position of the commit that the row was made from."""
WORDS = "words"
"""The distinct search tokens of the record's `Text()` fields, as an array that is indexed."""
PASSAGES = "passages"
"""The same tokens in order, as one string in which a phrase can be found."""
DIGESTS = "digests"
"""In a collection of claims, which has a document for each aggregate: the array of those that it holds."""

MAX_NUMBER = 2**61
"""Larger operands are clamped to this, since the server's 64 bits might not hold them."""


# A little under the server's 16 MB, since the oplog entry that holds the document has to fit too.
_MAX_BYTES = (16 << 20) - (16 << 10)
_INT32, _INT64 = struct.Struct("<i").pack, struct.Struct("<q").pack


class GenerationCollections(NamedTuple):
    """The names of a generation's collections. Only snapshots beside their log may have the last two."""

    records: str
    history: str
    claims: str


@cache
def collection_stem(prefix: str, model: str) -> str:
    """The text that starts the names of all of a model's collections."""
    return f"{prefix}{re.sub('[^a-z0-9_]', '_', model.lower())[:40]}_{short_digest(prefix, model)}_"


def compound_id(*key: object) -> str:
    """Join the parts of a key into one string, which no other key gives."""
    return "".join([f"{len(part)}:{part}" for part in map(str, key)])


def encode_document(document: dict[str, Any], what: str) -> bytes:
    """Encode a document as BSON. If it is too large, raise `StorageFailed`, saying `what` it is."""
    data = bson.encode(document)
    if len(data) > _MAX_BYTES:
        raise StorageFailed(
            f"{what} takes {len(data):,} bytes in MongoDB, whose documents hold at most {_MAX_BYTES:,}: "
            "keep large values elsewhere, and refer to them"
        )
    return data


def with_numbers(document: bytes, **numbers: int) -> RawBSONDocument:
    """Add integer fields to an encoded document, without encoding it again.

    Documents are encoded before the model's lock is taken, but positions and sequences are known only after.
    """
    # BSON starts with its length in four bytes, and 0x12 is the type of a 64-bit integer.
    members = b"".join([b"\x12%b\0%b" % (name.encode(), _INT64(n)) for name, n in numbers.items()])
    return RawBSONDocument(b"".join([_INT32(len(document) + len(members)), members, document[4:]]))


def document_address(*key: Any) -> dict[str, Any]:
    """The fields that identify a document, for a key that starts with a tenant and an aggregate's id.

    They are its `_id` and its shard key, without which a router cannot upsert.
    """
    return {"_id": compound_id(*key), "tenantId": key[0], "aggregateId": key[1]}


def aggregate_filters(keys: Iterable[AggregateKey]) -> list[Document]:
    """Filters, one for each tenant, that together match all the documents of these aggregates."""
    by_tenant: dict[str, list[str]] = {}
    for tenant, id in keys:
        by_tenant.setdefault(tenant, []).append(id)
    return [{"tenantId": tenant, "aggregateId": {"$in": ids}} for tenant, ids in by_tenant.items()]


class EncodedRow(NamedTuple):
    """A document that is ready to be upserted at its address, once its position is added."""

    address: dict[str, Any]
    document: bytes
    """BSON, without `POSITION`."""
    position: int


class EncodedChanges(NamedTuple):
    """The rows, history snapshots and claims of a `Changes`, encoded."""

    rows: Sequence[EncodedRow]
    history: Sequence[EncodedRow]
    claims: Sequence[EncodedRow]
    released: Sequence[dict[str, Any]]
    """The addresses of the aggregates that are left with no claims."""


def set_aside_address(token: str, key: AggregateKey) -> dict[str, Any]:
    """The address of an aggregate's set-aside record, in the generation with this token."""
    return document_address(*key, token)


def set_aside_row(model: str, token: str, record: SetAsideRecord) -> EncodedRow:
    """Encode a set-aside record of the generation with this token."""
    address_fields = set_aside_address(token, record.key)
    return EncodedRow(
        address_fields,
        bson.encode(address_fields | {"model": model, "token": token, RECORD: record.record}),
        record.position,
    )


class RowEncoder:
    """Encodes the rows of one schema as documents."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._key_fields = DocumentMaker({"decimal": Decimal128}, ()).remainder(schema.root)
        self._searchable = bool(searchable_paths(schema))
        self._description = (
            f"{'a snapshot' if schema.kind == 'snapshot' else 'an event record'} of {schema.model}"
        )

    def encode(self, changes: Changes) -> EncodedChanges:
        """Encode a batch. A row that is too large is refused here, before anything is written."""
        return EncodedChanges(
            list(map(self._row, changes.rows)),
            list(map(self._history_row, changes.history)),
            [self._claims_row(key, digests) for key, digests in changes.claims.items() if digests],
            [document_address(*key) for key, digests in changes.claims.items() if not digests],
        )

    def _row(self, row: StoredRow) -> EncodedRow:
        document = self._key_fields(row.keys)
        if self._searchable and (text := record_tokens(passages(self._schema, row.keys))):
            document[WORDS], document[PASSAGES] = list(dict.fromkeys(text[1:-1].split(" "))), text
        document[RECORD] = row.record
        address_fields = document_address(*[row.keys[name] for name in self._schema.key])
        return EncodedRow(address_fields, encode_document(document, self._description), row.position)

    def _history_row(self, snapshot: HistorySnapshot) -> EncodedRow:
        address_fields = document_address(*snapshot.key, snapshot.version)
        document = address_fields | {"version": snapshot.version, RECORD: snapshot.record}
        return EncodedRow(address_fields, encode_document(document, self._description), 0)

    def _claims_row(self, key: AggregateKey, digests: Collection[str]) -> EncodedRow:
        address_fields = document_address(*key)
        document = address_fields | {DIGESTS: list(digests)}
        return EncodedRow(address_fields, encode_document(document, self._description), 0)
