"""Logs, snapshots and event records in MongoDB."""

from wowquery_mongo.store import MongoStore

__all__ = ["MongoStore"]
