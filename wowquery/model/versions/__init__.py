"""Tells one version of a model's code from another, and whether they can share a log.

- `fingerprint` digests a model's types and code into the id of a generation.
- `stored_types` turns declared types into plain data, to digest and to store.
- `code_digest` digests the application code that a function reaches, using `bytecode` and `inspection`.
- `varying_defaults` finds the defaults that would make an old event read differently each time.
- `description` is what a store remembers of every version that has run.
- `compatibility` says whether one version can read the events that another writes.
"""
