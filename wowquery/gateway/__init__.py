"""The one read path: plan, catch up, count cache, permit, timeout, store, mask, answer."""

from wowquery.gateway.answers import Answer, HistoryEntry
from wowquery.gateway.authorization import Scope
from wowquery.gateway.count_cache import CountCache
from wowquery.gateway.explain import Explanation
from wowquery.gateway.gateway import Gateway, QueryDocument
from wowquery.gateway.targets import OpenDataset

__all__ = [
    "Answer",
    "CountCache",
    "Explanation",
    "Gateway",
    "HistoryEntry",
    "OpenDataset",
    "QueryDocument",
    "Scope",
]
