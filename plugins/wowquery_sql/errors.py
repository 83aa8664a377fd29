"""What the SQL stores' error handling shares. Each store translates its driver's errors in its own module."""

from wowquery import QueryFailed

MISSING_TABLE = 'unless it is a dataset, start once with wow.ddl = "auto" to create it'
"""The advice in the message about a table that does not exist."""


class Overflow(Exception):
    """A number did not fit the SQL that was tried.

    It never reaches a caller: `SqlRecords` catches it and tries the statement's next form.
    """


class NestedTooDeeply(QueryFailed):
    """The server's parser refused the SQL that was tried. A statement's thorough form may be shallower."""


def reword(error: BaseException, reason: str) -> None:
    """Replace all the text of a driver's error with `reason`, keeping its class and traceback.

    The error becomes the cause of ours, and logs print causes, so it must not quote a stored value.
    """
    error.args = (reason,)
    error.__cause__ = error.__context__ = None
    if isinstance(error, UnicodeEncodeError):
        error.object = ""
    elif isinstance(error, UnicodeDecodeError):
        error.object = b""
