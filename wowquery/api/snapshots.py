"""The reader of snapshots, which also reads one aggregate by its id."""

import builtins
from datetime import datetime
from typing import TypeVar

from wowquery.api.records import RecordReader
from wowquery.gateway.trace import HistoryEntry
from wowquery.model.identifiers import Identifier
from wowquery.model.results import Snapshot

S = TypeVar("S")


class SnapshotReader(RecordReader[Snapshot[S]]):
    async def get(
        self,
        id: Identifier,
        *,
        version: int | None = None,
        at: datetime | str | int | None = None,
        min_version: int | None = None,
    ) -> Snapshot[S] | None:
        """`None` if it is missing, hidden or deleted at that point. No other version stands in."""
        read = self._gateway.aggregate(self._served.name, id, self._access)
        answer = await read.get(version, at, min_version)
        return None if answer is None else answer.rows()[0]

    async def history(
        self,
        id: Identifier,
        *,
        from_version: int = 1,
        to_version: int | None = None,
        limit: int | None = None,
    ) -> builtins.list[HistoryEntry[S]]:
        """Each commit with the state after it. Empty if the aggregate is missing or hidden."""
        read = self._gateway.aggregate(self._served.name, id, self._access)
        trace = await read.history(from_version, to_version, limit)
        return [] if trace is None else trace.rows()
