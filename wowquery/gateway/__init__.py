"""The one read path: plan, catch up, count cache, permit, timeout, store, mask, answer."""

from wowquery.gateway.answers import Answer
from wowquery.gateway.counts import CountCache
from wowquery.gateway.entries import Scope
from wowquery.gateway.explain import Explanation
from wowquery.gateway.gateway import Document, Gateway
from wowquery.gateway.served import ServedDataset
from wowquery.gateway.trace import HistoryEntry

__all__ = [
    "Answer",
    "CountCache",
    "Document",
    "Explanation",
    "Gateway",
    "HistoryEntry",
    "Scope",
    "ServedDataset",
]
