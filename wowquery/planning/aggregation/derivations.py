"""Checks derived metrics, which the core computes."""

from collections.abc import Mapping, Sequence

from wowquery.language.aggregation import (
    DateHistogramGroup,
    Derivation,
    DerivedBinary,
    DerivedMetric,
    Group,
    MetricRef,
    PreviousWindow,
    RankWindow,
    RunningWindow,
    Window,
)
from wowquery.language.expressions import ConstantValue
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.aggregation.aliases import require_alias
from wowquery.planning.aggregation.plan import FLOAT, INTEGER, NUMBERS, Shapes
from wowquery.planning.expressions import constant, constant_type, result_type
from wowquery.planning.lowering import Lowering
from wowquery.planning.refusal import Refusal


class Derivations:
    def __init__(self, lowering: Lowering, groups: Sequence[Group], metrics: Shapes) -> None:
        """`metrics` holds those so far, whenever one is added."""
        self._lowering, self._metrics = lowering, metrics
        self._groups: Mapping[str, Group] = {group.alias: group for group in groups}
        self.derived: list[DerivedMetric] = []
        self.windowed = False
        self.reach: dict[str, int] = {}
        """For each date histogram that `previous` goes along, enough periods to look back."""

    def add(self, node: DerivedMetric, at: str) -> Scalar:
        """Returns what the metric holds."""
        self.derived.append(node)
        self._lowering.nodes = 0
        return self._check(node.expression, f"{at}.expression", 1, number=False)

    def _check(self, node: Derivation, at: str, depth: int, *, number: bool) -> Scalar:
        self._lowering.count_node(at, depth)
        try:
            match node:
                case ConstantValue(value):
                    constant(value)
                    return Scalar(constant_type(value))
                case DerivedBinary(operator, left, right):
                    first = self._check(left, f"{at}.left", depth + 1, number=True)
                    second = self._check(right, f"{at}.right", depth + 1, number=True)
                    return Scalar(result_type(operator, first.type, second.type))
                case MetricRef(metric):
                    return self._metric(metric, number)
                case _:
                    return self._window(node, number)
        except Refusal as refusal:
            self._lowering.note(refusal, at)
        return FLOAT

    def _metric(self, alias: str, number: bool) -> Scalar:
        require_alias(alias, self._metrics, "earlier metric", "metric")
        shape = self._metrics[alias]
        if number and shape.type not in NUMBERS:
            raise Refusal(
                "value-mismatch", f"{alias} is not a number, so nothing is computed from it", "metric"
            )
        return shape

    def _window(self, node: Window, number: bool) -> Scalar:
        self.windowed = True
        for alias in node.within:
            require_alias(alias, self._groups, "group", "within")
        if isinstance(node, PreviousWindow):
            self._previous(node)
            return self._metric(node.metric, number)
        if isinstance(node, RankWindow):
            self._metric(node.metric, number=False)
            return INTEGER
        shape = self._metric(node.metric, number=True)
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
            raise Refusal("unsupported-capability", message, "along")
        others = [alias for alias in self._groups if alias != node.along]
        if node.within and set(node.within) != set(others):
            message = f"previous compares rows that share all other groups, {others}: name those, or none"
            raise Refusal("value-mismatch", message, "within")
        # The metric may itself be a `previous`, and then their shifts add up.
        stacked = any(each.alias == node.metric for each in self.derived)
        so_far = self.reach.get(node.along, 0)
        self.reach[node.along] = so_far + node.shift if stacked else max(so_far, node.shift)
