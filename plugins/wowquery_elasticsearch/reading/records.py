"""Snapshots or event records in an index."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from wowquery.spi.plan import Bindings, CountStatement, Grouping, Select, Statement
from wowquery.spi.store import Capabilities, Feature, Records, StoreExplanation
from wowquery_elasticsearch.reading.candidates import Candidates, Source
from wowquery_elasticsearch.reading.groupings import Inexact, buckets_for, group
from wowquery_elasticsearch.reading.selects import Selection, count
from wowquery_elasticsearch.server import Json


class SearchRecords(Records):
    capabilities = Capabilities({Feature.JOIN: "a search index cannot join events to their snapshots"})

    def __init__(self, source: Source) -> None:
        self._source = source

    async def select(self, select: Select, call: Bindings) -> Sequence[bytes]:
        source = self._source
        return (await source.alias_for(call).reading(lambda: Selection(source, select, call).run()))[0]

    async def count(self, tally: CountStatement, call: Bindings) -> int:
        source = self._source
        return await source.alias_for(call).reading(lambda: count(source, tally, call))

    async def page(
        self, select: Select, tally: CountStatement, call: Bindings
    ) -> tuple[Sequence[bytes], int]:
        source = self._source
        return await source.alias_for(call).reading(lambda: Selection(source, select, call, tally).run())

    async def group(self, grouping: Grouping, call: Bindings) -> Sequence[Sequence[Any]]:
        source = self._source
        return await source.alias_for(call).reading(lambda: group(source, grouping, call))

    async def explain(self, statement: Statement, call: Bindings) -> StoreExplanation:
        body, exact = self._request(statement, call)
        plan = [f"search {self._source.fresh.name}"]
        if not exact:
            plan.append(f"read what it finds, at most {self._source.max_scanned} records, and finish here")
        return StoreExplanation(msgspec.json.encode(body).decode(), plan, scans=not exact)

    def _request(self, statement: Statement, call: Bindings) -> tuple[Json, bool]:
        if isinstance(statement, Select):
            selection = Selection(self._source, statement, call)
            return {"query": selection.candidates.query, **selection.ordering}, selection.exact
        candidates = Candidates(self._source, statement.where, call)
        if isinstance(statement, CountStatement):
            return {"query": candidates.query}, candidates.translation.exact
        with suppress(Inexact):
            return {"query": candidates.query, **buckets_for(candidates, statement).body()}, True
        return {"query": candidates.query}, False
