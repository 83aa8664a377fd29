"""The sample shop that `wowquery demo` shows.

- `customers`, `orders`: its aggregate types.
- `spending`: its projection.
- `shop` fills a plane with made-up data, and `tour` has the queries.
"""
