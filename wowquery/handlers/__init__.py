"""Named queries on aggregates, and workflows."""
