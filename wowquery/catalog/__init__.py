"""Stored queries, which callers refer to by name."""
