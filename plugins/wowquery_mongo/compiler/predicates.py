"""Any condition as a pipeline expression, which is exact everywhere but uses no index."""

from typing import assert_never

from wowquery.spi.plan import (
    AllOf,
    AnyElement,
    AnyOf,
    Compare,
    Comparison,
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
from wowquery_mongo.compiler.expressions import comparands
from wowquery_mongo.compiler.terms import Level, Term, elements, let, literal, place, present, stored
from wowquery_mongo.compiler.text import text_test
from wowquery_mongo.documents import PASSAGES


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
