"""Runs statements in Python, over rows that a store has read. This is the reference for what they mean.

`conditions` filters, `ordering` sorts and `grouping` aggregates. The in-memory store calls them on what its
indexes find, and `scanning` calls them for any store that can list its rows.
"""
