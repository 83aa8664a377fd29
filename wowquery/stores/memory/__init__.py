"""The in-memory store. Its answers define those of every other store."""

from wowquery.stores.memory.store import MemoryStore

__all__ = ["MemoryStore"]
