"""Reading fields and computing expressions from a record's keys."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeAlias, assert_never

from wowquery.ir.arithmetic import calculate
from wowquery.ir.conditions import (
    AllOf,
    AnyElement,
    AnyOf,
    Arithmetic,
    Compare,
    Computed,
    Condition,
    Constant,
    Entry,
    Exists,
    Expression,
    In,
    IsNull,
    Not,
    Search,
    Slot,
    SnapshotMatches,
    Step,
    TextMatch,
    Value,
)
from wowquery.model.commits import AggregateKey
from wowquery.model.schema.shapes import Schema
from wowquery.model.schema.text import fold_case, passages
from wowquery.stores.values import StoredRow

_OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


@dataclass(slots=True)
class EvaluationContext:
    """What a compiled statement needs, beside a record's keys, for one call."""

    values: Sequence[Any]
    schema: Schema
    snapshots: Mapping[AggregateKey, StoredRow]
    root: Any = None
    """The keys of the record whose elements are being grouped."""
    sets: dict[Slot, frozenset[Any]] = field(default_factory=dict)

    def set_at(self, slot: Slot) -> frozenset[Any]:
        if slot not in self.sets:
            self.sets[slot] = frozenset(self.values[slot])
        return self.sets[slot]


KeyGetter: TypeAlias = Callable[[Any], Any]
Evaluator: TypeAlias = Callable[[Any, EvaluationContext], Any]


def subscripts(steps: Sequence[Step]) -> tuple[str | int, ...]:
    return tuple(step.name if isinstance(step, Entry) else step for step in steps)


@lru_cache(maxsize=4096)
def key_getter(steps: tuple[Step, ...], missing: object = None) -> KeyGetter:
    """Gives `missing` if a step is absent or a null is on the way."""
    path = subscripts(steps)

    def read(keys: Any) -> Any:
        for step in path:
            if keys is None:
                return missing
            try:
                keys = keys[step]
            except LookupError:
                return missing
        return keys

    return read


def evaluator(expression: Expression) -> Evaluator:
    match expression:
        case Value(place, root):
            read = key_getter(place.steps)
            return (lambda keys, run: read(run.root)) if root else (lambda keys, run: read(keys))
        case Constant(slot):
            return lambda keys, run: run.values[slot]
        case Arithmetic(name, left, right, "float"):
            return _in_floats(_OPERATORS[name], float_evaluator(left), float_evaluator(right))
        case Arithmetic(name, left, right):
            return _exactly(name, evaluator(left), evaluator(right))
        case _:
            assert_never(expression)


def float_evaluator(expression: Expression) -> Evaluator:
    evaluate = evaluator(expression)
    return lambda keys, run: None if (value := evaluate(keys, run)) is None else finite(float(value))


def finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _exactly(name: str, left: Evaluator, right: Evaluator) -> Evaluator:
    def evaluate(keys: Any, run: EvaluationContext) -> Decimal | None:
        first, second = left(keys, run), right(keys, run)
        return None if first is None or second is None else calculate(name, first, second)

    return evaluate


def _in_floats(apply: Callable[[float, float], float], left: Evaluator, right: Evaluator) -> Evaluator:
    def evaluate(keys: Any, run: EvaluationContext) -> float | None:
        first, second = left(keys, run), right(keys, run)
        if first is None or second is None or (second == 0 and apply is operator.truediv):
            return None
        return finite(apply(first, second))

    return evaluate


Matcher: TypeAlias = Callable[[Any, EvaluationContext], bool]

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
            read, compare = key_getter(field.steps), _COMPARISONS[comparison]
            return lambda keys, run: (key := read(keys)) is not None and compare(key, run.values[slot])
        case In(field, slot):
            read = key_getter(field.steps)
            return lambda keys, run: read(keys) in run.set_at(slot)
        case TextMatch():
            return _text(condition)
        case IsNull(field):
            read = key_getter(field.steps)
            return lambda keys, run: read(keys) is None
        case Exists(field):
            read = key_getter(field.steps, _MISSING)
            return lambda keys, run: read(keys) is not _MISSING
        case AnyElement(field, inner):
            read, matches = key_getter(field.steps), matcher(inner)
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

    def matches(keys: Any, run: EvaluationContext) -> bool:
        for part in parts:
            if part(keys, run) is decisive:
                return decisive
        return not decisive

    return matches


def _text(node: TextMatch) -> Matcher:
    read, test = key_getter(node.field.steps), _TEXT_TESTS[node.where]

    def matches(keys: Any, run: EvaluationContext) -> bool:
        text = read(keys)
        return text is not None and test(fold_case(text) if node.folded else text, run.values[node.slot])

    return matches


def _search(node: Search) -> Matcher:
    def matches(keys: Any, run: EvaluationContext) -> bool:
        by_path = passages(run.schema, keys)
        found = [f" {passage} " for path in node.paths for passage in by_path.get(path, ())]
        words = run.values[node.slot]
        wanted = [" ".join(words)] if node.phrase else words
        return all(any(f" {piece} " in passage for passage in found) for piece in wanted)

    return matches


def _snapshot(inner: Matcher) -> Matcher:
    def matches(keys: Any, run: EvaluationContext) -> bool:
        snapshot = run.snapshots.get((keys["tenantId"], keys["aggregateId"]))
        return snapshot is not None and inner(snapshot.keys, run)

    return matches
