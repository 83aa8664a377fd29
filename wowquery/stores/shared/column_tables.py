"""The role of a store that keeps column copies: tables in this process's memory, for counts and groupings.

The core decides what such a table holds and when it may answer: see `projections.column_copy`.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeAlias

from wowquery.model.commits import AggregateKey
from wowquery.model.schema.shapes import Schema
from wowquery.stores.roles import Records

GiveWay: TypeAlias = Callable[[], Awaitable[None]]
"""Lets other tasks run."""


class CopyDeclined(Exception):
    """A column copy cannot answer a query exactly, or cannot now. Its text says why, and quotes no value.

    It never reaches a caller: the serving store answers instead.
    """


class OverMemoryLimit(CopyDeclined):
    """A column copy needs more memory than its store's setting allows."""


class ColumnTable(ABC):
    """One model's snapshots by column, without their sensitive values. It has one writer."""

    records: Records
    """Answers counts and groupings from one state of the table, or raises `CopyDeclined`."""
    rows: int
    """How many snapshots it holds."""

    @abstractmethod
    async def write(self, records: Mapping[AggregateKey, bytes | None], give_way: GiveWay) -> None:
        """Replace these snapshots, and remove those that are `None`, so that a query sees all or none of it.

        It awaits `give_way` after about each millisecond of work on the event loop. After an error the table
        must be dropped.
        """

    @abstractmethod
    async def compact(self) -> None:
        """Compress what was written, and free the memory of replaced rows. No answer changes."""

    @abstractmethod
    async def drop(self) -> None:
        """Free all its memory."""


class ColumnTables(ABC):
    """Makes the tables of a store's column copies."""

    @abstractmethod
    def require_in_memory(self) -> None:
        """Raise `SettingsError` if the store's settings name a file."""

    @abstractmethod
    async def column_table(self, schema: Schema) -> ColumnTable:
        """Make an empty table for snapshots of this schema."""

    @abstractmethod
    async def memory_used(self) -> int:
        """The bytes that all its tables and their running queries take."""
