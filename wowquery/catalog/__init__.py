"""Catalogs: folders of stored queries and stored updates, which callers run by id with values for their
placeholders.

- `catalog`: `reader.catalog`, which lists entries and binds one as a task.
- `entries`: finds and parses the entries' files.
- `tasks`: runs a bound entry once for each *entity*, a mapping with a value for each placeholder.
- `queries`, `updates`: one execution of a stored query, and of a stored update.
- `templates`, `conversions`: fill a JSON document's placeholders; convert text to a field's type.
"""
