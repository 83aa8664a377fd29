"""Runs selects and counts, and translates their order.

One search answers where its result is known to be exact. Otherwise the candidates are read by a scroll, and
are filtered, sorted and counted in this process.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import lru_cache
from typing import Any, NamedTuple

from wowquery.spi.plan import AllOf, Bindings, CountStatement, Order, Select, Slot, after_position
from wowquery.spi.store import StoredRow
from wowquery.stores.evaluation.ordering import first_rows
from wowquery_elasticsearch.documents import index_value
from wowquery_elasticsearch.indexes import RESULT_WINDOW
from wowquery_elasticsearch.layout import (
    MAX_TEXT_LENGTH,
    RECORD,
    TRUNCATED,
    WHOLE_RECORD,
    MappedValue,
    find_route,
)
from wowquery_elasticsearch.reading.candidates import Candidates, SearchTarget
from wowquery_elasticsearch.reading.conditions import label_filter
from wowquery_elasticsearch.server import PAGE_SIZE, Json, binary_value, hit_fields

_SMALLEST_PAGE = 100
_LARGEST_COUNT = 2**31 - 1
_COUNT_BEFORE_SKIPPING = 10_000
"""How many hits a `search_after` has the server count. Until then it does not prepare to skip hits, which
costs more than reading a few."""


async def run_count(target: SearchTarget, count: CountStatement, bindings: Bindings) -> int:
    """Count the matches: in the server if that is exact, and otherwise by rechecking the candidates."""
    candidates, limit = Candidates(target, count.where, bindings), _operand(count.limit, bindings)
    if candidates.exact:
        body = {"size": 0, "track_total_hits": _track_total_hits(limit)}
        if reply := await candidates.search(body, candidates.rechecks):
            return _at_most(reply["hits"]["total"]["value"], limit)
    found = 0
    async with aclosing(candidates.matches({}, to_the_end=limit is None)) as batches:
        async for batch in batches:
            found += len(batch)
            if limit is not None and found >= limit:
                return limit
    return found


class SelectRun:
    """One run of a select. Given a `count` of the same condition, it counts in the same view of the index."""

    def __init__(
        self, target: SearchTarget, select: Select, bindings: Bindings, count: CountStatement | None = None
    ) -> None:
        self.sorting = server_sort(target.root, select.order)
        self.ordering: Json = {"sort": (self.sorting and self.sorting.terms) or ["_doc"]}
        self._target, self._select, self._bindings = target, select, bindings
        self._start, limit = _operand(select.offset, bindings) or 0, _operand(select.limit, bindings)
        self._stop = None if limit is None else self._start + limit
        self._counts = count is not None
        self._count_limit = _operand(count.limit, bindings) if count else None
        self._total = 0
        if select.after is not None and not self._start and not self._counts:
            keys = [None if slot is None else bindings.values[slot] for slot in select.after]
            if after := search_after_values(target.root, select.order, keys):
                self.ordering["search_after"] = after
        seeks = "search_after" in self.ordering
        self.candidates = (
            Candidates(target, select.where, bindings) if seeks else self._candidates_after_cursor()
        )

    @property
    def exact(self) -> bool:
        """Whether the server can filter and sort exactly, truncated records aside."""
        return self.candidates.exact and self.sorting is not None

    async def run(self) -> tuple[list[bytes], int]:
        """Return the records, and the total if a count was given."""
        records = await self._in_one_search()
        if records is None:
            async with aclosing(self._scroll_rows()) as batches:
                rows = await first_rows(batches, self._select.order, self._stop)
            records = [row.record for row in rows[self._start :]]
        return records, _at_most(self._total, self._count_limit)

    def _candidates_after_cursor(self) -> Candidates:
        """The candidates with the cursor as a condition: slower than `search_after`, but always right."""
        select = self._select
        past = () if select.after is None else (after_position(select.order, select.after),)
        return Candidates(self._target, AllOf((select.where, *past)), self._bindings)

    async def _in_one_search(self) -> list[bytes] | None:
        """The records from a single search, or `None` if that cannot give them exactly."""
        if self.sorting is None or not self.exact or self._stop is None or self._stop > RESULT_WINDOW:
            return None
        filtered, (_, texts, lists) = self.candidates.rechecks, self.sorting
        rechecks = filtered | texts | lists
        body: Json = {
            "from": self._start,
            "size": self._stop - self._start,
            **self.ordering,
            "stored_fields": "_none_",
            "docvalue_fields": [RECORD, TRUNCATED],
            "track_total_hits": self._counts and _track_total_hits(self._count_limit),
        }
        if "search_after" in body:
            body["track_total_hits"] = _COUNT_BEFORE_SKIPPING
        # Truncation is checked in the page's own hits. Checking all candidates keeps the server from stopping
        # early, so it is done only where a record outside the page could change the answer.
        beyond_page = filtered if self._start or self._counts else frozenset()
        if lists:
            beyond_page = beyond_page | texts | lists
        if (reply := await self.candidates.search(body, beyond_page)) is None:
            return None
        hits = hit_fields(reply)
        if truncated := {path for hit in hits if TRUNCATED in hit for path in hit[TRUNCATED]}:
            if WHOLE_RECORD in truncated:
                raise self.candidates.too_large_error()
            if truncated & rechecks:
                return None
        self._total = reply["hits"]["total"]["value"] if self._counts else 0
        return [binary_value(hit[RECORD]) for hit in hits]

    async def _scroll_rows(self) -> AsyncGenerator[list[StoredRow], None]:
        """Yield matches, until the rows of the answer are sure to be among them and the count is known."""
        body: Json = {"docvalue_fields": [RECORD]}
        enough, in_order = None, 0
        if self.sorting is not None and self._stop is not None:
            # Only whole records come in their right order, so all the truncated ones are read first.
            body["sort"] = [{TRUNCATED: {"order": "asc", "missing": "_last"}}, *self.sorting.terms]
            body["size"] = min(max(self._stop, _SMALLEST_PAGE), PAGE_SIZE)
            enough = self._stop
        to_the_end = enough is None or (self._counts and self._count_limit is None)
        # If the server's picks are exact they are the answer, which the budget bounds, not `max-scanned`.
        batches = self._candidates_after_cursor().matches(body, to_the_end=to_the_end, bounded=not self.exact)
        async with aclosing(batches):
            async for batch in batches:
                yield [row for row, _ in batch]
                self._total += len(batch)
                in_order += sum(not truncated for _, truncated in batch)
                if not to_the_end and in_order >= (enough or 0) and self._total >= (self._count_limit or 0):
                    return


def _operand(slot: Slot | None, bindings: Bindings) -> int | None:
    return None if slot is None else int(bindings.values[slot])


def _track_total_hits(limit: int | None) -> int | bool:
    return True if limit is None or limit >= _LARGEST_COUNT else limit


def _at_most(count: int, limit: int | None) -> int:
    return count if limit is None else min(count, limit)


class ServerSort(NamedTuple):
    """An order as the server's `sort`, with the paths whose truncation may put a record out of place."""

    terms: list[Json]
    texts: set[str]
    """Paths of text. A record in which one was truncated is out of place only among others like it."""
    lists: set[str]
    """Paths of lists and maps. A record from which one was left out may belong anywhere."""


