"""Answers the statements that follow references, by joining one generation's table to others.

A planner that misjudges a tenant's size can join in quadratic time, and SQLite's has no statistics at all. So
no join's order or method is left to the server. Each is an index seek for each row, or a hashed set of ids.

- `records` compiles and caches such statements.
- `relation` has the joins themselves: left joins for fields, and semi-joins for conditions.
- `queries` builds selects, counts and groupings, which begin on whichever side has few matches.
- `by_ids` builds the select that `include` makes.
- `target_order` finds the first rows of a sort by a target's field, by going through the targets in order.
- `unmatched` finds and remembers the ids that name no target, whose rows such a sort puts at one end.
"""
