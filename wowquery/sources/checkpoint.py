"""How far a source has been copied. It is kept in the log's head, so it moves only with the commits."""

from typing import Any

import msgspec
from msgspec import Struct

from wowquery.errors import DecodeFailed


class SourceCheckpoint(Struct, frozen=True, omit_defaults=True):
    position: Any = None
    error: str | None = None
    """Why the commit after the position could not be copied."""
    replaced: bool = False
    """The error is that the position is not one of the source's."""
    round: int = 0
    """How many times the copy has been started afresh."""
    clearing: int | None = None
    """While the last round's commits are being removed: how far in the log that has got."""

    @staticmethod
    def of(stored: bytes | None) -> "SourceCheckpoint":
        return SourceCheckpoint() if stored is None else _decode(stored)

    def encoded(self) -> bytes:
        try:
            return msgspec.json.encode(self)
        except (TypeError, ValueError) as error:
            raise DecodeFailed(f"its source gave a position that is not JSON ({error})") from None


_decode = msgspec.json.Decoder(SourceCheckpoint).decode
