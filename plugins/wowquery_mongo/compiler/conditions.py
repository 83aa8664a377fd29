"""Compiles conditions, in either of MongoDB's two languages.

A *filter* is in the query language, which indexes can answer but which cannot say everything exactly. A
*predicate* is a pipeline expression, which is always exact but uses no index. `filter_of` falls back to a
predicate where it has to. In neither is an operand read as a pattern, or the server's own case folding used.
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
    AnyReferrer,
    AnyTarget,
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
from wowquery.stores.shared.references import holds_for_null
from wowquery.stores.shared.templates import operand
from wowquery_mongo.compiler.arithmetic import comparands
from wowquery_mongo.compiler.terms import (
    Term,
    TermContext,
    bson_key,
    dotted_path,
    elements_term,
    field_term,
    is_present,
    join_field,
    let,
    literal,
)
from wowquery_mongo.documents import PASSAGES, WORDS, Document

# The server limits both a pattern's length and its compiled size.
_LONGEST_IN_PATTERN = 500
_SURROGATES = range(0xD800, 0xE000)
_NOTHING: Document = {"_id": {"$in": []}}


class _NeedsExpression(Exception):
    """Raised for a condition that needs `$expr` inside `$elemMatch`, where that is not allowed."""


def filter_of(condition: Condition, values: Sequence[Any], nested: bool = False) -> Document:
    """Compile a condition for `$match`, in the query language wherever that means the same.

    `nested` says that it is for `$elemMatch`.
    """
    match condition:
        case (
            Compare(field) | In(field) | TextMatch(field) | IsNull(field) | Exists(field) | AnyElement(field)
        ):
            if (name := dotted_path(field.steps)) and (operators := _operators(condition, values)):
                return {name: operators}
        case AllOf(parts):
            return _merge_filters([filter_of(part, values, nested) for part in parts])
        case AnyOf(parts):
            return {"$or": [filter_of(part, values, nested) for part in parts]} if parts else _NOTHING
        case Not(IsNull(Field(steps, many=False))) if name := dotted_path(steps):
            return {name: {"$ne": None}}
        case Not(part):
            return {"$nor": [filter_of(part, values, nested)]}
        case Search():
            return _search_filter(condition, values)
    if nested:
        raise _NeedsExpression
    return {"$expr": predicate(condition, TermContext(values))}


def _merge_filters(filters: list[Document]) -> Document:
    """A filter that needs all of these. Those that would repeat a key go under `$and`."""
    merged: Document = {}
    repeated = []
    for each in filters:
        if "$and" not in each and merged.keys().isdisjoint(each):
            merged |= each
        else:
            repeated.append(each)
    return {**merged, "$and": repeated} if repeated else merged


def _operators(condition: Condition, values: Sequence[Any]) -> Document | None:
    """The query operators that test one field, or `None` if the query language cannot do it exactly."""
    match condition:
        case Compare(_, comparison, slot):
            return {f"${comparison}": operand(values, slot, bson_key)}
        case In(_, slot):
            return {"$in": operand(values, slot, _bson_keys)}
        case TextMatch(slot=slot):
            return _text_operators(condition, values[slot])
        case IsNull(field):
            # `$eq: null` would also match a list that holds a null.
            return {"$not": {"$type": "array"}} if field.many else {"$eq": None}
        case Exists():
            return {"$exists": True}
        case AnyElement(_, inner) if test := _element_filter(inner, values):
            return {"$elemMatch": test}
        case _:
            return None


def _bson_keys(keys: Sequence[Any]) -> list[Any]:
    return list(map(bson_key, keys))


def _element_filter(condition: Condition, values: Sequence[Any]) -> Document | None:
    """The operand of `$elemMatch`, or `None` if the query language cannot do it exactly."""
    parts = list(conjuncts(condition))
    if all(isinstance(part, Compare | In | TextMatch) and not part.field.steps for part in parts):
        merged = _merge_filters([_operators(part, values) or {"$and": None} for part in parts])
        return None if "$and" in merged else merged
    # `$elemMatch` passes over the elements that are null.
    if holds_for_null(condition):
        return None
    try:
        return filter_of(condition, values, nested=True)
    except _NeedsExpression:
        return None


def _search_filter(search: Search, values: Sequence[Any]) -> Document:
    """Find the words through their index, and then check a phrase's order."""
    tokens = search_tokens(search.paths, values[search.slot], phrase=False)
    tests: list[Document] = [{WORDS: {"$in": choices}} for choices in tokens]
    if search.phrase:
        tests.append({"$expr": predicate(search, TermContext(values))})
    return _merge_filters(tests)


