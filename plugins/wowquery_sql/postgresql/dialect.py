"""`PostgresDialect`: PostgreSQL's SQL for queries.

PostgreSQL raises an error where a float would overflow or underflow. So a statement's thorough form first
works out as a numeric whether each result is in range. That is slow, and is run only after the quick form has
failed.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import ClassVar

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY, BIT, asyncpg

from wowquery.ir.arithmetic import MAX_EXACT_DIGITS
from wowquery.model.schema.text import case_variants
from wowquery.spi.plan import Arithmetic, Constant, Expression, TextMatch, Value
from wowquery_sql.dialect import OPERATORS, Dialect, ResolveValue, binary_op, degree
from wowquery_sql.errors import Overflow
from wowquery_sql.fields import SelectSql, Sql, SqlCodec, TypedSql
from wowquery_sql.postgresql.connection import INDEX_SCAN_HINT
from wowquery_sql.statements import TextCast, inline, operand

NUMERIC = SqlCodec(sa.Numeric())

_INTEGER_DIGITS = 19


class PostgresDialect(Dialect):
    """The `Dialect` of PostgreSQL. Exact numbers are of its type `numeric`."""

    sql: ClassVar[sa.Dialect] = asyncpg.dialect()  # type: ignore[no-untyped-call]
    index_scan_hint = INDEX_SCAN_HINT

    def order_term(self, value: Sql, *, descending: bool, nullable: bool = True) -> Sql:
        if descending:
            return value.desc().nulls_last() if nullable else value.desc()
        return value.asc().nulls_first() if nullable else value.asc()

    def in_list(self, value: Sql, codec: SqlCodec, slot: int | tuple[int, ...]) -> Sql:
        array = codec.type.array if isinstance(codec.type, TextCast) else ARRAY(codec.type)
        return value == sa.any_(operand(slot, array, lambda keys: list(map(codec.encode, keys))))

    def position(self, text: Sql, part: Sql) -> Sql:
        return sa.func.strpos(text, part)

    def match_ignoring_case(self, typed: TypedSql, match: TextMatch, test: Callable[[Sql], Sql]) -> Sql:
        # Only the characters that fold to one of the operand's need folding.
        cases = operand(match.slot, sa.Text(), lambda part: "".join(case for case, _ in _foldings(part)))
        folds = operand(match.slot, sa.Text(), lambda part: "".join(folded for _, folded in _foldings(part)))
        return test(sa.func.translate(typed.sql, cases, folds))

    def as_float(self, typed: TypedSql, *, quick: bool) -> Sql:
        number = typed.codec.as_float(typed.sql)
        if quick or typed.codec is not NUMERIC:
            return number
        return sa.case((_is_ordinary(typed.sql), number), else_=_in_range(typed.sql, inline(1), number))

    def overflow(self, other_tables: Sql) -> Sql:
        # The planner would work a constant out, and fail at once.
        return sa.cast(sa.func.num_nulls(other_tables) + inline(2**15), sa.SmallInteger)

    def exact_arithmetic(
        self, expression: Arithmetic | Constant, resolve: ResolveValue, places: int, *, quick: bool
    ) -> TypedSql:
        # Operands this short give no step too many digits, on both sides of the point and with carries.
        digits = MAX_EXACT_DIGITS // degree(expression, lambda each: 3)
        if quick and digits >= _INTEGER_DIGITS:
            return TypedSql(self._of_short_operands(expression, resolve, digits), NUMERIC)
        return TypedSql(self._step_by_step(expression, resolve), NUMERIC)

    def _of_short_operands(self, expression: Expression, resolve: ResolveValue, digits: int) -> Sql:
        """Exact arithmetic that checks only its operands, and overflows on one with more digits."""

        def short(number: Decimal) -> Decimal:
            if len(f"{number:f}") > digits:
                raise Overflow
            return number

        if isinstance(expression, Arithmetic):
            left, right = (
                self._of_short_operands(each, resolve, digits) for each in (expression.left, expression.right)
            )
            return binary_op(left, OPERATORS[expression.operator], right)
        if isinstance(expression, Constant):
            return operand(expression.slot, NUMERIC.type, short)
        value = resolve(expression).sql
        if expression.type == "integer":
            return sa.cast(value, sa.Numeric)
        long = sa.func.length(sa.cast(value, sa.Text)) > inline(digits)
        return sa.case((long, self.overflow(value)), else_=value)

    def _step_by_step(self, expression: Expression, resolve: ResolveValue) -> Sql:
        """Exact arithmetic that checks the digits of each step's result."""
        number: Sql
        if isinstance(expression, Constant):
            return operand(expression.slot, NUMERIC.type)
        if isinstance(expression, Value):
            number = sa.cast(resolve(expression).sql, sa.Numeric)
        else:
            left, right = (
                self._step_by_step(expression.left, resolve),
                self._step_by_step(expression.right, resolve),
            )
            number = binary_op(left, OPERATORS[expression.operator], right)

        def checked(number: Sql) -> Sql:
            digits = sa.func.length(sa.func.translate(sa.cast(number, sa.Text), inline("-."), inline("")))
            return sa.case((digits > inline(MAX_EXACT_DIGITS), self.overflow(number)), else_=number)

        return _let(checked, sa.func.trim_scale(number))

    def float_arithmetic(self, left: Sql, operator: str, right: Sql, *, quick: bool) -> Sql:
        def checked(a: Sql, b: Sql) -> Sql:
            result = binary_op(a, operator, b)
            safe = sa.or_(sa.and_(_is_ordinary(a), _is_ordinary(b)), a == inline(0), b == inline(0))
            return sa.case((safe, result), else_=_in_range(*_ratio(a, operator, b), result))

        if operator == "/":
            right = sa.func.nullif(right, inline(0), type_=sa.Double)
        return (
            super().float_arithmetic(left, operator, right, quick=quick)
            if quick
            else _let(checked, left, right)
        )

    def floor(self, value: Sql) -> Sql:
        return sa.func.floor(value)

    def quotient(self, typed: TypedSql, slot: int, *, quick: bool) -> TypedSql:
        value, interval = sa.cast(typed.sql, sa.Numeric), operand(slot, NUMERIC.type)
        below = sa.cast(sa.Function("mod", value, interval) < inline(0), sa.Integer)
        return TypedSql(sa.func.div(value, interval) - below, NUMERIC)

    def exact_sum(self, typed: TypedSql, *, quick: bool) -> TypedSql:
        return TypedSql(sa.func.sum(typed.sql), NUMERIC)

    def variance(self, value: Sql, mean: Callable[[], Sql]) -> Sql:
        return sa.func.var_pop(value)

    def in_subquery(self, value: Sql, found: SelectSql) -> Sql:
        return value == sa.any_(sa.func.array(found.scalar_subquery()))

    def for_each(self, outer: sa.FromClause, row_ids: SelectSql) -> SelectSql:
        found = row_ids.lateral()
        return sa.select(found).select_from(outer.join(found, sa.true()))


