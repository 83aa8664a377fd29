"""The sample shop that `wowquery demo` shows.

`orders` is its model, `shop` fills a plane with made-up orders, and `tour` has the queries.
"""
