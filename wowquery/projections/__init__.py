"""Keeps the generations of a model, its snapshots and event records, up with its log.

- `follower` is the task that does so for one generation, and tells readers how far it is.
- `applier` is what a follower calls for each batch. `batch_applier` is that of an aggregate type's
  generations, and `projectors` work out the rows for its batches.
- `multi_stream` is the package that does the same for a `Projection`, which follows several logs.
- `column_copy` is the package that keeps a model's snapshots by column too, in this process's memory.
- `replay` folds commits into states. Appends and reads of the past use it too.
- `log_reading` reads a log in batches of bounded size, and `merged_log` several in their store's order.
- `recent_writes` says what was written between two checkpoints, and `watchers` wakes live queries by that.
- `set_aside` lists the aggregates whose commits this code cannot apply.
- `generations` names generations and drops unused ones, and `rebuild` builds them again.
- `erasure` removes erased aggregates from the copies in other stores.
- `pending_erasures` is what a store keeps of the tenants that are being erased.
- `redactions` gives a generation the rows of aggregates whose events were rewritten.
- `lease` lets one process at a time work on a generation.
- `polling` runs background tasks, and `store_poll` watches a store for other processes' writes.
- `spilling_lru` and `gc_threshold` bound the memory and the time that bulk work takes.
"""
