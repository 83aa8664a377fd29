"""Runs groupings.

A grouping as one composite aggregation, where that gives the exact answer.

The server sorts the records into buckets that are at least as fine as the groups, and adds up what it can
add exactly. Each bucket becomes a row, and the reference evaluator groups those.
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
from wowquery_elasticsearch.layout import Place, route
from wowquery_elasticsearch.reading.candidates import Candidates, Source
from wowquery_elasticsearch.reading.conditions import Translation
from wowquery_elasticsearch.server import PAGE, Json

MOST_BUCKETS = 20_000
_WHOLE_DOUBLES = 2**52
"""Below it, the server's doubles hold and divide integers exactly."""
_NOT_NUMBERS = ("text", "uuid", "decimal", "boolean")


async def group(source: Source, grouping: Grouping, call: Bindings) -> Sequence[Sequence[Any]]:
    candidates = Candidates(source, grouping.where, call)
    with suppress(Inexact):
        buckets = buckets_for(candidates, grouping)
        if reply := await candidates.search(buckets.body(), candidates.translation.doubts | buckets.texts):
            rows = counted_out(buckets.rows(reply, source.max_scanned))
            return buckets.finished(await group_rows(_in_batches(rows), buckets.grouping, candidates.run()))
    async with aclosing(_scanned(candidates)) as batches:
        return await group_rows(batches, grouping, candidates.run())


def buckets_for(candidates: Candidates, grouping: Grouping) -> "Buckets":
    return Buckets(grouping, candidates.source.root, candidates.call.values, candidates.translation)


async def _in_batches(rows: Iterator[StoredRow]) -> AsyncIterator[list[StoredRow]]:
    while batch := list(islice(rows, PAGE)):
        yield batch
        await asyncio.sleep(0)


async def _scanned(candidates: Candidates) -> AsyncGenerator[list[StoredRow], None]:
    async with aclosing(candidates.matches({}, to_the_end=True)) as batches:
        async for batch in batches:
            yield [row for row, _ in batch]


class Inexact(Exception):
    """The server's buckets would not give the exact answer."""


