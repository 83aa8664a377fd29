"""Conditions in the query language, which indexes can answer, wherever that means the same."""

from collections.abc import Sequence
from typing import Any

from wowquery.spi.plan import (
    AllOf,
    AnyElement,
    AnyOf,
    Compare,
    Condition,
    Exists,
    Field,
    In,
    IsNull,
    Not,
    Search,
    TextMatch,
    search_tokens,
)
from wowquery.stores.shared.indexes import conjuncts
from wowquery_mongo.compiler.predicates import predicate
from wowquery_mongo.compiler.terms import Document, Level, path, stored
from wowquery_mongo.compiler.text import text_operators
from wowquery_mongo.documents import WORDS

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
