"""The query language: a tree of frozen nodes, and the two ways to make one, from JSON and with `F`.

Nothing here knows a model. `wowquery.planning` checks a tree against one.

- `queries`: the kinds of query, which are the roots of the tree.
- `filters`, `expressions`, `aggregation`: the nodes within a query.
- `nodes`: their base class and the types of their members.
- `parsing`: JSON to tree and back, and the JSON Schema.
- `builder`: `F`, which builds nodes from Python expressions.
- `chains`, `zones`: long chains of `&` and `|`; time zones by name.
"""
