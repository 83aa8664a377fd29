"""Column copies in DuckDB: tables in memory that hold a model's snapshots, for counts and groupings.

- `tables` makes and writes the tables. `records` queries one, and declines what it cannot answer exactly.
- `layout` gives each field of a schema its column, and `encoding` turns records into those columns' values.
- `relation` presents a table to the SQL compiler.
"""
