"""What SQLite, PostgreSQL and DuckDB share in order to query a dataset: a table that something else writes.

`columns` matches the declared columns with the table's, and `relation` presents the table to the SQL
compiler.
"""
