"""What each condition means."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias, assert_never

from wowquery.ir.conditions import (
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
)
from wowquery.model.text import fold_case, passages
from wowquery.stores.memory.fields import Run, evaluator, reader

Matcher: TypeAlias = Callable[[Any, Run], bool]

_MISSING = object()
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_TEXT_TESTS: dict[str, Callable[[str, str], bool]] = {
    "contains": operator.contains,
    "starts-with": str.startswith,
    "ends-with": str.endswith,
}


@lru_cache(maxsize=2048)
def matcher(condition: Condition) -> Matcher:
    match condition:
        case AllOf(parts):
            return _until(False, [matcher(part) for part in parts])
        case AnyOf(parts):
            return _until(True, [matcher(part) for part in parts])
        case Not(part):
            matches = matcher(part)
            return lambda keys, run: not matches(keys, run)
        case Compare(field, comparison, slot):
            read, compare = reader(field.steps), _COMPARISONS[comparison]
            return lambda keys, run: (key := read(keys)) is not None and compare(key, run.values[slot])
        case In(field, slot):
            read = reader(field.steps)
            return lambda keys, run: read(keys) in run.set_at(slot)
        case TextMatch():
            return _text(condition)
        case IsNull(field):
            read = reader(field.steps)
            return lambda keys, run: read(keys) is None
        case Exists(field):
            read = reader(field.steps, _MISSING)
            return lambda keys, run: read(keys) is not _MISSING
        case AnyElement(field, inner):
            read, matches = reader(field.steps), matcher(inner)
            return lambda keys, run: any(matches(element, run) for element in read(keys) or ())
        case Search():
            return _search(condition)
        case Computed(expression, comparison, slot):
            evaluate, compare = evaluator(expression), _COMPARISONS[comparison]
            return lambda keys, run: (x := evaluate(keys, run)) is not None and compare(x, run.values[slot])
        case SnapshotMatches(inner):
            return _snapshot(matcher(inner))
        case _:
            assert_never(condition)


def _until(decisive: bool, parts: Sequence[Matcher]) -> Matcher:
    """One false part decides a conjunction, and one true part a disjunction."""

    def matches(keys: Any, run: Run) -> bool:
        for part in parts:
            if part(keys, run) is decisive:
                return decisive
        return not decisive

    return matches


def _text(node: TextMatch) -> Matcher:
    read, test = reader(node.field.steps), _TEXT_TESTS[node.where]

    def matches(keys: Any, run: Run) -> bool:
        text = read(keys)
        return text is not None and test(fold_case(text) if node.folded else text, run.values[node.slot])

    return matches


def _search(node: Search) -> Matcher:
    def matches(keys: Any, run: Run) -> bool:
        by_path = passages(run.schema, keys)
        found = [f" {passage} " for path in node.paths for passage in by_path.get(path, ())]
        words = run.values[node.slot]
        wanted = [" ".join(words)] if node.phrase else words
        return all(any(f" {piece} " in passage for passage in found) for piece in wanted)

    return matches


def _snapshot(inner: Matcher) -> Matcher:
    def matches(keys: Any, run: Run) -> bool:
        snapshot = run.snapshots.get((keys["tenantId"], keys["aggregateId"]))
        return snapshot is not None and inner(snapshot.keys, run)

    return matches
