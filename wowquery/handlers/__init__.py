"""Runs users' own functions on the read path: the handlers of named queries, and workflows.

- `named_queries`: answers `ask`, for an aggregate or a workflow's run.
- `thread_permits`: bounds the threads that handlers run on.
- `arguments`: checks arguments that came as JSON.
- `tracebacks`: says where users' code failed, without quoting its values.
- `workflows`: aggregates whose state is a coroutine.
"""
