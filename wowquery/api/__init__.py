"""The Python API for reading."""

from wowquery.api.query_api import QueryApi, Reader
from wowquery.api.record_readers import RecordReader, SnapshotReader

__all__ = ["QueryApi", "Reader", "RecordReader", "SnapshotReader"]
