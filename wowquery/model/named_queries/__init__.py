"""Named queries as a model declares them. `wowquery.handlers` runs them.

- `registry` holds a model's named queries, and checks each when it is declared.
- `parameters` checks and copies a caller's arguments, and `replies` encodes and masks the reply.
- `hidden_values` gives a handler objects that refuse to be used, in place of sensitive values.
- `guard` keeps a handler from using a plane.
"""
