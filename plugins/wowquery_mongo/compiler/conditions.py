"""Conditions in the query language, which indexes can answer, wherever that means the same.

Any condition as a pipeline expression, which is exact everywhere but uses no index.

Tests of text. No operand is ever a pattern, and the server's own case folding is never used.
"""

import sys
from collections.abc import Sequence
from typing import Any, assert_never

from bson import Regex

from wowquery.model.schema.text import case_variants
from wowquery.spi.plan import (
    AllOf,
    AnyElement,
    AnyOf,
    Compare,
    Comparison,
    Computed,
    Condition,
    Exists,
    Field,
    In,
    IsNull,
    Not,
    Search,
    SnapshotMatches,
    TextMatch,
    search_tokens,
)
from wowquery.stores.shared.indexes import conjuncts
from wowquery_mongo.compiler.arithmetic import comparands
from wowquery_mongo.compiler.terms import Level, Term, elements, let, literal, path, place, present, stored
from wowquery_mongo.documents import PASSAGES, WORDS, Document

_NOTHING: Document = {"_id": {"$in": []}}


class _Unspoken(Exception):
    """The query language cannot say it exactly, and `$expr` is not allowed inside `$elemMatch`."""


def filter_of(condition: Condition, values: Sequence[Any], nested: bool = False) -> Document:
    match condition:
        case (
            Compare(field) | In(field) | TextMatch(field) | IsNull(field) | Exists(field) | AnyElement(field)
        ):
            if (name := path(field.steps)) and (operators := _operators(condition, values)):
                return {name: operators}
        case AllOf(parts):
            return _all([filter_of(part, values, nested) for part in parts])
        case AnyOf(parts):
            return {"$or": [filter_of(part, values, nested) for part in parts]} if parts else _NOTHING
        case Not(IsNull(Field(steps, many=False))) if name := path(steps):
            return {name: {"$ne": None}}
        case Not(part):
            return {"$nor": [filter_of(part, values, nested)]}
        case Search():
            return _search(condition, values)
    if nested:
        raise _Unspoken
    return {"$expr": predicate(condition, Level(values))}


def _all(filters: list[Document]) -> Document:
    merged: Document = {}
    repeated = []
    for each in filters:
        if "$and" not in each and merged.keys().isdisjoint(each):
            merged |= each
        else:
            repeated.append(each)
    return {**merged, "$and": repeated} if repeated else merged


def _operators(condition: Condition, values: Sequence[Any]) -> Document | None:
    match condition:
        case Compare(_, comparison, slot):
            return {f"${comparison}": stored(values[slot])}
        case In(_, slot):
            return {"$in": list(map(stored, values[slot]))}
        case TextMatch(slot=slot):
            return text_operators(condition, values[slot])
        case IsNull(field):
            # A list that holds a null would equal null.
            return {"$not": {"$type": "array"}} if field.many else {"$eq": None}
        case Exists():
            return {"$exists": True}
        case AnyElement(_, inner) if test := _element_test(inner, values):
            return {"$elemMatch": test}
        case _:
            return None


def _element_test(condition: Condition, values: Sequence[Any]) -> Document | None:
    parts = list(conjuncts(condition))
    if all(isinstance(part, Compare | In | TextMatch) and not part.field.steps for part in parts):
        merged = _all([_operators(part, values) or {"$and": None} for part in parts])
        return None if "$and" in merged else merged
    # `$elemMatch` passes over the elements that are null.
    if _holds_for_null(condition):
        return None
    try:
        return filter_of(condition, values, nested=True)
    except _Unspoken:
        return None


def _holds_for_null(condition: Condition) -> bool:
    match condition:
        case AllOf(parts):
            return all(map(_holds_for_null, parts))
        case AnyOf(parts):
            return any(map(_holds_for_null, parts))
        case Not(part):
            return not _holds_for_null(part)
        case _:
            return isinstance(condition, IsNull)


def _search(search: Search, values: Sequence[Any]) -> Document:
    tokens = search_tokens(search.paths, values[search.slot], phrase=False)
    tests: list[Document] = [{WORDS: {"$in": choices}} for choices in tokens]
    if search.phrase:
        tests.append({"$expr": predicate(search, Level(values))})
    return _all(tests)


