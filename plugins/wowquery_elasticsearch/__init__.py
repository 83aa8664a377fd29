"""The search store, which keeps copies of snapshots and event records in Elasticsearch or OpenSearch.

It holds no log. The server has no transactions, so writes rely on document versions and on compare-and-set.

- `store` is the plugin class, `settings` makes its clients, and `server` calls the REST API through them.
- `views` and `view` keep generations. Each is one index, behind an `alias` that a rebuild moves.
- `indexes` names and defines those indexes, and `migration` removes those of an older format.
- `layout` gives each value of a schema its field, and `documents` encodes rows to match.
- `writer` writes and erases rows, and `bookkeeping` keeps the checkpoint and the lease beside them.
- `reading` answers queries.
"""

from wowquery_elasticsearch.store import SearchStore

__all__ = ["SearchStore"]
