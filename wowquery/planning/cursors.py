"""Encodes and decodes cursors, from which a page or a stream goes on. A cursor holds the last record's sort
values, as its JSON has them. For a field in the target of a reference it holds the key that the store sorted.

The values are read back as operands are, so a forged cursor can do no more than a filter could.
"""

import hashlib
from base64 import b64decode, urlsafe_b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from operator import itemgetter
from typing import Annotated, Any

import msgspec

from wowquery.errors import DecodeFailed, InvalidQuery
from wowquery.ir.conditions import Field
from wowquery.ir.statements import RecordWithKeys
from wowquery.model.codec.exact import EXACT, encode_json
from wowquery.model.schema.shapes import Key, Scalar
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField
from wowquery.planning.operands import record_key
from wowquery.planning.ordering import Ordering
from wowquery.planning.partial_records import partial_decoder


class _Token(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """The content of a cursor. `tag` ties it to one model and order."""

    tag: str
    values: list[Any]
    sent: Annotated[int, msgspec.Meta(ge=0)]


_INTEGER = Scalar("integer")
_TOKEN = msgspec.json.Decoder(_Token, float_hook=Decimal)


def encode_cursor(ordering: Ordering, record: bytes, sent: int = 0) -> str:
    """Returns the cursor for the place just after a record.

    `sent` is how much of a stream's limit is used up by then.
    """
    document = _sort_fields_decoder(ordering).decode(record)
    joined = iter(record.keys if isinstance(record, RecordWithKeys) else ())
    values = [
        _as_sorted(next(joined)) if resolved.via else _sort_value(resolved, document)
        for resolved in ordering.fields
    ]
    token = _Token(_ordering_digest(ordering), values, sent)
    return urlsafe_b64encode(encode_json(token)).rstrip(b"=").decode()


def decode_cursor(ordering: Ordering, text: str) -> tuple[Mapping[Field, Key | None], int]:
    """Returns a cursor's key for each field of the order, and its `sent`.

    Raises `PlanFault` if it is not from this order.
    """
    try:
        token = _TOKEN.decode(b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True))
        if token.tag != _ordering_digest(ordering):
            raise ValueError
        pairs = zip(ordering.fields, token.values, strict=True)
        return {resolved.field: _key(resolved, value) for resolved, value in pairs}, token.sent
    except (ValueError, TypeError, ArithmeticError, RecursionError, msgspec.DecodeError):
        raise PlanFault(
            "invalid-cursor",
            f"it is not from {ordering.rules.schema.model} in this sort: "
            "send it back unchanged with the sort that gave it, or start again without it",
        ) from None


def require_distinct(ordering: Ordering, records: Sequence[bytes]) -> None:
    """Raises if two of these fetched rows of a dataset have the same identity, because a cursor after the
    first would skip the second.
    """
    schema = ordering.rules.schema
    keys = list(map(itemgetter(*schema.key), map(_sort_fields_decoder(ordering).decode, records)))
    if len(set(keys)) < len(keys):
        [(key, _)] = Counter(keys).most_common(1)
        raise DecodeFailed(
            f"{schema.model}: more than one row has {encode_json(key).decode()[:200]} as its "
            f"{' and '.join(schema.key)}: remove the repeat, or declare an identity that tells rows apart"
        )


@lru_cache(maxsize=1024)
def _ordering_digest(ordering: Ordering) -> str:
    schema = ordering.rules.schema
    terms = [
        (resolved.path, term.field.type, term.descending)
        for resolved, term in zip(ordering.fields, ordering.order, strict=True)
    ]
    return hashlib.blake2b(encode_json((schema.model, schema.kind, terms)), digest_size=6).hexdigest()


@lru_cache(maxsize=1024)
def _sort_fields_decoder(ordering: Ordering) -> msgspec.json.Decoder[Any]:
    """Returns a decoder that skips all of a record but its sort fields, because a stream may want a cursor
    for every row.
    """
    return partial_decoder(ordering.rules, [resolved for resolved in ordering.fields if not resolved.via])


def _sort_value(resolved: ResolvedField, document: Any) -> Any:
    """Returns the value of a sort field in a decoded record, or `None` if the store orders it as a null."""
    value = document
    try:
        for segment in resolved.segments:
            value = None if isinstance(value, str) else value[segment]
        _key(resolved, value)  # It raises if the value does not fit its field.
    except (LookupError, TypeError):
        return None
    except ValueError:
        if resolved.schema.kind == "dataset":
            raise InvalidQuery.at(
                "sort",
                "cursor-not-allowed",
                f"a row's {resolved.path} is not a value of its declared type, so no cursor can hold it: "
                "sort by another column, or mend the declaration",
            ) from None
        # It was stored without a key, and so is ordered as a null.
        return None
    return value


def _as_sorted(key: Key | None) -> Key | None:
    """Returns a store's key in one form, since stores differ in trailing zeros and in the sign of 0."""
    if isinstance(key, Decimal | float) and not key:
        return 0
    return key.normalize(EXACT) if isinstance(key, Decimal) else key


def _key(resolved: ResolvedField, value: object) -> Key | None:
    assert isinstance(resolved.shape, Scalar)
    if value is None and resolved.nullable:
        return None
    is_time_key = resolved.via and resolved.shape.type in ("instant", "date", "time", "duration")
    key = record_key(_INTEGER if is_time_key else resolved.shape, value)
    if key is None:
        raise ValueError
    return key
