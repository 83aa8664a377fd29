"""Aggregates whose fold is a coroutine."""
