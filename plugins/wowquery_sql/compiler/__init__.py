"""Compiles the core's statements to SQLAlchemy queries, for any `Relation` and `Dialect`. It does no I/O.

- `compilation` holds the state of compiling one statement.
- `selects` compiles selects, counts and pages.
- `groupings` compiles groupings, and `measures` their aggregates.
- `conditions` compiles filters, and `expressions` arithmetic.
"""
