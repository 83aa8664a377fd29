"""Answers statements: in the server where that is exact, and in this process where it is not.

- `records` is the `Records` role, which hands each statement to `selects` or `groupings`.
- `conditions` translates a filter into a query that finds every match, and perhaps other records.
- `candidates` runs that query, and can recheck what it finds with the core's evaluator.
"""
