"""How other programs write a UUID: with or without hyphens, in either case, in braces, or as bytes."""

import re
from typing import Final
from uuid import UUID

_DIGITS: Final = "(?:[0-9a-f]{32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
_TEXT: Final = re.compile(rf"{_DIGITS}|\{{{_DIGITS}\}}", re.IGNORECASE | re.ASCII)


def as_uuid(value: object) -> UUID | None:
    """The UUID that a value is, spells, or holds as 16 bytes. `None` for any other value."""
    if isinstance(value, str):
        return UUID(value) if _TEXT.fullmatch(value) else None
    if isinstance(value, bytes):
        return UUID(bytes=value) if len(value) == 16 else None
    if isinstance(value, UUID):
        return value if type(value) is UUID else UUID(int=value.int)
    return None
