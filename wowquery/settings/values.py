"""Converts a raw value to its key's declared type, and formats a value as text again.

The key's type decides, never the look of the value: a password `1e5` stays text.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from wowquery.settings.properties import ByteSize, KeySpec, TextOrFalse
from wowquery.settings.secrets import Secret, Url

_BOOLEANS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(
    ["false", "no", "off", "0"], False
)
_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_BYTES = {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10, "GB": 10**9, "MB": 10**6, "kB": 10**3, "B": 1}
_AMOUNT = re.compile(r"([-+]?[0-9]+(?:_[0-9]+)*(?:\.[0-9]+)?)\s*([a-z]*)")
_SCHEME = re.compile(r"[a-z][a-z0-9+._-]*:(//|$)", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\$\{\w+[^{}]{0,200}\}|^\$[A-Z_]+$|^@(format|jinja|get|read_file) ")
# The highest number that a setting may have. It leaves room for a store to add to it within 64 bits.
_LARGEST = 10**18


class BadValue(Exception):
    """A value that its key cannot take. The binder adds the key and the origin, to make a violation."""

    def __init__(self, code: str, reason: str) -> None:
        self.code, self.reason = code, reason


def convert_value(key: KeySpec, value: object) -> Any:
    """Parse a raw value as its key's type and check its limits, or raise `BadValue`."""
    if key.optional and _means_unset(key, value):
        return None
    # Taken as text, an unexpanded `${NAME}` would be a JWT key that anyone can guess, or the wrong database.
    # A password may be any text, since a wrong one just fails.
    if isinstance(value, str) and key.attribute != "password" and _PLACEHOLDER.search(value):
        reason = (
            "the value holds a placeholder, and none is expanded: set the key's WOW_ variable to the value"
        )
        raise BadValue("wrong-type", reason)
    parse, expected = _parser_for(key.value_type)
    with suppress(ValueError, LookupError, OverflowError, msgspec.MsgspecError):
        return _check_limits(key, parse(value))
    raise BadValue("wrong-type", f"{_quote_for_message(key, value)} is not {expected}")


def _means_unset(key: KeySpec, value: object) -> bool:
    """Whether the value, given for an optional key, unsets it."""
    # An audience or an owner's claim left blank by a deployment script must not turn a check off.
    blank_is_an_error = key.value_type in (str, TextOrFalse) and key.default is None
    return value is None or (isinstance(value, str) and not value.strip() and not blank_is_an_error)


def _check_limits(key: KeySpec, value: Any) -> Any:
    amount = value.total_seconds() if isinstance(value, timedelta) else value
    if type(amount) in (int, float):
        if amount < 0 or (key.positive and amount == 0):
            least = "above 0" if key.positive else "0 or more"
            raise BadValue("out-of-range", f"{format_value(key, value)} is too low: it must be {least}")
        if amount > _LARGEST:
            raise BadValue("out-of-range", f"the value is too high: it must be at most {_LARGEST}")
    if key.matches and not re.fullmatch(key.matches.pattern, value):
        raise BadValue("out-of-range", f"{_quote_for_message(key, value)} must be {key.matches.wording}")
    if key.optional and value == "":
        raise BadValue("out-of-range", "the value is empty: give one, or leave the key out")
    return value


def _quote_for_message(key: KeySpec, value: object) -> str:
    """The value as an error may show it: short, and with no secret."""
    if key.value_type in (Secret, Url) or (isinstance(value, int) and abs(value) > _LARGEST):
        return "the value"
    # A URL may have been put under the wrong key.
    return str(Url(repr(value)))[:80]


def _parser_for(value_type: Any) -> tuple[Callable[[object], Any], str]:
    if get_origin(value_type) is Literal:
        choices = {str(choice).lower(): choice for choice in get_args(value_type)}
        return lambda value: choices[_text(value).lower()], f"one of {', '.join(choices)}"
    return _PARSERS[value_type]


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError
    return str(value).strip()


