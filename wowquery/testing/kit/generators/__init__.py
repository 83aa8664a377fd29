"""Random tests for the kit: `states` makes specimens, `queries` asks about them, and `examples` pairs the
two. `references` does all three for models that refer to one another.
"""
