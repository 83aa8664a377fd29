"""Replaces the text of a driver's error. It is kept as a cause, and logs print causes."""


def reword(error: BaseException, reason: str) -> None:
    """Leave the error its class and its traceback, with `reason` as all its text."""
    error.args = (reason,)
    error.__cause__ = error.__context__ = None
    if isinstance(error, UnicodeEncodeError):
        error.object = ""
    elif isinstance(error, UnicodeDecodeError):
        error.object = b""
