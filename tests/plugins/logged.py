import traceback


def logged(error):
    """All that a log or an error tracker shows of an error and its causes, but the lines of code."""
    shown = "".join(traceback.format_exception_only(error)) + repr(error)
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    return shown if cause is None else shown + logged(cause)
