"""Ids, tenants, owners and spaces, which are all kept as text."""

from typing import Final, TypeAlias
from uuid import UUID

from wowquery.errors import InvalidCommit, WowError
from wowquery.model.markers import Masked

Identifier: TypeAlias = str | int | UUID

DEFAULT_TENANT: Final = "(0)"
MAX_IDENTIFIER_BYTES: Final = 512
"""Several of them make one key, which has to fit in an index entry of every store."""


def identifier(value: object, what: str, error: type[WowError] = InvalidCommit) -> str:
    """The text of an identifier. `what` names it in the `error` that refuses it."""
    if type(value) is str and value.isascii() and 0 < len(value) <= MAX_IDENTIFIER_BYTES:
        return value
    if type(value) is UUID:
        return str(value)
    try:
        return _text(value)
    except ValueError as fault:
        raise error.at(what, "invalid-value", str(fault)) from None


def _text(value: object) -> str:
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
