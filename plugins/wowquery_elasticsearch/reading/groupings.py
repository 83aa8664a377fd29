"""Runs groupings: as one composite aggregation where that is exact, and otherwise by reading every match.

In the aggregation the server sorts records into buckets that are at least as fine as the groups, and adds up
what it can add exactly. Each bucket becomes a row. Either way, the core's evaluator then groups the rows.
"""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing, suppress
from itertools import islice, repeat
from typing import Any

from msgspec.structs import replace

from wowquery.model.codec.exact import EXACT
from wowquery.spi.plan import (
    ALWAYS,
    Bindings,
    Calendar,
    Expression,
    Field,
    Floor,
    Grouping,
    GroupKey,
    Measure,
    Period,
    Value,
)
from wowquery.spi.store import StoredRow
from wowquery.stores.evaluation.grouping import group_rows
from wowquery.stores.shared.encoding import decimal_from_sortable
from wowquery_elasticsearch.layout import MappedValue, find_route
from wowquery_elasticsearch.reading.candidates import Candidates, SearchTarget
from wowquery_elasticsearch.reading.conditions import ConditionTranslator
from wowquery_elasticsearch.server import PAGE_SIZE, Json

MAX_BUCKETS = 20_000
_EXACT_DOUBLES = 2**52
"""The server's doubles hold and divide integers exactly below this."""
_NOT_NUMBERS = ("text", "uuid", "decimal", "boolean")


class GroupingRun:
    """One run of a grouping."""

    def __init__(self, target: SearchTarget, grouping: Grouping, bindings: Bindings) -> None:
        self._grouping = grouping
        self._translator = ConditionTranslator(target.root, bindings.values)
        self.candidates = Candidates(target, grouping.where, bindings, self._translator)

    async def run(self) -> Sequence[Sequence[Any]]:
        """Return the groups, from the server's buckets if those are exact and otherwise from the records."""
        candidates = self.candidates
        with suppress(InexactBuckets):
            aggregation = self.aggregation()
            if reply := await candidates.search(
                aggregation.body(), self._translator.rechecks | aggregation.texts
            ):
                rows = _in_batches(_repeated(aggregation.rows(reply, candidates.target.max_scanned)))
                groups = await group_rows(rows, aggregation.grouping, candidates.evaluation_context())
                return aggregation.finish_variances(groups)
        async with aclosing(_scanned(candidates)) as batches:
            return await group_rows(batches, self._grouping, candidates.evaluation_context())

    def aggregation(self) -> "CompositeAggregation":
        """Plan the grouping as an aggregation, or raise `InexactBuckets`."""
        target, values = self.candidates.target, self.candidates.bindings.values
        return CompositeAggregation(self._grouping, target.root, values, self._translator)


async def _in_batches(rows: Iterator[StoredRow]) -> AsyncIterator[list[StoredRow]]:
    while batch := list(islice(rows, PAGE_SIZE)):
        yield batch
        await asyncio.sleep(0)


async def _scanned(candidates: Candidates) -> AsyncGenerator[list[StoredRow], None]:
    async with aclosing(candidates.matches({}, to_the_end=True)) as batches:
        async for batch in batches:
            yield [row for row, _ in batch]


class InexactBuckets(Exception):
    """Raised where the server's buckets would not give the exact answer."""


