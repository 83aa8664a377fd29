"""Checks the parts of an aggregate query that work on metrics after the store has answered: derived metrics,
windows and `having`.
"""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeAlias, assert_never

from wowquery.language.aggregation import (
    DateHistogramGroup,
    Derivation,
    DerivedBinary,
    DerivedMetric,
    Group,
    Having,
    HavingBetween,
    HavingCondition,
    HavingIn,
    HavingLogical,
    HavingNull,
    MetricRef,
    PreviousWindow,
    RankWindow,
    RunningWindow,
    Window,
)
from wowquery.language.expressions import ConstantValue
from wowquery.language.parsing.faults import unknown
from wowquery.model.codec.exact import as_written
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.aggregation.plan import FLOAT, INTEGER, NUMBERS, GroupRow, MetricShapes
from wowquery.planning.context import PlanContext
from wowquery.planning.expressions import constant_type, exact_constant, result_type
from wowquery.planning.faults import PlanFault
from wowquery.planning.operands import exact_key, quote_operand, wanted

RowTest: TypeAlias = Callable[[GroupRow], bool]

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}


class DerivedMetricChecker:
    """Checks derived metrics one by one, works out their types, and notes what their windows need."""

    def __init__(self, context: PlanContext, groups: Sequence[Group], metrics: MetricShapes) -> None:
        """The planner adds each metric to `metrics` as it goes, so a derived metric sees only those before
        it.
        """
        self._context, self._metrics = context, metrics
        self._groups: Mapping[str, Group] = {group.alias: group for group in groups}
        self.derived: list[DerivedMetric] = []
        self.windowed = False
        self.lookback: dict[str, int] = {}
        """For each date histogram that a `previous` goes along, how many earlier periods are needed at
        most."""

    def add(self, node: DerivedMetric, at: str) -> Scalar:
        """Checks one derived metric and returns its type. Its faults are recorded in the context."""
        self.derived.append(node)
        self._context.node_count = 0
        return self._check(node.expression, f"{at}.expression", 1, needs_number=False)

    def _check(self, node: Derivation, at: str, depth: int, *, needs_number: bool) -> Scalar:
        self._context.count_node(at, depth)
        try:
            match node:
                case ConstantValue(value):
                    exact_constant(value)
                    return Scalar(constant_type(value))
                case DerivedBinary(operator, left, right):
                    first = self._check(left, f"{at}.left", depth + 1, needs_number=True)
                    second = self._check(right, f"{at}.right", depth + 1, needs_number=True)
                    return Scalar(result_type(operator, first.type, second.type))
                case MetricRef(metric):
                    return self._metric(metric, needs_number)
                case _:
                    return self._window(node, needs_number)
        except PlanFault as fault:
            self._context.add_fault(fault, at)
        return FLOAT

    def _metric(self, alias: str, needs_number: bool) -> Scalar:
        require_alias(alias, self._metrics, "earlier metric", "metric")
        shape = self._metrics[alias]
        if needs_number and shape.type not in NUMBERS:
            raise PlanFault(
                "value-mismatch", f"{alias} is not a number, so nothing is computed from it", "metric"
            )
        return shape

    def _window(self, node: Window, needs_number: bool) -> Scalar:
        self.windowed = True
        for alias in node.within:
            require_alias(alias, self._groups, "group", "within")
        if isinstance(node, PreviousWindow):
            self._previous(node)
            return self._metric(node.metric, needs_number)
        if isinstance(node, RankWindow):
            self._metric(node.metric, needs_number=False)
            return INTEGER
        shape = self._metric(node.metric, needs_number=True)
        if isinstance(node, RunningWindow):
            known = [*self._groups, *self._metrics]
            require_alias(node.order.field, known, "group or earlier metric", "order.field")
            return FLOAT if node.function == "avg" else shape
        return shape

    def _previous(self, node: PreviousWindow) -> None:
        histograms = {
            alias: each for alias, each in self._groups.items() if isinstance(each, DateHistogramGroup)
        }
        require_alias(node.along, histograms, "date-histogram", "along")
        along = histograms.pop(node.along)
        if any((each.field, each.scope) == (along.field, along.scope) for each in histograms.values()):
            message = f"previous needs {node.along} to be the only date-histogram of {along.field}"
            raise PlanFault("unsupported-capability", message, "along")
        others = [alias for alias in self._groups if alias != node.along]
        if node.within and set(node.within) != set(others):
            message = f"previous compares rows that share all other groups, {others}: name those, or none"
            raise PlanFault("value-mismatch", message, "within")
        # The metric may itself be a `previous`, and then their shifts add up.
        stacked = any(each.alias == node.metric for each in self.derived)
        so_far = self.lookback.get(node.along, 0)
        self.lookback[node.along] = so_far + node.shift if stacked else max(so_far, node.shift)


def compile_having(
    node: Having, metrics: MetricShapes, context: PlanContext, at: str = "having", depth: int = 1
) -> RowTest:
    """Turns `having` into a test of a group's row.

    No comparison matches a null. Faults are recorded in the context.
    """
    context.count_node(at, depth)
    if isinstance(node, HavingLogical):
        tests = [
            compile_having(operand, metrics, context, f"{at}.operands[{index}]", depth + 1)
            for index, operand in enumerate(node.operands)
        ]
        combine = all if node.type == "and" else any
        return lambda row: combine(test(row) for test in tests)
    try:
        require_alias(node.metric, metrics, "metric", "metric")
        if isinstance(node, HavingNull):
            return lambda row: (row[node.metric] is None) != node.negated
        holds = _value_test(node, metrics[node.metric], context)
    except PlanFault as fault:
        context.add_fault(fault, at)
        return lambda row: False
    return lambda row: row[node.metric] is not None and holds(row[node.metric])


def _value_test(
    node: HavingCondition | HavingBetween | HavingIn, shape: Scalar, context: PlanContext
) -> Callable[[Any], bool]:
    match node:
        case HavingCondition():
            compare, key = COMPARISONS[node.operator], _key(shape, node.value, "value", context)
            return lambda value: compare(value, key)
        case HavingBetween():
            lower, upper = (
                _key(shape, node.lower, "lower", context),
                _key(shape, node.upper, "upper", context),
            )
            return lambda value: lower <= value <= upper
        case HavingIn():
            context.count_values(len(node.values))
            return frozenset(_key(shape, value, "values", context) for value in node.values).__contains__
        case _:
            assert_never(node)


def _key(shape: Scalar, operand: object, member: str, context: PlanContext) -> Any:
    """Returns an operand in the form in which it is compared with a metric of this shape.

    Text is also bound, though no statement uses it. Equal queries are told by their values and their `repr`,
    and a subclass of `str` may keep its text out of that.
    """
    # A sum may be beyond every key of its field, so a number is kept as it is.
    if shape.type in NUMBERS and isinstance(operand, int | float | Decimal) and not isinstance(operand, bool):
        needs_number = as_written(operand)
        return float(needs_number) if shape.type == "float" else needs_number
    try:
        key = exact_key(shape, operand)
    except ValueError:
        key = None
    if key is None:
        raise PlanFault(
            "value-mismatch",
            f"{quote_operand(operand)} does not suit the metric: give {wanted(shape)}",
            member,
        )
    if isinstance(key, str):
        context.slot(key)
    return key


def require_alias(alias: str, known: Collection[str], what: str, member: str) -> None:
    """Raises `PlanFault` unless the alias is one of the known ones. `what` says what it should name."""
    if alias not in known:
        message = unknown(what, alias, known) if known else f"the query has no {what} to refer to"
        raise PlanFault("unknown-field", message, member)
