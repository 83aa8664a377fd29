"""The Python API for reading: `plane.api`. Each method builds a query and passes it to the gateway.

- `query_api`: `QueryApi`, and the `Reader` that it gives for a caller or for trusted code.
- `record_readers`: the methods that query one model, such as `list` and `get`.
- `blocking`: the same methods, for code that is not async.
"""

from wowquery.api.query_api import QueryApi, Reader
from wowquery.api.record_readers import RecordReader, SnapshotReader

__all__ = ["QueryApi", "Reader", "RecordReader", "SnapshotReader"]
