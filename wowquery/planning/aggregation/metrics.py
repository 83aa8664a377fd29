"""Lowers metrics to the measures that a store takes."""

from decimal import Decimal
from typing import assert_never

from wowquery.ir.conditions import Condition, Expression, Value
from wowquery.ir.statements import Measure
from wowquery.language.aggregation import (
    AnyMetric,
    CountMetric,
    DistinctCountMetric,
    EdgeMetric,
    NumericMetric,
    PercentileMetric,
    StoredMetric,
)
from wowquery.language.expressions import FieldValue
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.aggregation.levels import Level
from wowquery.planning.aggregation.plan import FLOAT, INTEGER, NUMBERS, Figure
from wowquery.planning.filters import lower_filter
from wowquery.planning.refusal import Refusal

ORDERED = (*NUMBERS, "instant", "date", "time", "duration")
RECORD_TIMES = {"snapshot": "lastEventTime", "events": "commitTime"}
MAX_PLACES = 20


class Metrics:
    """Gathers measures, each once, and how the metrics are read off them."""

    def __init__(self, level: Level, first_column: int) -> None:
        self._level, self._lowering, self._first_column = level, level.lowering, first_column
        self.measures: dict[Measure, int] = {}
        self.figures: list[Figure] = []
        self.empty: dict[str, int | None] = {}

    def add(self, node: StoredMetric, at: str) -> Scalar:
        """Returns what the metric holds."""
        where = lower_filter(node.filter, self._level.place, self._lowering, f"{at}.filter")
        self.empty[node.alias] = 0 if isinstance(node, CountMetric | DistinctCountMetric) else None
        if isinstance(node, NumericMetric):
            return self._numeric(node, where, at)
        measure, shape = self._measure(node, where, at)
        self.figures.append(Figure(node.alias, self._column(measure)))
        return shape

    def _measure(
        self,
        node: CountMetric | DistinctCountMetric | PercentileMetric | AnyMetric | EdgeMetric,
        where: Condition,
        at: str,
    ) -> tuple[Measure, Scalar]:
        match node:
            case CountMetric():
                return Measure("count", where=where), INTEGER
            case DistinctCountMetric():
                return Measure(
                    "distinct", self._level.value(node.expression, node.type, at)[0], where
                ), INTEGER
            case PercentileMetric():
                value, shape = self._value(node, node.type, ORDERED, at)
                return Measure("percentile", value, where, self._lowering.slot(_share(node))), shape
            case AnyMetric():
                # The least value is one that every store agrees on.
                value, shape = self._level.field(node.field, node.type)
                return Measure("min", value, where), shape
            case EdgeMetric():
                value, shape = self._level.field(node.field, node.type)
                return Measure(node.type, value, where, order=self._order(node)), shape
            case _:
                assert_never(node)

    def _numeric(self, node: NumericMetric, where: Condition, at: str) -> Scalar:
        function = node.function
        value, shape = self._value(node, function, ORDERED if function in ("min", "max") else NUMBERS, at)
        if function == "avg":
            total = self._column(Measure("sum", value, where))
            self.figures.append(Figure(node.alias, total, self._column(Measure("count", value, where))))
            return FLOAT
        column = self._column(Measure("variance" if function == "stddev" else function, value, where))
        self.figures.append(Figure(node.alias, column, square_root=function == "stddev"))
        return FLOAT if function in ("stddev", "variance") else shape

    def _value(
        self, node: NumericMetric | PercentileMetric, use: str, types: tuple[str, ...], at: str
    ) -> tuple[Expression, Scalar]:
        value, shape = self._level.value(node.expression, use, at)
        if shape.type not in types and isinstance(node.expression, FieldValue):
            needed = "a number" if types == NUMBERS else "a number or a time"
            message = f"{use} needs {needed}, which {node.expression.field} is not"
            raise Refusal("value-mismatch", message, "expression.field")
        return value, shape

    def _order(self, node: EdgeMetric) -> Value:
        if node.order_by is not None:
            return self._level.field(node.order_by, "orderBy", "orderBy")[0]
        if (time := RECORD_TIMES.get(self._lowering.rules.schema.kind)) is None:
            raise Refusal(
                "value-mismatch", f"a dataset's rows have no time, so {node.type} needs orderBy", "orderBy"
            )
        return self._level.record.field(time, "orderBy", "orderBy")[0]

    def _column(self, measure: Measure) -> int:
        return self.measures.setdefault(measure, self._first_column + len(self.measures))


def _share(node: PercentileMetric) -> Decimal:
    share = Decimal(str(node.percentile))
    if int(share.as_tuple().exponent) < -MAX_PLACES:
        raise Refusal(
            "size-out-of-range", f"a percentile has at most {MAX_PLACES} decimal places", "percentile"
        )
    return share
