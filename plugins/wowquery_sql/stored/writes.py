"""The changes that each server makes atomic in its own way, and their rows as it is given them."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from wowquery.spi.store import AggregateKey, Checkpoint, Generation, StoredCommit, Written
from wowquery_sql.stored.database import Batch, Command


class InlineWrite(Struct, gc=False):
    """An `Inline`, as rows."""

    generation_id: str
    epoch: int | None
    unkeyed: int
    batches: Sequence[Batch]


class LogWrite(Struct, gc=False):
    """A `Write`, as rows. Its text is escaped, and its positions count from the log's head."""

    model: str
    seen: int
    source: tuple[bytes | None, bytes] | None
    commits: Batch | None
    last: int
    """The position of its last commit, or 0."""
    digest: str | None
    """Not escaped. `None` if it has no commits."""
    erased: int
    """The position of its last tombstone, or 0."""
    erased_keys: Sequence[AggregateKey]
    erased_requests: Batch | None
    inline: Sequence[InlineWrite]


class Writes(Protocol):
    """Each method does what the role's method of that name does. The shared tables exist."""

    async def write(self, writes: Sequence[LogWrite], holder: str) -> list[Written] | None: ...

    async def advance(
        self, generation: Generation, before: Checkpoint, after: Checkpoint, batches: Sequence[Batch]
    ) -> bool:
        """It also gives False if the generation has no checkpoint."""

    async def promote(self, staged: Generation, live: Generation) -> bool:
        """It also gives False if either has no checkpoint."""

    async def drop(self, model: str, generation_id: str) -> bool: ...

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None: ...

    async def scrub(self, model: str, erased: int) -> None: ...

    async def high_water_mark(self, models: Sequence[str]) -> int: ...

    async def probe(self, tables: Sequence[str]) -> None:
        """The tables are those of the logs that are open."""

    async def analyse(self, table: str, columns: Sequence[str]) -> None:
        """Give the planner statistics of these columns, if it uses any."""

    def after_erasures(self, model: str) -> list[Command]:
        """What makes a transaction that adds a generation wait for an erasure that would overlook it."""
