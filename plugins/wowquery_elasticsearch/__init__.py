"""Copies of snapshots and events in Elasticsearch or OpenSearch."""

from wowquery_elasticsearch.store import SearchStore

__all__ = ["SearchStore"]
