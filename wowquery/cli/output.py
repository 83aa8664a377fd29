"""All that a command writes goes through here, so that stored text never drives a terminal.

A progress bar on standard error, if that is a terminal.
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
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class OutputFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


def wants_table(format: StrEnum | None) -> bool:
    return sys.stdout.isatty() if format is None else format == "table"


def escape_controls(text: str) -> str:
    """The text on one line, with each control character spelt as JSON would spell it."""
    return _ACTIVE.sub(lambda found: "\\n" if found[0] == "\n" else f"\\u{ord(found[0]):04x}", text)


def write(data: bytes) -> None:
    """Data for a program, which gets it as it is."""
    sys.stdout.buffer.write(_inert_lines(data.decode()).encode() if sys.stdout.isatty() else data)
    sys.stdout.buffer.flush()


def write_json(document: bytes) -> None:
    write((msgspec.json.format(document) if sys.stdout.isatty() else document) + b"\n")


def print_message(message: str) -> None:
    """Words for the person, kept out of the data."""
    print(_inert_lines(message), file=sys.stderr, flush=True)


def show_logs() -> None:
    logging.getLogger("wowquery").addHandler(_Lines(logging.WARNING))


def _inert_lines(text: str) -> str:
    return "\n".join(map(escape_controls, text.replace("\r\n", "\n").split("\n")))


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = record.exc_info and record.exc_info[1]
        message = record.getMessage()
        if cause and record.levelno < logging.ERROR:
            message += f": {cause}"
        print_message(f"{record.levelname.lower()}: {message}")


UpdateProgress: TypeAlias = Callable[[int, int | None, int], None]
"""Takes how much is done, how much there is if that is known, and the count to show."""


@contextmanager
def progress_bar(doing: str, unit: str, *, beside_output: bool = False) -> Iterator[UpdateProgress]:
    """`beside_output` is for work that writes as it goes: a bar would garble that on the same terminal."""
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
        task = bar.add_task(escape_controls(doing), total=None, count=0)
        yield lambda done, total, count: bar.update(task, completed=done, total=total, count=count)


def _writes_to_file() -> bool:
    return not sys.stdout.isatty() and sys.stdout.seekable()
