"""One kind of record in a generation's index, and one call's reads of it."""

from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from wowquery import InvalidQuery
from wowquery.spi.plan import Bindings, Condition
from wowquery.spi.store import Schema, StoredRow
from wowquery.stores.evaluation.conditions import EvaluationContext, matcher
from wowquery_elasticsearch.alias import Alias
from wowquery_elasticsearch.layout import CUT, EVERYTHING, KEYS, KIND, RECORD, Place
from wowquery_elasticsearch.reading.conditions import Translation, all_of
from wowquery_elasticsearch.server import Json, bytes_in, pages


@dataclass(frozen=True)
class Source:
    fresh: Alias
    queried: Alias
    schema: Schema
    root: Place
    unpack: Callable[[bytes], dict[str, Any]]
    max_scanned: int

    def alias_for(self, call: Bindings) -> Alias:
        return self.fresh if call.fresh else self.queried


class Candidates:
    """The records that the server finds for a condition: all that match, and perhaps others."""

    def __init__(self, source: Source, where: Condition, call: Bindings) -> None:
        self.source = source
        self.call = call
        self.translation = Translation(source.root, call.values)
        self.query = all_of([{"term": {KIND: source.schema.kind}}, self.translation.query(where)])
        self._where = where
        alias = source.alias_for(call)
        self._server, self._index = alias.server, alias.name

    def run(self) -> EvaluationContext:
        return EvaluationContext(self.call.values, self.source.schema, {})

    async def search(self, body: Json, doubts: Collection[str] = ()) -> Json | None:
        """`None` if one of the `doubts` was cut from any candidate."""
        body = {"query": {"constant_score": {"filter": self.query}}, **body}
        if doubts:
            body["aggs"] = {**body.get("aggs", {}), CUT: {"filter": {"terms": {CUT: sorted(doubts)}}}}
        reply = await self._server.search(self._index, body, self.call.timeout)
        return None if doubts and reply["aggregations"][CUT]["doc_count"] else reply

    async def matches(
        self, body: Json, *, to_the_end: bool, bounded: bool = True
    ) -> AsyncGenerator[list[tuple[StoredRow, bool]], None]:
        """Those that meet the condition, each with whether it was cut. `body` may ask for their records."""
        body = {"query": {"constant_score": {"filter": self.query}}, **body}
        body["docvalue_fields"] = [KEYS, CUT, *body.get("docvalue_fields", ())]
        matches, run, read = matcher(self._where), self.run(), 0
        async with aclosing(pages(self._server, self._index, body, self.call.timeout)) as found:
            async for hits, total in found:
                read += len(hits)
                if bounded and (total if to_the_end else read) > self.source.max_scanned:
                    raise self._too_many()
                rows = [(self._row(hit), CUT in hit) for hit in hits]
                yield [each for each in rows if matches(each[0].keys, run)]

    def left_out(self) -> InvalidQuery:
        return InvalidQuery.at(
            "",
            "unsupported-capability",
            f"this query needs a record of {self.source.schema.model} that was too large to copy: filter it "
            f"out, or raise {self._server.store}.max-document-size and run `wowquery rebuild`",
        )

    def _row(self, hit: Json) -> StoredRow:
        if EVERYTHING in hit.get(CUT, ()):
            raise self.left_out()
        record = bytes_in(hit[RECORD]) if RECORD in hit else b""
        return StoredRow(record, self.source.unpack(bytes_in(hit[KEYS])), 0)

    def _too_many(self) -> InvalidQuery:
        return InvalidQuery.at(
            "",
            "size-out-of-range",
            f"the server cannot answer this query of {self.source.schema.model} exactly, and finishing it "
            f"here would examine more than {self.source.max_scanned} records: narrow the filter, "
            f"or raise {self._server.store}.max-scanned",
        )
