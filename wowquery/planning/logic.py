"""Joins conditions, flat and without the parts that decide nothing."""

from collections.abc import Iterable

from wowquery.ir.conditions import ALWAYS, NEVER, AllOf, AnyElement, AnyOf, Condition, Field, Not


def all_of(conditions: Iterable[Condition]) -> Condition:
    return _joined(AllOf, conditions, NEVER)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return _joined(AnyOf, conditions, ALWAYS)


def _joined(kind: type[AllOf | AnyOf], conditions: Iterable[Condition], decisive: Condition) -> Condition:
    parts: list[Condition] = []
    for condition in conditions:
        if isinstance(condition, kind):
            parts += condition.parts
        else:
            parts.append(condition)
    if decisive in parts:
        return decisive
    return parts[0] if len(parts) == 1 else kind(tuple(parts))


def negated(condition: Condition) -> Condition:
    if condition == ALWAYS:
        return NEVER
    if condition == NEVER:
        return ALWAYS
    return condition.part if type(condition) is Not else Not(condition)


def any_element(field: Field, condition: Condition) -> Condition:
    return NEVER if condition == NEVER else AnyElement(field, condition)


def conjuncts(condition: Condition) -> tuple[Condition, ...]:
    return condition.parts if type(condition) is AllOf else (condition,)
