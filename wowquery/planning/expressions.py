"""Lowers expressions, the numbers that a query computes from fields, and decides whether each step is exact
or a float.
"""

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
from wowquery.planning.operators import any_of, compare, wrong_field_type
from wowquery.planning.relative_times import nanoseconds_per_key

_NANOSECONDS = {"second": 10**9, "minute": 60 * 10**9, "hour": 3600 * 10**9, "day": 86_400 * 10**9}


class ExpressionLowerer:
    """Lowers expressions whose paths start from one base.

    `root` is for a grouping over list elements: it marks the values as the record's, not the element's.
    """

    def __init__(self, context: PlanContext, base: ResolvedField, use: Use, *, root: bool = False) -> None:
        self._context = context
        self._base = base
        self._use = use
        self._root = root

    def lower(self, node: tree.Expression, at: str, depth: int = 1) -> Expression:
        """Lowers an expression.

        Its faults are recorded in the context, and its nodes count against the budget.
        """
        self._context.count_node(at, depth)
        try:
            match node:
                case tree.FieldValue(path):
                    return Value(self.number_field(path).field, self._root)
                case tree.ConstantValue(value):
                    exact = exact_constant(value)
                    places = max(0, -int(exact.as_tuple().exponent))
                    return Constant(self._context.slot(exact), constant_type(value), places)
                case tree.Binary(operator, left, right):
                    first = self.lower(left, f"{at}.left", depth + 1)
                    return self._binary(operator, first, self.lower(right, f"{at}.right", depth + 1))
                case tree.DateDiff():
                    return self._date_diff(node)
                case _:
                    assert_never(node)
        except PlanFault as fault:
            self._context.add_fault(fault, at)
            return self._float_constant(0.0)

    def _binary(self, operator: tree.ArithmeticOperator, left: Expression, right: Expression) -> Arithmetic:
        type_ = result_type(operator, left.type, right.type)
        if type_ == "float":
            left, right = self._as_float_operand(left), self._as_float_operand(right)
        return Arithmetic(operator, left, right, type_)

    def _as_float_operand(self, side: Expression) -> Expression:
        """Makes a constant a float, for arithmetic in floats. Other expressions stay as they are."""
        if not isinstance(side, Constant):
            return side
        values = self._context.values
        values[side.slot] = float(values[side.slot])
        return Constant(side.slot)

    def number_field(self, path: str) -> ResolvedField:
        """Resolves a field that must hold one number."""
        resolved = self._context.resolve(self._base, path, self._use)
        if not isinstance(resolved.shape, Scalar) or resolved.shape.type not in (
            "integer",
            "float",
            "decimal",
        ):
            raise wrong_field_type(resolved, "an expression", "a number")
        return resolved

    def _float_constant(self, value: float) -> Constant:
        return Constant(self._context.slot(value))

    def _date_diff(self, node: tree.DateDiff) -> Expression:
        """Subtracts two times in the finer of their units, and scales the result to the unit that was asked
        for.
        """
        (start, start_unit), (end, end_unit) = (
            self._time_field(node.start, "from"),
            self._time_field(node.end, "to"),
        )
        finer = min(start_unit, end_unit)
        span = Arithmetic(
            "subtract", self._scaled(end, end_unit // finer), self._scaled(start, start_unit // finer)
        )
        unit = _NANOSECONDS[node.unit]
        if finer > unit:
            return self._scaled(span, finer // unit)
        return Arithmetic("divide", span, self._float_constant(unit / finer))

    def _scaled(self, value: Expression, factor: int) -> Expression:
        return value if factor == 1 else Arithmetic("multiply", value, self._float_constant(float(factor)))

    def _time_field(self, path: str, member: str) -> tuple[Value, int]:
        """Returns a time field, and the nanoseconds in one unit of its keys."""
        resolved = self._context.resolve(self._base, path, self._use, member)
        unit = nanoseconds_per_key(resolved.shape) if isinstance(resolved.shape, Scalar) else None
        if unit is None:
            raise PlanFault("value-mismatch", f"date-diff needs a time, which {resolved.path} is not", member)
        return Value(resolved.field, self._root), unit


def lower_expression_test(
    node: ExpressionTest, base: ResolvedField, context: PlanContext, at: str, depth: int
) -> Condition:
    """Lowers the `expression` filter.

    On a bare field it becomes a plain comparison, which an index can serve.
    """
    context.check_expensive("expression")
    # Unlike a field's `ne`, this one does not match where there is no value.
    ops: tuple[Comparison, ...] = ("lt", "gt") if node.comparison == "ne" else (node.comparison,)
    expressions = ExpressionLowerer(context, base, "compare")
    faults_before = len(context.violations)
    value = expressions.lower(node.expression, f"{at}.expression", depth + 1)
    if isinstance(node.expression, tree.FieldValue) and len(context.violations) == faults_before:
        resolved = expressions.number_field(node.expression.field)
        return any_of([compare(resolved, op, node.value, context) for op in ops])
    slot = context.slot(_finite(node.value) if value.type == "float" else as_written(node.value))
    return any_of([Computed(value, op, slot) for op in ops])


def constant_type(number: Number) -> NumberType:
    """Returns the type of a constant. A Python float counts as the decimal that it is written as."""
    return "integer" if isinstance(number, int) else "decimal"


def result_type(
    operator: tree.ArithmeticOperator, left: ValueType | None, right: ValueType | None
) -> NumberType:
    """Returns the type of one step of arithmetic. It is exact unless it divides or has a float operand."""
    if operator == "divide" or "float" in (left, right):
        return "float"
    return "integer" if left == right == "integer" else "decimal"


def exact_constant(number: Number) -> Decimal:
    """Returns a constant as a `Decimal` without trailing zeros.

    Raises `PlanFault` if it is too large or too long for arithmetic.
    """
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
