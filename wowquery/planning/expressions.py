"""Lowers computed numbers."""

import math
from decimal import Decimal
from typing import assert_never

from wowquery.ir.arithmetic import MAX_EXACT_DIGITS, fits_arithmetic
from wowquery.ir.conditions import (
    Arithmetic,
    Comparison,
    Computed,
    Condition,
    Constant,
    Expression,
    NumberType,
    Value,
)
from wowquery.language import expressions as tree
from wowquery.language.filters import ExpressionTest
from wowquery.language.nodes import Number
from wowquery.model.codec.exact import EXACT, as_written
from wowquery.model.schema.shapes import Scalar, ValueType
from wowquery.planning.context import PlanContext, Use
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField
from wowquery.planning.operands import quote_operand
from wowquery.planning.operators import any_of, compare, unsuited
from wowquery.planning.relative_times import nanoseconds_per_key

_NANOSECONDS = {"second": 10**9, "minute": 60 * 10**9, "hour": 3600 * 10**9, "day": 86_400 * 10**9}


class Expressions:
    """Lowers the expressions of one level. With `root`, its values are the record's, in a grouping."""

    def __init__(self, lowering: PlanContext, level: ResolvedField, use: Use, *, root: bool = False) -> None:
        self._lowering = lowering
        self._level = level
        self._use = use
        self._root = root

    def lower(self, node: tree.Expression, at: str, depth: int = 1) -> Expression:
        """Its faults are noted. Its nodes are added to `lowering.nodes`."""
        self._lowering.count_node(at, depth)
        try:
            match node:
                case tree.FieldValue(path):
                    return Value(self.number(path).field, self._root)
                case tree.ConstantValue(value):
                    exact = constant(value)
                    places = max(0, -int(exact.as_tuple().exponent))
                    return Constant(self._lowering.slot(exact), constant_type(value), places)
                case tree.Binary(operator, left, right):
                    first = self.lower(left, f"{at}.left", depth + 1)
                    return self._binary(operator, first, self.lower(right, f"{at}.right", depth + 1))
                case tree.DateDiff():
                    return self._difference(node)
                case _:
                    assert_never(node)
        except PlanFault as refusal:
            self._lowering.note(refusal, at)
            return self._constant(0.0)

    def _binary(self, operator: tree.ArithmeticOperator, left: Expression, right: Expression) -> Arithmetic:
        type_ = result_type(operator, left.type, right.type)
        if type_ == "float":
            left, right = self._for_floats(left), self._for_floats(right)
        return Arithmetic(operator, left, right, type_)

    def _for_floats(self, side: Expression) -> Expression:
        if not isinstance(side, Constant):
            return side
        values = self._lowering.values
        values[side.slot] = float(values[side.slot])
        return Constant(side.slot)

    def number(self, path: str) -> ResolvedField:
        place = self._lowering.place(self._level, path, self._use)
        if not isinstance(place.shape, Scalar) or place.shape.type not in ("integer", "float", "decimal"):
            raise unsuited(place, "an expression", "a number")
        return place

    def _constant(self, value: float) -> Constant:
        return Constant(self._lowering.slot(value))

    def _difference(self, node: tree.DateDiff) -> Expression:
        (start, start_unit), (end, end_unit) = self._time(node.start, "from"), self._time(node.end, "to")
        finer = min(start_unit, end_unit)
        span = Arithmetic(
            "subtract", self._scaled(end, end_unit // finer), self._scaled(start, start_unit // finer)
        )
        unit = _NANOSECONDS[node.unit]
        if finer > unit:
            return self._scaled(span, finer // unit)
        return Arithmetic("divide", span, self._constant(unit / finer))

    def _scaled(self, value: Expression, factor: int) -> Expression:
        return value if factor == 1 else Arithmetic("multiply", value, self._constant(float(factor)))

    def _time(self, path: str, member: str) -> tuple[Value, int]:
        place = self._lowering.place(self._level, path, self._use, member)
        unit = nanoseconds_per_key(place.shape) if isinstance(place.shape, Scalar) else None
        if unit is None:
            raise PlanFault("value-mismatch", f"date-diff needs a time, which {place.path} is not", member)
        return Value(place.field, self._root), unit


def expression_test(
    node: ExpressionTest, level: ResolvedField, lowering: PlanContext, at: str, depth: int
) -> Condition:
    lowering.expensive("expression")
    # Unlike a field's `ne`, this one does not match where there is no value.
    ops: tuple[Comparison, ...] = ("lt", "gt") if node.comparison == "ne" else (node.comparison,)
    expressions = Expressions(lowering, level, "compare")
    faults = len(lowering.violations)
    value = expressions.lower(node.expression, f"{at}.expression", depth + 1)
    if isinstance(node.expression, tree.FieldValue) and len(lowering.violations) == faults:
        place = expressions.number(node.expression.field)
        return any_of([compare(place, op, node.value, lowering) for op in ops])
    slot = lowering.slot(_finite(node.value) if value.type == "float" else as_written(node.value))
    return any_of([Computed(value, op, slot) for op in ops])


def constant_type(number: Number) -> NumberType:
    return "integer" if isinstance(number, int) else "decimal"


def result_type(
    operator: tree.ArithmeticOperator, left: ValueType | None, right: ValueType | None
) -> NumberType:
    if operator == "divide" or "float" in (left, right):
        return "float"
    return "integer" if left == right == "integer" else "decimal"


def constant(number: Number) -> Decimal:
    """Without trailing zeros, if any arithmetic can take it."""
    _finite(number)
    exact = as_written(number).normalize(EXACT)
    if not fits_arithmetic(exact):
        message = f"{quote_operand(number)} has more than {MAX_EXACT_DIGITS} digits when it is written out"
        raise PlanFault("too-many-digits", message, "value")
    return exact


def _finite(number: Number) -> float:
    value = float(Decimal(number))
    if not math.isfinite(value):
        raise PlanFault("value-mismatch", f"{quote_operand(number)} is too large for a float", "value")
    return value
