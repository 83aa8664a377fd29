"""Workflows: aggregates whose state is a coroutine, rebuilt by replaying its start and its signals.

- `decorators`: `@workflow`, `@signal` and `@query`.
- `workflow_type`: the aggregate type that `@workflow` makes of a class.
- `run`: drives one run's coroutine; `until`, `receive` and `register_query`.
- `checkout`: takes a cached run for one query, and puts it back.
- `state_digest`: tells whether a query's handler has changed the run.
"""
