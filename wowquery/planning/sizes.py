"""Holds the sizes of lists, pages and counts to the budget."""

from typing import Literal, TypeAlias

from wowquery.errors import InvalidQuery
from wowquery.language.queries import Pagination, TotalMode
from wowquery.planning.access import Access
from wowquery.planning.lowering import Lowering
from wowquery.planning.operands import quoted
from wowquery.planning.refusal import Refusal

LARGEST = 2**60
"""More rows than any store holds, and a number that all of them can bind."""

Overflow: TypeAlias = Literal["refuse", "truncate", "continue"]
"""What it means that more rows match than an answer has room for."""


def size(value: object, at: str, lowering: Lowering, most: int = 0, key: str = "", way: str = "") -> int:
    """A whole number from 1 to `most`, which the budget's `key` sets. `way` is another way out."""
    if type(value) is not int or value < 1:
        lowering.refuse(at, "size-out-of-range", f"{quoted(value)} is not a whole number of 1 or more")
        return 1
    if value > most > 0:
        lowering.refuse(
            at,
            "size-out-of-range",
            f"{at.rpartition('.')[2]} {quoted(value)} is above {most}: {way}, "
            f"or raise {lowering.access.setting(key)}",
        )
    return min(value, LARGEST)


def list_size(limit: int | None, lowering: Lowering) -> tuple[int | None, Overflow | None]:
    budget = lowering.budget
    most = budget.max_list_size
    if limit is not None:
        return size(limit, "limit", lowering, most, "max-list-size", "ask for fewer rows, stream them"), None
    if budget.default_list_size:
        return min(budget.default_list_size, most or LARGEST), "truncate"
    return (most, "refuse") if most else (None, None)


def list_too_long(access: Access) -> InvalidQuery:
    return InvalidQuery.at(
        "limit",
        "size-out-of-range",
        f"more than {access.budget.max_list_size} rows match: give a limit, page or stream them, "
        f"or raise {access.setting('max-list-size')}",
    )


def page_size(value: int, at: str, lowering: Lowering) -> int:
    return size(value, at, lowering, lowering.budget.max_page_size, "max-page-size", "ask for smaller pages")


def page_window(pagination: Pagination, lowering: Lowering) -> tuple[int, int]:
    """The page's size, and how many rows come before it."""
    rows = page_size(pagination.size, "pagination.size", lowering)
    index = size(pagination.index, "pagination.index", lowering)
    if index * rows > lowering.budget.max_page_window > 0:
        lowering.refuse(
            "pagination.index",
            "size-out-of-range",
            f"page {index} of size {rows} ends past row {lowering.budget.max_page_window}: use a cursor, "
            f"or raise {lowering.access.setting('max-page-window')}",
        )
    return rows, min((index - 1) * rows, LARGEST)


def count_bound(limit: int | None, lowering: Lowering) -> int | None:
    """Where counting stops, if it does."""
    budget = lowering.budget
    _require_condition(lowering)
    if limit is None:
        return budget.count_limit or None
    most = 0 if budget.allow_exact_count else budget.count_limit
    way = f"count less far, turn on {lowering.access.setting('allow-exact-count')}"
    return size(limit, "limit", lowering, most, "count-limit", way)


def total_bound(total: TotalMode, lowering: Lowering) -> int | None:
    if total == "bounded":
        return count_bound(None, lowering)
    _require_condition(lowering)
    if not lowering.budget.allow_exact_count:
        lowering.refuse(
            "total",
            "expensive-operator-disabled",
            f"an exact total is not allowed: ask for a bounded one or none, "
            f"or turn on {lowering.access.setting('allow-exact-count')}",
        )
    return None


def _require_condition(lowering: Lowering) -> None:
    try:
        if not lowering.narrowed:
            lowering.expensive("a count with no condition or scope", "count-requires-filter")
    except Refusal as refusal:
        lowering.note(refusal, "filter")
