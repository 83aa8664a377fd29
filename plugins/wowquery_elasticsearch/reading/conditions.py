"""Translates a condition into the server's query language.

The query finds every record that matches. It finds others too where the server cannot run a test, or where a
record's value was truncated in the index. The translator says when, so that those can be rechecked.
"""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Final, assert_never

from wowquery.spi.plan import (
    AllOf,
    AnyElement,
    AnyOf,
    AnyReferrer,
    AnyTarget,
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
from wowquery.stores.shared.templates import holds, operand
from wowquery_elasticsearch import layout
from wowquery_elasticsearch.documents import decimal_rank, has_own_rank, index_value
from wowquery_elasticsearch.layout import (
    ELEMENT_LABEL,
    MAX_TEXT_LENGTH,
    PRESENT,
    TRUNCATED,
    WHOLE_RECORD,
    MappedValue,
    NestedStep,
    find_route,
)
from wowquery_elasticsearch.server import Json

MATCH_ALL: Final[Json] = {"match_all": {}}
MATCH_NONE: Final[Json] = {"match_none": {}}

# Within the servers' defaults: 1,024 clauses, 20 levels, 65,536 terms, and automata of about 1,000 states.
_MAX_CLAUSES = 900
_MAX_DEPTH = 18
_MAX_TERMS = 60_000
_LONGEST_BOUND = 200
_LONGEST_PATTERN = 64
_WILDCARDS = re.compile(r"[\\*?]")

_Test = Compare | In | TextMatch | IsNull | Exists | AnyElement


class ConditionTranslator:
    """Translates one statement's conditions, within the server's limits on the size of a query.

    A test that it cannot translate counts as true, or as false beneath a `Not`, and clears `exact`. While
    `exact` holds, the only extra records found are those in which one of the paths in `rechecks` was
    truncated.
    """

    def __init__(self, root: MappedValue, values: Sequence[Any]) -> None:
        self.exact = True
        self.rechecks: set[str] = set()
        self._root = root
        self._values = values
        self._clauses_left = _MAX_CLAUSES
        self._fragile_paths: set[str] = set()
        """The paths whose truncation would matter to the conjunct that is being translated."""

    def query(self, condition: Condition) -> Json:
        """Translate a condition, and update `exact` and `rechecks`."""
        return all_of([self._conjunct(part) for part in conjuncts(condition)])

    def records_query(self, condition: Condition, kind: str) -> Json:
        """`query`, for a whole statement: it finds only records of this `kind`, and no other document.

        A term that nearly all documents have is the dearest part of a small search. So `kind` is left out
        where another term needs a record, and a record that is not deleted is one that lacks the rare term.
        """
        wanted, unwanted = [], []
        for part in conjuncts(condition):
            if isinstance(part, Compare) and (deleted := self._deleted_records(part)):
                unwanted.append(deleted)
            else:
                wanted.append(self._conjunct(part))
        if not any(part.keys() & {"term", "terms", "range"} for part in wanted):
            wanted.append({"term": {layout.KIND: kind}})
        return {"bool": {"filter": _merged(wanted), "must_not": unwanted}} if unwanted else all_of(wanted)

    def _deleted_records(self, test: Compare) -> Json | None:
        """The query of the deleted records, if the test is that a record is not one of them."""
        mapped = self._root.members.get("deleted")
        if mapped is None or (test.field.steps, test.comparison) != (("deleted",), "eq"):
            return None
        if test.field.nullable or holds(self._values, test.slot, bool):
            return None
        self._clauses_left -= 2
        return {"term": {mapped.path: True}}

    def _conjunct(self, condition: Condition) -> Json:
        """Translate one part of an AND, and let in the records whose truncation matters to it.

        Each part does so by itself, so that the others, such as the tenant, still hold for those records.
        """
        self._fragile_paths = set()
        query = self._query(condition, self._root, True, 2)
        if not self._fragile_paths:
            return query
        self._clauses_left -= 1
        self.rechecks |= self._fragile_paths
        return any_of([query, {"terms": {TRUNCATED: sorted(self._fragile_paths)}}])

    def _query(self, condition: Condition, parent: MappedValue, widen: bool, depth: int) -> Json:
        """Translate any part. If inexact, it finds too much with `widen`, and too little without."""
        if self._clauses_left <= 0 or depth >= _MAX_DEPTH:
            return self._approximate(widen)
        match condition:
            case AllOf(parts) | AnyOf(parts):
                inner = [self._query(part, parent, widen, depth + 1) for part in parts]
                self._clauses_left -= not parts
                if isinstance(condition, AllOf):
                    return MATCH_NONE if any(part is MATCH_NONE for part in inner) else all_of(inner)
                return MATCH_ALL if any(part is MATCH_ALL for part in inner) else any_of(inner)
            case Not(part):
                query = self._query(part, parent, not widen, depth + 1)
                self._clauses_left -= 1
                return (
                    MATCH_NONE if query is MATCH_ALL else MATCH_ALL if query is MATCH_NONE else negated(query)
                )
            case Compare() | In() | TextMatch() | IsNull() | Exists() | AnyElement():
                return self._test(condition, parent, widen, depth)
            case Search():
                return self._search(condition, widen)
            case Computed() | SnapshotMatches() | AnyTarget() | AnyReferrer():
                return self._approximate(widen)
            case _:
                assert_never(condition)

    def _approximate(self, widen: bool, superset: Json = MATCH_ALL) -> Json:
        """Stand in for a test that the server cannot run. `superset` finds all that the test matches."""
        self.exact = False
        return superset if widen else MATCH_NONE

    def _test(self, test: _Test, parent: MappedValue, widen: bool, depth: int) -> Json:
        found = find_route(parent, test.field.steps)
        if found is None or (depth := depth + 2 * len(found.nested_steps)) >= _MAX_DEPTH:
            return self._approximate(widen)
        nested_steps, mapped = found
        # The server counts a test of a number as two clauses: one in the index, and one in the doc values.
        self._clauses_left -= (
            3 + 3 * len(nested_steps) if nested_steps or isinstance(test, IsNull | Exists | AnyElement) else 2
        )
        if nested_steps:
            self._fragile_paths.add(nested_steps[0].path)
        match test:
            case IsNull():
                return negated(in_elements(nested_steps, _not_null(mapped)))
            case Exists(field) if field.steps and not isinstance(field.steps[-1], str):
                return in_elements(nested_steps, MATCH_ALL)
            case Exists() if mapped.shape.optional:
                return in_elements(nested_steps, any_of([_not_null(mapped), _has(mapped, f"{mapped.name}?")]))
            case AnyElement(_, inner) if mapped.element is not None:
                self._fragile_paths.add(mapped.path)
                query = in_an_element(mapped.path, self._query(inner, mapped.element, widen, depth + 1))
            case Compare():
                query = self._compare(test, mapped, widen)
            case In():
                query = self._in(test, mapped)
            case TextMatch():
                query = self._text(test, mapped, widen)
            case _:
                return self._approximate(widen)
        return in_elements(nested_steps, query)

    def _compare(self, test: Compare, mapped: MappedValue, widen: bool) -> Json:
        values, slot, as_indexed = self._values, test.slot, partial(index_value, mapped.type)
        if test.comparison == "eq":
            if mapped.type == "text" and holds(values, slot, _is_truncated):
                # Only a truncated record can have such a value, and that one is rechecked.
                self._fragile_paths.add(mapped.path)
                return MATCH_NONE
            return {"term": {mapped.path: operand(values, slot, as_indexed)}}
        if mapped.type == "decimal" and holds(values, slot, has_own_rank):
            return {
                "range": {mapped.path + layout.RANK: {test.comparison: operand(values, slot, decimal_rank)}}
            }
        if holds(values, slot, lambda key: _is_short_bound(as_indexed(key))):
            return {"range": {mapped.path: {test.comparison: operand(values, slot, as_indexed)}}}
        start = as_indexed(values[slot])[:_LONGEST_BOUND]
        beyond = {"range": {mapped.path: {test.comparison: start}}}
        self._clauses_left -= 1
        return self._approximate(widen, any_of([beyond, {"prefix": {mapped.path: start}}]))

    def _in(self, test: In, mapped: MappedValue) -> Json:
        def as_indexed(keys: Sequence[Any]) -> list[Any]:
            return [index_value(mapped.type, key) for key in keys]

        if holds(self._values, test.slot, _fit_one_query):
            return {"terms": {mapped.path: operand(self._values, test.slot, as_indexed)}}
        terms = as_indexed(self._values[test.slot])
        if mapped.type == "text" and any(map(_is_truncated, terms)):
            self._fragile_paths.add(mapped.path)
            terms = [text for text in terms if not _is_truncated(text)]
        return any_of(
            {"terms": {mapped.path: terms[at : at + _MAX_TERMS]}} for at in range(0, len(terms), _MAX_TERMS)
        )

    def _text(self, test: TextMatch, mapped: MappedValue, widen: bool) -> Json:
        path = mapped.path + layout.FOLDED if test.folded and mapped.type == "text" else mapped.path
        text: str = self._values[test.slot]
        if test.where == "starts-with":
            query: Json = {"prefix": {path: text[:_LONGEST_BOUND]}}
            return query if len(text) <= _LONGEST_BOUND else self._approximate(widen, query)
        self._fragile_paths.add(mapped.path)
        piece = _WILDCARDS.sub(r"\\\g<0>", text[-_LONGEST_PATTERN:])
        query = {"wildcard": {path: f"*{piece}*" if test.where == "contains" else f"*{piece}"}}
        return query if len(text) <= _LONGEST_PATTERN else self._approximate(widen, query)

    def _search(self, search: Search, widen: bool) -> Json:
        self._fragile_paths.add(WHOLE_RECORD)
        words = self._values[search.slot]
        parts: list[Json] = []
        for runs in search_tokens(search.paths, words, phrase=search.phrase):
            if (cost := len(runs) * (len(words) if search.phrase else 1)) > self._clauses_left:
                return self._approximate(widen, all_of(parts))
            self._clauses_left -= cost
            parts.append(any_of({"match_phrase": {layout.WORDS: run}} for run in runs))
        return all_of(parts)


def _is_truncated(key: object) -> bool:
    return isinstance(key, str) and len(key) > MAX_TEXT_LENGTH


def _fit_one_query(keys: Sequence[Any]) -> bool:
    return 0 < len(keys) <= _MAX_TERMS and not any(map(_is_truncated, keys))


def _is_short_bound(bound: object) -> bool:
    return not isinstance(bound, str) or len(bound) <= _LONGEST_BOUND


def _not_null(mapped: MappedValue) -> Json:
    return _has(mapped, mapped.name) if mapped.type is None else {"exists": {"field": mapped.path}}


def _has(mapped: MappedValue, name: str) -> Json:
    return {"term": {mapped.prefix + PRESENT: name}}


def all_of(parts: Iterable[Json]) -> Json:
    """A query that needs all of these."""
    kept = _merged(parts)
    return {"bool": {"filter": kept}} if len(kept) > 1 else kept[0] if kept else MATCH_ALL


def _merged(parts: Iterable[Json]) -> list[Json]:
    """The parts of an AND, in which two adjacent bounds of a field have become one range.

    Each by itself would have the server read half its values.
    """
    kept: list[Json] = []
    for part in parts:
        if kept and (both := _merged_range(kept[-1], part)):
            kept[-1] = both
        elif part is not MATCH_ALL:
            kept.append(part)
    return kept


def _merged_range(one: Json, other: Json) -> Json | None:
    """One range for a lower and an upper bound of the same field, or `None` if these are not that."""
    if "range" not in one or one["range"].keys() != other.get("range", {}).keys():
        return None
    (path,) = one["range"]
    sides = [side[0] for part in (one, other) for side in part["range"][path]]
    return (
        {"range": {path: one["range"][path] | other["range"][path]}} if sorted(sides) == ["g", "l"] else None
    )


def any_of(parts: Iterable[Json]) -> Json:
    """A query that needs one of these."""
    kept = [part for part in parts if part is not MATCH_NONE]
    return {"bool": {"should": kept}} if len(kept) > 1 else kept[0] if kept else MATCH_NONE


def negated(part: Json) -> Json:
    """A query that matches what this one does not."""
    return {"bool": {"must_not": part}}


def label_filter(step: NestedStep) -> Json:
    """A query that picks the nested document of one position or entry."""
    return {"term": {f"{step.path}.{ELEMENT_LABEL}": step.label}}


def in_an_element(path: str, query: Json) -> Json:
    """A query that matches if any element of the list or map at `path` matches this one."""
    return {"nested": {"path": path, "query": query, "score_mode": "none"}}


def in_elements(nested_steps: Sequence[NestedStep], query: Json) -> Json:
    """Wrap a query so that it applies inside the particular elements that these steps lead to."""
    for step in reversed(nested_steps):
        query = in_an_element(step.path, all_of([label_filter(step), query]))
    return query
