"""Translates a condition into a query that finds every match, and says what else it may find.

The pieces of the query language.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Final, assert_never

from wowquery.spi.plan import (
    AllOf,
    AnyElement,
    AnyOf,
    Compare,
    Computed,
    Condition,
    Exists,
    In,
    IsNull,
    Not,
    Search,
    SnapshotMatches,
    TextMatch,
    search_tokens,
)
from wowquery.stores.shared.indexes import conjuncts
from wowquery_elasticsearch import layout
from wowquery_elasticsearch.documents import rung, term
from wowquery_elasticsearch.layout import AT, CUT, EVERYTHING, HAS, LONGEST_TEXT, Hop, Place, route
from wowquery_elasticsearch.server import Json

EVERY: Final[Json] = {"match_all": {}}
NONE: Final[Json] = {"match_none": {}}

# Within the servers' defaults: 1,024 clauses, 20 levels, 65,536 terms, and automata of about 1,000 states.
_CLAUSES = 900
_DEEPEST = 18
_TERMS = 60_000
_LONGEST_BOUND = 200
_LONGEST_PATTERN = 64
_WILD = re.compile(r"[\\*?]")

_Test = Compare | In | TextMatch | IsNull | Exists | AnyElement


class Translation:
    """What it cannot put to the server counts as true, or as false beneath a `Not`.

    If it stays `exact`, the only records that it finds in excess have one of `doubts` in their `CUT`.
    """

    def __init__(self, root: Place, values: Sequence[Any]) -> None:
        self.exact = True
        self.doubts: set[str] = set()
        self._root = root
        self._values = values
        self._clauses = _CLAUSES
        self._touched: set[str] = set()

    def query(self, condition: Condition) -> Json:
        return all_of([self._conjunct(part) for part in conjuncts(condition)])

    def _conjunct(self, condition: Condition) -> Json:
        """Each lets in its own doubtful records, so that the others, such as the tenant, still hold."""
        self._touched = set()
        query = self._query(condition, self._root, True, 2)
        if not self._touched:
            return query
        self._clauses -= 1
        self.doubts |= self._touched
        return any_of([query, {"terms": {CUT: sorted(self._touched)}}])

    def _query(self, condition: Condition, level: Place, wide: bool, depth: int) -> Json:
        if self._clauses <= 0 or depth >= _DEEPEST:
            return self._unknown(wide)
        match condition:
            case AllOf(parts) | AnyOf(parts):
                inner = [self._query(part, level, wide, depth + 1) for part in parts]
                self._clauses -= not parts
                if isinstance(condition, AllOf):
                    return NONE if any(part is NONE for part in inner) else all_of(inner)
                return EVERY if any(part is EVERY for part in inner) else any_of(inner)
            case Not(part):
                query = self._query(part, level, not wide, depth + 1)
                self._clauses -= 1
                return NONE if query is EVERY else EVERY if query is NONE else negated(query)
            case Compare() | In() | TextMatch() | IsNull() | Exists() | AnyElement():
                return self._test(condition, level, wide, depth)
            case Search():
                return self._search(condition, wide)
            case Computed() | SnapshotMatches():
                return self._unknown(wide)
            case _:
                assert_never(condition)

    def _unknown(self, wide: bool, wider: Json = EVERY) -> Json:
        self.exact = False
        return wider if wide else NONE

    def _test(self, test: _Test, level: Place, wide: bool, depth: int) -> Json:
        found = route(level, test.field.steps)
        if found is None or (depth := depth + 2 * len(found.hops)) >= _DEEPEST:
            return self._unknown(wide)
        hops, place = found
        # The server counts a test of a number twice: in the index, and in the column.
        self._clauses -= 3 + 3 * len(hops) if hops or isinstance(test, IsNull | Exists | AnyElement) else 2
        if hops:
            self._touched.add(hops[0].path)
        match test:
            case IsNull():
                return negated(through(hops, _not_null(place)))
            case Exists(field) if field.steps and not isinstance(field.steps[-1], str):
                return through(hops, EVERY)
            case Exists() if place.shape.optional:
                return through(hops, any_of([_not_null(place), _has(place, f"{place.name}?")]))
            case AnyElement(_, inner) if place.element is not None:
                self._touched.add(place.path)
                query = in_an_element(place.path, self._query(inner, place.element, wide, depth + 1))
            case Compare():
                query = self._compare(test, place, wide)
            case In():
                query = self._in(place, self._values[test.slot])
            case TextMatch():
                query = self._text(test, place, wide)
            case _:
                return self._unknown(wide)
        return through(hops, query)

    def _compare(self, test: Compare, place: Place, wide: bool) -> Json:
        if test.comparison == "eq":
            return self._in(place, [self._values[test.slot]])
        if place.type == "decimal" and (height := rung(self._values[test.slot])) % 2 == 0:
            return {"range": {place.path + layout.RUNG: {test.comparison: height}}}
        bound = term(place.type, self._values[test.slot])
        if not isinstance(bound, str) or len(bound) <= _LONGEST_BOUND:
            return {"range": {place.path: {test.comparison: bound}}}
        start = bound[:_LONGEST_BOUND]
        beyond = {"range": {place.path: {test.comparison: start}}}
        self._clauses -= 1
        return self._unknown(wide, any_of([beyond, {"prefix": {place.path: start}}]))

    def _in(self, place: Place, keys: Sequence[Any]) -> Json:
        terms = [term(place.type, key) for key in keys]
        if place.type == "text" and any(len(text) > LONGEST_TEXT for text in terms):
            # Only a record that was cut can have such a value, and that one is let in.
            self._touched.add(place.path)
            terms = [text for text in terms if len(text) <= LONGEST_TEXT]
        if len(terms) == 1:
            return {"term": {place.path: terms[0]}}
        return any_of({"terms": {place.path: terms[at : at + _TERMS]}} for at in range(0, len(terms), _TERMS))

    def _text(self, test: TextMatch, place: Place, wide: bool) -> Json:
        path = place.path + layout.FOLDED if test.folded and place.type == "text" else place.path
        text: str = self._values[test.slot]
        if test.where == "starts-with":
            query: Json = {"prefix": {path: text[:_LONGEST_BOUND]}}
            return query if len(text) <= _LONGEST_BOUND else self._unknown(wide, query)
        self._touched.add(place.path)
        piece = _WILD.sub(r"\\\g<0>", text[-_LONGEST_PATTERN:])
        query = {"wildcard": {path: f"*{piece}*" if test.where == "contains" else f"*{piece}"}}
        return query if len(text) <= _LONGEST_PATTERN else self._unknown(wide, query)

    def _search(self, search: Search, wide: bool) -> Json:
        self._touched.add(EVERYTHING)
        words = self._values[search.slot]
        parts: list[Json] = []
        for runs in search_tokens(search.paths, words, phrase=search.phrase):
            if (cost := len(runs) * (len(words) if search.phrase else 1)) > self._clauses:
                return self._unknown(wide, all_of(parts))
            self._clauses -= cost
            parts.append(any_of({"match_phrase": {layout.WORDS: run}} for run in runs))
        return all_of(parts)


def _not_null(place: Place) -> Json:
    return _has(place, place.name) if place.type is None else {"exists": {"field": place.path}}


def _has(place: Place, name: str) -> Json:
    return {"term": {place.level + HAS: name}}


def all_of(parts: Iterable[Json]) -> Json:
    """Two bounds of a field become one range: each by itself would have the server read half its values."""
    kept: list[Json] = []
    for part in parts:
        if kept and (both := _between(kept[-1], part)):
            kept[-1] = both
        elif part is not EVERY:
            kept.append(part)
    return {"bool": {"filter": kept}} if len(kept) > 1 else kept[0] if kept else EVERY


def _between(one: Json, other: Json) -> Json | None:
    if "range" not in one or one["range"].keys() != other.get("range", {}).keys():
        return None
    (path,) = one["range"]
    sides = [side[0] for part in (one, other) for side in part["range"][path]]
    return (
        {"range": {path: one["range"][path] | other["range"][path]}} if sorted(sides) == ["g", "l"] else None
    )


def any_of(parts: Iterable[Json]) -> Json:
    kept = [part for part in parts if part is not NONE]
    return {"bool": {"should": kept}} if len(kept) > 1 else kept[0] if kept else NONE


def negated(part: Json) -> Json:
    return {"bool": {"must_not": part}}


def selects(hop: Hop) -> Json:
    return {"term": {f"{hop.path}.{AT}": hop.at}}


def in_an_element(path: str, query: Json) -> Json:
    return {"nested": {"path": path, "query": query, "score_mode": "none"}}


def through(hops: Sequence[Hop], query: Json) -> Json:
    for hop in reversed(hops):
        query = in_an_element(hop.path, all_of([selects(hop), query]))
    return query
