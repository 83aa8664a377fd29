"""Queries on the in-memory store: choose an index, then evaluate the statement over its rows."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import astuple

from wowquery.ir.conditions import Compare, Condition, Node, Slot
from wowquery.ir.statements import (
    Bindings,
    Capabilities,
    CountStatement,
    Grouping,
    JoinedModel,
    Order,
    RecordWithKeys,
    Select,
    Statement,
)
from wowquery.stores.evaluation.conditions import EvaluationContext, field_getter, matcher
from wowquery.stores.evaluation.grouping import group_rows
from wowquery.stores.evaluation.joins import JoinedRows
from wowquery.stores.evaluation.ordering import first_rows, follows
from wowquery.stores.memory.database import ModelData, Scan
from wowquery.stores.memory.table import IndexAccess, nested_conjuncts
from wowquery.stores.roles import Records
from wowquery.stores.values import Checkpoint, Generation, StoredRow, StoreExplanation

_SCOPE_FIELDS = (("tenantId",), ("deleted",))


class MemoryRecords(Records):
    """Runs statements on one generation in memory."""

    capabilities = Capabilities(joins_references=True)

    def __init__(self, model_data: ModelData, generation: Generation) -> None:
        self._model_data = model_data
        self._generation = generation

    async def select(self, select: Select, bindings: Bindings) -> Sequence[bytes]:
        return await self._execution(select, bindings).select(select)

    async def count(self, count: CountStatement, bindings: Bindings) -> int:
        execution = self._execution(count, bindings)
        return await _count(execution.scan(count.where), execution.value(count.limit))

    async def page(
        self, select: Select, count: CountStatement, bindings: Bindings
    ) -> tuple[Sequence[bytes], int]:
        execution = self._execution(select, bindings)
        # Begun before anything is awaited, so that it sees what the select does.
        counted = execution.scan(count.where)
        return await execution.select(select), await _count(counted, execution.value(count.limit))

    async def group(self, grouping: Grouping, bindings: Bindings) -> Sequence[Sequence[Any]]:
        scan = self._execution(grouping, bindings).scan(grouping.where)
        return await group_rows(scan.batches(), grouping, scan.context)

    async def explain(self, statement: Statement, bindings: Bindings) -> StoreExplanation:
        return self._execution(statement, bindings).explain(statement)

    def _execution(self, statement: Statement, bindings: Bindings) -> "_Execution":
        execution = _Execution(self._model_data, self._generation, bindings.values)
        for joined in statement.joined:
            other: MemoryRecords = bindings.joined[joined.model]
            execution.join(joined, other._model_data, other._generation)
        return execution


async def _count(scan: Scan, limit: int | None) -> int:
    count = sum([len(batch) async for batch in scan.batches(limit)])
    return count if limit is None else min(count, limit)


class _Execution:
    """One query's run on a generation's table, with its operands."""

    def __init__(self, model_data: ModelData, generation: Generation, values: Sequence[Any]) -> None:
        own, snapshots = (
            model_data.generation(generation.id),
            model_data.generation((generation.snapshots or generation).id),
        )
        self._scans = model_data.scans
        self._generation = generation
        self._table = own.table
        self._context = EvaluationContext(values, generation.schema, snapshots.table.rows)
        last_position = snapshots.checkpoint.position
        self._last_position = last_position if own.checkpoint.position > last_position else None
        """Set if event records are ahead of their snapshots. Those past it are hidden: see `View.records`."""
        self._joined_at: tuple[Checkpoint, ...] = ()

    def join(self, joined: JoinedModel, model_data: ModelData, generation: Generation) -> None:
        """Let the query reach another model's snapshots, as they are now."""
        data = model_data.generation(generation.id)
        rows = JoinedRows(generation.schema, data.table.rows, matcher(joined.where))
        model_data.scans.running.add(rows)
        self._context.joined = {**self._context.joined, joined.model: rows}
        self._joined_at += (data.checkpoint,)

    def value(self, slot: Slot | None) -> Any:
        return None if slot is None else self._context.values[slot]

    def scan(self, where: Condition) -> Scan:
        return self._start_scan(where, *self._cheapest_access(where, (), None))

    async def select(self, select: Select) -> list[bytes]:
        start, stop = self._window(select)
        access, spans = self._cheapest_access(select.where, select.order, stop)
        if access.ordered:
            if select.after is not None:
                is_later = follows(select.order, select.after, self._context)
                spans = [access.after(span, is_later) for span in spans]
            scan = self._start_scan(select.where, access, spans)
            rows = [row async for batch in scan.batches(stop) for row in batch]
        elif select.after is None:
            scan = self._start_scan(select.where, access, spans)
            rows = await first_rows(scan.batches(), select.order, stop, self._context)
        else:
            rows = await self._all_sorted(select, access, spans)
            passed = bisect_left(rows, True, key=follows(select.order, select.after, self._context))
            start, stop = passed + start, None if stop is None else passed + stop
        if not select.returns:
            return [row.record for row in rows[start:stop]]
        returned = [field_getter(field, self._context) for field in select.returns]
        return [RecordWithKeys(row.record, [read(row.keys) for read in returned]) for row in rows[start:stop]]

    def explain(self, statement: Statement) -> StoreExplanation:
        order = statement.order if isinstance(statement, Select) else ()
        stop = self._window(statement)[1] if isinstance(statement, Select) else None
        access, spans = self._cheapest_access(statement.where, order, stop)
        plan = [f"read at most {_size(spans)} of {len(self._table.rows)} records by {access.index.name}"]
        plan += [] if access.ordered else ["sort the matches"]
        return StoreExplanation(repr(statement), plan, self._lacks_index(statement.where, order))

    def _window(self, select: Select) -> tuple[int, int | None]:
        """The start and the end of the slice that the offset and the limit select."""
        start, limit = self.value(select.offset) or 0, self.value(select.limit)
        return start, None if limit is None else start + limit

    def _cheapest_access(
        self, where: Condition, order: tuple[Order, ...], wanted: int | None
    ) -> tuple[IndexAccess, list[range]]:
        """The index to read and the spans of it, by the rows that it would read and have to sort."""
        choices = [
            (access, access.spans(self._context.values)) for access in self._table.accesses(where, order)
        ]
        if len(choices) == 1:
            return choices[0]
        most_matches = min(_size(spans) for _, spans in choices)

        def cost(choice: tuple[IndexAccess, list[range]]) -> tuple[float, int]:
            access, size = choice[0], _size(choice[1])
            if not access.ordered:
                return size + 2 * most_matches, -access.depth
            return size * (wanted / most_matches if wanted and wanted < most_matches else 1), -access.depth

        return min(choices, key=cost)

    def _start_scan(self, where: Condition, access: IndexAccess, spans: Sequence[range]) -> Scan:
        rows, last_position = access.rows(spans), self._last_position
        rows = rows if last_position is None else (row for row in rows if row.position <= last_position)
        scan = Scan(rows, matcher(where), self._context)
        self._scans.running.add(scan)
        return scan

    async def _all_sorted(
        self, select: Select, access: IndexAccess, spans: Sequence[range]
    ) -> list[StoredRow]:
        """Every match in order. It is cached, so that a cursor does not sort again for each page."""
        operands = tuple(map(self.value, _slots((select.where, select.joined))))
        key = self._generation, select.where, operands, select.order, select.joined, self._joined_at
        rows = self._scans.sorted.get(key)
        if rows is None:
            scan = self._start_scan(select.where, access, spans)
            rows = await first_rows(scan.batches(), select.order, None, self._context)
            if scan in self._scans.running:
                self._scans.sorted[key] = rows
        return rows

    def _lacks_index(self, where: Condition, order: tuple[Order, ...]) -> bool:
        """Whether the statement would read or sort all of a tenant's rows.

        It is judged by the statement alone, so that a small table gives the verdict that a large one would.
        """
        by_key, *others = self._table.accesses(where, order)
        if by_key.depth > 1 or others:
            return False
        tests = (part for _, part in nested_conjuncts(where))
        only_scope = all(isinstance(part, Compare) and part.field.steps in _SCOPE_FIELDS for part in tests)
        return not (only_scope and by_key.ordered)


def _size(spans: Sequence[range]) -> int:
    return sum(map(len, spans))


def _slots(part: object) -> Iterator[Slot]:
    """The slots of a condition's operands."""
    if isinstance(part, Node):
        if (slot := getattr(part, "slot", None)) is not None:
            yield slot
        part = astuple(part)
    if isinstance(part, tuple):
        for inner in part:
            yield from _slots(inner)
