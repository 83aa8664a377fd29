"""Finds the records that may match a condition, and rechecks them in this process where that is needed."""

from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from wowquery import InvalidQuery
from wowquery.spi.plan import Bindings, Condition
from wowquery.spi.store import KeyCodec, Schema, StoredRow
from wowquery.stores.evaluation.conditions import EvaluationContext, matcher
from wowquery.stores.shared.templates import Templates
from wowquery_elasticsearch.alias import GenerationAlias
from wowquery_elasticsearch.layout import KEYS, RECORD, TRUNCATED, WHOLE_RECORD, MappedValue
from wowquery_elasticsearch.reading.conditions import ConditionTranslator
from wowquery_elasticsearch.server import Json, binary_value, scroll_pages


@dataclass(frozen=True)
class SearchTarget:
    """What every query of one generation needs: its alias, its schema and layout, and the limit on scans."""

    fresh: GenerationAlias
    """The generation's alias through `url`, for strong reads."""
    queried: GenerationAlias
    """The same alias through `query-url`, for all others."""
    schema: Schema
    root: MappedValue
    key_codec: KeyCodec
    max_scanned: int
    templates: Templates = field(default_factory=Templates)

    def alias_for(self, bindings: Bindings) -> GenerationAlias:
        return self.fresh if bindings.fresh else self.queried


class Candidates:
    """The records that the server finds for one query's condition: all that match, and perhaps others."""

    exact: bool
    """Whether the only others are records in which one of the paths in `rechecks` was truncated."""
    rechecks: frozenset[str]
    query: Json

    def __init__(
        self,
        target: SearchTarget,
        where: Condition,
        bindings: Bindings,
        translator: ConditionTranslator | None = None,
    ) -> None:
        """A `translator` is given if it is to translate other conditions of the same statement too."""

        def translate(values: Sequence[Any]) -> list[Any]:
            used = translator or ConditionTranslator(target.root, values)
            return [used.records_query(where, target.schema.kind), used.exact, frozenset(used.rechecks)]

        values = bindings.values
        translated = translate(values) if translator else target.templates.compiled(where, values, translate)
        self.query, self.exact, self.rechecks = translated
        self.target = target
        self.bindings = bindings
        self._where = where
        alias = target.alias_for(bindings)
        self._server, self._index = alias.server, alias.name

    def evaluation_context(self) -> EvaluationContext:
        return EvaluationContext(self.bindings.values, self.target.schema, {})

    async def search(self, body: Json, needed_whole: Collection[str] = ()) -> Json | None:
        """Run one search of the candidates.

        The index holds only a part of some values, such as very long text, and marks their paths as
        truncated. Returns `None` if a candidate has one of `needed_whole` truncated, since the reply may then
        be wrong.
        """
        body = {"query": {"constant_score": {"filter": self.query}}, **body}
        if needed_whole:
            body["aggs"] = {
                **body.get("aggs", {}),
                TRUNCATED: {"filter": {"terms": {TRUNCATED: sorted(needed_whole)}}},
            }
        reply = await self._server.search(self._index, body, self.bindings.timeout)
        return None if needed_whole and reply["aggregations"][TRUNCATED]["doc_count"] else reply

    async def matches(
        self, body: Json, *, to_the_end: bool, bounded: bool = True
    ) -> AsyncGenerator[list[tuple[StoredRow, bool]], None]:
        """Scroll through the candidates, and yield the true matches, each with whether it is truncated.

        `body` may ask for their records. If `bounded`, more than `max-scanned` candidates are refused: at
        once if the caller will read `to_the_end`, and otherwise when so many have been read.
        """
        body = {"query": {"constant_score": {"filter": self.query}}, **body}
        body["docvalue_fields"] = [KEYS, TRUNCATED, *body.get("docvalue_fields", ())]
        is_match, context, read = matcher(self._where), self.evaluation_context(), 0
        async with aclosing(scroll_pages(self._server, self._index, body, self.bindings.timeout)) as found:
            async for hits, total in found:
                read += len(hits)
                if bounded and (total if to_the_end else read) > self.target.max_scanned:
                    raise self._too_many_error()
                rows = [(self._row(hit), TRUNCATED in hit) for hit in hits]
                yield [each for each in rows if is_match(each[0].keys, context)]

    def too_large_error(self) -> InvalidQuery:
        """The error for a query that needs a record which was too large to copy."""
        return InvalidQuery.at(
            "",
            "unsupported-capability",
            f"this query needs a record of {self.target.schema.model} that was too large to copy: filter it "
            f"out, or raise {self._server.label}.max-document-size and run `wowquery rebuild`",
        )

    def _row(self, hit: Json) -> StoredRow:
        if WHOLE_RECORD in hit.get(TRUNCATED, ()):
            raise self.too_large_error()
        record = binary_value(hit[RECORD]) if RECORD in hit else b""
        return StoredRow(record, self.target.key_codec.decode(binary_value(hit[KEYS])), position=0)

    def _too_many_error(self) -> InvalidQuery:
        return InvalidQuery.at(
            "",
            "size-out-of-range",
            f"the server cannot answer this query of {self.target.schema.model} exactly, and finishing it "
            f"here would examine more than {self.target.max_scanned} records: narrow the filter, "
            f"or raise {self._server.label}.max-scanned",
        )