class CompositeAggregation:
    """A grouping as a request for buckets, and the reading of those buckets as rows.

    In a row, `k0`, `k1`... are the bucket's values and `m0`, `m1`... its part of each measure. A variance
    also has a count `n` and a sum of squares `q`. `InexactBuckets` is raised on construction if the grouping
    alone rules this way out, and otherwise by `rows`.
    """

    def __init__(
        self, grouping: Grouping, root: MappedValue, values: Sequence[Any], translator: ConditionTranslator
    ) -> None:
        if grouping.unnest:
            raise InexactBuckets
        self._root = root
        self._values = values
        self._translator = translator
        self._sources: list[tuple[MappedValue, int]] = []
        """Each field whose values make the buckets, with a bucket's width, or 0 for one value each."""
        self._sub_aggregations: Json = {}
        self._measures = grouping.measures
        keys = tuple(map(self._key, grouping.keys))
        # The evaluator sorts before `finish_variances` runs, so it must work out any variance in the order.
        ordered = {term.column - len(keys) for term in grouping.order}
        self._variances = [
            index
            for index, each in enumerate(grouping.measures)
            if each.function == "variance" and index not in ordered and _type_of(each) == "integer"
        ]
        """The indexes of the variances that are worked out from a count, a sum and a sum of squares."""
        self._columns = [self._add_measure(index, each) for index, each in enumerate(grouping.measures)]
        measures = [self._over_buckets(index, each) for index, each in enumerate(grouping.measures)]
        measures += [
            Measure("sum", _row_field(f"{part}{index}")) for index in self._variances for part in "nq"
        ]
        self.grouping = replace(grouping, where=ALWAYS, keys=keys, measures=tuple(measures))
        """The grouping for the core's evaluator to run on `rows`. Its result goes to `finish_variances`."""
        self.texts = {mapped.path for mapped, _ in self._sources if mapped.type == "text"}
        """The text fields among the sources. If one was truncated in any record, the buckets are inexact."""
        if not translator.exact:
            raise InexactBuckets

    def body(self) -> Json:
        """The search's body, without its query."""
        sources = [{f"k{index}": _composite_source(*each)} for index, each in enumerate(self._sources)]
        composite = {"composite": {"size": MAX_BUCKETS, "sources": sources}}
        buckets = composite if sources else {"filter": {"match_all": {}}}
        return {
            "size": 0,
            "track_total_hits": False,
            "aggs": {"all": {**buckets, "aggs": self._sub_aggregations}},
        }

    def rows(self, reply: Json, most: int) -> list[tuple[StoredRow, int]]:
        """Turn a reply's buckets into rows, each with how often it counts. Repeats may total up to `most`."""
        found = reply["aggregations"]["all"]
        buckets = found["buckets"] if self._sources else [found]
        # A second page could see other writes than the first.
        if len(buckets) == MAX_BUCKETS:
            raise InexactBuckets
        rows = [row for bucket in buckets for row in self._rows_of(bucket)]
        if not buckets:
            zeros = {f"m{index}": 0 for index, each in enumerate(self._measures) if each.function == "count"}
            return [] if self.grouping.keys else [(StoredRow(b"", zeros, 0), 1)]
        if sum(times for _, times in rows) > max(most, len(rows)):
            raise InexactBuckets
        return rows

    def finish_variances(self, groups: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
        """Work out each group's variances from its count, sum and sum of squares, and drop those sums."""
        first = len(self.grouping.keys)
        end = first + len(self._measures)
        rows: list[Sequence[Any]] = []
        for group in groups:
            row = list(group[:end])
            for index, count, squares in zip(
                self._variances, group[end::2], group[end + 1 :: 2], strict=True
            ):
                if count:
                    row[first + index] = (count * squares - row[first + index] ** 2) / count**2
            rows.append(row)
        return rows

    def _over_buckets(self, index: int, measure: Measure) -> Measure:
        """The measure that combines the buckets' parts of this one."""
        added = measure.function == "count" or index in self._variances
        return Measure("sum" if added else measure.function, _row_field(f"m{index}"), slot=measure.slot)

    def _key(self, key: GroupKey) -> GroupKey:
        """Add the source that a group's key needs, and return the same key over the buckets' rows."""
        mapped, width = self._scalar_field(key.value), 0
        if mapped.type not in (*_NOT_NUMBERS, "float"):
            if isinstance(key, Period):
                width = _common_width(self._values[key.slot])
            elif isinstance(key, Floor) and (interval := self._values[key.slot]) == int(interval):
                width = int(interval)
        return replace(
            key, value=_row_field(self._add_source(mapped, width if 1 < width < _EXACT_DOUBLES else 0))
        )

    def _add_measure(self, index: int, measure: Measure) -> str | None:
        """Add what a measure needs to the request.

        If the server cannot work it out, its values become a source of buckets, whose name is returned.
        """
        if measure.order is not None:
            raise InexactBuckets
        inner: Json = {}
        name, column = f"m{index}", None
        if measure.value is not None:
            mapped = self._scalar_field(measure.value)
            if measure.function == "count":
                inner = {"of": {"value_count": {"field": mapped.path}}}
            elif index in self._variances:
                inner = {"of": {"extended_stats": {"field": mapped.path}}}
            elif measure.function in ("sum", "min", "max") and mapped.type not in _NOT_NUMBERS:
                inner = {"of": {"stats": {"field": mapped.path}}}
            else:
                column = self._add_source(mapped, 0)
        if measure.where != ALWAYS:
            self._sub_aggregations[name] = {"filter": self._translator.query(measure.where), "aggs": inner}
        elif inner:
            self._sub_aggregations[name] = inner["of"]
        return column

    def _scalar_field(self, expression: Expression) -> MappedValue:
        found = find_route(self._root, expression.field.steps) if isinstance(expression, Value) else None
        if found is None or found.nested_steps or found.mapped.type is None:
            raise InexactBuckets
        return found.mapped

    def _add_source(self, mapped: MappedValue, width: int) -> str:
        """Have the buckets split by a field, unless they already are, and return the source's name."""
        if (mapped, width) not in self._sources:
            self._sources.append((mapped, width))
        return f"k{self._sources.index((mapped, width))}"

    def _rows_of(self, bucket: Json) -> Iterator[tuple[StoredRow, int]]:
        """A bucket's row, and a repeated one for each measure that needs every value, like a percentile."""
        keys = {f"k{at}": _key_of(bucket["key"][f"k{at}"], *each) for at, each in enumerate(self._sources)}
        results = {}
        for index, (measure, column) in enumerate(zip(self._measures, self._columns, strict=True)):
            name, filtered = f"m{index}", measure.where != ALWAYS
            count = (bucket[name] if filtered else bucket)["doc_count"]
            if measure.value is None:
                results[name] = count
            elif column is None:
                found = bucket[name]["of"] if filtered else bucket[name]
                if index not in self._variances:
                    results[name] = _measure_of(measure, found)
                elif found["count"]:
                    # No sum of integers is above that of their squares.
                    results[f"q{index}"] = _exact_integer(found["sum_of_squares"], found["sum_of_squares"])
                    results[name], results[f"n{index}"] = int(found["sum"]), found["count"]
            elif count and keys[column] is not None:
                if measure.function == "sum":
                    results[name] = EXACT.multiply(keys[column], count)
                elif measure.function in ("variance", "percentile"):
                    yield StoredRow(b"", {**keys, name: keys[column]}, 0), count
                else:
                    results[name] = keys[column]
        yield StoredRow(b"", keys | results, 0), 1


def _repeated(rows: list[tuple[StoredRow, int]]) -> Iterator[StoredRow]:
    for row, times in rows:
        yield from repeat(row, times)


def _row_field(name: str) -> Value:
    return Value(Field((name,), None))


def _type_of(measure: Measure) -> str | None:
    return measure.value.field.type if isinstance(measure.value, Value) else None


def _composite_source(mapped: MappedValue, width: int) -> Json:
    field = {"field": mapped.path, "missing_bucket": True}
    return {"histogram": {**field, "interval": width}} if width else {"terms": field}


def _common_width(calendar: Calendar) -> int:
    """The widest buckets, counted from 0, that no period's edge runs through."""
    return math.gcd(*calendar.starts, *calendar.widths, calendar.end)


def _key_of(found: Any, mapped: MappedValue, width: int) -> Any:
    """Decode a bucket's value for one source."""
    if found is None:
        return None
    if width:
        return _exact_integer(found, abs(found) + width)
    if mapped.type == "decimal":
        return decimal_from_sortable(found)
    return bool(found) if mapped.type == "boolean" else found


def _measure_of(measure: Measure, found: Json) -> Any:
    """A measure's value for one bucket, from the server's count or statistics."""
    if measure.function == "count":
        return found["value"]
    if not found["count"]:
        return None
    result = found[measure.function]
    # A number that overflowed comes as text.
    if isinstance(result, str):
        raise InexactBuckets
    if _type_of(measure) == "float":
        return float(result)
    largest = max(abs(found["min"]), abs(found["max"]))
    return _exact_integer(result, largest * found["count"] if measure.function == "sum" else abs(result))


def _exact_integer(number: float, magnitude: float) -> int:
    """A double as an integer, if the `magnitude` that it reached on the way was small enough to be exact."""
    if magnitude >= _EXACT_DOUBLES:
        raise InexactBuckets
    return int(number)
