"""A record's keys, as fields hold them and packed whole for the queries that this process finishes."""

from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any, TypeAlias

import msgspec

from wowquery.spi import Either, ListOf, MapOf, Object, Scalar, Shape, ValueType, members_of, sortable_decimal

_Mend: TypeAlias = Callable[[Any], Any]

pack = msgspec.msgpack.Encoder().encode


def term(type_: ValueType | None, key: Any) -> Any:
    if type_ == "decimal":
        return sortable_decimal(key)
    # The server tells the two zeros apart.
    return key + 0.0 if type_ == "float" else key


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
