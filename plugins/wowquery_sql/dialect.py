"""What the compiler asks of a server."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import sqlalchemy as sa

from wowquery.ir.arithmetic import MAX_EXACT_DIGITS
from wowquery.spi.plan import Arithmetic, Constant, Expression, TextMatch, Value
from wowquery_sql.fields import SelectSql, Sql, SqlCodec, TypedSql

ResolveValue: TypeAlias = Callable[[Value], TypedSql]

OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


def binary_op(left: Sql, operator: str, right: Sql) -> Sql:
    return sa.Grouping(left.op(operator)(right))


def weight(expression: Expression, of_operand: Callable[[Value | Constant], int]) -> int:
    """A measure that adds up over a product and is the greater side's in a sum, as decimal places are."""
    if not isinstance(expression, Arithmetic):
        return of_operand(expression)
    left, right = weight(expression.left, of_operand), weight(expression.right, of_operand)
    return left + right if expression.operator == "multiply" else max(left, right)


class Dialect(ABC):
    """Where a method takes `quick`, it may then give SQL that fails with `Overflow` on extreme numbers."""

    sql: ClassVar[sa.Dialect]
    has_statistics: ClassVar[bool] = True
    """Whether its planner knows how many rows a condition matches."""
    compares_rows: ClassVar[bool] = True
    """Whether a comparison of row values is unknown once it meets a null, as the standard has it."""
    shares_aggregates: ClassVar[bool] = True
    """Whether it works out an aggregate's argument once, however many times a statement repeats it."""
    integer_division: ClassVar[str] = "/"
    exact_digits: ClassVar[int] = MAX_EXACT_DIGITS
    """The most that exact arithmetic has."""
    result_places: ClassVar[tuple[int, ...]] = (MAX_EXACT_DIGITS,)
    """The most places that it gives a result, on each try. Fewer leave more digits before the point."""
    walk: ClassVar[str] = ""
    """Put before a statement that is best read along one index, whatever its values."""

    @abstractmethod
    def order_term(self, value: Sql, *, descending: bool, nullable: bool = True) -> Sql:
        """A term of ORDER BY, with nulls as the least values."""

    @abstractmethod
    def in_list(self, value: Sql, codec: SqlCodec, slot: int | tuple[int, ...]) -> Sql:
        """Whether the value is one of the slot's keys, in one statement for any number of them."""

    @abstractmethod
    def position(self, text: Sql, part: Sql) -> Sql:
        """Where the part first is, from 1, or 0."""

    @abstractmethod
    def match_ignoring_case(self, binding: TypedSql, match: TextMatch, test: Callable[[Sql], Sql]) -> Sql:
        """A case-blind match. `test` makes the match, given the text folded by the core's rules."""

    @abstractmethod
    def as_float(self, binding: TypedSql, *, quick: bool) -> Sql: ...

    @abstractmethod
    def overflow(self, beside: Sql) -> Sql:
        """A number that fails with `Overflow` in a row where it is evaluated. `beside` varies by row."""

    @abstractmethod
    def exact_arithmetic(
        self, expression: Arithmetic | Constant, bind: ResolveValue, places: int, *, quick: bool
    ) -> TypedSql:
        """An integer or a decimal. Past `exact_digits` it fails with `Overflow` even if it is not quick.

        `places` is one of `result_places`.
        """

    def float_arithmetic(self, left: Sql, operator: str, right: Sql, *, quick: bool) -> Sql:
        """One of `+ - * /` on floats. It may be infinite where `finite` takes that away."""
        return sa.Grouping(left.op(operator, return_type=sa.Double)(right))

    def finite(self, value: Sql) -> Sql:
        return value

    @abstractmethod
    def floor(self, value: Sql) -> Sql:
        """Of a float."""

    @abstractmethod
    def quotient(self, binding: TypedSql, slot: int, *, quick: bool) -> TypedSql:
        """An integer or a decimal, divided exactly by the slot's decimal and rounded down."""

    @abstractmethod
    def exact_sum(self, binding: TypedSql, *, quick: bool) -> TypedSql:
        """Of integers or decimals."""

    @abstractmethod
    def variance(self, value: Sql, mean: Callable[[], Sql]) -> Sql:
        """It may overflow, and lose digits far from 0. `mean` gives the group's, at the cost of a pass."""

    @abstractmethod
    def in_subquery(self, value: Sql, found: SelectSql) -> Sql:
        """As IN, planned as one look-up for each value that is found."""

    @abstractmethod
    def for_each(self, outer: sa.FromClause, row_ids: SelectSql) -> SelectSql:
        """All the row addresses that a correlated query finds, run once for each of the outer rows."""

    def unindexed(self, value: Sql) -> Sql:
        """The same value or condition, which a planner without statistics must not choose an index for."""
        return value
