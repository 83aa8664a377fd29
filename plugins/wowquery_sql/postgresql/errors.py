"""Translates asyncpg's errors into wowquery's, leaving no stored value in them or in their causes."""

import asyncpg
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from wowquery import QueryFailed, QueryTimeout, StorageFailed, StorageUnavailable
from wowquery_sql.errors import MISSING_TABLE, Overflow, reword

FAULTS = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    SQLAlchemyError,
    OSError,
    UnicodeError,
)

READ_ONLY = "it is read-only, as a standby is: if no failover is under way, name the primary"

# Classes and codes of SQLSTATE.
_LOST = ("08", "57P", "25P03")
_TRANSIENT = ("53", "40", "55P03")
_MISCONFIGURED = ("28", "3D", "3F", "25006", "42501")
_OUT_OF_RANGE = "22003"
# The server's own messages in these name only objects. Those of syntax errors, 42601, quote their input.
_QUOTE_NO_VALUE = (
    *_LOST,
    *_TRANSIENT,
    "0A",
    "23",
    "25",
    "26",
    "28",
    "2B",
    "3D",
    "3F",
    "425",
    "427",
    "428",
    "42P",
    "5",
)
_LANGUAGES = ("pl_", "plpy", "plperl", "pltcl", "plv8")
"""The server's source files from which a function raises its own errors, which may say anything."""


def is_lost(error: Exception) -> bool:
    """Whether the connection failed, as against the server answering that the statement did."""
    if isinstance(error, asyncpg.PostgresError):
        return _state(error).startswith(_LOST)
    # asyncpg's errors about an argument are also ValueErrors.
    return isinstance(error, OSError) or not isinstance(error, ValueError)


def is_unavailable(error: Exception) -> bool:
    """Whether a retry may succeed: the connection failed, or the server's trouble is one that passes."""
    return is_lost(error) or _state(error).startswith(_TRANSIENT)


def is_lock_timeout(error: StorageUnavailable) -> bool:
    """Whether one of our errors was caused by a statement that gave up waiting for a lock."""
    return isinstance(error.__cause__, asyncpg.LockNotAvailableError)


def redact(error: Exception) -> str:
    """Take out of the error all that may quote a value. Returns what is left of its message."""
    state, kind = _state(error), type(error).__name__
    if isinstance(error, asyncpg.PostgresError):
        raised = (getattr(error, "server_source_filename", None) or "").startswith(_LANGUAGES)
        plain = state.startswith(_QUOTE_NO_VALUE) and not raised
        reason = str(error.args[0]) if plain else f"{kind}, SQLSTATE {state}"
        quoting = "detail", "hint", "context", "query", "internal_query"
        vars(error).update(dict.fromkeys(quoting), message=reason)
    elif is_lost(error):
        return str(error).partition("\n")[0] or kind
    else:
        reason = kind
    reword(error, reason)
    return reason


def translated(error: Exception, store: str, *, query: bool = False) -> Exception:
    """Redact a driver's error, and return ours for it. `query` says that it came from a caller's query."""
    where = f"wow.stores.{store}"
    if (
        isinstance(error, DBAPIError)
        and error.orig is not None
        and isinstance(error.orig.__cause__, Exception)
    ):
        error = error.orig.__cause__
    state, reason = _state(error), redact(error)
    if isinstance(error, PoolTimeout):
        return StorageUnavailable(f"{where}: the engine's pool had no free connection in time")
    if is_unavailable(error):
        return StorageUnavailable(f"{where}: PostgreSQL is unavailable: {reason}")
    if isinstance(error, asyncpg.ReadOnlySQLTransactionError) and not query:
        return StorageUnavailable(f"{where}: PostgreSQL is unavailable: {READ_ONLY}")
    if isinstance(error, asyncpg.UndefinedTableError):
        return StorageFailed(f"{where}: {reason}: {MISSING_TABLE}")
    if state.startswith(_MISCONFIGURED):
        return StorageFailed(f"{where}: PostgreSQL refused: {reason}")
    if query and isinstance(error, asyncpg.QueryCanceledError):
        return QueryTimeout(f"{where}: PostgreSQL stopped the query: {reason}")
    if query and state == _OUT_OF_RANGE:
        return Overflow()
    return (QueryFailed if query else StorageFailed)(f"{where}: PostgreSQL refused the statement ({reason})")


def _state(error: Exception) -> str:
    return getattr(error, "sqlstate", None) or ""
