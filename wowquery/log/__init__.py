"""Writes to an aggregate type's log: appends and erasures.

Commits are checked and folded with no lock held. The store then takes them, with their snapshots and event
records, in one short write. An append goes through these modules in order:

- `pending` checks the caller's arguments and encodes the events.
- `append_queue` groups concurrent appends. `bulk` does the same for `append_all`.
- `batch` checks each commit against its aggregate, and folds it.
- `writer` loads the aggregates for a batch, stores it, and retries if another process wrote first.

`tombstones` makes the commits that record an erasure.
"""