def _foldings(part: str) -> list[tuple[str, str]]:
    return [
        (case, folded) for folded in sorted(set(part)) for case in case_variants(folded) if case != folded
    ]


def _let(body: Callable[..., Sql], *values: Sql) -> Sql:
    """`body(*values)`, with each value evaluated only once.

    OFFSET keeps the planner from copying it into all the places that use it.
    """
    named = sa.select(*(value.label(f"a{number}") for number, value in enumerate(values)))
    row = named.correlate_except(None).offset(inline(0)).subquery()
    return sa.select(body(*row.c)).select_from(row).scalar_subquery()


def _is_ordinary(number: Sql) -> Sql:
    """The test that a float is of moderate size. No operation on two such floats leaves their range."""
    return sa.func.abs(number).between(inline(1e-150), inline(1e150))


def _two_to(power: Sql | int) -> Sql:
    exponent = inline(power) if isinstance(power, int) else power
    return sa.func.trunc(sa.func.power(sa.cast(inline(2), sa.Numeric), sa.cast(exponent, sa.Numeric)))


def _units(value: Sql) -> Sql:
    """A float as an exact multiple of the least one. A cast would keep only its first digits."""
    in_hex = inline("x").concat(sa.func.encode(sa.func.float8send(sa.func.abs(value)), inline("hex")))
    bits = sa.cast(sa.cast(in_hex, BIT(64)), sa.BigInteger)
    shift = sa.func.greatest(binary_op(bits, ">>", inline(52)) - inline(1), inline(0))
    mantissa = (bits - binary_op(shift, "<<", inline(52))) * sa.cast(sa.func.sign(value), sa.Integer)
    return binary_op(mantissa, "*", _two_to(shift))


def _ratio(a: Sql, operator: str, b: Sql) -> tuple[Sql, Sql]:
    """The true result of an operation on floats, as a numerator and a denominator."""
    if operator == "/":
        return _units(a), sa.func.abs(_units(b))
    return binary_op(_units(a), operator, _units(b)), _two_to(1074 * (2 if operator == "*" else 1))


def _in_range(numerator: Sql, denominator: Sql, number: Sql) -> Sql:
    """`number`, the float nearest the ratio, or 0 if that underflows, or null if it overflows.

    `number` is evaluated only in the first case.
    """
    size = sa.func.abs(numerator)
    underflows = binary_op(size, "*", _two_to(1075)) <= denominator
    finite = size < binary_op(denominator, "*", binary_op(_two_to(1024), "-", _two_to(970)))
    return sa.case((underflows, inline(0)), (finite, number))
