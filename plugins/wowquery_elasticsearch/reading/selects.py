"""Runs selects and counts.

Translates an order.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import lru_cache
from typing import Any, NamedTuple

from wowquery.spi.plan import AllOf, Bindings, CountStatement, Order, Select, Slot, after_position
from wowquery.spi.store import StoredRow
from wowquery.stores.evaluation.ordering import first_rows
from wowquery_elasticsearch.documents import term
from wowquery_elasticsearch.indexes import WINDOW
from wowquery_elasticsearch.layout import CUT, EVERYTHING, LONGEST_TEXT, RECORD, Place, route
from wowquery_elasticsearch.reading.candidates import Candidates, Source
from wowquery_elasticsearch.reading.conditions import selects
from wowquery_elasticsearch.server import PAGE, Json, bytes_in, hits_in

_SMALLEST_PAGE = 100
_LARGEST_COUNT = 2**31 - 1
_WORTH_SKIPPING = 10_000
"""Until it has counted so many, the server does not prepare to skip hits, which costs more than a few do."""


async def count(source: Source, tally: CountStatement, call: Bindings) -> int:
    candidates, limit = Candidates(source, tally.where, call), _value(tally.limit, call)
    if candidates.translation.exact:
        body = {"size": 0, "track_total_hits": _up_to(limit)}
        if reply := await candidates.search(body, candidates.translation.doubts):
            return _at_most(reply["hits"]["total"]["value"], limit)
    found = 0
    async with aclosing(candidates.matches({}, to_the_end=limit is None)) as batches:
        async for batch in batches:
            found += len(batch)
            if limit is not None and found >= limit:
                return limit
    return found


class Selection:
    """With a `tally` of the same condition, it counts in the same view of the index."""

    def __init__(
        self, source: Source, select: Select, call: Bindings, tally: CountStatement | None = None
    ) -> None:
        self.sorting = sorting(source.root, select.order)
        self.ordering: Json = {"sort": (self.sorting and self.sorting.terms) or ["_doc"]}
        self._source, self._select, self._call = source, select, call
        self._start, limit = _value(select.offset, call) or 0, _value(select.limit, call)
        self._stop = None if limit is None else self._start + limit
        self._counts = tally is not None
        self._count_limit = _value(tally.limit, call) if tally else None
        self._total = 0
        if select.after is not None and not self._start and not self._counts:
            keys = [None if slot is None else call.values[slot] for slot in select.after]
            if after := position(source.root, select.order, keys):
                self.ordering["search_after"] = after
        seeks = "search_after" in self.ordering
        self.candidates = Candidates(source, select.where, call) if seeks else self._remaining()

    @property
    def exact(self) -> bool:
        return self.candidates.translation.exact and self.sorting is not None

    async def run(self) -> tuple[list[bytes], int]:
        records = await self._in_the_server()
        if records is None:
            async with aclosing(self._rows()) as batches:
                rows = await first_rows(batches, self._select.order, self._stop)
            records = [row.record for row in rows[self._start :]]
        return records, _at_most(self._total, self._count_limit)

    def _remaining(self) -> Candidates:
        """With the cursor as a condition, which is slower than `search_after` but always right."""
        select = self._select
        past = () if select.after is None else (after_position(select.order, select.after),)
        return Candidates(self._source, AllOf((select.where, *past)), self._call)

    async def _in_the_server(self) -> list[bytes] | None:
        """`None` if one search does not settle it."""
        if self.sorting is None or not self.exact or self._stop is None or self._stop > WINDOW:
            return None
        filtered, (_, texts, lists) = self.candidates.translation.doubts, self.sorting
        doubts = filtered | texts | lists
        body: Json = {
            "from": self._start,
            "size": self._stop - self._start,
            **self.ordering,
            "stored_fields": "_none_",
            "docvalue_fields": [RECORD, CUT],
            "track_total_hits": self._counts and _up_to(self._count_limit),
        }
        if "search_after" in body:
            body["track_total_hits"] = _WORTH_SKIPPING
        # Looking through all candidates keeps the server from stopping early, so mostly the page is enough.
        unseen = (filtered if self._start or self._counts else set()) | (texts | lists if lists else set())
        if (reply := await self.candidates.search(body, unseen)) is None:
            return None
        hits = hits_in(reply)
        if cut := {path for hit in hits if CUT in hit for path in hit[CUT]}:
            if EVERYTHING in cut:
                raise self.candidates.left_out()
            if cut & doubts:
                return None
        self._total = reply["hits"]["total"]["value"] if self._counts else 0
        return [bytes_in(hit[RECORD]) for hit in hits]

    async def _rows(self) -> AsyncGenerator[list[StoredRow], None]:
        """Matches, among which are the first of the order."""
        body: Json = {"docvalue_fields": [RECORD]}
        enough, in_order = None, 0
        if self.sorting is not None and self._stop is not None:
            # Only whole records come in their right order, so those that were cut are all read first.
            body["sort"] = [{CUT: {"order": "asc", "missing": "_last"}}, *self.sorting.terms]
            body["size"] = min(max(self._stop, _SMALLEST_PAGE), PAGE)
            enough = self._stop
        to_the_end = enough is None or (self._counts and self._count_limit is None)
        # What the server has picked exactly is the answer itself, which the reader's budget bounds.
        batches = self._remaining().matches(body, to_the_end=to_the_end, bounded=not self.exact)
        async with aclosing(batches):
            async for batch in batches:
                yield [row for row, _ in batch]
                self._total += len(batch)
                in_order += sum(not cut for _, cut in batch)
                if not to_the_end and in_order >= (enough or 0) and self._total >= (self._count_limit or 0):
                    return


def _value(slot: Slot | None, call: Bindings) -> int | None:
    return None if slot is None else int(call.values[slot])


def _up_to(limit: int | None) -> int | bool:
    return True if limit is None or limit >= _LARGEST_COUNT else limit


def _at_most(count: int, limit: int | None) -> int:
    return count if limit is None else min(count, limit)


class Sorting(NamedTuple):
    """A record with one of these paths in its `CUT` may be out of place."""

    terms: list[Json]
    texts: set[str]
    """It is then only out of place among others that were cut."""
    lists: set[str]


@lru_cache(maxsize=256)
def sorting(root: Place, order: tuple[Order, ...]) -> Sorting | None:
    """`None` if the server cannot sort so."""
    found = Sorting([], set(), set())
    for each in order:
        reached = _reach(root, each)
        if reached is None:
            return None
        place, within = reached
        if within:
            found.lists.add(within["nested"]["path"])
        if place.type == "text":
            found.texts.add(place.path)
        found.terms.extend(_terms(each, place, within))
    return found


def position(root: Place, order: Sequence[Order], keys: Sequence[Any]) -> list[Any] | None:
    """The keys for `search_after`. `None` for a null, which each server spells its own way, or long text."""
    values: list[Any] = []
    for each, key in zip(order, keys, strict=True):
        reached = _reach(root, each)
        if reached is None or key is None or (isinstance(key, str) and len(key) > LONGEST_TEXT):
            return None
        value = int(key) if isinstance(key, bool) else term(reached[0].type, key)
        values += [value] * len(_terms(each, *reached))
    return values


def _terms(order: Order, place: Place, within: Json) -> list[Json]:
    direction, opposite = ("desc", "asc") if order.descending else ("asc", "desc")
    nulls = "_last" if order.descending else "_first"
    terms = [{place.path: {"order": direction, "missing": nulls, **within}}]
    if place.type in ("integer", "duration") and (order.field.nullable or within):
        # The server takes a null for the least integer, so this tells the two apart.
        terms.append({place.path: {"order": opposite, "missing": 0, **within}})
    return terms


def _reach(root: Place, order: Order) -> tuple[Place, Json] | None:
    found = route(root, order.field.steps)
    if found is None or len(found.hops) + order.field.many > 1:
        return None
    hops, place = found
    if order.field.many:
        within = {"nested": {"path": place.path}, "mode": "max" if order.descending else "min"}
        return (place.element, within) if place.element and place.element.type else None
    return place, {"nested": {"path": hops[0].path, "filter": selects(hops[0])}} if hops else {}
