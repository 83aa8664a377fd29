"""Classifies the drivers' errors, and translates them into wowquery's.

The server's messages can quote stored values, so none is passed on.
"""

from bson.errors import BSONError
from dns.exception import DNSException
from pymongo import errors

from wowquery import QueryFailed, QueryTimeout, SettingsError, StorageFailed, StorageUnavailable, WowError
from wowquery.model.value_errors import redacted
from wowquery.spi.plan import too_many_digits
from wowquery_mongo.compiler.arithmetic import DIGITS, TOO_MANY_DIGITS

DRIVER_ERRORS = (errors.PyMongoError, BSONError, UnicodeError, OverflowError)
"""All that a call to the driver may raise."""

# The server's error codes.
UNAUTHORIZED = 13
NAMESPACE_EXISTS = 48
SNAPSHOT_UNAVAILABLE = 246
INTERRUPTED = 11601
_CONVERSION_FAILURE = 241

# A host is unreachable, shutting down, or no longer the primary; or a majority did not answer in time.
_UNAVAILABLE_CODES = {
    6,
    7,
    24,
    46,
    64,
    89,
    91,
    133,
    134,
    189,
    202,
    262,
    9001,
    10107,
    11600,
    11602,
    13435,
    13436,
}
_UNAVAILABLE_CODES |= {SNAPSHOT_UNAVAILABLE, INTERRUPTED}
_ADVICE = {
    13: "the user lacks a privilege, or the URL names no user",
    15: "the document or the query is nested too deeply",
    18: "authentication failed; check the user, authSource and the password, whose + is %2B in a URL",
    67: "it cannot create an index; a collection has at most 64",
    388: "the transaction is too large for the server's cache",
    8000: "Atlas did not accept the user or the password, or the cluster's tier does not allow this",
}


def code_of(error: Exception) -> int | None:
    """The server's code for an error, or for the first failure of a bulk write. `None` if it gave none."""
    if isinstance(error, errors.BulkWriteError):
        failures = [*error.details["writeErrors"], *error.details["writeConcernErrors"]]
        return int(failures[0]["code"])
    return error.code if isinstance(error, errors.OperationFailure) else None


def has_label(error: Exception, label: str) -> bool:
    """Whether the server or the driver gave an error this label."""
    return isinstance(error, errors.PyMongoError) and error.has_error_label(label)


def is_transient(error: Exception) -> bool:
    """Whether the server undid a transaction, which may succeed if it is run again."""
    lost = isinstance(error, errors.ServerSelectionTimeoutError)
    return has_label(error, "TransientTransactionError") and not lost


def lacks_sessions(error: Exception) -> bool:
    """Whether the driver wrongly says that the server has no sessions.

    It does for as long as it keeps a connection that it made while the server was starting.
    """
    return isinstance(error, errors.ConfigurationError) and "Sessions are not supported" in str(error)


def is_unavailable(error: Exception) -> bool:
    """Whether an error means that the server cannot answer now, rather than that it refused the call."""
    temporary = isinstance(error, errors.ConnectionFailure) or code_of(error) in _UNAVAILABLE_CODES
    return temporary or is_transient(error) or lacks_sessions(error)


def first_error(error: errors.ClientBulkWriteException) -> errors.PyMongoError:
    """The error inside a failed bulk write. The driver's wrapper has neither its code nor its labels."""
    first = error.error or error.details["writeErrors"][0]
    if isinstance(first, errors.PyMongoError):
        return first
    return errors.OperationFailure("", first["code"], first) if isinstance(first, dict) else error


def safe_cause(error: Exception) -> Exception:
    """The exception to chain as the cause, which may be logged.

    Only a network error is kept as it is, since it holds nothing that the server said.
    """
    is_network = isinstance(error, errors.AutoReconnect) and not isinstance(error, errors.NotPrimaryError)
    return error if is_network else redacted(error)


def translate_connect_error(error: Exception, store: str, key: str) -> WowError:
    """Translate a failure of the first command through the URL in the setting `key`.

    That command also looks up the hosts, so the error can name what is wrong with DNS, TLS or the URL.
    """
    where = f"wow.stores.{store}.{key}"
    if isinstance(error, errors.ServerSelectionTimeoutError):
        # The message begins with each host's own error, such as a certificate that is not trusted.
        return StorageUnavailable(f"{where}: MongoDB is unavailable: {str(error).partition(', Timeout:')[0]}")
    if isinstance(error.__context__, DNSException):
        return StorageUnavailable(f"{where}: DNS did not give MongoDB's hosts: {error.__context__}")
    if isinstance(error, errors.ConfigurationError):
        return SettingsError.at(where, "invalid-value", f"the driver cannot use it: {error}")
    return translate_error(error, store)


def translate_error(error: Exception, store: str, *, query: bool = False) -> WowError:
    """Translate a driver's error. `query` says that a query failed, rather than a call of the store's own."""
    where, code = f"wow.stores.{store}", code_of(error)
    details = getattr(error, "details", None)
    name = details.get("codeName") if isinstance(details, dict) else None
    kind = f"{name or type(error).__name__}, code {code}" if code else type(error).__name__
    if query and isinstance(error, errors.ExecutionTimeout):
        return QueryTimeout(f"{where}: MongoDB stopped the query at its time limit")
    if query and code == _CONVERSION_FAILURE and TOO_MANY_DIGITS in str(error):
        return too_many_digits(DIGITS)
    if is_unavailable(error):
        return StorageUnavailable(f"{where}: MongoDB is unavailable ({kind})")
    reason = f": {_ADVICE[code]}" if code in _ADVICE else ""
    return (QueryFailed if query else StorageFailed)(f"{where}: MongoDB refused ({kind}){reason}")
