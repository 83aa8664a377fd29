"""The store roles, and the in-memory store, which is the reference."""
