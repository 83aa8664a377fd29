"""asyncpg's errors as wowquery's. The server's messages can quote values, so few are passed on."""

import asyncpg
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from wowquery.spi import QueryFailed, QueryTimeout, StorageFailed, StorageUnavailable
from wowquery_sql.dialect import Overflow
from wowquery_sql.records import MISSING_TABLE

FAULTS = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    SQLAlchemyError,
    OSError,
    UnicodeError,
)

# Classes and codes of SQLSTATE.
_LOST = ("08", "57P", "25P03")
_PASSING = ("53", "40", "55P03")
_SET_UP = ("28", "3D", "3F", "25006", "42501", "42P01")
_OUT_OF_RANGE = "22003"


def is_lost(error: Exception) -> bool:
    """Whether the connection failed, as against the server answering that the statement did."""
    if isinstance(error, asyncpg.PostgresError):
        return _state(error).startswith(_LOST)
    # asyncpg's errors about an argument are also ValueErrors.
    return isinstance(error, OSError) or not isinstance(error, ValueError)


def translated(error: Exception, store: str, *, query: bool = False) -> Exception:
    where = f"wow.stores.{store}"
    if (
        isinstance(error, DBAPIError)
        and error.orig is not None
        and isinstance(error.orig.__cause__, Exception)
    ):
        error = error.orig.__cause__
    state, kind = _state(error), type(error).__name__
    if isinstance(error, PoolTimeout):
        return StorageUnavailable(f"{where}: the engine's pool had no free connection in time")
    if is_lost(error) or state.startswith(_PASSING):
        return StorageUnavailable(
            f"{where}: PostgreSQL is unavailable: {str(error).partition(chr(10))[0] or kind}"
        )
    if isinstance(error, asyncpg.UndefinedTableError):
        return StorageFailed(f"{where}: {error.args[0]}: {MISSING_TABLE}")
    if state.startswith(_SET_UP):
        return StorageFailed(f"{where}: PostgreSQL refused: {error.args[0]}")
    if query and isinstance(error, asyncpg.QueryCanceledError):
        return QueryTimeout(f"{where}: PostgreSQL stopped the query: {error.args[0]}")
    if query and state == _OUT_OF_RANGE:
        return Overflow()
    reason = f"{kind}, SQLSTATE {state}" if state else kind
    return (QueryFailed if query else StorageFailed)(f"{where}: PostgreSQL refused the statement ({reason})")


def _state(error: Exception) -> str:
    return getattr(error, "sqlstate", None) or ""
