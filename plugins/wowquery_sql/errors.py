"""Replaces the text of a driver's error. It is kept as a cause, and logs print causes."""

MISSING_TABLE = 'unless it is a dataset, start once with wow.ddl = "auto" to create it'


class Overflow(Exception):
    """A number outgrew the quick form of a statement, so its thorough form has to run."""


def reword(error: BaseException, reason: str) -> None:
    """Leave the error its class and its traceback, with `reason` as all its text."""
    error.args = (reason,)
    error.__cause__ = error.__context__ = None
    if isinstance(error, UnicodeEncodeError):
        error.object = ""
    elif isinstance(error, UnicodeDecodeError):
        error.object = b""
