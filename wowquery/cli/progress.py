"""A progress bar on standard error, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from wowquery.cli.output import inert

Advance: TypeAlias = Callable[[int, int | None, int], None]
"""Takes how much is done, how much there is if that is known, and the count to show."""


@contextmanager
def progress(doing: str, unit: str, *, beside_output: bool = False) -> Iterator[Advance]:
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
        task = bar.add_task(inert(doing), total=None, count=0)
        yield lambda done, total, count: bar.update(task, completed=done, total=total, count=count)


def _writes_to_file() -> bool:
    return not sys.stdout.isatty() and sys.stdout.seekable()
