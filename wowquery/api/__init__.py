"""The Python API for reading."""

from wowquery.api.query_api import QueryApi, Reader
from wowquery.api.records import RecordReader
from wowquery.api.snapshots import SnapshotReader

__all__ = ["QueryApi", "Reader", "RecordReader", "SnapshotReader"]
