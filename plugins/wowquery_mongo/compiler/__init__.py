"""Compiles statements to aggregation pipelines. It needs no connection.

A pipeline holds its operands, so it is built for each call: that costs no more than filling in a cached one.

- `selects` compiles selects, counts and pages, `matches` the stages that filter and join, and `conditions`
  the filters in those.
- `joins` has the terms with which references are followed.
- `groupings` compiles a grouping, from its `group_keys` and `measures`.
- `arithmetic` compiles expressions, and keeps decimals exact.
- `terms` has the small pipeline expressions from which all of those are built.
"""
