"""Encodes rows as documents that the server accepts, whatever they hold, and gives documents their ids.

A document has the record as JSON, and its keys twice: in indexed fields, as `layout` says, and packed whole
for the queries that this process finishes. What is too large for a field is truncated, and noted as such.
"""

import logging
from decimal import Decimal
from hashlib import blake2b
from typing import Any

import msgspec

from wowquery.model.schema.text import passages, searchable_paths
from wowquery.spi.plan import fold_case, record_tokens
from wowquery.spi.store import (
    AggregateKey,
    KeyCodec,
    Schema,
    SetAsideRecord,
    StoredRow,
    ValueType,
)
from wowquery.stores.shared.encoding import decimal_digits, sortable_decimal
from wowquery_elasticsearch import layout
from wowquery_elasticsearch.layout import (
    ELEMENT_LABEL,
    FOLDED,
    MAX_ELEMENTS,
    MAX_TEXT_LENGTH,
    PRESENT,
    RANK,
    MappedValue,
)
from wowquery_elasticsearch.server import Json

logger = logging.getLogger("wowquery.elasticsearch")


_RANK_DIGITS = 16
_RANKS_PER_EXPONENT: int = 10**_RANK_DIGITS
_MAX_EXPONENT = 200
_MAX_RANK = 2**63 - 1


def aggregate_digest(key: AggregateKey) -> str:
    """A digest that stands for an aggregate's key.

    The key itself may be longer than a document's id can be, and the id remains after an erasure.
    """
    return blake2b(msgspec.json.encode(key), digest_size=16).hexdigest()


def row_aggregate_digest(row: StoredRow) -> str:
    """The digest of the aggregate that a row belongs to."""
    return aggregate_digest((row.keys["tenantId"], row.keys["aggregateId"]))


def snapshot_id(aggregate: str) -> str:
    """The id of a snapshot's document, from its aggregate's digest."""
    return f"s{aggregate}"


def commit_position(row: StoredRow) -> int:
    """The position of the commit that a row was made from, even if it is written again after a redaction."""
    return row.commit_position or row.position


def event_id(position: int) -> str:
    """The id of an event record's document, from its commit's position."""
    return f"e{position}"


def set_aside_id(aggregate: str) -> str:
    """The id of a set-aside record's document, from its aggregate's digest."""
    return f"a{aggregate}"


def set_aside_document(record: SetAsideRecord) -> bytes:
    """Encode a set-aside record as a document."""
    return msgspec.json.encode(
        {layout.KIND: layout.SET_ASIDE, layout.POSITION: record.position, layout.RECORD: record.record}
    )


class DocumentEncoder:
    """Encodes the rows of one schema as documents."""

    def __init__(self, schema: Schema, root: MappedValue, max_document_size: int) -> None:
        self.are_events = schema.kind == "events"
        self._schema = schema
        self._root = root
        self._key_codec = KeyCodec(schema)
        self._max_document_size = max_document_size
        self._searchable = bool(searchable_paths(schema))

    def encode(self, row: StoredRow, aggregate: str) -> bytes:
        """A row's document, as JSON. One that is too large keeps only the fields outside lists and maps."""
        fixed: Json = {
            layout.KIND: self._schema.kind,
            layout.AGGREGATE: aggregate,
            layout.POSITION: commit_position(row),
        }
        document = _FieldWriter(MAX_ELEMENTS).document(self._root, row.keys) | fixed
        document[layout.RECORD], document[layout.KEYS] = row.record, self._key_codec.encode(row.keys)
        if self._searchable:
            document[layout.WORDS] = record_tokens(passages(self._schema, row.keys))
        if len(encoded := msgspec.json.encode(document)) <= self._max_document_size:
            return encoded
        logger.warning(
            "%s: the record at position %d makes a document of %d bytes, which is above max-document-size. "
            "Queries that need it are refused",
            *(self._schema.model, row.position, len(encoded)),
        )
        document = _FieldWriter(0).document(self._root, row.keys) | fixed
        document[layout.TRUNCATED].append(layout.WHOLE_RECORD)
        return msgspec.json.encode(document)


class _FieldWriter:
    """Fills one document's indexed fields from a record's keys, and notes what it had to truncate.

    That is long text, and whole lists or maps once they have more elements than there is `room` for.
    """

    def __init__(self, room: int) -> None:
        self._room = room
        self._truncated: set[str] = set()

    def document(self, root: MappedValue, keys: Any) -> Json:
        document: Json = {}
        self._put(root, keys, document)
        document[layout.TRUNCATED] = sorted(self._truncated)
        return document

    def _put(self, mapped: MappedValue, key: Any, document: Json) -> None:
        name, type_ = mapped.name, mapped.type
        if type_ == "text":
            if len(key) > MAX_TEXT_LENGTH:
                self._truncated.add(mapped.path)
                key = key[: MAX_TEXT_LENGTH + 1]
            document[name], document[name + FOLDED] = key, fold_case(key)
        elif type_ == "decimal":
            parts = decimal_digits(key)
            document[name], document[name + RANK] = sortable_decimal(key, parts), decimal_rank(key, parts)
        elif type_ is not None:
            document[name] = index_value(type_, key)
        else:
            document.setdefault(PRESENT, []).append(name)
            if mapped.element is not None:
                self._put_elements(mapped, mapped.element, key, document)
            for name, member in mapped.members.items():
                if (inner := key.get(name)) is not None:
                    self._put(member, inner, document)
                elif member.shape.optional and name in key:
                    document[PRESENT].append(f"{member.name}?")

    def _put_elements(self, mapped: MappedValue, element: MappedValue, keys: Any, document: Json) -> None:
        room = self._room
        self._room -= len(keys)
        nested = []
        for name, key in keys.items() if isinstance(keys, dict) else enumerate(keys):
            if self._room < 0:
                break
            nested.append({ELEMENT_LABEL: layout.element_label(name)})
            if key is not None:
                self._put(element, key, nested[-1])
        if self._room >= 0:
            document[mapped.name] = nested
        elif not mapped.prefix:
            self._truncated.add(mapped.path)
            self._room = room


def index_value(type_: ValueType | None, key: Any) -> Any:
    """A key as its field holds it, and as a query must give it."""
    if type_ == "decimal":
        return sortable_decimal(key)
    # Adding 0.0 turns -0.0 into 0.0, which the server would tell apart.
    return key + 0.0 if type_ == "float" else key


def decimal_rank(key: Decimal, parts: tuple[str, int] | None = None) -> int:
    """A decimal as a 64-bit integer that keeps its order, which the server searches faster than text.

    A decimal of up to 16 digits has an even rank to itself, so as the bound of a range it divides all
    decimals exactly. The others share the odd ranks between. `parts` are its `decimal_digits`, if known.
    """
    if not key:
        return 0
    digits, exponent = parts or decimal_digits(key)
    if abs(exponent) > _MAX_EXPONENT:
        rank = 1 if exponent < 0 else _MAX_RANK
    else:
        leading = int(digits[:_RANK_DIGITS].ljust(_RANK_DIGITS, "0"))
        rank = 2 * ((exponent + _MAX_EXPONENT) * _RANKS_PER_EXPONENT + leading) + (len(digits) > _RANK_DIGITS)
    return rank if key > 0 else -rank


def has_own_rank(key: Decimal) -> bool:
    """Whether a decimal shares its `decimal_rank` with no other."""
    is_short = len(text := str(key)) <= _RANK_DIGITS and "E" not in text.upper()
    return is_short or decimal_rank(key) % 2 == 0
