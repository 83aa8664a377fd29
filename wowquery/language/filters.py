"""Filters, as callers write them. A family of operators is one node."""

from collections.abc import Sequence
from datetime import time as Time
from datetime import timedelta
from typing import Annotated, Literal, NoReturn, TypeAlias

from msgspec import Meta

from wowquery.language.chains import joined
from wowquery.language.expressions import Expression
from wowquery.language.nodes import (
    UTC_NAME,
    Comparator,
    Id,
    Misuse,
    Name,
    NonEmpty,
    Number,
    Operand,
    Positive,
    QueryNode,
    ZoneName,
)

StringComparison: TypeAlias = Literal["case-sensitive", "case-insensitive"]
DeletionState: TypeAlias = Literal["active", "deleted", "all"]
SearchMode: TypeAlias = Literal["terms", "phrase"]
PeriodName: TypeAlias = Literal[
    "today",
    "yesterday",
    "tomorrow",
    "this-week",
    "last-week",
    "next-week",
    "this-month",
    "last-month",
    "next-month",
    "this-year",
    "last-year",
    "next-year",
]


class FilterNode(QueryNode, frozen=True):
    """Gives every filter `&`, `|` and `~`."""

    def __and__(self, other: "Filter") -> "Filter":
        return Logical("and", joined(operands_of("and", self), operands_of("and", other)))

    def __or__(self, other: "Filter") -> "Filter":
        return Logical("or", joined(operands_of("or", self), operands_of("or", other)))

    def __invert__(self) -> "Filter":
        if isinstance(self, Logical) and self.op == "nor":
            return self.operands[0] if len(self.operands) == 1 else Logical("or", self.operands)
        return Logical("nor", operands_of("or", self))

    def __bool__(self) -> NoReturn:
        raise Misuse(
            "a filter is neither true nor false: write &, | and ~ for and, or and not, put each comparison "
            "in parentheses, and write between(a, b) for a <= x <= b"
        )


class Logical(FilterNode, frozen=True):
    op: Literal["and", "or", "nor"]
    operands: Annotated[Sequence["Filter"], Meta(min_length=1)]


class Match(FilterNode, frozen=True):
    op: Literal["match-all", "match-none"]


class Comparison(FilterNode, frozen=True):
    """The value is `None` only for `eq` and `ne`."""

    op: Comparator
    field: Name
    value: Operand | None


class Between(FilterNode, frozen=True):
    field: Name
    lower_bound: Operand
    upper_bound: Operand
    op: Literal["between"] = "between"


class Membership(FilterNode, frozen=True):
    op: Literal["in", "not-in", "contains-all"]
    field: Name
    values: NonEmpty[Operand]


class TextTest(FilterNode, frozen=True):
    op: Literal["contains", "starts-with", "ends-with"]
    field: Name
    value: str
    string_comparison: StringComparison = "case-sensitive"


class FieldTest(FilterNode, frozen=True):
    op: Literal[
        "is-null", "is-not-null", "exists", "not-exists", "is-empty", "is-empty-string", "is-not-empty-string"
    ]
    field: Name


class ElementMatch(FilterNode, frozen=True):
    field: Name
    predicate: "Filter"
    op: Literal["element-match"] = "element-match"


class InPeriod(FilterNode, frozen=True):
    op: PeriodName
    field: Name
    time_zone: ZoneName = UTC_NAME


class DaysBack(FilterNode, frozen=True):
    op: Literal["recent-days", "earlier-days"]
    field: Name
    days: Positive
    time_zone: ZoneName = UTC_NAME


class BeforeToday(FilterNode, frozen=True):
    field: Name
    time: Time
    time_zone: ZoneName = UTC_NAME
    op: Literal["before-today"] = "before-today"


class AroundNow(FilterNode, frozen=True):
    op: Literal["before-now", "after-now"]
    field: Name
    offset: timedelta = timedelta(0)


class IdIs(FilterNode, frozen=True):
    op: Literal["id", "aggregate-id", "tenant-id", "owner-id", "space-id"]
    value: Id


class IdIn(FilterNode, frozen=True):
    op: Literal["ids", "aggregate-ids"]
    values: NonEmpty[Id]


class Deletion(FilterNode, frozen=True):
    state: DeletionState
    op: Literal["deletion"] = "deletion"


class TextSearch(FilterNode, frozen=True):
    """With no fields it looks in every `Text()` field."""

    query: str
    fields: tuple[Name, ...] = ()
    mode: SearchMode = "terms"
    op: Literal["search"] = "search"


class ExpressionTest(FilterNode, frozen=True):
    expression: Expression
    comparison: Comparator
    value: Number
    op: Literal["expression"] = "expression"


Filter: TypeAlias = (
    Logical
    | Match
    | Comparison
    | Between
    | Membership
    | TextTest
    | FieldTest
    | ElementMatch
    | InPeriod
    | DaysBack
    | BeforeToday
    | AroundNow
    | IdIs
    | IdIn
    | Deletion
    | TextSearch
    | ExpressionTest
)

MATCH_ALL = Match("match-all")
MATCH_NONE = Match("match-none")


def operands_of(op: Literal["and", "or"], node: object) -> Sequence[Filter]:
    """What a filter adds to an `and` or an `or`, which stays flat."""
    if isinstance(node, Logical) and node.op == op:
        return node.operands
    if not isinstance(node, Filter):
        raise Misuse(
            f"only filters can be combined, not {type(node).__name__}: put each comparison in parentheses, "
            "as in (F.a == 1) & (F.b == 2)"
        )
    return (node,)
