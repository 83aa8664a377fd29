"""The supported types without fields or elements: text, numbers, times, enums, `bytes` and the like.

Each is a `ScalarType`, with a function that checks a value and gives its JSON and its key. A value that would
not come back equal is refused.
"""

import ipaddress
import math
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum, Flag
from functools import cache, partial
from pathlib import PurePath
from typing import Any, Final, Literal, TypeAlias
from uuid import UUID
from zoneinfo import ZoneInfo

from wowquery.model.markers import Masked
from wowquery.model.schema import keys
from wowquery.model.schema.keys import MAX_INTEGER, MIN_INTEGER
from wowquery.model.schema.shapes import Key, ValueType
from wowquery.model.value_errors import LONE_SURROGATE, MAX_DEPTH, InvalidValue, TooDeep, wrong_type

Encode: TypeAlias = Callable[[Any, int], tuple[Any, Any]]
"""Takes a value and its depth. Returns the data for its JSON, and its key, or raises `InvalidValue`."""

_MINUTE = timedelta(minutes=1)

encoding_reply = ContextVar("wowquery_replying", default=False)
"""True while a named query's reply is encoded. A reply is never stored, so it need not come back equal."""


class MaskedJson:
    """A value that is masked JSON already, which the encoder of a reply passes on as it is.

    `HiddenValue` is its subclass.
    """

    __slots__ = ("_json",)

    def __init__(self, json: bytes) -> None:
        self._json = json

    def json(self) -> bytes:
        """The JSON. Call it as `MaskedJson.json(value)`, as a subclass may hide an instance's attributes."""
        json: bytes = object.__getattribute__(self, "_json")
        return json


@dataclass(frozen=True, eq=False)
class ScalarType:
    """How the values of one type without fields or elements are encoded and decoded."""

    label: str
    type: ValueType | None
    """`None` if it cannot be queried."""
    classes: tuple[Any, ...]
    encode: Encode
    wire: Any
    """The type that msgspec decodes its JSON as."""
    build: Callable[[Any], Any] | None = None
    """Makes the value from what msgspec decoded, if that is not the value already."""
    enum: tuple[Key, ...] | None = None
    """The keys of its values, if it is an enum or a `Literal`."""
    secret: bool = False
    """Whether it is confidential by itself, as pydantic's `SecretStr` is."""
    parse: Callable[[Any], Any] | None = None
    """Takes the place of `build` for a user's input, which its class has not checked yet."""
    members: tuple[tuple[str, Any], ...] = ()
    """The names and values of an enum's or a flag's members."""


def _to_exact_class(value: Any, cls: type, convert: Callable[[Any], Any]) -> Any:
    """Convert an instance of a subclass to `cls` itself, or refuse it if that would lose anything."""
    if not isinstance(value, cls):
        raise wrong_type(value, cls.__name__)
    exact = convert(value)
    if not isinstance(value, Enum) and (getattr(value, "__dict__", None) or exact != value):
        raise InvalidValue(
            f"is of type {type(value).__name__}, which holds more than a {cls.__name__} can store"
        )
    return exact


def _encode_text(value: Any, depth: int) -> tuple[str, str]:
    if type(value) is not str:
        if isinstance(value, Masked) and not encoding_reply.get():
            raise InvalidValue("is a masked value: take the real one from plane.load")
        value = _to_exact_class(value, str, str.__str__)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise InvalidValue(LONE_SURROGATE) from None
    return value, value


def _encode_boolean(value: Any, depth: int) -> tuple[bool, bool]:
    if type(value) is not bool:
        raise wrong_type(value, "bool")
    return value, value


def _encode_integer(value: Any, depth: int) -> tuple[int, int]:
    if type(value) is bool:
        raise wrong_type(value, "int")
    if type(value) is not int:
        value = _to_exact_class(value, int, int.__int__)
    if not MIN_INTEGER <= value <= MAX_INTEGER:
        raise InvalidValue("does not fit in 64 bits: declare the field as Decimal or str")
    return value, value


