"""Defines a family of rows, which is one table of the report, and what a run gives it to measure on."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.data import LoadedData
from benchmarks.results import Result
from benchmarks.stores import BenchStore, Postgres, Sqlite

SQL = Sqlite.name, Postgres.name


@dataclass(frozen=True)
class BenchContext:
    """One store, with the chosen data loaded in it, smallest first."""

    store: BenchStore
    data: Sequence[LoadedData]
    seconds: float
    """How long to time one line. Slow work takes a multiple of it."""
    aggregates: int
    """How many the rows of memory and of the column copy take."""
    folder: Path

    def sized(self, timed: int, checked: int) -> int:
        """The first size, or the second if the run only checks the answers."""
        return timed if self.seconds else checked


@dataclass(frozen=True)
class Family:
    """One table of the report, and the function that measures its rows."""

    title: str
    columns: tuple[str, str]
    measure: Callable[[BenchContext], AsyncIterator[Result]]
    stores: tuple[str, ...] | Literal["once"] = SQL
    reads_data: bool = True
    by_default: bool = True
    kind: str | None = None
    """The only kind of data that it reads."""
    reads_many: bool = False
    """Whether it reads `aggregates` orders, whatever sizes and kinds were chosen."""
