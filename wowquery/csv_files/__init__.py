"""The one CSV reader, for datasets and for a catalog's entities.

- `reader` has `read_csv`, which puts the other modules together.
- `text_file` reads a file's lines, and `table` finds its header and splits it into rows.
- `totals` deals with rows of totals, and `cells` checks each cell against its column's type.

An error names the file, line and column, but never quotes the file, which may hold secrets.
"""
