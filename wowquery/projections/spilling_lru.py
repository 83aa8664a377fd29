"""Keeps what would take a replay to make again, in bounded memory."""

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
_LEAST_SIZE = 2 << 10
_SHORT_HISTORY = 8


class SpillingLru(Generic[K, V]):
    """What was used least recently makes room. If it `spills`, one with a long history goes to a file.

    Otherwise a log that takes turns among more aggregates than fit would replay one at each of its commits.
    The file has no name, so no other process can write what is unpickled here, and it ends with this object.
    """

    def __init__(self, *, spills: bool) -> None:
        self._spills = spills
        self._kept = OrderedDict[K, tuple[V, int, int]]()
        self._size = 0
        self._file: sqlite3.Connection | None = None

    def take(self, key: K) -> V | None:
        if (entry := self._kept.pop(key, None)) is not None:
            self._size -= entry[1]
            return entry[0]
        if self._file is not None:
            # An object may refuse in any way, and a disk may be full. Either only costs a replay.
            with suppress(Exception):
                rows = self._file.execute("DELETE FROM spilled WHERE key = ? RETURNING value", [repr(key)])
                for (pickled,) in rows.fetchall():
                    value: V = pickle.loads(pickled)
                    return value
        return None

    def put(self, key: K, value: V, size: int, history: int) -> None:
        """For a key that was taken. `size` is in bytes of JSON, and `history` in commits."""
        size = max(size, _LEAST_SIZE)
        self._kept[key] = value, size, history
        self._size += size
        while self._size > _ROOM and len(self._kept) > 1:
            key, (value, size, history) = self._kept.popitem(last=False)
            self._size -= size
            if self._spills and history > _SHORT_HISTORY:
                with suppress(Exception):
                    self._opened().execute(
                        "REPLACE INTO spilled VALUES (?, ?)", (repr(key), pickle.dumps(value))
                    )

    def _opened(self) -> "sqlite3.Connection":
        if self._file is None:
            import sqlite3

            self._file = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            weakref.finalize(self, self._file.close)
            self._file.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA secure_delete = ON;"
                "CREATE TABLE spilled (key TEXT PRIMARY KEY, value BLOB)"
            )
        return self._file
