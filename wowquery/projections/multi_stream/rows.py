"""Folds keyed commits into a projection's rows, and reads stored rows back."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Container, Mapping, Sequence
from typing import Any

from wowquery.errors import InvalidCommit, WowError
from wowquery.ir.conditions import ALWAYS, Field, In
from wowquery.ir.statements import Bindings, Order, Select
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.model.projection import Projection
from wowquery.model.records import SNAPSHOT_KEY, key_of_record
from wowquery.projections.log_reading import BATCH_SIZE, BatchSize
from wowquery.projections.multi_stream.failures import Failures
from wowquery.projections.multi_stream.sources import COMMITS_BETWEEN_YIELDS, KeyedCommit
from wowquery.projections.replay import (
    SMALL_STATE,
    FoldedAggregate,
    aggregate_from_snapshot,
    encode_state,
    fold_commit,
    snapshot_row,
)
from wowquery.stores.roles import View
from wowquery.stores.values import Changes

LARGEST_STATE = 2 << 20
"""Bytes of JSON. Every store can hold a row of this size with its keys, so none stops at one tenant's row."""
_COMMITS_BETWEEN_ENCODINGS = 256
"""For a large state, which takes far longer to encode than to evolve."""
_KEY_FIELDS = [Field((name,), "text", nullable=False) for name in SNAPSHOT_KEY]
_BY_KEY = tuple(Order(field, descending=False) for field in _KEY_FIELDS)


class RowFold:
    """The rows of a projection that some commits have fed, in memory.

    A row's version counts the commits that have fed it. A row that fails is added to `failures`, and stays
    as it was before that commit. With `wanted`, all other rows are passed over.
    """

    def __init__(
        self, model: Projection[Any], failures: Failures, wanted: Container[AggregateKey] | None = None
    ) -> None:
        self.rows: dict[AggregateKey, FoldedAggregate] = {}
        self.failures = failures
        self._model = model
        self._wanted = wanted
        # Another library's events may hold values that no append here would accept.
        self._is_lenient = any(each.source is not None for each in model.sources)

    def start_from(self, records: Mapping[AggregateKey, bytes]) -> None:
        """Take these stored records as their rows' current states."""
        for key, record in records.items():
            self.rows[key] = aggregate_from_snapshot(self._model, record)

    async def apply(self, commits: Sequence[KeyedCommit]) -> None:
        """Fold the next commits into the rows that they feed."""
        by_row = defaultdict[AggregateKey, list[KeyedCommit]](list)
        for each in commits:
            for id in each.events:
                by_row[each.commit.tenant, id].append(each)
        folded = 0
        for key, own in by_row.items():
            if key in self.failures or (self._wanted is not None and key not in self._wanted):
                continue
            while own:
                is_large = key in self.rows and len(self.rows[key].state) > SMALL_STATE
                size = _COMMITS_BETWEEN_ENCODINGS if is_large else COMMITS_BETWEEN_YIELDS
                part, own = own[:size], own[size:]
                self._apply_to(key, part)
                if (folded := folded + len(part)) >= COMMITS_BETWEEN_YIELDS:
                    folded = 0
                    await asyncio.sleep(0)

    def record(self, key: AggregateKey) -> bytes | None:
        """The record of a row that was folded from its start, or `None` if there is no such row."""
        return snapshot_row(self._model, self.rows[key]).record if key in self.rows else None

    def changes(self, position: int) -> Changes:
        """The rows that have changed, for a batch with this position."""
        changed = [row for row in self.rows.values() if row.commit is not None]
        for row in changed:
            row.position = position
        unkeyed = sum([encode_state(self._model, row).unkeyed for row in changed])
        return Changes([snapshot_row(self._model, row) for row in changed], unkeyed=unkeyed)

    def _apply_to(self, key: AggregateKey, commits: Sequence[KeyedCommit]) -> None:
        if key in self.failures:
            return
        row = self.rows.get(key)
        try:
            row = self._fold(key, row, commits)
        except WowError as error:
            if len(commits) == 1:
                self.failures.add_row(
                    key, row.version + 1 if row else 1, commits[0].log, commits[0].commit, error
                )
            else:
                # One by one, to find the commit that fails and keep the state before it.
                for each in commits:
                    self._apply_to(key, [each])
            return
        if row is not None:
            self.rows[key] = row

    def _fold(
        self, key: AggregateKey, row: FoldedAggregate | None, commits: Sequence[KeyedCommit]
    ) -> FoldedAggregate | None:
        """A row after some commits, with its state encoded. That of a large row is encoded only once."""
        model = self._model
        for each in commits:
            events, version = each.events[key[1]], row.version + 1 if row else 1
            commit = StoredCommit(0, *key, version, each.commit.time, None, None, None, None, b"")
            after = fold_commit(model, row, commit, events)
            if after.accumulator is None:
                continue
            row, (owner, space) = after, model.scope_of(after.accumulator, events[-1][0])
            if owner or space:
                row.commit = StoredCommit(0, *key, version, commit.time, owner, space, None, None, b"")
            # Rows that one event feeds must not go on sharing a part of it.
            if len(row.state) <= SMALL_STATE or len(each.events) > 1:
                encode_state(model, row, lenient=self._is_lenient)
        if row is not None and row.commit is not None:
            encode_state(model, row, lenient=self._is_lenient)
            if len(row.state) > LARGEST_STATE:
                raise InvalidCommit(
                    f"its state would be {len(row.state):,} bytes of JSON, above {LARGEST_STATE:,}: "
                    "spread it over several rows"
                )
        return row


async def stored_rows(
    view: View, tenants: Collection[str] | None = None, page_size: int = BATCH_SIZE
) -> AsyncIterator[dict[AggregateKey, bytes]]:
    """Yield the records of a generation's rows, or of those in some tenants, a page at a time.

    The first page has `page_size` of them. Later ones are sized by how large they are.
    """
    where, after = ALWAYS if tenants is None else In(_KEY_FIELDS[0], 0), None
    size = BatchSize(page_size, max(page_size, BATCH_SIZE))
    while True:
        select = Select(where, _BY_KEY, limit=1, after=after and (2, 3))
        bindings = Bindings([tuple(tenants or ()), size.commits, *(after or ())], fresh=True)
        if not (records := await view.records.select(select, bindings)):
            return
        yield {key_of_record(record): record for record in records}
        if len(records) < size.commits:
            return
        size.adjust(size.commits, len(records), sum(map(len, records)))
        after = key_of_record(records[-1])