def _encode_float(value: Any, depth: int) -> tuple[float, float]:
    if type(value) is int:
        if value.bit_length() > 1023 or float(value) != value:
            raise InvalidValue(
                "is an int that a float cannot hold exactly: declare the field as int or Decimal"
            )
        value = float(value)
    elif type(value) is not float:
        value = _to_exact_class(value, float, float.__float__)
    if not math.isfinite(value):
        raise InvalidValue("is NaN or infinite: store None for no number")
    # Adding zero turns -0.0 into 0.0, which some stores would tell apart.
    return value, value + 0.0


def _encode_decimal(value: Any, depth: int) -> tuple[Decimal, Decimal]:
    if type(value) is not Decimal:
        value = Decimal(value) if type(value) is int else _to_exact_class(value, Decimal, Decimal)
    if not value.is_finite():
        raise InvalidValue("is NaN or infinite: store None for no number")
    text = str(value)
    if (len(text) > keys.MAX_DECIMAL_DIGITS or "E" in text or "e" in text) and not keys.decimal_fits(value):
        raise InvalidValue(
            f"has more than {keys.MAX_DECIMAL_DIGITS} digits, or an exponent outside "
            f"{keys.MIN_DECIMAL_EXPONENT} to {keys.MAX_DECIMAL_EXPONENT}: round it"
        )
    return value, value or value.copy_abs()


@dataclass(frozen=True)
class InUtc(tzinfo):
    """The zone UTC, for a datetime whose own offset JSON cannot hold. `key` names the zone that it had."""

    key: str | None

    def utcoffset(self, _: datetime | None) -> timedelta:
        return timedelta(0)

    def dst(self, _: datetime | None) -> None:
        return None

    def tzname(self, _: datetime | None) -> str:
        return "UTC"


def _encode_instant(value: Any, depth: int) -> tuple[datetime, int]:
    if type(value) is not datetime:
        value = _to_exact_class(value, datetime, lambda it: datetime.combine(it.date(), it.timetz()))
    key = keys.instant_key(value)
    if value.tzinfo is None or value.tzinfo is UTC:
        return value, key
    try:
        in_utc = keys.instant_of(key)
    except OverflowError:
        raise InvalidValue("is outside the years 1 to 9999 in UTC") from None
    # RFC 3339 has no seconds in an offset, which zones had before about 1970.
    if (value.utcoffset() or _MINUTE) % _MINUTE:
        return in_utc.replace(tzinfo=InUtc(getattr(value.tzinfo, "key", None))), key
    return value, key


def _encode_date(value: Any, depth: int) -> tuple[date, int]:
    if type(value) is not date:
        value = _to_exact_class(value, date, lambda it: date(it.year, it.month, it.day))
    return value, keys.date_key(value)


def _encode_time(value: Any, depth: int) -> tuple[time, int]:
    if type(value) is not time:
        value = _to_exact_class(value, time, lambda it: datetime.combine(date.min, it).timetz())
    if value.tzinfo is not None and ((offset := value.utcoffset()) is None or offset % _MINUTE):
        raise InvalidValue("has a zone that is not a fixed offset of whole minutes: store the zone beside it")
    return value, keys.time_key(value)


def _encode_duration(value: Any, depth: int) -> tuple[timedelta, int]:
    if type(value) is not timedelta:
        value = _to_exact_class(value, timedelta, lambda it: timedelta(it.days, it.seconds, it.microseconds))
    key = keys.duration_key(value)
    if not MIN_INTEGER <= key <= MAX_INTEGER:
        raise InvalidValue("is longer than 64 bits of microseconds, about 292,000 years")
    return value, key


def _encode_uuid(value: Any, depth: int) -> tuple[str, str]:
    text = str(value if type(value) is UUID else _to_exact_class(value, UUID, lambda it: UUID(int=it.int)))
    return text, text


def _encode_bytes(value: Any, depth: int) -> tuple[bytes, bool]:
    if not isinstance(value, bytes | bytearray):
        raise wrong_type(value, "bytes")
    return bytes(value), True


