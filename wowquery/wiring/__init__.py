"""Builds a plane's parts from its settings, and opens them. No package beneath `plane` imports this one.

`container` declares the parts, with the help of `factories`, and `start` opens them. `discovery` finds the
settings and the models, `layout` assigns stores to models, and `plugins` finds each store's class. `report`
explains the result, for `wowquery wiring`. `column_copies` gives models their column copies.
"""