@lru_cache(maxsize=256)
def server_sort(root: MappedValue, order: tuple[Order, ...]) -> ServerSort | None:
    """Translate an order, or return `None` if the server cannot sort by it."""
    found = ServerSort([], set(), set())
    for each in order:
        reached = _sort_field(root, each)
        if reached is None:
            return None
        mapped, within = reached
        if within:
            found.lists.add(within["nested"]["path"])
        if mapped.type == "text":
            found.texts.add(mapped.path)
        found.terms.extend(_sort_terms(each, mapped, within))
    return found


def search_after_values(root: MappedValue, order: Sequence[Order], keys: Sequence[Any]) -> list[Any] | None:
    """A cursor's keys as `search_after` takes them.

    Returns `None` if one is null, which each server spells its own way, or is text that the index truncates.
    """
    values: list[Any] = []
    for each, key in zip(order, keys, strict=True):
        reached = _sort_field(root, each)
        if reached is None or key is None or (isinstance(key, str) and len(key) > MAX_TEXT_LENGTH):
            return None
        value = int(key) if isinstance(key, bool) else index_value(reached[0].type, key)
        values += [value] * len(_sort_terms(each, *reached))
    return values


def _sort_terms(order: Order, mapped: MappedValue, within: Json) -> list[Json]:
    direction, opposite = ("desc", "asc") if order.descending else ("asc", "desc")
    nulls = "_last" if order.descending else "_first"
    terms = [{mapped.path: {"order": direction, "missing": nulls, **within}}]
    if mapped.type in ("integer", "duration") and (order.field.nullable or within):
        # The server takes a null for the least integer, so this tells the two apart.
        terms.append({mapped.path: {"order": opposite, "missing": 0, **within}})
    return terms


def _sort_field(root: MappedValue, order: Order) -> tuple[MappedValue, Json] | None:
    """The field to sort by, with the options for a nested one. `None` if the server cannot sort by it."""
    found = find_route(root, order.field.steps)
    if found is None or len(found.nested_steps) + order.field.many > 1:
        return None
    nested_steps, mapped = found
    if order.field.many:
        within = {"nested": {"path": mapped.path}, "mode": "max" if order.descending else "min"}
        return (mapped.element, within) if mapped.element and mapped.element.type else None
    if not nested_steps:
        return mapped, {}
    return mapped, {"nested": {"path": nested_steps[0].path, "filter": label_filter(nested_steps[0])}}