def _encode_anything(value: Any, depth: int) -> tuple[Any, bool | None]:
    """Encode a value that is declared as `Any`, which may hold only JSON values."""
    if value is None:
        return None, None
    if encoding_reply.get() and issubclass(type(value), MaskedJson):
        return value, None
    if isinstance(value, list | dict) and depth >= MAX_DEPTH:
        raise TooDeep
    if isinstance(value, list):
        return [_encode_anything(each, depth + 1)[0] for each in value], True
    if isinstance(value, dict) and all(isinstance(name, str) for name in value):
        return {_encode_text(k, 0)[0]: _encode_anything(v, depth + 1)[0] for k, v in value.items()}, True
    for cls in (str, bool, int, float):
        if isinstance(value, cls):
            return STANDARD_SCALARS[cls].encode(value, depth)[0], True
    if encoding_reply.get() and (data := _encode_for_reply(value, depth)) is not None:
        return data, True
    raise InvalidValue(
        f"holds a {type(value).__name__} that would not come back equal, as only JSON values can be stored "
        "under Any: declare its type"
    )


def _encode_for_reply(value: Any, depth: int) -> Any:
    """Encode a value under `Any` in a reply, where standard types such as `date` are allowed too.

    Any other gives `None`: a class may have sensitive fields, which are masked only where it is declared.
    """
    if isinstance(value, Enum):
        return _encode_anything(value.value, depth)[0]
    if type(value) in (tuple, set, frozenset):
        return _encode_anything(list(value), depth)[0]
    return STANDARD_SCALARS[type(value)].encode(value, depth)[0] if type(value) in STANDARD_SCALARS else None


def _standard(cls: type, value_type: ValueType | None, encode: Encode) -> tuple[type, ScalarType]:
    return cls, ScalarType(cls.__name__, value_type, (cls,), encode, cls)


ANY_SCALAR: Final = ScalarType("Any", None, (), _encode_anything, Any)
STANDARD_SCALARS: Final[dict[Any, ScalarType]] = dict(
    [
        _standard(str, "text", _encode_text),
        _standard(bool, "boolean", _encode_boolean),
        _standard(int, "integer", _encode_integer),
        _standard(float, "float", _encode_float),
        _standard(Decimal, "decimal", _encode_decimal),
        _standard(datetime, "instant", _encode_instant),
        _standard(date, "date", _encode_date),
        _standard(time, "time", _encode_time),
        _standard(timedelta, "duration", _encode_duration),
        _standard(UUID, "uuid", _encode_uuid),
        _standard(bytes, None, _encode_bytes),
        _standard(bytearray, None, _encode_bytes),
    ]
)

# These stand for a standard type and a validator. They are known by name, so that pydantic is not imported.
_PYDANTIC_ALIASES = {
    "EmailStr": str,
    **dict.fromkeys(["AwareDatetime", "NaiveDatetime", "PastDatetime", "FutureDatetime"], datetime),
    **dict.fromkeys(["PastDate", "FutureDate"], date),
}
_STORED_AS_TEXT = (
    PurePath,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)


@cache
def scalar_type_of(cls: type) -> ScalarType | None:
    """The `ScalarType` of a class, or `None` if it has none. Enums go through `choice_type`."""
    if cls in STANDARD_SCALARS:
        return STANDARD_SCALARS[cls]
    if issubclass(cls, Flag):
        return replace(
            _wrapper_type(cls, STANDARD_SCALARS[int], lambda flag: flag.value), members=_members(cls)
        )
    from_pydantic = {base.__name__ for base in cls.__mro__ if base.__module__.startswith("pydantic.")}
    for name in from_pydantic & _PYDANTIC_ALIASES.keys():
        scalar = STANDARD_SCALARS[_PYDANTIC_ALIASES[name]]
        return ScalarType(name, scalar.type, scalar.classes, scalar.encode, scalar.wire, lambda value: value)
    if from_pydantic & {"SecretStr", "SecretBytes"}:
        inner = STANDARD_SCALARS[str if "SecretStr" in from_pydantic else bytes]
        return _wrapper_type(cls, inner, lambda secret: secret.get_secret_value(), secret=True)
    if issubclass(cls, _STORED_AS_TEXT) or "_BaseUrl" in from_pydantic:
        return _wrapper_type(cls, STANDARD_SCALARS[str], str)
    if "IPvAnyAddress" in from_pydantic:
        return _ANY_ADDRESS
    if cls is ZoneInfo:
        return _wrapper_type(cls, STANDARD_SCALARS[str], lambda zone: zone.key)
    return next(
        (_subclass_type(cls, base) for base in (str, int, float, Decimal) if issubclass(cls, base)), None
    )


