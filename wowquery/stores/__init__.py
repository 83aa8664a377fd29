"""The interface between the core and a database, and the parts of stores that need no driver.

`store`, `roles` and `values` are the interface, which plugins import through `wowquery.spi.store`.
`evaluation` runs statements in Python, `memory` is the in-memory store, and `shared` is code that the
built-in plugins have in common.
"""
