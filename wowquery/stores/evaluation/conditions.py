"""Compiles conditions and expressions to Python functions of a record's keys.

These functions define what each node of `ir.conditions` means. A store that translates the nodes to its own
language must give the same answers.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeAlias, assert_never

from msgspec.structs import replace

from wowquery.ir.arithmetic import calculate
from wowquery.ir.conditions import (
    AllOf,
    AnyElement,
    AnyOf,
    AnyReferrer,
    AnyTarget,
    Arithmetic,
    Compare,
    Computed,
    Condition,
    Constant,
    Entry,
    Exists,
    Expression,
    Field,
    In,
    IsNull,
    Link,
    Not,
    Search,
    Slot,
    SnapshotMatches,
    Step,
    TextMatch,
    Value,
)
from wowquery.ir.joins import is_joined, split_links
from wowquery.model.commits import AggregateKey
from wowquery.model.schema.shapes import Schema
from wowquery.model.schema.text import fold_case, passages
from wowquery.stores.evaluation.joins import JoinedRows
from wowquery.stores.values import StoredRow

_OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


@dataclass(slots=True)
class EvaluationContext:
    """What a compiled condition needs beside a record's keys: one query's operands, and rows to join."""

    values: Sequence[Any]
    schema: Schema
    snapshots: Mapping[AggregateKey, StoredRow]
    root: Any = None
    """The keys of the record whose elements are being grouped."""
    sets: dict[Slot, frozenset[Any]] = field(default_factory=dict)
    joined: Mapping[str, JoinedRows] = field(default_factory=dict)
    """The snapshots of each `JoinedModel`, by its name."""

    def set_at(self, slot: Slot) -> frozenset[Any]:
        """The operand of an `In` as a set, which is built once for each query."""
        if slot not in self.sets:
            self.sets[slot] = frozenset(self.values[slot])
        return self.sets[slot]


KeyGetter: TypeAlias = Callable[[Any], Any]
Evaluator: TypeAlias = Callable[[Any, EvaluationContext], Any]


def subscripts(steps: Sequence[Step]) -> tuple[str | int | Link, ...]:
    """A field's steps as plain indexes into a record's keys. Links stay as they are."""
    return tuple(step.name if isinstance(step, Entry) else step for step in steps)


@lru_cache(maxsize=4096)
def key_getter(steps: tuple[Step, ...], missing: object = None) -> KeyGetter:
    """A function from a record's keys to one field's. It gives `missing` if a step is absent or null."""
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
    """Compile an expression to a function that gives its value, or `None` for a null."""
    match expression:
        case Value(field, root) if is_joined(field):
            links, own = split_links(field)
            follow, read = _target_getter(links), key_getter(own.steps)
            return lambda keys, context: read(follow(context.root if root else keys, context))
        case Value(field, root):
            read = key_getter(field.steps)
            return (lambda keys, context: read(context.root)) if root else (lambda keys, context: read(keys))
        case Constant(slot):
            return lambda keys, context: context.values[slot]
        case Arithmetic(name, left, right, "float"):
            return _float_arithmetic(_OPERATORS[name], float_evaluator(left), float_evaluator(right))
        case Arithmetic(name, left, right):
            return _exact_arithmetic(name, evaluator(left), evaluator(right))
        case _:
            assert_never(expression)


def field_getter(field: Field, context: EvaluationContext) -> KeyGetter:
    """As `key_getter`, for a field that may be in a joined record."""
    if not is_joined(field):
        return key_getter(field.steps)
    evaluate = evaluator(Value(field))
    return lambda keys: evaluate(keys, context)


def float_evaluator(expression: Expression) -> Evaluator:
    """As `evaluator`, with the value as a float. One that is not finite is null."""
    evaluate = evaluator(expression)
    return lambda keys, context: None if (value := evaluate(keys, context)) is None else finite(float(value))


def finite(number: float) -> float | None:
    """The number, or `None` if it is infinite or NaN."""
    return number if math.isfinite(number) else None


def _exact_arithmetic(name: str, left: Evaluator, right: Evaluator) -> Evaluator:
    def evaluate(keys: Any, context: EvaluationContext) -> Decimal | None:
        first, second = left(keys, context), right(keys, context)
        return None if first is None or second is None else calculate(name, first, second)

    return evaluate


def _float_arithmetic(apply: Callable[[float, float], float], left: Evaluator, right: Evaluator) -> Evaluator:
    def evaluate(keys: Any, context: EvaluationContext) -> float | None:
        first, second = left(keys, context), right(keys, context)
        if first is None or second is None or (second == 0 and apply is operator.truediv):
            return None
        return finite(apply(first, second))

    return evaluate


Matcher: TypeAlias = Callable[[Any, EvaluationContext], bool]

_FieldTest: TypeAlias = Compare | In | TextMatch | IsNull | Exists | AnyElement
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
    """Compile a condition to a function that says whether a record's keys meet it."""
    if isinstance(condition, _FieldTest) and is_joined(condition.field):
        links, own = split_links(condition.field)
        follow, matches = _target_getter(links), matcher(replace(condition, field=own))
        return lambda keys, context: matches(follow(keys, context), context)
    return _own_matcher(condition)


