"""Keeps the rows of a `Projection` up with the merged log of its sources.

- `sources` replays the source aggregates, and finds the rows that each commit feeds.
- `rows` folds those commits into rows, and `failures` lists what could not be keyed or folded.
- `feeds` records which aggregates have fed which rows, and `refold` folds some rows again from the logs.
- `applier` does that for each batch and each erasure in the logs' store, and `copies` for other stores.
- `follower` runs an applier, and knows which appends a read must wait for.
- `erasure` sees that no generation keeps what an erased or redacted aggregate fed it.
"""
