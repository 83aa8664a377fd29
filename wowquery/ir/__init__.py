"""The intermediate representation: what the planner lowers a query to, and all that a store has to
understand.

`conditions` has the filters and expressions, `statements` what a store runs, `arithmetic` the rules of exact
numbers, and `joins` finds the references that a statement follows. Plugins import these through
`wowquery.spi.plan`.
"""
