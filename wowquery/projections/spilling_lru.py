"""A cache of bounded memory for aggregates that would take a replay to make again. It can spill to a file."""

import pickle
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    import sqlite3

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_ROOM = 20 << 20
"""The bytes of JSON that the values in memory may come to."""
_LEAST_SIZE = 2 << 10
"""The bytes that even the smallest value counts for."""
_SHORT_HISTORY = 8
"""An aggregate with up to this many commits is cheap to replay, and is not spilled."""


class SpillingLru(Generic[K, V]):
    """Evicts the least recently used values. If it `spills`, those with long histories go to a temporary
    file.

    Without that, a log that takes turns among more aggregates than fit would replay one at each of its
    commits. The file has no name, so no other process can write what is unpickled here, and it ends with this
    object.
    """

    def __init__(self, *, spills: bool) -> None:
        self._spills = spills
        self._in_memory = OrderedDict[K, tuple[V, int, int]]()
        self._size = 0
        self._file: sqlite3.Connection | None = None

    def get(self, key: K) -> V | None:
        """A key's value if it is in memory, where it stays."""
        entry = self._in_memory.get(key)
        return None if entry is None else entry[0]

    def take(self, key: K) -> V | None:
        """Remove and return a key's value, from memory or the file."""
        if (entry := self._in_memory.pop(key, None)) is not None:
            self._size -= entry[1]
            return entry[0]
        if self._file is not None:
            # Unpickling may raise anything, and a disk may be full. Either only costs a replay.
            with suppress(Exception):
                rows = self._file.execute("DELETE FROM spilled WHERE key = ? RETURNING value", [repr(key)])
                for (pickled,) in rows.fetchall():
                    value: V = pickle.loads(pickled)
                    return value
        return None

    def put(self, key: K, value: V, size: int, history: int) -> None:
        """Add a value for a key that is absent. `size` is in bytes of JSON, and `history` in commits."""
        size = max(size, _LEAST_SIZE)
        self._in_memory[key] = value, size, history
        self._size += size
        while self._size > _ROOM and len(self._in_memory) > 1:
            key, (value, size, history) = self._in_memory.popitem(last=False)
            self._size -= size
            if self._spills and history > _SHORT_HISTORY:
                with suppress(Exception):
                    self._open_file().execute(
                        "REPLACE INTO spilled VALUES (?, ?)", (repr(key), pickle.dumps(value))
                    )

    def _open_file(self) -> "sqlite3.Connection":
        if self._file is None:
            import sqlite3

            self._file = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            weakref.finalize(self, self._file.close)
            self._file.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA secure_delete = ON;"
                "CREATE TABLE spilled (key TEXT PRIMARY KEY, value BLOB)"
            )
        return self._file
