"""The gateway: the one object that every read goes through.

Scope, budget, permits and masks are applied here and nowhere else. Other packages call the methods of
`Gateway`.

- `gateway`: the `Gateway` class.
- `targets`: what can be queried, with its rules and its store.
- `authorization`: turns a caller into an `Access`, which is its scope and budget.
- `read_path`: the steps of one query, from its plan to its answer.
- `store_calls`: the permit and the timeout under which a read calls its store.
- `summaries`: counts and groupings, from the cache or else a store.
- `column_routing`: which of those a model's column copy answers.
- `deadlines`: cancels the reads that overrun their timeout.
- `includes`: which targets the records of a page refer to, and the query that reads them.
- `answers`: what a read returns, masked as it is taken out.
- `aggregate_read`: one aggregate by its id: now, in the past, or commit by commit.
- `streams`, `live_queries`, `explain`: the other ways to run a query.
- `aggregation`: grouped queries.
- `live_runs`: one run of a live query, which equal ones share.
- `count_cache`: counts and groupings that are kept until one of their tenants is written.
- `shared_calls`: one call to a store that several reads wait for.
"""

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
