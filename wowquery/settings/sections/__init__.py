"""The declarations of the core's settings. To add one, add an attribute to its table's class.

`query` has `wow.query`, `http` has `wow.http`, and `wow` has the root table, the stores, the aggregate types
and the catalog. `python -m tests.settings.reference` then writes it into the manual.
"""
