"""A family of rows, and what a run gives it."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.data import Data
from benchmarks.results import Result
from benchmarks.stores import Postgres, Sqlite, Store

SQL = Sqlite.name, Postgres.name


@dataclass(frozen=True)
class Bench:
    """One store, with the chosen data loaded in it, smallest first."""

    store: Store
    data: Sequence[Data]
    seconds: float
    """How long to time one line. Slow work takes a multiple of it."""
    aggregates: int
    """How many the memory lines take."""
    folder: Path

    def sized(self, timed: int, checked: int) -> int:
        """The first size, or the second if the run only checks the answers."""
        return timed if self.seconds else checked


@dataclass(frozen=True)
class Family:
    title: str
    columns: tuple[str, str]
    measure: Callable[[Bench], AsyncIterator[Result]]
    stores: tuple[str, ...] | Literal["once"] = SQL
    reads_data: bool = True
    by_default: bool = True
    kind: str | None = None
    """The only kind of data that it reads."""