def _encode_address(value: Any, depth: int) -> tuple[str, str]:
    if type(value) not in _ANY_ADDRESS.classes:
        raise wrong_type(value, _ANY_ADDRESS.label)
    return _encode_text(str(value), depth)


_ANY_ADDRESS: Final = ScalarType(
    "IPvAnyAddress",
    "text",
    (ipaddress.IPv4Address, ipaddress.IPv6Address),
    _encode_address,
    str,
    ipaddress.ip_address,
)


def _subclass_type(cls: type, base: Any) -> ScalarType:
    """The type of a subclass of `str`, `int`, `float` or `Decimal`.

    A value is decoded without its constructor, which may change it each time that it runs.
    """
    inner = STANDARD_SCALARS[base]
    # pydantic leaves in the field what such a class's validator returns, which is often the plain value.
    classes = (cls, base) if hasattr(cls, "__get_pydantic_core_schema__") else (cls,)

    def encode(value: Any, depth: int) -> tuple[Any, Any]:
        if not isinstance(value, classes):
            raise wrong_type(value, cls.__name__)
        if object.__getstate__(value):
            raise InvalidValue(f"is of type {cls.__name__}, which holds more than a {inner.label} can store")
        return inner.encode(value, depth)

    return ScalarType(cls.__name__, inner.type, classes, encode, base, partial(base.__new__, cls), parse=cls)


def _wrapper_type(
    cls: type, inner: ScalarType, unwrap: Callable[[Any], Any], secret: bool = False
) -> ScalarType:
    """The type of a class that is stored as one standard value and made from it, such as a path."""

    def encode(value: Any, depth: int) -> tuple[Any, Any]:
        if not isinstance(value, cls):
            raise wrong_type(value, cls.__name__)
        return inner.encode(unwrap(value), depth)

    return ScalarType(cls.__name__, inner.type, (cls,), encode, inner.wire, cls, secret=secret)


def stored_value(choice: object) -> Any:
    """The value of an enum's member. Anything else is returned as it is."""
    return choice.value if isinstance(choice, Enum) else choice


def choice_type(choices: Sequence[Any], label: str, as_values: bool = False) -> ScalarType:
    """The type of an enum's members or of a `Literal`'s values.

    Their stored values must all be of one standard type. With `as_values`, members are decoded as their
    values.
    """
    inner = STANDARD_SCALARS[type(stored_value(choices[0]))]
    by_stored_value = {stored_value(each): stored_value(each) if as_values else each for each in choices}
    encoded = {
        (type(each), each): inner.encode(stored_value(each), 0)
        for each in (*choices, *by_stored_value.values())
    }
    classes = tuple(dict.fromkeys(cls for cls, _ in encoded))

    def encode(value: Any, depth: int) -> tuple[Any, Any]:
        if type(value) not in classes:
            raise wrong_type(value, label)
        if (found := encoded.get((type(value), value))) is None:
            raise InvalidValue(f"is not one of the values of {label}")
        return found

    def build(value: Any) -> Any:
        if value not in by_stored_value:
            raise InvalidValue(f"is not one of the values of {label}")
        return by_stored_value[value]

    enum = tuple(dict.fromkeys(key for _, key in encoded.values()))
    scalar = ScalarType(label, inner.type, classes, encode, inner.wire, enum=enum, members=_members(choices))
    if inner.wire in (str, int) and classes == (inner.wire,):
        return replace(scalar, wire=Literal[enum])
    if inner.wire in (str, int) and len(classes) == 1 and list(choices) == list(classes[0]):  # type: ignore[call-overload]
        return replace(scalar, wire=classes[0])
    return replace(scalar, build=build)


def _members(choices: Iterable[Any]) -> tuple[tuple[str, Any], ...]:
    return tuple((each.name, each.value) for each in choices if isinstance(each, Enum))
