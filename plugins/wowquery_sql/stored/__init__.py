"""Keeps logs and generations in SQL tables of our own. The SQLite and PostgreSQL stores are built on it.

- `store` is their base class. `logs` and `views` implement the roles of those names.
- `shared_tables` has the tables that all models share, such as heads and checkpoints.
- `layout` defines a generation's tables, `indexes` their indexes, and `names` the names of both.
- `claims` is the table of a generation's unique values.
- `relation` presents a generation's table to the compiler, and `joins` joins such tables by references.
- `ddl` creates or checks tables, and `migration` updates those of an older format.
- `erasure_cleanup` records which erasures have had their traces removed.
- `database` and `storage` are what each server implements: its I/O, and its own SQL.
"""
