"""Copies all of a store's logs to another store, for `wowquery copy`. It needs no model's code.

- `store_copy` runs one copy from its first check to its last, and is the place to start reading.
- `log_pair` is one log on both sides, and compares them.
- `reading` reads the source's commits in order, and `commits` writes them to the target. `metadata` brings
  the descriptions, the erased requests' receipts, the sources' positions and the subscriptions.
- `marker` is the record in the target that keeps out a second copy, and applications until it is finished.
"""
