"""The query plane for event-sourced Python applications."""

from wowquery.language.aggregation import Elements, Group, Having, Metric
from wowquery.language.builder import F
from wowquery.language.filters import Filter
from wowquery.language.nodes import Sort
from wowquery.language.parsing import parse_query, to_document

__all__ = [
    "Elements",
    "F",
    "Filter",
    "Group",
    "Having",
    "Metric",
    "Sort",
    "parse_query",
    "to_document",
]
