"""Writes a command's data to standard output, and its messages, logs and progress to standard error.

Control characters are escaped on their way to a terminal, so that stored text can never drive it.
"""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TypeAlias

import msgspec

# Controls, line separators, and the marks that reorder what follows them.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

UpdateProgress: TypeAlias = Callable[[int, int | None, int], None]
"""Takes how much is done, how much there is if that is known, and the count to show."""


class OutputFormat(StrEnum):
    """The values of `--format`."""

    TABLE = "table"
    JSON = "json"


def wants_table(format: StrEnum | None) -> bool:
    """Whether to write for a person: with `--format table`, or with no format and on a terminal."""
    return sys.stdout.isatty() if format is None else format == "table"


def escape_controls(text: str) -> str:
    """Put text on one line, with each control character escaped as in JSON."""
    return _CONTROLS.sub(lambda found: "\\n" if found[0] == "\n" else f"\\u{ord(found[0]):04x}", text)


def write(data: bytes) -> None:
    """Write data to standard output: unchanged for a pipe or a file, and escaped for a terminal."""
    sys.stdout.buffer.write(_escape_each_line(data.decode()).encode() if sys.stdout.isatty() else data)
    sys.stdout.buffer.flush()


def write_json(document: bytes) -> None:
    """Write a JSON document and a newline to standard output. A terminal gets it indented."""
    write((msgspec.json.format(document) if sys.stdout.isatty() else document) + b"\n")


def print_message(message: str) -> None:
    """Write a message for the user to standard error, where it does not mix with the data."""
    print(_escape_each_line(message), file=sys.stderr, flush=True)


def show_logs() -> None:
    """Print wowquery's logged warnings and errors to standard error from now on."""
    logging.getLogger("wowquery").addHandler(_MessageHandler(logging.WARNING))


@contextmanager
def progress_bar(description: str, unit: str, *, beside_output: bool = False) -> Iterator[UpdateProgress]:
    """Show a progress bar on standard error, if that is a terminal, and give the function that updates it.

    Set `beside_output` for work that writes as it goes. The bar is then shown only if the output is a file,
    since it would garble output on the same terminal.
    """
    if not sys.stderr.isatty() or (beside_output and not _writes_to_file()):
        yield lambda done, total, count: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn(f"{{task.fields[count]:,}} {unit}"),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape_controls(description), total=None, count=0)
        yield lambda done, total, count: bar.update(task, completed=done, total=total, count=count)


class _MessageHandler(logging.Handler):
    """Prints each log record as a message, without a traceback."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = record.exc_info and record.exc_info[1]
        message = record.getMessage()
        if cause and record.levelno < logging.ERROR:
            message += f": {cause}"
        print_message(f"{record.levelname.lower()}: {message}")


def _escape_each_line(text: str) -> str:
    return "\n".join(map(escape_controls, text.replace("\r\n", "\n").split("\n")))


def _writes_to_file() -> bool:
    return not sys.stdout.isatty() and sys.stdout.seekable()