class Buckets:
    """Raises `Inexact`: when it is made if the grouping shows that, else when it reads the reply."""

    def __init__(self, grouping: Grouping, root: Place, values: Sequence[Any], filters: Translation) -> None:
        if grouping.unnest:
            raise Inexact
        self._root = root
        self._values = values
        self._filters = filters
        self._sources: list[tuple[Place, int]] = []
        """Each field whose values make the buckets, with the width of a bucket or 0."""
        self._figures: Json = {}
        self._asked = grouping.measures
        keys = tuple(map(self._key, grouping.keys))
        # The evaluator orders the groups before `finished` has worked out a variance.
        ordered = {term.column - len(keys) for term in grouping.order}
        self._variances = [
            index
            for index, each in enumerate(grouping.measures)
            if each.function == "variance" and index not in ordered and _type_of(each) == "integer"
        ]
        """The measures that are worked out from a count, a sum and a sum of squares."""
        self._columns = [self._column(index, each) for index, each in enumerate(grouping.measures)]
        measures = [self._over_buckets(index, each) for index, each in enumerate(grouping.measures)]
        measures += [Measure("sum", _named(f"{part}{index}")) for index in self._variances for part in "nq"]
        self.grouping = replace(grouping, where=ALWAYS, keys=keys, measures=tuple(measures))
        """Run on `rows`, it gives the groups for `finished`."""
        self.texts = {place.path for place, _ in self._sources if place.type == "text"}
        if not filters.exact:
            raise Inexact

    def body(self) -> Json:
        sources = [{f"k{index}": _source(*each)} for index, each in enumerate(self._sources)]
        composite = {"composite": {"size": MOST_BUCKETS, "sources": sources}}
        buckets = composite if sources else {"filter": {"match_all": {}}}
        return {"size": 0, "track_total_hits": False, "aggs": {"all": {**buckets, "aggs": self._figures}}}

    def rows(self, reply: Json, most: int) -> list[tuple[StoredRow, int]]:
        """Each with how often it counts, which is at most `most` in all."""
        found = reply["aggregations"]["all"]
        buckets = found["buckets"] if self._sources else [found]
        # A second page could see other writes than the first.
        if len(buckets) == MOST_BUCKETS:
            raise Inexact
        rows = [row for bucket in buckets for row in self._rows_of(bucket)]
        if not buckets:
            zeros = {f"m{index}": 0 for index, each in enumerate(self._asked) if each.function == "count"}
            return [] if self.grouping.keys else [(StoredRow(b"", zeros, 0), 1)]
        if sum(times for _, times in rows) > max(most, len(rows)):
            raise Inexact
        return rows

    def finished(self, groups: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
        first = len(self.grouping.keys)
        end = first + len(self._asked)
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
        added = measure.function == "count" or index in self._variances
        return Measure("sum" if added else measure.function, _named(f"m{index}"), slot=measure.slot)

    def _key(self, key: GroupKey) -> GroupKey:
        place, width = self._place(key.value), 0
        if place.type not in (*_NOT_NUMBERS, "float"):
            if isinstance(key, Period):
                width = _common_width(self._values[key.slot])
            elif isinstance(key, Floor) and (interval := self._values[key.slot]) == int(interval):
                width = int(interval)
        return replace(key, value=_named(self._source(place, width if 1 < width < _WHOLE_DOUBLES else 0)))

    def _column(self, index: int, measure: Measure) -> str | None:
        """Ask for what the measure needs. Gives the source of its values, unless the server sums them up."""
        if measure.order is not None:
            raise Inexact
        inner: Json = {}
        name, column = f"m{index}", None
        if measure.value is not None:
            place = self._place(measure.value)
            if measure.function == "count":
                inner = {"of": {"value_count": {"field": place.path}}}
            elif index in self._variances:
                inner = {"of": {"extended_stats": {"field": place.path}}}
            elif measure.function in ("sum", "min", "max") and place.type not in _NOT_NUMBERS:
                inner = {"of": {"stats": {"field": place.path}}}
            else:
                column = self._source(place, 0)
        if measure.where != ALWAYS:
            self._figures[name] = {"filter": self._filters.query(measure.where), "aggs": inner}
        elif inner:
            self._figures[name] = inner["of"]
        return column

    def _place(self, expression: Expression) -> Place:
        found = route(self._root, expression.field.steps) if isinstance(expression, Value) else None
        if found is None or found.hops or found.place.type is None:
            raise Inexact
        return found.place

    def _source(self, place: Place, width: int) -> str:
        if (place, width) not in self._sources:
            self._sources.append((place, width))
        return f"k{self._sources.index((place, width))}"

    def _rows_of(self, bucket: Json) -> Iterator[tuple[StoredRow, int]]:
        keys = {f"k{at}": _key_of(bucket["key"][f"k{at}"], *each) for at, each in enumerate(self._sources)}
        figures = {}
        for index, (measure, column) in enumerate(zip(self._asked, self._columns, strict=True)):
            name, filtered = f"m{index}", measure.where != ALWAYS
            count = (bucket[name] if filtered else bucket)["doc_count"]
            if measure.value is None:
                figures[name] = count
            elif column is None:
                found = bucket[name]["of"] if filtered else bucket[name]
                if index not in self._variances:
                    figures[name] = _figure(measure, found)
                elif found["count"]:
                    # No sum of integers is above that of their squares.
                    figures[f"q{index}"] = _whole(found["sum_of_squares"], found["sum_of_squares"])
                    figures[name], figures[f"n{index}"] = int(found["sum"]), found["count"]
            elif count and keys[column] is not None:
                if measure.function == "sum":
                    figures[name] = EXACT.multiply(keys[column], count)
                elif measure.function in ("variance", "percentile"):
                    yield StoredRow(b"", {**keys, name: keys[column]}, 0), count
                else:
                    figures[name] = keys[column]
        yield StoredRow(b"", keys | figures, 0), 1


def counted_out(rows: list[tuple[StoredRow, int]]) -> Iterator[StoredRow]:
    for row, times in rows:
        yield from repeat(row, times)


def _named(name: str) -> Value:
    return Value(Field((name,), None))


def _type_of(measure: Measure) -> str | None:
    return measure.value.field.type if isinstance(measure.value, Value) else None


def _source(place: Place, width: int) -> Json:
    field = {"field": place.path, "missing_bucket": True}
    return {"histogram": {**field, "interval": width}} if width else {"terms": field}


def _common_width(calendar: Calendar) -> int:
    """Of buckets from 0 on that no period's edge runs through."""
    return math.gcd(*calendar.starts, *calendar.widths, calendar.end)


def _key_of(found: Any, place: Place, width: int) -> Any:
    if found is None:
        return None
    if width:
        return _whole(found, abs(found) + width)
    if place.type == "decimal":
        return decimal_from_sortable(found)
    return bool(found) if place.type == "boolean" else found


def _figure(measure: Measure, found: Json) -> Any:
    if measure.function == "count":
        return found["value"]
    if not found["count"]:
        return None
    figure = found[measure.function]
    # What overflowed is spelt as text.
    if isinstance(figure, str):
        raise Inexact
    if _type_of(measure) == "float":
        return float(figure)
    largest = max(abs(found["min"]), abs(found["max"]))
    return _whole(figure, largest * found["count"] if measure.function == "sum" else abs(figure))


def _whole(number: float, reach: float) -> int:
    if reach >= _WHOLE_DOUBLES:
        raise Inexact
    return int(number)
