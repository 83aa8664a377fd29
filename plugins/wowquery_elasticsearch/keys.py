"""A record's keys, as fields hold them and packed whole for the queries that this process finishes."""

from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any, TypeAlias

import msgspec

from wowquery.spi.store import Either, ListOf, MapOf, Object, Scalar, Shape, ValueType
from wowquery.stores.shared.encoding import decimal_digits, members_of, sortable_decimal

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
