"""The drivers' errors as wowquery's. The server's messages can quote values, so none is passed on."""

from bson.errors import BSONError
from pymongo import errors

from wowquery.spi import (
    QueryFailed,
    QueryTimeout,
    StorageFailed,
    StorageUnavailable,
    WowError,
    too_many_digits,
)
from wowquery_mongo.compiler.exact import DIGITS, TOO_MANY_DIGITS

FAULTS = (errors.PyMongoError, BSONError, UnicodeError, OverflowError)

DUPLICATE_KEY = 11000
_CONVERSION_FAILURE = 241

# A host is unreachable, shutting down, or no longer the primary; or a majority did not answer in time.
_PASSING = {6, 7, 24, 46, 64, 89, 91, 133, 134, 189, 202, 262, 9001, 10107, 11600, 11602, 13435, 13436}
_REASONS = {
    13: "the user lacks a privilege",
    15: "the document or the query is nested too deeply",
    18: "authentication failed",
    67: "it cannot create an index; a collection has at most 64",
    388: "the transaction is too large for the server's cache",
}


def code_of(error: Exception) -> int | None:
    if isinstance(error, errors.BulkWriteError):
        faults = [*error.details["writeErrors"], *error.details["writeConcernErrors"]]
        return int(faults[0]["code"])
    return error.code if isinstance(error, errors.OperationFailure) else None


def has_label(error: Exception, label: str) -> bool:
    return isinstance(error, errors.PyMongoError) and error.has_error_label(label)


def is_transient(error: Exception) -> bool:
    """Whether the server undid the transaction, which may succeed if it is run again."""
    lost = isinstance(error, errors.ServerSelectionTimeoutError)
    return has_label(error, "TransientTransactionError") and not lost


def translated(error: Exception, store: str, *, query: bool = False) -> WowError:
    where, code = f"wow.stores.{store}", code_of(error)
    details = getattr(error, "details", None)
    name = details.get("codeName") if isinstance(details, dict) else None
    kind = f"{name or type(error).__name__}, code {code}" if code else type(error).__name__
    if query and isinstance(error, errors.ExecutionTimeout):
        return QueryTimeout(f"{where}: MongoDB stopped the query at its time limit")
    if query and code == _CONVERSION_FAILURE and TOO_MANY_DIGITS in str(error):
        return too_many_digits(DIGITS)
    if isinstance(error, errors.ConnectionFailure) or code in _PASSING or is_transient(error):
        return StorageUnavailable(f"{where}: MongoDB is unavailable ({kind})")
    reason = f": {_REASONS[code]}" if code in _REASONS else ""
    return (QueryFailed if query else StorageFailed)(f"{where}: MongoDB refused ({kind}){reason}")