def predicate(condition: Condition, level: Level) -> Term:
    values, holder = level.values, level.holder
    match condition:
        case AllOf(parts):
            return {"$and": [predicate(part, level) for part in parts]}
        case AnyOf(parts):
            return {"$or": [predicate(part, level) for part in parts]}
        case Not(part):
            return {"$not": [predicate(part, level)]}
        case Compare(field, comparison, slot):
            return _compared(place(field.steps, holder), comparison, values[slot])
        case In(field, slot):
            return {"$in": [place(field.steps, holder), literal(list(map(stored, values[slot])))]}
        case TextMatch(field, slot=slot):
            return text_test(condition, values[slot], place(field.steps, holder))
        case IsNull(field):
            return {"$lte": [place(field.steps, holder), None]}
        case Exists(field):
            return {"$ne": [{"$type": place(field.steps, holder)}, "missing"]}
        case AnyElement(field, inner):
            each = predicate(inner, level.within("$$this"))
            return {"$anyElementTrue": {"$map": {"input": elements(field.steps, holder), "in": each}}}
        case Search(paths, phrase, slot):
            runs = search_tokens(paths, values[slot], phrase=phrase)
            return {"$and": [{"$or": list(map(_holds_run, choices))} for choices in runs]}
        case Computed(expression, comparison, slot):
            term, key = comparands(expression, slot, level)
            return _compared(term, comparison, key)
        case SnapshotMatches():
            raise AssertionError("a join is a stage of its own")
        case _:
            assert_never(condition)


def _compared(term: Term, comparison: Comparison, key: object) -> Term:
    if comparison in ("lt", "lte"):
        return let({"$and": [present("$$x"), {f"${comparison}": ["$$x", literal(key)]}]}, x=term)
    return {f"${comparison}": [term, literal(key)]}


def _holds_run(run: str) -> Term:
    return {"$gte": [{"$indexOfBytes": [f"${PASSAGES}", literal(f" {run} ")]}, 0]}


# The server limits both a pattern's length and its compiled size.
_LONGEST_IN_PATTERN = 500
_SURROGATES = range(0xD800, 0xE000)


def text_operators(node: TextMatch, operand: str) -> Document | None:
    """The test in the query language, if that can spell it."""
    if node.where == "starts-with" and not node.folded:
        end = _past_prefix(operand)
        return {"$gte": operand} if end is None else {"$gte": operand, "$lt": end}
    if len(operand) > _LONGEST_IN_PATTERN:
        return None
    choices = map(case_variants, operand) if node.folded else operand
    pattern = "".join(_escaped(each) if len(each) == 1 else f"[{_escaped(each)}]" for each in choices)
    # `$` would also match before a final newline.
    start, end = {"contains": ("", ""), "starts-with": (r"\A", ""), "ends-with": ("", r"\z")}[node.where]
    return {"$regex": Regex(start + pattern + end)}


def text_test(node: TextMatch, operand: str, text: Term) -> Term:
    if not operand:
        return present(text)
    size = len(operand.encode())
    window: list[Term] = []
    if node.where == "starts-with":
        window = [0, size]
    elif node.where == "ends-with":
        window = [{"$max": [0, {"$subtract": [{"$strLenBytes": "$$text"}, size]}]}]
    found = {"$gte": [{"$indexOfBytes": ["$$text", literal(operand), *window]}, 0]}
    text = {"$ifNull": [text, ""]}
    return let(found, text=_folded(text, operand) if node.folded else text)


def _folded(text: Term, operand: str) -> Term:
    """Only the characters that fold to one of the operand's can matter."""
    swaps = [
        {"old": old, "new": new} for new in dict.fromkeys(operand) for old in case_variants(new) if old != new
    ]
    swap = {"$replaceAll": {"input": "$$value", "find": "$$this.old", "replacement": "$$this.new"}}
    return {"$reduce": {"input": literal(swaps), "initialValue": text, "in": swap}}


def _escaped(text: str) -> str:
    return "".join(each if each.isascii() and each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)


def _past_prefix(prefix: str) -> str | None:
    """The least text that is greater than all that starts with it."""
    stem = prefix.rstrip(chr(sys.maxunicode))
    if not stem:
        return None
    following = ord(stem[-1]) + 1
    return stem[:-1] + chr(_SURROGATES.stop if following in _SURROGATES else following)
