"""A grouping's pipeline, and the reading of its answer."""

from collections.abc import Sequence
from typing import Any

from wowquery.spi.plan import ALWAYS, Grouping
from wowquery_mongo.compiler.conditions import predicate
from wowquery_mongo.compiler.group_keys import bucket
from wowquery_mongo.compiler.measures import GROUP, figure, sample
from wowquery_mongo.compiler.selects import Target, limited, matching, sorted_by
from wowquery_mongo.compiler.terms import Level, elements
from wowquery_mongo.documents import Document, Pipeline

DOUBT = "doubt"

_ELEMENT = "element"


class Groups:
    """Unless it is `careful`, an answer in which any row has `DOUBT` set must be asked for again."""

    def __init__(
        self, grouping: Grouping, values: Sequence[Any], key: Sequence[str], *, careful: bool
    ) -> None:
        self._grouping = grouping
        self._values = values
        level = Level(values, f"${_ELEMENT}") if grouping.unnest else Level(values)
        measures = {f"m{number}": measure for number, measure in enumerate(grouping.measures)}
        self._buckets = {f"k{number}": bucket(each, level) for number, each in enumerate(grouping.keys)}
        self._samples = {name: sample(measure, level, key) for name, measure in measures.items()}
        self._figures = {name: figure(each, name, values, careful=careful) for name, each in measures.items()}
        self._decoders = [each.decode for each in self._buckets.values()]
        self._decoders += [each.decode for each in self._figures.values()]
        self._sorts_here = bool(grouping.order) and not all(each.sortable for each in self._figures.values())

    def pipeline(self, at: Target) -> Pipeline:
        grouping, figures = self._grouping, self._figures.values()
        accumulators = {name: each for figure in figures for name, each in figure.accumulators.items()}
        row = [*(f"$_id.{name}" for name in self._buckets), *(figure.result for figure in figures)]
        doubts = [figure.doubt for figure in figures if figure.doubt is not None]
        return [
            *matching(grouping.where, self._values, at),
            *self._unnesting(),
            {
                "$replaceWith": {
                    GROUP: {name: each.term for name, each in self._buckets.items()},
                    **self._samples,
                }
            },
            *({"$unwind": f"${GROUP}.{name}"} for name, each in self._buckets.items() if each.many),
            *(stage for figure in figures for stage in figure.windows),
            {"$group": {"_id": f"${GROUP}", **accumulators}},
            {"$replaceWith": {"row": row, DOUBT: {"$or": doubts}}},
            *([] if self._sorts_here else self._leading()),
        ]

    def rows(self, documents: Sequence[Document]) -> list[list[Any]]:
        grouping = self._grouping
        if not documents and not grouping.keys:
            return [[0 if each.function in ("count", "distinct") else None for each in grouping.measures]]
        rows = [
            [
                None if value is None else decode(value)
                for decode, value in zip(self._decoders, each["row"], strict=True)
            ]
            for each in documents
        ]
        if not self._sorts_here:
            return rows
        for term in reversed(grouping.order):
            rows.sort(
                key=lambda row: (row[term.column] is not None, row[term.column]), reverse=term.descending
            )
        return rows if grouping.limit is None else rows[: self._values[grouping.limit]]

    def _unnesting(self) -> Pipeline:
        stages: Pipeline = []
        level = Level(self._values)
        for unnest in self._grouping.unnest:
            found = elements(unnest.field.steps, level.holder)
            if unnest.where != ALWAYS:
                found = {"$filter": {"input": found, "cond": predicate(unnest.where, level.within("$$this"))}}
            stages += [{"$set": {_ELEMENT: found}}, {"$unwind": f"${_ELEMENT}"}]
            level = level.within(f"${_ELEMENT}")
        return stages

    def _leading(self) -> Pipeline:
        order, limit = self._grouping.order, limited(self._grouping.limit, self._values)
        if not order:
            return limit
        terms = [({"$arrayElemAt": ["$row", term.column]}, term.descending) for term in order]
        # Doubtful groups come first, so that the limit cannot hide one whose true place is among these.
        doubt = (f"${DOUBT}" if order[0].descending else {"$not": [f"${DOUBT}"]}), order[0].descending
        return [*sorted_by([doubt, *terms], ["row", DOUBT]), *limit, {"$project": {"row": 1, DOUBT: 1}}]
