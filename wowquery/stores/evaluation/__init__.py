"""Runs statements in Python."""
