"""A log that something else writes, and that a model follows."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

from msgspec import UNSET, UnsetType

from wowquery.errors import NotCaughtUp
from wowquery.model.commits import Committed
from wowquery.model.identifiers import Identifier

Position: TypeAlias = Any
"""Any JSON value but null, which stands for the start."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Rescoped(Committed):
    """A commit that may move its aggregate from another tenant. `None` takes its owner or space away."""

    former_tenant: Identifier | UnsetType = UNSET
    owner: Identifier | UnsetType | None = UNSET  # type: ignore[assignment]
    space: Identifier | UnsetType | None = UNSET  # type: ignore[assignment]


class SourceReplaced(NotCaughtUp):
    """A position is not one of this log's, so the log was restored or renumbered. The message says how."""


@runtime_checkable
class Source(Protocol):
    """`StorageUnavailable` and `OSError` mean that it cannot be reached. Any other error stops the model."""

    async def read(self, after: Position | None, limit: int) -> Sequence[tuple[Committed | None, Position]]:
        """The next commits, each with the position after it, and none only if there are no more.

        `None` moves the position past something that is not this model's.
        """

    async def head(self) -> Position:
        """Where the log ends now."""

    async def reached(self, position: Position, head: Position) -> bool:
        """Whether all that was committed when `head` was taken has been read by one at `position`."""


@runtime_checkable
class Measured(Protocol):
    """A source that can say how far behind a reader is. Of any other, one batch is read and counted."""

    async def lag(self, position: Position | None) -> int: ...


@runtime_checkable
class Connector(Protocol):
    """Stands for a source that holds connections, so that each plane, in each process, has its own."""

    def connect(self, model: Any) -> AbstractAsyncContextManager[Source]:
        """Given the `AggregateType`. It lasts until the plane closes. A `ModelError` refuses the start."""