def predicate(condition: Condition, context: TermContext) -> Term:
    """Compile a condition to a pipeline expression that is true or false. Earlier stages make its joins."""
    values, base = context.values, context.base
    match condition:
        case AllOf(parts):
            return {"$and": [predicate(part, context) for part in parts]}
        case AnyOf(parts):
            return {"$or": [predicate(part, context) for part in parts]}
        case Not(part):
            return {"$not": [predicate(part, context)]}
        case Compare(field, comparison, slot):
            return _comparison(field_term(field.steps, base), comparison, values[slot])
        case In(field, slot):
            return {"$in": [field_term(field.steps, base), literal(_bson_keys(values[slot]))]}
        case TextMatch(field, slot=slot):
            return _text_predicate(condition, values[slot], field_term(field.steps, base))
        case IsNull(field):
            return {"$lte": [field_term(field.steps, base), None]}
        case Exists(field):
            return {"$ne": [{"$type": field_term(field.steps, base)}, "missing"]}
        case AnyElement(field, inner):
            each = predicate(inner, context.within("$$this"))
            return {"$anyElementTrue": {"$map": {"input": elements_term(field.steps, base), "in": each}}}
        case Search(paths, phrase, slot):
            runs = search_tokens(paths, values[slot], phrase=phrase)
            return {"$and": [{"$or": list(map(_contains_phrase, choices))} for choices in runs]}
        case Computed(expression, comparison, slot):
            term, key = comparands(expression, slot, context)
            return _comparison(term, comparison, key)
        case AnyTarget() | AnyReferrer():
            return f"${join_field(condition)}"
        case SnapshotMatches():
            raise AssertionError("a join is a stage of its own")
        case _:
            assert_never(condition)


def _comparison(term: Term, comparison: Comparison, key: object) -> Term:
    """Compare a term with a key. The server takes null for less than every value, so that is ruled out."""
    if comparison in ("lt", "lte"):
        return let({"$and": [is_present("$$x"), {f"${comparison}": ["$$x", literal(key)]}]}, x=term)
    return {f"${comparison}": [term, literal(key)]}


def _contains_phrase(run: str) -> Term:
    return {"$gte": [{"$indexOfBytes": [f"${PASSAGES}", literal(f" {run} ")]}, 0]}


def _text_operators(node: TextMatch, wanted: str) -> Document | None:
    """A text test as a range or a regular expression, or `None` if its operand is too long for one."""
    if node.where == "starts-with" and not node.folded:
        end = _prefix_upper_bound(wanted)
        return {"$gte": wanted} if end is None else {"$gte": wanted, "$lt": end}
    if len(wanted) > _LONGEST_IN_PATTERN:
        return None
    choices = map(case_variants, wanted) if node.folded else wanted
    pattern = "".join(_escaped(each) if len(each) == 1 else f"[{_escaped(each)}]" for each in choices)
    # `$` would also match before a final newline.
    start, end = {"contains": ("", ""), "starts-with": (r"\A", ""), "ends-with": ("", r"\z")}[node.where]
    return {"$regex": Regex(start + pattern + end)}


def _text_predicate(node: TextMatch, wanted: str, text: Term) -> Term:
    """A text test as a pipeline expression, which searches the text's bytes."""
    if not wanted:
        return is_present(text)
    size = len(wanted.encode())
    window: list[Term] = []
    if node.where == "starts-with":
        window = [0, size]
    elif node.where == "ends-with":
        window = [{"$max": [0, {"$subtract": [{"$strLenBytes": "$$text"}, size]}]}]
    found = {"$gte": [{"$indexOfBytes": ["$$text", literal(wanted), *window]}, 0]}
    text = {"$ifNull": [text, ""]}
    return let(found, text=_folded(text, wanted) if node.folded else text)


def _folded(text: Term, wanted: str) -> Term:
    """Fold the case of `text`, but only in the characters that fold to one of `wanted`."""
    swaps = [
        {"old": old, "new": new} for new in dict.fromkeys(wanted) for old in case_variants(new) if old != new
    ]
    swap = {"$replaceAll": {"input": "$$value", "find": "$$this.old", "replacement": "$$this.new"}}
    return {"$reduce": {"input": literal(swaps), "initialValue": text, "in": swap}}


def _escaped(text: str) -> str:
    return "".join(each if each.isascii() and each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)


def _prefix_upper_bound(prefix: str) -> str | None:
    """The least text that is greater than every text with this prefix, or `None` if there is none."""
    stem = prefix.rstrip(chr(sys.maxunicode))
    if not stem:
        return None
    following = ord(stem[-1]) + 1
    return stem[:-1] + chr(_SURROGATES.stop if following in _SURROGATES else following)
