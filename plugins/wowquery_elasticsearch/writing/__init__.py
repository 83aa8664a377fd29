"""Keeps rows and checkpoints right on a server that has no transactions."""
