"""Cursors and stream positions: the sort values of the last record, as its JSON spells them.

They are read back as operands are, so a forged one can do no more than a filter could.
"""

import hashlib
from base64 import b64decode, urlsafe_b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from operator import itemgetter
from typing import Annotated, Any, TypedDict

import msgspec

from wowquery.errors import DecodeFailed, InvalidQuery
from wowquery.ir.conditions import Field
from wowquery.model.codec.exact import encode_json
from wowquery.model.schema.shapes import Key, Object, Scalar, Shape
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField, Segment
from wowquery.planning.operands import record_key
from wowquery.planning.ordering import Ordering


class _Token(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    tag: str
    values: list[Any]
    sent: Annotated[int, msgspec.Meta(ge=0)]


_TOKEN = msgspec.json.Decoder(_Token, float_hook=Decimal)


def encode_cursor(ordering: Ordering, record: bytes, sent: int = 0) -> str:
    """The place just after a record. `sent` is how much of a stream's limit is used up by then."""
    document = _decoder(ordering).decode(record)
    token = _Token(_tag(ordering), [_value(place, document) for place in ordering.places], sent)
    return urlsafe_b64encode(encode_json(token)).rstrip(b"=").decode()


def require_distinct(ordering: Ordering, records: Sequence[bytes]) -> None:
    """Refuse a dataset's rows if two have one key: a position after the first would pass over the second."""
    schema = ordering.rules.schema
    keys = list(map(itemgetter(*schema.key), map(_decoder(ordering).decode, records)))
    if len(set(keys)) < len(keys):
        [(key, _)] = Counter(keys).most_common(1)
        raise DecodeFailed(
            f"{schema.model}: more than one row has {encode_json(key).decode()[:200]} as its "
            f"{' and '.join(schema.key)}: remove the repeat, or declare an identity that tells rows apart"
        )


def decode_cursor(ordering: Ordering, text: str) -> tuple[Mapping[Field, Key | None], int]:
    """Each field's key, and `sent`."""
    try:
        token = _TOKEN.decode(b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True))
        if token.tag != _tag(ordering):
            raise ValueError
        pairs = zip(ordering.places, token.values, strict=True)
        return {place.field: _key(place, value) for place, value in pairs}, token.sent
    except (ValueError, TypeError, ArithmeticError, RecursionError, msgspec.DecodeError):
        raise PlanFault(
            "invalid-cursor",
            f"it is not from {ordering.rules.schema.model} in this sort: "
            "send it back unchanged with the sort that gave it, or start again without it",
        ) from None


@lru_cache(maxsize=1024)
def _tag(ordering: Ordering) -> str:
    schema = ordering.rules.schema
    terms = [
        (place.path, term.field.type, term.descending)
        for place, term in zip(ordering.places, ordering.order, strict=True)
    ]
    return hashlib.blake2b(encode_json((schema.model, schema.kind, terms)), digest_size=6).hexdigest()


@lru_cache(maxsize=1024)
def _decoder(ordering: Ordering) -> msgspec.json.Decoder[Any]:
    """Skips the rest of a record, because a stream may want the position of every row."""
    rules = ordering.rules
    paths = [place.segments[: 1 if rules.unkeyed else None] for place in ordering.places]
    return msgspec.json.Decoder(_part(rules.schema.root, paths), float_hook=Decimal)


def _part(shape: Shape, paths: Sequence[Sequence[Segment]]) -> Any:
    if not isinstance(shape, Object) or not all(paths):
        return Any
    members = {
        name: _part(member, rest)
        for name, member in shape.members.items()
        if (rest := [path[1:] for path in paths if path[0] == name])
    }
    return TypedDict("Part", members, total=False) | None  # type: ignore[operator]


def _value(place: ResolvedField, document: Any) -> Any:
    value = document
    try:
        for segment in place.segments:
            value = None if isinstance(value, str) else value[segment]
        _key(place, value)
    except (LookupError, TypeError):
        return None
    except ValueError:
        if place.schema.kind == "dataset":
            raise InvalidQuery.at(
                "sort",
                "cursor-not-allowed",
                f"a row's {place.path} is not a value of its declared type, so no position can hold it: "
                "sort by another column, or mend the declaration",
            ) from None
        # It was stored without a key, and so is ordered as a null.
        return None
    return value


def _key(place: ResolvedField, value: object) -> Key | None:
    assert isinstance(place.shape, Scalar)
    if value is None and place.nullable:
        return None
    key = record_key(place.shape, value)
    if key is None:
        raise ValueError
    return key
