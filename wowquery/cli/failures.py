"""Turns the error that ends a command into one message on standard error, and an exit status."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wowquery.cli.output import print_message
from wowquery.errors import WowError

_FAILED, _INTERRUPTED, _PIPE_CLOSED = 1, 130, 141
_LIBRARY_PATHS = ("stdlib", "purelib", "platlib")


class CommandError(WowError):
    """A command cannot do what it was asked. The message tells the user why."""

    code, status = "wow.command.invalid", 400


@contextmanager
def reporting_failures() -> Iterator[None]:
    """Catch whatever ends a command early, print it without a traceback, and exit.

    An exception's notes are part of its message, so a command can add what it had done by then. Under `python
    -X dev` an error is raised as it is.
    """
    try:
        yield
    except KeyboardInterrupt as interrupt:
        _exit_with("interrupted", interrupt, _INTERRUPTED)
    except BrokenPipeError as error:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _exit_with("the output was closed before all of it was written", error, _PIPE_CLOSED)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        _exit_with(_message(error), error, _FAILED)


def _exit_with(message: str, error: BaseException, status: int) -> None:
    print_message("\n".join([f"wowquery: {message}", *getattr(error, "__notes__", ())]))
    raise SystemExit(status) from None


def _message(error: Exception) -> str:
    """Describe an error, with the line of the application's code that raised it, if there is one."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    place = _place_in_users_code(error)
    if not place and (origin := _place_of_cause(error)):
        error.add_note(f"The cause was raised at {origin}.")
    place = place and f"{place}: "
    if isinstance(error, WowError):
        faults = [str(violation) for violation in error.violations]
        if len(faults) > 1 and str(error) == "; ".join(faults):
            return "\n  ".join([f"{place}{len(faults)} faults", *faults])
        return f"{place}{error}"
    if isinstance(error, OSError) and error.strerror and not place:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{place}{type(error).__name__}: {error}"


def _place_of_cause(error: BaseException) -> str:
    """Where the application's code, such as `evolve`, raised one of the error's causes. Empty if nowhere."""
    cause = error.__cause__
    return "" if cause is None else _place_in_users_code(cause) or _place_of_cause(cause)


def _place_in_users_code(error: BaseException) -> str:
    """The file and line of the last application code that the error passed through. Empty if none."""
    libraries = [Path(__file__).parents[1], *(Path(sysconfig.get_path(it)) for it in _LIBRARY_PATHS)]
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        file, module = Path(frame.f_code.co_filename), frame.f_globals.get("__name__", "")
        if (
            file.is_file()
            and not module.startswith("wowquery_")
            and not any(map(file.is_relative_to, libraries))
        ):
            return f"{file}, line {line}"
    return ""
