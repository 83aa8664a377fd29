"""`wowquery import`."""

import io
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from wowquery.cli import options
from wowquery.cli.importing.importer import Importer
from wowquery.cli.importing.lines import LineReader
from wowquery.cli.importing.requests import RequestIds
from wowquery.cli.output import as_table, write, write_json
from wowquery.cli.progress import progress
from wowquery.cli.project import Project, aggregate_named
from wowquery.model.exact import encode_json
from wowquery.settings import AggregateProperties

_CHUNK = 1 << 18
"""Characters that are read, and then stored, at a time."""


def import_(
    context: typer.Context,
    name: options.ModelName,
    file: Annotated[str, typer.Argument(metavar="FILE", help="JSON Lines, or - for standard input.")] = "-",
    format: options.FormatOption = None,
) -> None:
    """Append commits from JSON Lines. Running it again doubles nothing."""
    plane = Project.of(context).plane()
    model = aggregate_named(plane, name)
    reader = LineReader(model, plane.settings.aggregates.get(name, AggregateProperties()).tenant)
    # Blocking, so that Ctrl-C is heard while the input keeps us waiting.
    with _opened(file) as source, plane.blocking() as opened, closing(RequestIds()) as requests:
        importer = Importer(lambda commits: opened.append_all(model, commits), reader, requests)
        _feed(importer, source, name)
    stored, skipped = importer.stored, importer.skipped
    if as_table(format):
        already = f", and skipped {skipped:,} already stored" if skipped else ""
        write(f"Stored {stored:,} commit{'s' * (stored != 1)} of {name}{already}.\n".encode())
    else:
        write_json(encode_json({"stored": stored, "skipped": skipped}))


def _opened(file: str) -> BinaryIO:
    return sys.stdin.buffer if file == "-" else Path(file).expanduser().open("rb")


def _feed(importer: Importer, source: BinaryIO, name: str) -> None:
    size = _size(source)
    # Bytes that are not UTF-8 are let through, to be refused with their line's number.
    text = io.TextIOWrapper(source, encoding="utf-8-sig", errors="surrogateescape")
    try:
        with progress(f"Importing {name}", "lines") as advance:
            while lines := text.readlines(_CHUNK):
                importer.take(lines)
                advance(source.tell() if size else 0, size, importer.done)
    except BaseException as error:
        error.add_note(importer.account())
        raise


def _size(source: BinaryIO) -> int | None:
    if not source.seekable():
        return None
    start, size = source.tell(), source.seek(0, io.SEEK_END)
    source.seek(start)
    return size
