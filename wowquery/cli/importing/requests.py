"""Request ids for lines that have none: a hash of the line and of its aggregate's earlier lines."""

import sqlite3
from collections.abc import Sequence
from hashlib import blake2b

from msgspec.json import encode

from wowquery.cli.importing.lines import Parsed

_LOOKUP = 500
"""Keys in one statement, which any SQLite can bind."""


class RequestIds:
    """Each aggregate's last hash is kept in a temporary database, so memory does not grow with the file."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000;"
            "CREATE TABLE chains (key BLOB PRIMARY KEY, hash BLOB) WITHOUT ROWID"
        )

    def close(self) -> None:
        self._database.close()

    def following(self, lines: Sequence[Parsed]) -> list[str]:
        """The ids of the lines that come next in the file."""
        keys = [encode(line.key) for line in lines]
        hashes, ids = self._last_hashes(list(dict.fromkeys(keys))), []
        for key, line in zip(keys, lines, strict=True):
            hashes[key] = blake2b(hashes.get(key, b"") + line.content, digest_size=16).digest()
            ids.append(hashes[key].hex())
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO chains VALUES (?, ?)", hashes.items())
        return ids

    def _last_hashes(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        hashes: dict[bytes, bytes] = {}
        for start in range(0, len(keys), _LOOKUP):
            some = keys[start : start + _LOOKUP]
            marks = ",".join("?" * len(some))
            hashes.update(
                self._database.execute(f"SELECT key, hash FROM chains WHERE key IN ({marks})", some)
            )
        return hashes
