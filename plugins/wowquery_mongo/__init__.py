"""The MongoDB store, which keeps logs, snapshots and event records.

- `store` is the plugin class, and `settings` checks its URLs and makes its clients.
- `logs` and `log` write and read commits. `views` and `view` keep generations.
- `records` runs queries, as pipelines that `compiler` builds, on the collections that `locator` finds.
- `registry` has the document of each model, with its log's head and its generations' checkpoints.
- `transactions` locks those documents to write, and `monitor` ends a lock holder that has stalled.
- `documents` and `indexes` define what is stored, `ddl` creates it, and `migration` upgrades it.
- `connection` adds deadlines and cancellation to a client. `drivers` hides how PyMongo and Motor differ,
  and `errors` translates their errors.
"""

from wowquery_mongo.store import MongoStore

__all__ = ["MongoStore"]