def _own_matcher(condition: Condition) -> Matcher:
    match condition:
        case AllOf(parts):
            return _short_circuit(False, [matcher(part) for part in parts])
        case AnyOf(parts):
            return _short_circuit(True, [matcher(part) for part in parts])
        case Not(part):
            matches = matcher(part)
            return lambda keys, context: not matches(keys, context)
        case Compare(field, comparison, slot):
            read, compare = key_getter(field.steps), _COMPARISONS[comparison]
            return lambda keys, context: (
                (key := read(keys)) is not None and compare(key, context.values[slot])
            )
        case In(field, slot):
            read = key_getter(field.steps)
            return lambda keys, context: read(keys) in context.set_at(slot)
        case TextMatch():
            return _text_matcher(condition)
        case IsNull(field):
            read = key_getter(field.steps)
            return lambda keys, context: read(keys) is None
        case Exists(field):
            read = key_getter(field.steps, _MISSING)
            return lambda keys, context: read(keys) is not _MISSING
        case AnyElement(field, inner):
            read, matches = key_getter(field.steps), matcher(inner)
            return lambda keys, context: any(matches(element, context) for element in read(keys) or ())
        case Search():
            return _search_matcher(condition)
        case Computed(expression, comparison, slot):
            evaluate, compare = evaluator(expression), _COMPARISONS[comparison]
            return lambda keys, context: (
                (x := evaluate(keys, context)) is not None and compare(x, context.values[slot])
            )
        case SnapshotMatches(inner):
            return _snapshot_matcher(matcher(inner))
        case AnyTarget(link, inner):
            return _any_related(link, _targets(link), matcher(inner))
        case AnyReferrer(link, inner):
            return _any_related(link, _referrers(link), matcher(inner))
        case _:
            assert_never(condition)


def _short_circuit(decisive: bool, parts: Sequence[Matcher]) -> Matcher:
    """`all` of the parts if `decisive` is False, and `any` of them if it is True."""

    def matches(keys: Any, context: EvaluationContext) -> bool:
        for part in parts:
            if part(keys, context) is decisive:
                return decisive
        return not decisive

    return matches


def _text_matcher(node: TextMatch) -> Matcher:
    read, test = key_getter(node.field.steps), _TEXT_TESTS[node.where]

    def matches(keys: Any, context: EvaluationContext) -> bool:
        text = read(keys)
        return text is not None and test(fold_case(text) if node.folded else text, context.values[node.slot])

    return matches


def _search_matcher(node: Search) -> Matcher:
    def matches(keys: Any, context: EvaluationContext) -> bool:
        by_path = passages(context.schema, keys)
        found = [f" {passage} " for path in node.paths for passage in by_path.get(path, ())]
        words = context.values[node.slot]
        wanted = [" ".join(words)] if node.phrase else words
        return all(any(f" {piece} " in passage for passage in found) for piece in wanted)

    return matches


def _snapshot_matcher(inner: Matcher) -> Matcher:
    def matches(keys: Any, context: EvaluationContext) -> bool:
        snapshot = context.snapshots.get((keys["tenantId"], keys["aggregateId"]))
        return snapshot is not None and inner(snapshot.keys, context)

    return matches


def _ids_getter(link: Link) -> Callable[[Any], list[str]]:
    """A function from a referrer's keys to the ids that it holds."""
    lists, read = [key_getter(each.steps) for each in link.lists], key_getter(link.key.steps)

    def ids_in(keys: Any) -> list[str]:
        holders = [keys]
        for elements in lists:
            holders = [element for holder in holders for element in elements(holder) or ()]
        return [str(key) for holder in holders if (key := read(holder)) is not None]

    return ids_in


def _targets(link: Link) -> Evaluator:
    """A function from a record's keys to those of the visible snapshots that it names."""
    ids_in = _ids_getter(link)

    def targets(keys: Any, context: EvaluationContext) -> list[Any]:
        rows, tenant = context.joined[link.model], keys["tenantId"] if link.same_tenant else None
        return [
            it
            for id in ids_in(keys)
            for it in rows.with_id(tenant, id)
            if _meets(rows.visible, rows, it, context)
        ]

    return targets


def _referrers(link: Link) -> Evaluator:
    """A function from a record's keys to those of the visible snapshots that name it."""
    ids_in = _ids_getter(link)

    def referrers(keys: Any, context: EvaluationContext) -> list[Any]:
        rows = context.joined[link.model]
        return [it for it in rows.naming(link, ids_in, keys) if _meets(rows.visible, rows, it, context)]

    return referrers


def _target_getter(links: Sequence[Link]) -> Evaluator:
    """A function from a record's keys to those of the snapshot at the end of some links, or to `None`."""
    steps = [_targets(link) for link in links]

    def follow(keys: Any, context: EvaluationContext) -> Any:
        for targets in steps:
            if not (found := targets(keys, context)):
                return None
            keys = found[0]
        return keys

    return follow


def _any_related(link: Link, related: Evaluator, inner: Matcher) -> Matcher:
    return lambda keys, context: any(
        _meets(inner, context.joined[link.model], each, context) for each in related(keys, context)
    )


def _meets(matches: Matcher, rows: JoinedRows, keys: Any, context: EvaluationContext) -> bool:
    """Whether a joined snapshot meets a condition. It is tested once, however many records lead to it."""
    if (verdict := rows.verdicts.get((matches, id(keys)))) is None:
        own_schema, context.schema = context.schema, rows.schema
        verdict = rows.verdicts[matches, id(keys)] = matches(keys, context)
        context.schema = own_schema
    return verdict
