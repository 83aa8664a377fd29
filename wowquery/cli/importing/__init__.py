"""Commits from JSON Lines."""
