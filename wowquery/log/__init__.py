"""Writes to aggregate types' logs: appends and erasures.

Commits are checked and folded with no lock held. The store then takes them, with their snapshots and event
records, in one short write. An append goes through these modules in order:

- `pending` checks the caller's arguments and encodes the events.
- `together` has the commits that are stored all or none, which may be of several types.
- `append_queue` groups concurrent appends. `bulk` does the same for `append_all`.
- `batch` checks each commit against its aggregate, and folds it. `claims` checks its unique values.
- `writer` loads the aggregates for a batch, stores it, and tries again if another process wrote first.
  `retries` paces that, and `shared_reads` lets concurrent commands share their reads.

`tombstones` makes the commits that record an erasure, and `tenant_tombstones` writes them for a whole tenant.
`redaction` rewrites the stored events of one aggregate.
"""
