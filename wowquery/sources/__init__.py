"""Copies a log that something else writes into a model's own."""
