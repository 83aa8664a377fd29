"""Translates sqlite3's errors into wowquery's, leaving no stored value in them or in their causes."""

import re
import sqlite3
from pathlib import Path

from wowquery import DecodeFailed, QueryFailed, StorageFailed, StorageUnavailable
from wowquery_sql.errors import MISSING_TABLE, NestedTooDeeply, Overflow, reword

FAULTS = (sqlite3.Error, UnicodeError, OverflowError)

_LOCKED = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL}
_UNREACHABLE = {*_LOCKED, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL}
_UNUSABLE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_READONLY}


def _result_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_locked(error: Exception) -> bool:
    """Whether the error says that another connection holds a lock, so that a retry may succeed."""
    return _result_code(error) in _LOCKED


def redact(error: Exception) -> str:
    """Take out of the error all that may quote a value. Returns what is left of its message."""
    if not isinstance(error, sqlite3.Error):
        reason = f"a value cannot be bound ({type(error).__name__})"
    elif getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CONSTRAINT_TRIGGER:
        reason = "a trigger refused the write"
    else:
        # SQLite names tables and columns bare, and puts quotes around what it could not read.
        reason = re.sub("['\"].*", "...", str(error), flags=re.DOTALL)
    reword(error, reason)
    return reason


def translated(error: Exception, store: str, file: Path, *, query: bool = False) -> Exception:
    """Redact a driver's error, and return ours for it. `query` says that it came from a read."""
    where, code, reason = f"wow.stores.{store} ({file})", _result_code(error), redact(error)
    if query and reason in ("integer overflow", "user-defined function raised exception"):
        return Overflow()
    if query and reason == "parser stack overflow":
        return NestedTooDeeply(f"{where}: the query is nested too deeply for SQLite: simplify its filter")
    if reason.startswith("Could not decode"):
        return DecodeFailed(f"{where} holds text that is not UTF-8")
    if code == sqlite3.SQLITE_NOTADB:
        return StorageFailed(f"{where} is not a SQLite database: name another file")
    if code == sqlite3.SQLITE_CANTOPEN and not file.parent.is_dir():
        return StorageUnavailable(f"{where}: the folder {file.parent} does not exist: create it")
    if code in _UNREACHABLE:
        return StorageUnavailable(f"{where}: {reason}")
    if reason.startswith("no such table"):
        return StorageFailed(f"{where}: {reason}: {MISSING_TABLE}")
    return (QueryFailed if query and code not in _UNUSABLE else StorageFailed)(f"{where}: {reason}")
