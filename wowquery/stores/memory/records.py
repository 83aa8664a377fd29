"""Running statements."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import astuple

from wowquery.ir.conditions import Compare, Condition, Node, Slot
from wowquery.ir.statements import (
    Bindings,
    CountStatement,
    Grouping,
    Order,
    Select,
    Statement,
    after_position,
)
from wowquery.stores.evaluation.conditions import EvaluationContext, matcher
from wowquery.stores.evaluation.grouping import group_rows
from wowquery.stores.evaluation.ordering import first_rows
from wowquery.stores.memory.database import ModelData, Scan
from wowquery.stores.memory.table import IndexAccess, nested_conjuncts
from wowquery.stores.roles import Records
from wowquery.stores.values import Generation, StoredRow, StoreExplanation

_EVERY_QUERY_TESTS = (("tenantId",), ("deleted",))


class MemoryRecords(Records):
    def __init__(self, holding: ModelData, generation: Generation) -> None:
        self._holding = holding
        self._generation = generation

    async def select(self, select: Select, call: Bindings) -> Sequence[bytes]:
        return await self._execution(call).select(select)

    async def count(self, tally: CountStatement, call: Bindings) -> int:
        execution = self._execution(call)
        return await _count(execution.scan(tally.where), execution.value(tally.limit))

    async def page(
        self, select: Select, tally: CountStatement, call: Bindings
    ) -> tuple[Sequence[bytes], int]:
        execution = self._execution(call)
        # Begun before anything is awaited, so that it sees what the select does.
        counted = execution.scan(tally.where)
        return await execution.select(select), await _count(counted, execution.value(tally.limit))

    async def group(self, grouping: Grouping, call: Bindings) -> Sequence[Sequence[Any]]:
        scan = self._execution(call).scan(grouping.where)
        return await group_rows(scan.batches(), grouping, scan.run)

    async def explain(self, statement: Statement, call: Bindings) -> StoreExplanation:
        return self._execution(call).explain(statement)

    def _execution(self, call: Bindings) -> "_Execution":
        return _Execution(self._holding, self._generation, call.values)


async def _count(scan: Scan, limit: int | None) -> int:
    count = sum([len(batch) async for batch in scan.batches(limit)])
    return count if limit is None else min(count, limit)


class _Execution:
    def __init__(self, holding: ModelData, generation: Generation, values: Sequence[Any]) -> None:
        own, snapshots = holding.kept(generation.id), holding.kept((generation.snapshots or generation).id)
        self._scans = holding.scans
        self._generation = generation
        self._table = own.table
        self._run = EvaluationContext(values, generation.schema, snapshots.table.rows)
        last = snapshots.checkpoint.position
        self._last = last if own.checkpoint.position > last else None
        """The position after which event records are not shown, if there are such."""

    def value(self, slot: Slot | None) -> Any:
        return None if slot is None else self._run.values[slot]

    def scan(self, where: Condition) -> Scan:
        return self._begin(where, *self._cheapest(where, (), None))

    async def select(self, select: Select) -> list[bytes]:
        start, stop = self._window(select)
        access, spans = self._cheapest(select.where, select.order, stop)
        if access.ordered:
            if select.after is not None:
                is_beyond = self._beyond(select.order, select.after)
                spans = [access.past(span, is_beyond) for span in spans]
            scan = self._begin(select.where, access, spans)
            rows = [row async for batch in scan.batches(stop) for row in batch]
        elif select.after is None:
            rows = await first_rows(self._begin(select.where, access, spans).batches(), select.order, stop)
        else:
            rows = await self._all_sorted(select, access, spans)
            passed = bisect_left(rows, True, key=self._beyond(select.order, select.after))
            start, stop = passed + start, None if stop is None else passed + stop
        return [row.record for row in rows[start:stop]]

    def explain(self, statement: Statement) -> StoreExplanation:
        order = statement.order if isinstance(statement, Select) else ()
        stop = self._window(statement)[1] if isinstance(statement, Select) else None
        access, spans = self._cheapest(statement.where, order, stop)
        plan = [f"read at most {_size(spans)} of {len(self._table.rows)} records by {access.index.name}"]
        plan += [] if access.ordered else ["sort the matches"]
        return StoreExplanation(repr(statement), plan, self._lacks_index(statement.where, order))

    def _window(self, select: Select) -> tuple[int, int | None]:
        start, limit = self.value(select.offset) or 0, self.value(select.limit)
        return start, None if limit is None else start + limit

    def _cheapest(
        self, where: Condition, order: tuple[Order, ...], wanted: int | None
    ) -> tuple[IndexAccess, list[range]]:
        choices = [(access, access.spans(self._run.values)) for access in self._table.accesses(where, order)]
        if len(choices) == 1:
            return choices[0]
        most_matches = min(_size(spans) for _, spans in choices)

        def cost(choice: tuple[IndexAccess, list[range]]) -> tuple[float, int]:
            access, size = choice[0], _size(choice[1])
            if not access.ordered:
                return size + 2 * most_matches, -access.depth
            return size * (wanted / most_matches if wanted and wanted < most_matches else 1), -access.depth

        return min(choices, key=cost)

    def _begin(self, where: Condition, access: IndexAccess, spans: Sequence[range]) -> Scan:
        rows, last = access.rows(spans), self._last
        rows = rows if last is None else (row for row in rows if row.position <= last)
        scan = Scan(rows, matcher(where), self._run)
        self._scans.running.add(scan)
        return scan

    def _beyond(self, order: Sequence[Order], after: Sequence[Slot | None]) -> Callable[[StoredRow], bool]:
        matches = matcher(after_position(order, after))
        return lambda row: matches(row.keys, self._run)

    async def _all_sorted(
        self, select: Select, access: IndexAccess, spans: Sequence[range]
    ) -> list[StoredRow]:
        operands = tuple(map(self.value, _slots(select.where)))
        key = self._generation, select.where, operands, select.order
        rows = self._scans.sorted.get(key)
        if rows is None:
            scan = self._begin(select.where, access, spans)
            rows = await first_rows(scan.batches(), select.order, None)
            if scan in self._scans.running:
                self._scans.sorted[key] = rows
        return rows

    def _lacks_index(self, where: Condition, order: tuple[Order, ...]) -> bool:
        """Judged by the shape alone, so that a small table gives the verdict that a large one would."""
        by_key, *others = self._table.accesses(where, order)
        if by_key.depth > 1 or others:
            return False
        tests = (part for _, part in nested_conjuncts(where))
        plain = all(isinstance(part, Compare) and part.field.steps in _EVERY_QUERY_TESTS for part in tests)
        return not (plain and by_key.ordered)


def _size(spans: Sequence[range]) -> int:
    return sum(map(len, spans))


def _slots(part: object) -> Iterator[Slot]:
    if isinstance(part, Node):
        if (slot := getattr(part, "slot", None)) is not None:
            yield slot
        part = astuple(part)
    if isinstance(part, tuple):
        for inner in part:
            yield from _slots(inner)
