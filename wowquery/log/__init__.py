"""Appends and erasure: commits are checked and folded with no lock held, then stored in one short write."""
