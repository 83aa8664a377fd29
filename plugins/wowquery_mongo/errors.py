"""The drivers' errors as wowquery's. The server's messages can quote values, so none is passed on."""

from bson.errors import BSONError
from dns.exception import DNSException
from pymongo import errors

from wowquery import QueryFailed, QueryTimeout, SettingsError, StorageFailed, StorageUnavailable, WowError
from wowquery.model.value_errors import redacted
from wowquery.spi.plan import too_many_digits
from wowquery_mongo.compiler.arithmetic import DIGITS, TOO_MANY_DIGITS

FAULTS = (errors.PyMongoError, BSONError, UnicodeError, OverflowError)

UNAUTHORIZED, NAMESPACE_EXISTS, SNAPSHOT_UNAVAILABLE, INTERRUPTED = 13, 48, 246, 11601
_CONVERSION_FAILURE = 241

# A host is unreachable, shutting down, or no longer the primary; or a majority did not answer in time.
_PASSING = {6, 7, 24, 46, 64, 89, 91, 133, 134, 189, 202, 262, 9001, 10107, 11600, 11602, 13435, 13436}
_PASSING |= {SNAPSHOT_UNAVAILABLE, INTERRUPTED}
_REASONS = {
    13: "the user lacks a privilege, or the URL names no user",
    15: "the document or the query is nested too deeply",
    18: "authentication failed; check the user, authSource and the password, whose + is %2B in a URL",
    67: "it cannot create an index; a collection has at most 64",
    388: "the transaction is too large for the server's cache",
    8000: "Atlas did not accept the user or the password, or the cluster's tier does not allow this",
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


def lacks_sessions(error: Exception) -> bool:
    """The driver says so for as long as it keeps a connection that it made while the server was starting."""
    return isinstance(error, errors.ConfigurationError) and "Sessions are not supported" in str(error)


def is_unavailable(error: Exception) -> bool:
    passing = isinstance(error, errors.ConnectionFailure) or code_of(error) in _PASSING
    return passing or is_transient(error) or lacks_sessions(error)


def first_fault(error: errors.ClientBulkWriteException) -> errors.PyMongoError:
    """The driver's own has neither the code nor the labels of what went wrong."""
    fault = error.error or error.details["writeErrors"][0]
    if isinstance(fault, errors.PyMongoError):
        return fault
    return errors.OperationFailure("", fault["code"], fault) if isinstance(fault, dict) else error


def cause_of(error: Exception) -> Exception:
    """What may be logged of it. Only a fault of the network holds nothing that the server said."""
    is_network = isinstance(error, errors.AutoReconnect) and not isinstance(error, errors.NotPrimaryError)
    return error if is_network else redacted(error)


def unconnected(error: Exception, store: str, key: str) -> WowError:
    """For the first command through the URL under `key`, which also looks up its hosts."""
    where = f"wow.stores.{store}.{key}"
    if isinstance(error, errors.ServerSelectionTimeoutError):
        # It begins with each host's own fault, such as a certificate that is not trusted.
        return StorageUnavailable(f"{where}: MongoDB is unavailable: {str(error).partition(', Timeout:')[0]}")
    if isinstance(error.__context__, DNSException):
        return StorageUnavailable(f"{where}: DNS did not give MongoDB's hosts: {error.__context__}")
    if isinstance(error, errors.ConfigurationError):
        return SettingsError.at(where, "invalid-value", f"the driver cannot use it: {error}")
    return translated(error, store)


def translated(error: Exception, store: str, *, query: bool = False) -> WowError:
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
    reason = f": {_REASONS[code]}" if code in _REASONS else ""
    return (QueryFailed if query else StorageFailed)(f"{where}: MongoDB refused ({kind}){reason}")
