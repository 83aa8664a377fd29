"""What a store cannot answer rightly, as data for the planner, the descriptor and the docs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Feature(StrEnum):
    JOIN = "join"
    """`SnapshotMatches`. Without it the gateway checks the ids that an events query names."""
    SEARCH = "search"
    EXPRESSION_FILTER = "expression-filter"
    LIST_SORT = "list-sort"
    GROUP_ORDER = "group-order"
    """`Grouping.order`. Without it the core sorts, within `max-residual-groups`."""


@dataclass(frozen=True)
class Capabilities:
    lacks: Mapping[Feature, str] = field(default_factory=dict)
    """Each missing feature, with the reason that a refusal gives."""
