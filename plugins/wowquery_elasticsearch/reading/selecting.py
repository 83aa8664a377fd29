"""Runs selects and counts."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from wowquery.spi.plan import AllOf, Bindings, CountStatement, Select, Slot, after_position
from wowquery.spi.store import StoredRow
from wowquery.stores.evaluation.ordering import first_rows
from wowquery_elasticsearch.layout import CUT, EVERYTHING, RECORD
from wowquery_elasticsearch.mapping import WINDOW
from wowquery_elasticsearch.reading.scrolling import PAGE, bytes_in, hits_in
from wowquery_elasticsearch.reading.sorting import position, sorting
from wowquery_elasticsearch.reading.source import Candidates, Source
from wowquery_elasticsearch.server import Json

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
