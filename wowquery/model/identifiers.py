"""Checks identifiers (ids, tenants, owners and spaces), which are all kept as text, and models' names."""

from collections.abc import Iterable
from enum import Enum
from typing import Final, TypeAlias
from uuid import UUID

from wowquery.errors import InvalidCommit, ModelError, WowError
from wowquery.model.markers import MODEL_NAME, Masked

Identifier: TypeAlias = str | int | UUID

DEFAULT_TENANT: Final = "(0)"
MAX_IDENTIFIER_BYTES: Final = 512
"""Several of them make one key, which has to fit in an index entry of every store."""


class Nobody(Enum):
    """The type of `NOBODY`."""

    NOBODY = "NOBODY"


NOBODY: Final = Nobody.NOBODY
"""A commit's `owner` or `space` that takes the aggregate's away."""


def identifier(value: object, what: str, error: type[WowError] = InvalidCommit) -> str:
    """Check an identifier, and return its text. If it is refused, `error` is raised and calls it `what`."""
    if type(value) is str and value.isascii() and 0 < len(value) <= MAX_IDENTIFIER_BYTES:
        return value
    if type(value) is UUID:
        return str(value)
    try:
        return _identifier_text(value)
    except ValueError as fault:
        raise error.at(what, "invalid-value", str(fault)) from None


def _identifier_text(value: object) -> str:
    if value is None or (isinstance(value, str) and not value):
        raise ValueError(
            f"is {'None' if value is None else 'empty'}: give a value, or leave the argument out"
        )
    if isinstance(value, Masked):
        raise ValueError("is a masked value: take the real one from plane.load")
    if isinstance(value, bool) or not isinstance(value, Identifier):
        raise ValueError(f"is of type {type(value).__name__}: give a str, an int or a UUID")
    # `str()` would give the name of an enum's member, not its value.
    text = (
        str.__str__(value) if isinstance(value, str) else str(value + 0 if isinstance(value, int) else value)
    )
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise ValueError("holds a lone surrogate, which is not Unicode text") from None
    if size > MAX_IDENTIFIER_BYTES:
        raise ValueError(
            f"is {size} bytes long, above {MAX_IDENTIFIER_BYTES}: use a shorter one, or its hash"
        )
    return text


def model_name(name: object, kind: str) -> str:
    """Check and return a model's name, which becomes part of routes, settings keys and table names."""
    if not isinstance(name, str) or not MODEL_NAME.fullmatch(name):
        raise ModelError(
            f'{name!r} is not a name of the form <context>.<{kind}>, such as "shop.order": each part starts '
            "with a letter, and holds only ASCII letters, digits, _ and -"
        )
    return name


def listed_names(given: object, keyword: str, example: str) -> tuple[str, ...]:
    """Check the argument of a keyword that takes a list of names, or just one, and return a tuple."""
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) and name for name in names):
        raise ModelError(f'{keyword} is {given!r}: give names as text, such as ["{example}"]')
    return tuple(map(str, names))
