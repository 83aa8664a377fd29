"""Imports a source, which is another library's log, into a model's own log.

- `follower` is the background task, and knows whether reads may be answered.
- `importer` reads the source and writes its commits, a batch at a time.
- `incoming` checks what the source gives, and `unversioned` gives versions to the commits that have none.
- `batch_import` decides what each commit of a batch does: add to its aggregate, move it, or nothing.
- `spellings` finds how the log spells UUIDs, and refuses two spellings of one.
- `checkpoint` records how far the import is, and `errors` has the reasons for which it stops.

A *reading* is one version of the code that turns a source's entries into commits. When that changes:

- `readings` tells this process's reading from the others, each of which has a position of its own.
- `comparison` checks the commits that it makes against those that another reading imported.
- `reimport` drops the imported commits, and starts again from the source's beginning.

`numbered` and `postgres_gaps` are ready-made parts for the authors of sources.
"""
