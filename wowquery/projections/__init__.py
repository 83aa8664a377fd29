"""Keeps the generations of a model, its snapshots and event records, up with its log.

- `follower` is the task that does so for one generation, and tells readers how far it is.
- `batch_applier` takes a generation one batch further, and `projectors` work out the rows for that batch.
- `replay` folds commits into states. Appends and reads of the past use it too.
- `log_reading` reads a log in batches of bounded size.
- `set_aside` lists the aggregates whose commits this code cannot apply.
- `generations` names generations and drops unused ones, and `rebuild` builds them again.
- `erasure` removes erased aggregates from the copies in other stores.
- `polling` runs background tasks, and `store_poll` watches a store for other processes' writes.
- `spilling_lru` and `gc_threshold` bound the memory and the time that bulk work takes.
"""
