"""The stored record of how far a source has been imported.

It is JSON in the log's head, so it changes in the same write as the commits. Several *readings*, versions of
the code that turns the source's entries into commits, may each have a position in it. A *reimport* drops the
imported commits and begins a new *round*.
"""

from typing import Any, Final, Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wowquery.errors import DecodeFailed
from wowquery.model.uuids import SpellingsByRole
from wowquery.stores.roles import Log

UNTRACKED: Final = ""
"""The id of a reading of which nothing is known: its source declares none, or format 1 stored it."""


def code_of(id: str) -> str:
    """The part of a reading's id that is the digest of its code. What follows a `+` tells such readings
    apart.
    """
    return id.partition("+")[0]


class ReadingProgress(Struct, frozen=True, omit_defaults=True):
    """How far one reading has gone through the source, and why it has stopped, if it has."""

    position: Any = None
    """The source's own position after the last entry that was read, or `None` at the start."""
    error: str | None = None
    """Why the entry after the position could not be imported."""
    cause: Literal["replaced", "differs", "superseded"] | None = None
    """`replaced`: the position is not one of the source's. `differs`: the log holds another commit for the
    next entry. `superseded`: other code has begun a reimport."""
    taken: tuple[str, ...] = ()
    """The kinds of aggregate that it has met in the source, and imported as the model's."""
    passed_over: tuple[str, ...] = ()
    """The kinds that it has met and not imported, in the order in which it met them."""


class FormerTenants(Struct, frozen=True):
    """What is kept of the import before a reimport that may give aggregates other tenants.

    It lets an erasure from that time be matched with its aggregate by the id alone.
    """

    position: Any
    """How far that import had got in the source."""
    log_end: int
    """The log's position just before its commits were dropped."""


class SourceCheckpoint(Struct, frozen=True, omit_defaults=True):
    """How far a model's source has been imported: by which readings, and in which round."""

    readings: dict[str, ReadingProgress] = {}
    """The progress of each reading, by its id. The last is that of the follower that started last."""
    selection: dict[str, str] | None = None
    """The source's settings with which the commits were imported, if they are known."""
    round: int = 0
    """How many reimports there have been."""
    clearing: int | None = None
    """While a reimport drops the last round's commits: the position in the log up to which it has."""
    has_lost_entries: bool = False
    """Whether the source lacks entries that were imported by a reading which is no longer listed."""
    former_tenants: FormerTenants | None = None
    relies_on: tuple[Any, ...] = ()
    """The last round's source positions, until a reimport that nobody requested drops its first commits. The
    source must still hold every entry up to them."""
    spellings: SpellingsByRole | None = None
    """How the imported commits spell UUIDs. `None` if the code that imported the last did not look."""

    @staticmethod
    def of(stored: bytes | None) -> "SourceCheckpoint":
        """Decode a log head's `source`, in today's form or that of storage format 1."""
        if stored is None:
            return SourceCheckpoint()
        checkpoint = _decode(stored)
        if checkpoint.readings:
            return checkpoint
        old = _decode_format_1(stored)
        if old.position is None and old.error is None:
            return checkpoint
        progress = ReadingProgress(old.position, old.error, "replaced" if old.replaced else None)
        return replace(checkpoint, readings={UNTRACKED: progress})

    @staticmethod
    async def read(log: Log) -> "SourceCheckpoint":
        """Read a log's source checkpoint from its store."""
        return SourceCheckpoint.of((await log.head()).source)

    def encoded(self) -> bytes:
        """The JSON to store. Raises `DecodeFailed` if the source gave a position that is not JSON."""
        try:
            return msgspec.json.encode(self)
        except (TypeError, ValueError) as error:
            raise DecodeFailed(f"its source gave a position that is not JSON ({error})") from None

    def with_progress(self, id: str, progress: ReadingProgress) -> Self:
        """The checkpoint with one reading's progress set. A new reading goes first, not as the latest."""
        own = {id: progress}
        return replace(self, readings=self.readings | own if id in self.readings else own | self.readings)

    @property
    def positions(self) -> list[Any]:
        """The source positions of the readings that have begun."""
        return [it.position for it in self.readings.values() if it.position is not None]

    def without(self, *ids: str) -> Self:
        """The checkpoint without these readings."""
        return replace(self, readings={id: it for id, it in self.readings.items() if id not in ids})


class _Format1(Struct):
    """The checkpoint of storage format 1, which knew a single reading."""

    position: Any = None
    error: str | None = None
    replaced: bool = False


_decode = msgspec.json.Decoder(SourceCheckpoint).decode
_decode_format_1 = msgspec.json.Decoder(_Format1).decode
