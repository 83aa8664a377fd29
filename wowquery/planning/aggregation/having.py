"""Turns `having` into a test of a group's row. No comparison matches a null."""

import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeAlias, assert_never

from wowquery.language.aggregation import (
    Having,
    HavingBetween,
    HavingCondition,
    HavingIn,
    HavingLogical,
    HavingNull,
)
from wowquery.model.codec.exact import as_written
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.aggregation.aliases import require_alias
from wowquery.planning.aggregation.plan import NUMBERS, Row, Shapes
from wowquery.planning.lowering import Lowering
from wowquery.planning.operands import exact_key, quoted, wanted
from wowquery.planning.refusal import Refusal

Test: TypeAlias = Callable[[Row], bool]

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}


def having_test(
    node: Having, metrics: Shapes, lowering: Lowering, at: str = "having", depth: int = 1
) -> Test:
    lowering.count_node(at, depth)
    if isinstance(node, HavingLogical):
        tests = [
            having_test(operand, metrics, lowering, f"{at}.operands[{index}]", depth + 1)
            for index, operand in enumerate(node.operands)
        ]
        combine = all if node.type == "and" else any
        return lambda row: combine(test(row) for test in tests)
    try:
        require_alias(node.metric, metrics, "metric", "metric")
        if isinstance(node, HavingNull):
            return lambda row: (row[node.metric] is None) != node.negated
        holds = _value_test(node, metrics[node.metric], lowering)
    except Refusal as refusal:
        lowering.note(refusal, at)
        return lambda row: False
    return lambda row: row[node.metric] is not None and holds(row[node.metric])


def _value_test(
    node: HavingCondition | HavingBetween | HavingIn, shape: Scalar, lowering: Lowering
) -> Callable[[Any], bool]:
    match node:
        case HavingCondition():
            compare, key = COMPARISONS[node.operator], _key(shape, node.value, "value")
            return lambda value: compare(value, key)
        case HavingBetween():
            lower, upper = _key(shape, node.lower, "lower"), _key(shape, node.upper, "upper")
            return lambda value: lower <= value <= upper
        case HavingIn():
            lowering.count_values(len(node.values))
            return frozenset(_key(shape, value, "values") for value in node.values).__contains__
        case _:
            assert_never(node)


def _key(shape: Scalar, operand: object, member: str) -> Any:
    # A sum may be beyond every key of its field, so a number is kept as it is.
    if shape.type in NUMBERS and isinstance(operand, int | float | Decimal) and not isinstance(operand, bool):
        number = as_written(operand)
        return float(number) if shape.type == "float" else number
    try:
        key = exact_key(shape, operand)
    except ValueError:
        key = None
    if key is None:
        raise Refusal(
            "value-mismatch", f"{quoted(operand)} does not suit the metric: give {wanted(shape)}", member
        )
    return key
