"""What `plane.status()` and `wowquery status` report of a column copy."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

ColumnCopyState: TypeAlias = Literal["off", "waiting", "filling", "ready", "over-limit", "failed"]


@dataclass(frozen=True)
class ColumnCopyStatus:
    """A model's column copy in this process. Unless it is `ready`, the serving store answers."""

    store: str
    state: ColumnCopyState
    reason: str | None
    """Why it is not `ready`."""
    rows: int
    lag: int
    """How many positions it is behind the snapshots. A query has it catch up first."""
    memory: int
    """The bytes that all the copies in its store take."""
    answered: int
    """How many counts and groupings it has answered."""
    declined: int
    """How many it has left to the serving store, of those that were meant for it."""
