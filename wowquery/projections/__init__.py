"""Generations of snapshots and event records, and the follower that keeps each up with its log."""
