"""The limits of one query, and the policy that chooses among them."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from wowquery.settings.properties import Doc, Properties


class Budget(Properties):
    """A query over a limit is refused, not cut short. 0 turns a limit off."""

    max_list_size: Annotated[int, Doc("The most rows in one list, and commits in one history.")] = 1000
    default_list_size: Annotated[
        int,
        Doc(
            "The rows in a list that names no limit, if its answer can be marked as cut: not those of the "
            "readers, a watch or a stream. 0: every match, up to `max-list-size`."
        ),
    ] = 100
    max_page_size: Annotated[int, Doc("The most rows in one page or cursor page.")] = 100
    max_page_window: Annotated[int, Doc("The highest page index times page size.")] = 10_000
    max_filter_nodes: Annotated[int, Doc("The most nodes in a filter, its expressions included.")] = 128
    max_filter_values: Annotated[
        int, Doc("The most values in one node, words in a search, or paths in a projection.")
    ] = 1000
    count_limit: Annotated[int, Doc("Where counting stops, and the count is marked inexact.")] = 10_000
    allow_exact_count: Annotated[bool, Doc("Whether a query may ask to count past `count-limit`.")] = False
    allow_expensive_operators: Annotated[bool, Doc("Whether operators that must scan are allowed.")] = True
    unindexed_sort_expensive: Annotated[
        bool, Doc("Whether a sort that no declared index leads is expensive.")
    ] = False
    max_residual_groups: Annotated[int, Doc("The most groups that are computed outside the store.")] = 10_000
    timeout: Annotated[
        timedelta, Doc("The time in the store, where the work is then stopped. A wait for a permit is extra.")
    ] = timedelta(seconds=30)


class BudgetsProperties(Properties):
    http: Budget = Budget()
    in_process: Budget = Budget(default_list_size=0, count_limit=0, allow_exact_count=True)


@dataclass(frozen=True, kw_only=True)
class EntryPolicy:
    """What a gateway asks of a query, by the way that it came in."""

    http: Budget
    in_process: Budget
    require_explicit_entry: bool
    require_authenticated_scope: bool
    allow_cross_tenant: bool
    unbounded_timeout: timedelta
