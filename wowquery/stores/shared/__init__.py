"""Code that the built-in store plugins have in common.

`encoding` spells names, decimals and words for a server, `keys` turns a record's keys into a document or
bytes, `indexes` says what an index can answer, `owners` speeds up queries that are scoped to an owner, and
`references` prepares a filter for joins. `column_tables` is the role of a store that keeps column copies.
`templates` compiles a JSON-like request once for each shape.
"""
