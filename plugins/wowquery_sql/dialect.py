"""`Dialect`: the pieces of a query that each SQL server spells in its own way, for the compiler."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeAlias

import sqlalchemy as sa

from wowquery.ir.arithmetic import MAX_EXACT_DIGITS
from wowquery.spi.plan import Arithmetic, Constant, Expression, Field, TextMatch, Value
from wowquery_sql.fields import SelectSql, Sql, SqlCodec, SqlFields, TypedSql

ResolveValue: TypeAlias = Callable[[Value], TypedSql]

OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


def binary_op(left: Sql, operator: str, right: Sql) -> Sql:
    """`(left operator right)`, in parentheses and without SQLAlchemy's coercion of types."""
    return sa.Grouping(left.op(operator)(right))


def degree(expression: Expression, of_operand: Callable[[Value | Constant], int]) -> int:
    """Combine a number given for each operand: added across a product, and the greater across a sum.

    Decimal places combine like this, and so does the count of factors.
    """
    if not isinstance(expression, Arithmetic):
        return of_operand(expression)
    left, right = degree(expression.left, of_operand), degree(expression.right, of_operand)
    return left + right if expression.operator == "multiply" else max(left, right)


class Dialect(ABC):
    """Writes the SQL that differs between servers.

    A method that is given `quick=True` may return faster SQL that fails with `Overflow` on extreme numbers.
    The statement is then compiled again in its thorough form.
    """

    sql: ClassVar[sa.Dialect]
    has_statistics: ClassVar[bool] = True
    """Whether its planner knows how many rows a condition matches."""
    compares_rows: ClassVar[bool] = True
    """Whether a comparison of row values is unknown once it meets a null, as the standard has it."""
    shares_aggregates: ClassVar[bool] = True
    """Whether it works out an aggregate's argument once, however many times a statement repeats it."""
    integer_division: ClassVar[str] = "/"
    exact_digits: ClassVar[int] = MAX_EXACT_DIGITS
    """The most digits that a result of exact arithmetic can have."""
    result_places: ClassVar[tuple[int, ...]] = (MAX_EXACT_DIGITS,)
    """The limits on a result's decimal places, tried in turn. Fewer leave more digits before the point."""
    index_scan_hint: ClassVar[str] = ""
    """Text to put before a statement whose best plan is a scan of one index, whatever its values."""

    @abstractmethod
    def order_term(self, value: Sql, *, descending: bool, nullable: bool = True) -> Sql:
        """A term of ORDER BY, with nulls as the least values."""

    @abstractmethod
    def in_list(self, value: Sql, codec: SqlCodec, slot: int | tuple[int, ...]) -> Sql:
        """The test that the value is one of the slot's keys. Its SQL is the same for any number of them."""

    @abstractmethod
    def position(self, text: Sql, part: Sql) -> Sql:
        """Where `part` first occurs in `text`, counted from 1, or 0 if it does not."""

    @abstractmethod
    def match_ignoring_case(self, typed: TypedSql, match: TextMatch, test: Callable[[Sql], Sql]) -> Sql:
        """A text match that ignores case. `test` builds the match, given text folded by the core's rules."""

    @abstractmethod
    def as_float(self, typed: TypedSql, *, quick: bool) -> Sql:
        """The number as a float."""

    @abstractmethod
    def overflow(self, beside: Sql) -> Sql:
        """SQL that fails with `Overflow` in any row where it is evaluated.

        `beside` is an expression that varies by row, for a server that would evaluate a constant too early.
        """

    @abstractmethod
    def exact_arithmetic(
        self, expression: Arithmetic | Constant, resolve: ResolveValue, places: int, *, quick: bool
    ) -> TypedSql:
        """An integer or decimal expression, with no rounding. `places` is one of `result_places`.

        Past `exact_digits` it fails with `Overflow`, even if it is not quick.
        """

    def float_arithmetic(self, left: Sql, operator: str, right: Sql, *, quick: bool) -> Sql:
        """One of `+ - * /` on floats. The result may be infinite, if `finite` then makes that null."""
        return sa.Grouping(left.op(operator, return_type=sa.Double)(right))

    def finite(self, value: Sql) -> Sql:
        """The float, or null if it is infinite. The default suits a server that fails on overflow."""
        return value

    @abstractmethod
    def floor(self, value: Sql) -> Sql:
        """A float, rounded down."""

    @abstractmethod
    def quotient(self, typed: TypedSql, slot: int, *, quick: bool) -> TypedSql:
        """An integer or a decimal, divided exactly by the slot's decimal and rounded down."""

    @abstractmethod
    def exact_sum(self, typed: TypedSql, *, quick: bool) -> TypedSql:
        """The sum of integers or decimals, with no rounding."""

    @abstractmethod
    def variance(self, value: Sql, mean: Callable[[], Sql]) -> Sql:
        """The population variance of floats. It may overflow, and it loses digits far from 0.

        `mean` gives the SQL for the group's mean, which costs another pass over the rows.
        """

    def percentile(self, value: Sql, slot: int) -> Sql | None:
        """The server's own aggregate for a percentile, if it has an exact one. It is for the quick form."""
        return None

    def first_or_last(self, value: Sql, order: Sequence[Sql], kept: Sql, *, last: bool) -> Sql | None:
        """The server's own aggregate, if it has one, for the value of the first or last `kept` row."""
        return None

    def any_element(
        self, fields: SqlFields, field: Field, test: Callable[["Dialect", SqlFields], Sql]
    ) -> Sql | None:
        """A quicker test than a subquery, if it has one, that some element of a list passes another test.

        `test` builds that one, in a dialect, from an element's fields. It is for the quick form.
        """
        return None

    def with_elements(self, rows: sa.FromClause, elements: sa.FromClause) -> sa.FromClause | None:
        """A quicker source than a join, if it has one, of each row beside each element of its list.

        It has no outer form, so the relation must give one null as the distinct elements of an empty list.
        """
        return None

    @abstractmethod
    def in_subquery(self, value: Sql, found: SelectSql) -> Sql:
        """`value IN (found)`, spelt so that it is planned as one index look-up for each value found."""

    @abstractmethod
    def for_each(self, outer: sa.FromClause, row_ids: SelectSql) -> SelectSql:
        """Run a correlated query for row ids once for each row of `outer`, and select all that it finds."""

    def unindexed(self, value: Sql) -> Sql:
        """The same value or condition, spelt so that a planner without statistics uses no index for it."""
        return value
