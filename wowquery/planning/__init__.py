"""Turns a parsed query into a plan: checks it against the schema, adds the reader's scope, applies the
budget, and *lowers* its many operators to the few conditions that a store runs. It does no I/O.

- `planner`: the entry point, `plan`. `aggregation` plans the `aggregate` kind.
- `plan_cache`: plans each shape once, with `shape_keys` and `recording`. The gateway plans through it.
- `access`, `context`, `faults`: who asks, what is gathered while planning, and how a query is refused.
- `fields`, `links`: resolve a path to a field, and a reference to its id and its target.
- `reference_hints`: what an error suggests, where a query gets a reference wrong.
- `unchecked_paths`: resolves a path for code that wants only its type or its name.
- `scope`: adds the scope to the query's filter, which `filters` walks.
- `operators`: lowers each filter operator, with `operands`, `relative_times` and `expressions`.
- `ordering`, `cursors`, `projection`: the order of the records, a place in that order, and the fields kept.
- `includes`: the targets that come with each record. It and `cursors` read records with `partial_records`.
- `descriptor`, `explanation`: what a reader may ask, and what a plan does.

Throughout, `at` is a node's path in the query, such as `filter.operands[0]`, for error messages. `base` is
the record, or the list element, that a field's path starts from.
"""
