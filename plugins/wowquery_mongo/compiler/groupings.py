"""Compiles a grouping to a pipeline, and decodes the pipeline's answer into rows."""

from collections.abc import Sequence
from typing import Any

from wowquery.spi.plan import ALWAYS, Grouping
from wowquery_mongo.compiler.conditions import predicate
from wowquery_mongo.compiler.group_keys import compile_key
from wowquery_mongo.compiler.joins import reads_of
from wowquery_mongo.compiler.matches import PipelineTarget, match_stages
from wowquery_mongo.compiler.measures import GROUP, compile_measure, sample_term
from wowquery_mongo.compiler.selects import limit_stages, sort_stages
from wowquery_mongo.compiler.terms import TermContext, elements_term
from wowquery_mongo.documents import Document, Pipeline

RECHECK = "doubt"
"""The field of a group that is true if one of its measures may be inexact."""

_ELEMENT = "element"


class GroupingPipeline:
    """One grouping with its operands, compiled.

    Unless it is `precise`, sums and variances are taken the fast way, and a group whose result may be inexact
    has `RECHECK` set. The caller must then run the grouping again with `precise`.
    """

    def __init__(
        self, grouping: Grouping, values: Sequence[Any], key: Sequence[str], *, precise: bool
    ) -> None:
        self._grouping = grouping
        self._values = values
        context = TermContext(values, f"${_ELEMENT}") if grouping.unnest else TermContext(values)
        measures = {f"m{number}": measure for number, measure in enumerate(grouping.measures)}
        self._keys = {f"k{number}": compile_key(each, context) for number, each in enumerate(grouping.keys)}
        self._samples = {name: sample_term(measure, context, key) for name, measure in measures.items()}
        self._measures = {
            name: compile_measure(each, name, values, precise=precise) for name, each in measures.items()
        }
        self._decoders = [each.decode for each in self._keys.values()]
        self._decoders += [each.decode for each in self._measures.values()]
        self._sorts_in_process = bool(grouping.order) and not all(
            each.sortable for each in self._measures.values()
        )

    def pipeline(self, target: PipelineTarget) -> Pipeline:
        """The stages, which give a document for each group with its keys and measures in `row`."""
        grouping, measures = self._grouping, self._measures.values()
        accumulators = {name: each for measure in measures for name, each in measure.accumulators.items()}
        row = [*(f"$_id.{name}" for name in self._keys), *(measure.result for measure in measures)]
        rechecks = [measure.recheck for measure in measures if measure.recheck is not None]
        return [
            *match_stages(grouping.where, self._values, target, reads=reads_of(grouping)),
            *self._unnest_stages(),
            {
                "$replaceWith": {
                    GROUP: {name: each.term for name, each in self._keys.items()},
                    **self._samples,
                }
            },
            *({"$unwind": f"${GROUP}.{name}"} for name, each in self._keys.items() if each.many),
            *(stage for measure in measures for stage in measure.windows),
            {"$group": {"_id": f"${GROUP}", **accumulators}},
            {"$replaceWith": {"row": row, RECHECK: {"$or": rechecks}}},
            *([] if self._sorts_in_process else self._order_and_limit()),
        ]

    def rows(self, documents: Sequence[Document]) -> list[list[Any]]:
        """Decode the answer, and order and limit it here if the server could not."""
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
        if not self._sorts_in_process:
            return rows
        for term in reversed(grouping.order):
            rows.sort(
                key=lambda row: (row[term.column] is not None, row[term.column]), reverse=term.descending
            )
        return rows if grouping.limit is None else rows[: self._values[grouping.limit]]

    def _unnest_stages(self) -> Pipeline:
        """The stages that make a row of each list element, for a grouping of a list's elements."""
        stages: Pipeline = []
        context = TermContext(self._values)
        for unnest in self._grouping.unnest:
            found = elements_term(unnest.field.steps, context.base)
            if unnest.where != ALWAYS:
                found = {
                    "$filter": {"input": found, "cond": predicate(unnest.where, context.within("$$this"))}
                }
            stages += [{"$set": {_ELEMENT: found}}, {"$unwind": f"${_ELEMENT}"}]
            context = context.within(f"${_ELEMENT}")
        return stages

    def _order_and_limit(self) -> Pipeline:
        order, limit = self._grouping.order, limit_stages(self._grouping.limit, self._values)
        if not order:
            return limit
        terms = [({"$arrayElemAt": ["$row", term.column]}, term.descending) for term in order]
        # Groups that need a recheck come first, so that the limit cannot hide one that belongs within it.
        recheck = (f"${RECHECK}" if order[0].descending else {"$not": [f"${RECHECK}"]}), order[0].descending
        return [
            *sort_stages([recheck, *terms], ["row", RECHECK]),
            *limit,
            {"$project": {"row": 1, RECHECK: 1}},
        ]
