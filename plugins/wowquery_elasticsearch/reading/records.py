"""The store's `Records`: runs selects, counts and groupings on a generation's index, and explains them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from wowquery.spi.plan import Bindings, CountStatement, Grouping, Select, Statement
from wowquery.spi.store import Capabilities, Feature, Records, StoreExplanation
from wowquery_elasticsearch.reading.candidates import Candidates, SearchTarget
from wowquery_elasticsearch.reading.groupings import GroupingRun, InexactBuckets
from wowquery_elasticsearch.reading.selects import SelectRun, run_count
from wowquery_elasticsearch.server import Json


class SearchRecords(Records):
    """Answers queries of one generation. A query starts again if a rebuild replaces the index beneath it."""

    capabilities = Capabilities({Feature.JOIN: "a search index cannot join events to their snapshots"})

    def __init__(self, target: SearchTarget) -> None:
        self._target = target

    async def select(self, select: Select, bindings: Bindings) -> Sequence[bytes]:
        target = self._target
        rows, _ = await target.alias_for(bindings).retry_if_replaced(
            lambda: SelectRun(target, select, bindings).run()
        )
        return rows

    async def count(self, count: CountStatement, bindings: Bindings) -> int:
        target = self._target
        return await target.alias_for(bindings).retry_if_replaced(lambda: run_count(target, count, bindings))

    async def page(
        self, select: Select, count: CountStatement, bindings: Bindings
    ) -> tuple[Sequence[bytes], int]:
        target = self._target
        return await target.alias_for(bindings).retry_if_replaced(
            lambda: SelectRun(target, select, bindings, count).run()
        )

    async def group(self, grouping: Grouping, bindings: Bindings) -> Sequence[Sequence[Any]]:
        target = self._target
        return await target.alias_for(bindings).retry_if_replaced(
            lambda: GroupingRun(target, grouping, bindings).run()
        )

    async def explain(self, statement: Statement, bindings: Bindings) -> StoreExplanation:
        body, exact = self._request(statement, bindings)
        plan = [f"search {self._target.fresh.name}"]
        if not exact:
            plan.append(f"fetch at most {self._target.max_scanned} candidates, and finish in Python")
        return StoreExplanation(msgspec.json.encode(body).decode(), plan, scans=not exact)

    def _request(self, statement: Statement, bindings: Bindings) -> tuple[Json, bool]:
        """The body of the search that a statement starts with, and whether the server's answer is exact."""
        if isinstance(statement, Select):
            select_run = SelectRun(self._target, statement, bindings)
            return {"query": select_run.candidates.query, **select_run.ordering}, select_run.exact
        if isinstance(statement, CountStatement):
            candidates = Candidates(self._target, statement.where, bindings)
            return {"query": candidates.query}, candidates.exact
        grouping_run = GroupingRun(self._target, statement, bindings)
        with suppress(InexactBuckets):
            return {"query": grouping_run.candidates.query, **grouping_run.aggregation().body()}, True
        return {"query": grouping_run.candidates.query}, False
