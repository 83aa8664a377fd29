"""Lowers the groups of an aggregate query."""

from decimal import Decimal
from fractions import Fraction
from typing import assert_never

from wowquery.ir.conditions import Expression
from wowquery.ir.statements import Floor, GroupKey, Period, Terms
from wowquery.language.aggregation import DateHistogramGroup, DatePartGroup, Group, HistogramGroup, TermsGroup
from wowquery.language.zones import zone
from wowquery.model.schema.keys import MAX_DECIMAL_DIGITS, decimal_fits
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.aggregation.levels import Level
from wowquery.planning.aggregation.periods import ELAPSED, Periods
from wowquery.planning.aggregation.plan import NUMBERS, DateGroup
from wowquery.planning.aggregation.presenters import Presenter, lower_end, presenter
from wowquery.planning.operands import exact_key, quoted, wanted
from wowquery.planning.refusal import Refusal
from wowquery.planning.times import nanoseconds_per_key

LEAST_INTERVAL, GREATEST_INTERVAL = Decimal("1E-30"), Decimal("1E+30")


class Groups:
    """Gathers what the groups come to."""

    def __init__(self, level: Level) -> None:
        self._level, self._lowering = level, level.lowering
        self.keys: list[GroupKey] = []
        self.dates: list[DateGroup] = []
        self.presenters: dict[str, Presenter] = {}

    def add(self, node: Group, at: str) -> None:
        level = self._level.record if node.scope == "root" else self._level
        match node:
            case TermsGroup():
                self.keys.append(self._terms(node, *_source(node, level, at)))
            case HistogramGroup():
                self.keys.append(self._histogram(node, *_source(node, level, at)))
            case DateHistogramGroup() | DatePartGroup():
                self.keys.append(self._date(node, level, at))
            case _:
                assert_never(node)

    def _terms(self, node: TermsGroup, value: Expression, shape: Scalar) -> Terms:
        if present := presenter(shape):
            self.presenters[node.alias] = present
        if node.missing_key is None:
            return Terms(value)
        try:
            missing = exact_key(shape, node.missing_key)
        except ValueError:
            missing = None
        if missing is None:
            message = f"{quoted(node.missing_key)} does not suit the group's keys: give {wanted(shape)}"
            raise Refusal("value-mismatch", message, "missingKey")
        return Terms(value, self._lowering.slot(missing))

    def _histogram(self, node: HistogramGroup, value: Expression, shape: Scalar) -> Floor:
        if shape.type not in NUMBERS:
            raise Refusal(
                "value-mismatch", "histogram needs a number: for a time, use date-histogram", "field"
            )
        interval = Decimal(str(node.interval))
        if not (LEAST_INTERVAL <= interval <= GREATEST_INTERVAL and decimal_fits(interval)):
            limits = f"from {LEAST_INTERVAL} to {GREATEST_INTERVAL}, of up to {MAX_DECIMAL_DIGITS} digits"
            raise Refusal("size-out-of-range", f"{quoted(interval)} is not an interval {limits}", "interval")
        self.presenters[node.alias] = lower_end(shape, interval)
        return Floor(value, self._lowering.slot(float(interval) if shape.type == "float" else interval))

    def _date(self, node: DateHistogramGroup | DatePartGroup, level: Level, at: str) -> Period:
        value, shape = level.field(node.field, node.type)
        unit = node.unit if isinstance(node, DateHistogramGroup) else node.part
        if (nanoseconds := nanoseconds_per_key(shape)) is None:
            message = (
                f"{node.type} needs a datetime, a date or a number marked Epoch, which {node.field} is not"
            )
            raise Refusal("value-mismatch", message, "field")
        if shape.type == "date" and (unit in ELAPSED or unit == "hour-of-day"):
            raise Refusal("value-mismatch", f"{node.field} is a date, so it has no {unit}", "field")
        key = Period(value, self._lowering.slot(None))
        periods = Periods(unit, zone(node.time_zone), Fraction(10**9, nanoseconds))
        self.dates.append(DateGroup(node.alias, at, key, periods, node.dense))
        return key


def _source(node: TermsGroup | HistogramGroup, level: Level, at: str) -> tuple[Expression, Scalar]:
    if node.expression is not None:
        return level.value(node.expression, node.type, at)
    return level.field(node.field or "", node.type, lists=isinstance(node, TermsGroup))
