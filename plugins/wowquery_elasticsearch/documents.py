"""Turns rows into documents that the server accepts, whatever they hold.

A record's keys, as fields hold them and packed whole for the queries that this process finishes.
"""

import logging
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from hashlib import blake2b
from typing import Any, TypeAlias

import msgspec

from wowquery.model.schema.text import passages, searchable_paths
from wowquery.spi.plan import fold_case, record_tokens
from wowquery.spi.store import (
    AggregateKey,
    Either,
    ListOf,
    MapOf,
    Object,
    Scalar,
    Schema,
    SetAsideRecord,
    Shape,
    StoredRow,
    ValueType,
)
from wowquery.stores.shared.encoding import decimal_digits, sortable_decimal
from wowquery.stores.shared.keys import members_of
from wowquery_elasticsearch import layout
from wowquery_elasticsearch.layout import AT, FOLDED, HAS, LONGEST_TEXT, MOST_ELEMENTS, Place
from wowquery_elasticsearch.server import Json

logger = logging.getLogger("wowquery.elasticsearch")


def aggregate_of(key: AggregateKey) -> str:
    """It stands for the key, which may be longer than a document's id, and outlasts an erasure."""
    return blake2b(msgspec.json.encode(key), digest_size=16).hexdigest()


def aggregate_in(row: StoredRow) -> str:
    return aggregate_of((row.keys["tenantId"], row.keys["aggregateId"]))


def snapshot_id(aggregate: str) -> str:
    return f"s{aggregate}"


def event_id(position: int) -> str:
    return f"e{position}"


def set_aside_id(aggregate: str) -> str:
    return f"a{aggregate}"


def set_aside_document(it: SetAsideRecord) -> bytes:
    return msgspec.json.encode(
        {layout.KIND: layout.SET_ASIDE, layout.POSITION: it.position, layout.RECORD: it.record}
    )


class Documents:
    def __init__(self, schema: Schema, root: Place, largest: int) -> None:
        self.are_events = schema.kind == "events"
        self._schema = schema
        self._root = root
        self._largest = largest
        self._searchable = bool(searchable_paths(schema))

    def of(self, row: StoredRow, aggregate: str) -> bytes:
        own: Json = {
            layout.KIND: self._schema.kind,
            layout.AGGREGATE: aggregate,
            layout.POSITION: row.position,
        }
        document = _Filling(MOST_ELEMENTS).document(self._root, row.keys) | own
        document[layout.RECORD], document[layout.KEYS] = row.record, pack(row.keys)
        if self._searchable:
            document[layout.WORDS] = record_tokens(passages(self._schema, row.keys))
        if len(encoded := msgspec.json.encode(document)) <= self._largest:
            return encoded
        logger.warning(
            "%s: the record at position %d makes a document of %d bytes, which is above max-document-size. "
            "Queries that need it are refused",
            *(self._schema.model, row.position, len(encoded)),
        )
        document = _Filling(0).document(self._root, row.keys) | own
        document[layout.CUT].append(layout.EVERYTHING)
        return msgspec.json.encode(document)


class _Filling:
    """Notes what it has to cut: long text, and whole lists or maps once there are too many elements."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._cut: set[str] = set()

    def document(self, root: Place, keys: Any) -> Json:
        document: Json = {}
        self._put(root, keys, document)
        document[layout.CUT] = sorted(self._cut)
        return document

    def _put(self, place: Place, key: Any, document: Json) -> None:
        if place.type == "text":
            if len(key) > LONGEST_TEXT:
                self._cut.add(place.path)
                key = key[: LONGEST_TEXT + 1]
            document[place.name], document[place.name + FOLDED] = key, fold_case(key)
        elif place.type is not None:
            document[place.name] = term(place.type, key)
            if place.type == "decimal":
                document[place.name + layout.RUNG] = rung(key)
        else:
            document.setdefault(HAS, []).append(place.name)
            if place.element is not None:
                self._put_elements(place, place.element, key, document)
            for name, member in place.members.items():
                if (inner := key.get(name)) is not None:
                    self._put(member, inner, document)
                elif member.shape.optional and name in key:
                    document[HAS].append(f"{member.name}?")

    def _put_elements(self, place: Place, element: Place, keys: Any, document: Json) -> None:
        room = self._room
        self._room -= len(keys)
        nested = []
        for name, key in keys.items() if isinstance(keys, dict) else enumerate(keys):
            if self._room < 0:
                break
            nested.append({AT: layout.at(name)})
            if key is not None:
                self._put(element, key, nested[-1])
        if self._room >= 0:
            document[place.name] = nested
        elif not place.level:
            self._cut.add(place.path)
            self._room = room


_Mend: TypeAlias = Callable[[Any], Any]

_DIGITS, _EXPONENTS = 16, 200
_TOP_RUNG = 2**63 - 1

pack = msgspec.msgpack.Encoder().encode


def term(type_: ValueType | None, key: Any) -> Any:
    if type_ == "decimal":
        return sortable_decimal(key)
    # The server tells the two zeros apart.
    return key + 0.0 if type_ == "float" else key


def rung(key: Decimal) -> int:
    """A decimal's place on a ladder of 64-bit integers, which the server searches faster than text.

    One of up to 16 digits has an even rung to itself, so as a bound it divides all decimals exactly.
    The others share the odd rungs between.
    """
    if not key:
        return 0
    digits, exponent = decimal_digits(key)
    if abs(exponent) > _EXPONENTS:
        height = 1 if exponent < 0 else _TOP_RUNG
    else:
        leading = int(digits[:_DIGITS].ljust(_DIGITS, "0"))
        height = 2 * ((exponent + _EXPONENTS) * 10**_DIGITS + leading) + (len(digits) > _DIGITS)
    return height if key > 0 else -height


def unpacker(root: Object) -> Callable[[bytes], dict[str, Any]]:
    """Decimals are packed as text, and the shapes say where they are."""
    decode, mend = msgspec.msgpack.Decoder().decode, _mender(root)
    return decode if mend is None else lambda packed: mend(decode(packed))


def _mender(shape: Shape) -> _Mend | None:
    match shape:
        case Scalar("decimal"):
            return Decimal
        case Object(recursive=True):
            later = cache(lambda: _members_mender(shape) or (lambda keys: keys))
            return lambda keys: later()(keys)
        case Object() | Either():
            return _members_mender(shape)
        case ListOf(inner) if each := _mender(inner):
            return lambda keys: [None if key is None else each(key) for key in keys]
        case MapOf(inner) if entry := _mender(inner):
            return lambda keys: {name: None if key is None else entry(key) for name, key in keys.items()}
    return None


def _members_mender(shape: Object | Either) -> _Mend | None:
    menders = [(name, mend) for name, member in members_of(shape).items() if (mend := _mender(member))]

    def mend_members(keys: dict[str, Any]) -> dict[str, Any]:
        for name, mend in menders:
            if (key := keys.get(name)) is not None:
                keys[name] = mend(key)
        return keys

    return mend_members if menders else None
