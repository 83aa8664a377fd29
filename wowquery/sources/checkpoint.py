"""How far a source has been copied. It is kept in the log's head, so it moves only with the commits."""

from typing import Any, Final, Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wowquery.errors import DecodeFailed
from wowquery.stores.roles import Log

UNTRACKED: Final = ""
"""The id of a reading of which nothing is known: its source declares none, or format 1 stored it."""


def code_of(id: str) -> str:
    """A reading's id is the digest of its code, and after a `+` whatever else sets it apart."""
    return id.partition("+")[0]


class Progress(Struct, frozen=True, omit_defaults=True):
    """How far one reading has gone through the source."""

    position: Any = None
    error: str | None = None
    """Why the commit after the position could not be copied."""
    cause: Literal["replaced", "differs", "superseded"] | None = None
    """The position is not one of the source's, the copy holds another commit, or other code began it anew."""
    taken: tuple[str, ...] = ()
    """The kinds of aggregate that it has met and taken for the model's."""
    passed_over: tuple[str, ...] = ()
    """Those that it has not, in the order in which it met them."""


class FormerTenants(Struct, frozen=True):
    """What is known of a copy that was dropped, and in which aggregates may have had other tenants."""

    position: Any
    """How far it was in the source."""
    log_end: int
    """The log's position just before it was dropped."""


class SourceCheckpoint(Struct, frozen=True, omit_defaults=True):
    readings: dict[str, Progress] = {}
    """By id. The last is that of the follower that started last."""
    selection: dict[str, str] | None = None
    """That by which the commits were copied, if it is known."""
    round: int = 0
    """How many times the copy has been started afresh."""
    clearing: int | None = None
    """While the last round's commits are being removed: how far in the log that has got."""
    has_lost_entries: bool = False
    """The source lacks entries that were read by a reading which is no longer listed."""
    former_tenants: FormerTenants | None = None
    relies_on: tuple[Any, ...] = ()
    """Before the first removal of a fresh start that nobody asked for: the positions that were reached."""

    @staticmethod
    def of(stored: bytes | None) -> "SourceCheckpoint":
        if stored is None:
            return SourceCheckpoint()
        checkpoint = _decode(stored)
        if checkpoint.readings:
            return checkpoint
        old = _decode_format_1(stored)
        if old.position is None and old.error is None:
            return checkpoint
        progress = Progress(old.position, old.error, "replaced" if old.replaced else None)
        return replace(checkpoint, readings={UNTRACKED: progress})

    @staticmethod
    async def read(log: Log) -> "SourceCheckpoint":
        return SourceCheckpoint.of((await log.head()).source)

    def encoded(self) -> bytes:
        try:
            return msgspec.json.encode(self)
        except (TypeError, ValueError) as error:
            raise DecodeFailed(f"its source gave a position that is not JSON ({error})") from None

    def with_progress(self, id: str, progress: Progress) -> Self:
        """A reading that is new to it goes first."""
        own = {id: progress}
        return replace(self, readings=self.readings | own if id in self.readings else own | self.readings)

    @property
    def positions(self) -> list[Any]:
        return [it.position for it in self.readings.values() if it.position is not None]

    def without(self, *ids: str) -> Self:
        return replace(self, readings={id: it for id, it in self.readings.items() if id not in ids})


class _Format1(Struct):
    position: Any = None
    error: str | None = None
    replaced: bool = False


_decode = msgspec.json.Decoder(SourceCheckpoint).decode
_decode_format_1 = msgspec.json.Decoder(_Format1).decode
