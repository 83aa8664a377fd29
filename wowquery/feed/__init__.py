"""Appending, and the followers that keep generations up with a log."""
