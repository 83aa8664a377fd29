"""Generations of snapshots and event records, and the consumer that keeps each up with its log."""
