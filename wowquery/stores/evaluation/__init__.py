"""Runs statements in Python, over rows that a store has read. This is the reference for what they mean.

`conditions` filters, `ordering` sorts, `grouping` aggregates and `joins` finds targets and referrers. The
in-memory store calls them on what its indexes find, and `scanning` for any store that can list its rows.
"""
