"""The nodes of a filter, as callers write them. Operators with the same members share one class.

`wowquery.planning.operators` lowers each to the conditions that stores run, and its docstring lists the steps
that add an operator.
"""

from collections.abc import Sequence
from datetime import time as Time
from datetime import timedelta
from typing import Annotated, Literal, NoReturn, TypeAlias

from msgspec import Meta

from wowquery.language.chains import concatenate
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
    """The base class of every filter. It provides `&`, `|` and `~`, and refuses to be used as a boolean."""

    def __and__(self, other: "Filter") -> "Filter":
        return Logical("and", concatenate(operands_of("and", self), operands_of("and", other)))

    def __or__(self, other: "Filter") -> "Filter":
        return Logical("or", concatenate(operands_of("or", self), operands_of("or", other)))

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
    """Matches if all (`and`), any (`or`) or none (`nor`) of its operands do."""

    op: Literal["and", "or", "nor"]
    operands: Annotated[Sequence["Filter"], Meta(min_length=1)]


class Match(FilterNode, frozen=True):
    """Matches every record, or none."""

    op: Literal["match-all", "match-none"]


class Comparison(FilterNode, frozen=True):
    """Compares a field with a value.

    The value may be `None` only for `eq` and `ne`, which then test for null.
    """

    op: Comparator
    field: Name
    value: Operand | None


class Between(FilterNode, frozen=True):
    """Matches a field within a range. Both ends are included."""

    field: Name
    lower_bound: Operand
    upper_bound: Operand
    op: Literal["between"] = "between"


class Membership(FilterNode, frozen=True):
    """Matches a field equal to one of the values (`in`) or none (`not-in`), or a list that has them all."""

    op: Literal["in", "not-in", "contains-all"]
    field: Name
    values: NonEmpty[Operand]


class TextTest(FilterNode, frozen=True):
    """Matches text that contains, starts with or ends with the value. No character is a wildcard."""

    op: Literal["contains", "starts-with", "ends-with"]
    field: Name
    value: str
    string_comparison: StringComparison = "case-sensitive"


class FieldTest(FilterNode, frozen=True):
    """Tests, with no operand, whether a field is null, is present or is empty."""

    op: Literal[
        "is-null", "is-not-null", "exists", "not-exists", "is-empty", "is-empty-string", "is-not-empty-string"
    ]
    field: Name


class ElementMatch(FilterNode, frozen=True):
    """Matches a list in which one element meets the whole predicate, whose paths start at the element.

    If the field is a reference, such as `refs.tags`, its elements are the snapshots that it names.
    """

    field: Name
    predicate: "Filter"
    op: Literal["element-match"] = "element-match"


class Referrers(FilterNode, frozen=True):
    """Matches a snapshot that is named, through `reference`, by a snapshot of `model` that meets the
    predicate. The predicate's paths start at that snapshot.
    """

    model: Name
    reference: Name
    predicate: "Filter" = Match("match-all")
    op: Literal["referrers"] = "referrers"


class InPeriod(FilterNode, frozen=True):
    """Matches a time in the current, previous or next day, week, month or year. Weeks start on Monday."""

    op: PeriodName
    field: Name
    time_zone: ZoneName = UTC_NAME


class DaysBack(FilterNode, frozen=True):
    """Matches a time in the last `days` days, today included (`recent-days`), or before those
    (`earlier-days`).
    """

    op: Literal["recent-days", "earlier-days"]
    field: Name
    days: Positive
    time_zone: ZoneName = UTC_NAME


class BeforeToday(FilterNode, frozen=True):
    """Matches a time before the given time of day today."""

    field: Name
    time: Time
    time_zone: ZoneName = UTC_NAME
    op: Literal["before-today"] = "before-today"


class AroundNow(FilterNode, frozen=True):
    """Matches a time before, or after, now plus `offset`."""

    op: Literal["before-now", "after-now"]
    field: Name
    offset: timedelta = timedelta(0)


class IdIs(FilterNode, frozen=True):
    """Matches the records with this id, tenant, owner or space."""

    op: Literal["id", "aggregate-id", "tenant-id", "owner-id", "space-id"]
    value: Id


class IdIn(FilterNode, frozen=True):
    """Matches the records with any of these ids."""

    op: Literal["ids", "aggregate-ids"]
    values: NonEmpty[Id]


class Deletion(FilterNode, frozen=True):
    """Chooses active snapshots, deleted ones or both, in place of the default of active ones."""

    state: DeletionState
    op: Literal["deletion"] = "deletion"


class TextSearch(FilterNode, frozen=True):
    """Matches records whose text has all the query's words, or has them as a phrase.

    With no `fields` it looks in every `Text()` field.
    """

    query: str
    fields: tuple[Name, ...] = ()
    mode: SearchMode = "terms"
    op: Literal["search"] = "search"


class ExpressionTest(FilterNode, frozen=True):
    """Compares a computed number with a value. A record for which the expression is null never matches."""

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
    | Referrers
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
"""Any filter: which records a query is about. Build one with `F`, and combine them with `&`, `|` and `~`."""

MATCH_ALL = Match("match-all")
MATCH_NONE = Match("match-none")


def operands_of(op: Literal["and", "or"], node: object) -> Sequence[Filter]:
    """Returns the operands that a filter adds to an `and` or an `or`: its own if it is one too, so that
    chains stay flat.
    """
    if isinstance(node, Logical) and node.op == op:
        return node.operands
    if not isinstance(node, FilterNode):
        if described := getattr(type(node), "described_as", None):
            raise Misuse(f"only filters can be combined, not {described}")
        raise Misuse(
            f"only filters can be combined, not {type(node).__name__}: put each comparison in parentheses, "
            "as in (F.a == 1) & (F.b == 2)"
        )
    return (node,)  # type: ignore[return-value]