def _text_or_false(value: object) -> TextOrFalse:
    return False if value is False or _text(value).lower() == "false" else _text(value)


def _boolean(value: object) -> bool:
    return value if isinstance(value, bool) else _BOOLEANS[_text(value).lower()]


def _number(value: object) -> float:
    number = value if isinstance(value, float) else float(_text(value))
    if not math.isfinite(number):
        raise ValueError
    return number


def _amount(value: object, units: dict[str, int]) -> float:
    """A number with an optional unit, in the smallest of `units`."""
    if isinstance(value, float):
        return _number(value)
    found = _AMOUNT.fullmatch(_text(value).lower())
    if not found:
        raise ValueError
    factors = {unit.lower(): factor for unit, factor in units.items()} | {"": 1}
    return float(found[1]) * factors[found[2]]


def _duration(value: object) -> timedelta:
    """A duration such as `200ms`, an ISO 8601 one such as `PT30S`, or a number of milliseconds."""
    if isinstance(value, timedelta):
        return value
    if isinstance(value, str) and "p" in value.lower():
        return msgspec.convert(value.strip(), timedelta)
    return timedelta(milliseconds=_amount(value, _MILLISECONDS))


def _path(value: object) -> Path:
    text = str(value) if isinstance(value, PathLike) else _text(value)
    if not text:
        raise ValueError
    return Path(_refuse_control_characters(text))


def _refuse_control_characters(text: str) -> str:
    if min(text) < " ":
        reason = "the value holds a control character: in double quotes, write each backslash twice, or use /"
        raise BadValue("wrong-type", reason)
    return text


def _secret(value: object) -> Secret:
    if isinstance(value, Secret):
        return Secret(value.reveal())
    if not isinstance(value, str):
        raise ValueError
    return Secret(value)


def _url(value: object) -> Url:
    text = _secret(value).reveal().strip()
    if not _SCHEME.match(text):
        raise ValueError
    return Url(_refuse_control_characters(text))


def _text_list(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [item.strip().strip("\"'") for item in value.strip().strip("[]").split(",")]
    if not isinstance(value, list | tuple):
        raise ValueError
    return tuple(filter(None, map(_text, value)))


# For each type that a setting may have: its parser, and what a message says was expected.
_PARSERS: dict[Any, tuple[Callable[[object], Any], str]] = {
    bool: (_boolean, "true or false"),
    int: (lambda value: int(_text(value)), "a whole number"),
    float: (_number, "a number"),
    str: (_text, "text"),
    TextOrFalse: (_text_or_false, "text or false"),
    timedelta: (_duration, "a duration, such as 200ms, 2s, 5m, PT30S or a number of milliseconds"),
    ByteSize: (lambda value: int(_amount(value, _BYTES)), "a size, such as 256KiB, 1MB or a number of bytes"),
    Path: (_path, "a path"),
    Secret: (_secret, "text: put it in quotes"),
    Url: (_url, "a URL that starts with its scheme, such as sqlite:///shop.db or https://host"),
    tuple[str, ...]: (_text_list, "a list of texts"),
}


def format_value(key: KeySpec, value: object) -> str:
    """The value as one would write it in a variable, with passwords hidden."""
    match value:
        case None:
            return "unset"
        case bool():
            return str(value).lower()
        case timedelta():
            return _format_amount(value / timedelta(milliseconds=1), _MILLISECONDS)
        case int() if key.value_type is ByteSize:
            return _format_amount(value, _BYTES)
        case tuple():
            return f"[{', '.join(value)}]"
        case _:
            return str(value)


def _format_amount(amount: float, units: dict[str, int]) -> str:
    """An amount in the largest unit that divides it."""
    for unit, factor in units.items():
        if amount and amount % factor == 0:
            return f"{int(amount // factor)}{unit}"
    return f"{amount:g}"
