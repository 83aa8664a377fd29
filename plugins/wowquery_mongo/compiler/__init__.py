"""Compiles statements to aggregation pipelines. It needs no connection.

A pipeline whose operands are read through `wowquery.stores.shared.templates`, as comparisons and limits are,
is compiled once for each shape. One with any other use of an operand is compiled for each call.

- `selects` compiles selects, counts and pages, `matches` the stages that filter and join, and `conditions`
  the filters in those.
- `joins` has the terms with which references are followed.
- `groupings` compiles a grouping, from its `group_keys` and `measures`.
- `arithmetic` compiles expressions, and keeps decimals exact.
- `terms` has the small pipeline expressions from which all of those are built.
"""
