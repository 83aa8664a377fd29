"""`wowquery import`: appends commits from a file of JSON Lines. `cli.importing` does the work."""

import asyncio
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from wowquery.cli import options
from wowquery.cli.failures import CommandError
from wowquery.cli.importing.importer import FileImporter
from wowquery.cli.importing.input_file import FileRefused, InputFile, summarize
from wowquery.cli.importing.lines import LineParser
from wowquery.cli.importing.resuming import ImportFlags
from wowquery.cli.output import wants_table, write, write_json
from wowquery.cli.project import Project, aggregate_named
from wowquery.model.codec.exact import encode_json
from wowquery.model.projection import Projection
from wowquery.settings import AggregateProperties


def import_(
    context: typer.Context,
    name: options.ModelName,
    file: Annotated[str, typer.Argument(metavar="FILE", help="JSON Lines, or - for standard input.")] = "-",
    skip_stored: Annotated[
        bool, typer.Option("--skip-stored", help="Skip the lines that repeat stored commits.")
    ] = False,
    new: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Store repeated lines again. The same NAME resumes this import."),
    ] = None,
    skip_erased: Annotated[
        bool, typer.Option("--skip-erased", help="Leave out the lines of aggregates that were erased.")
    ] = False,
    format: options.FormatOption = None,
) -> None:
    """Append commits from JSON Lines. It is safe to run again.

    If it is unclear whether some lines are stored already, it refuses the file until --skip-stored or --new
    says so.
    """
    _check_arguments(file, skip_stored, new)
    plane = Project.of(context).make_plane()
    if isinstance(model := aggregate_named(plane, name), Projection):
        raise CommandError(f"{name} is a projection, which has no log: import into its sources")
    parser = LineParser(model, plane.settings.aggregates.get(name, AggregateProperties()).tenant)
    with _open_input(file) as stream, closing(InputFile()) as input_file:
        importer = FileImporter(plane, parser, input_file)
        try:
            # Outside the event loop, so that Ctrl-C interrupts a read that is waiting for input.
            input_file.copy_from(stream)
            asyncio.run(
                importer.run(summarize(input_file, parser), ImportFlags(skip_stored, new, skip_erased))
            )
        except BaseException as error:
            error.add_note(
                "Nothing was written." if isinstance(error, FileRefused) else importer.describe_progress()
            )
            raise
    stored, skipped, erased = importer.stored, importer.skipped, importer.erased
    if wants_table(format):
        reasons = {"already stored": skipped - erased, "of erased aggregates": erased}
        counts = " and ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
        already = f", and skipped {counts}" if skipped else ""
        write(f"Stored {stored:,} commit{'s' * (stored != 1)} of {name}{already}.\n".encode())
    else:
        write_json(encode_json({"stored": stored, "skipped": skipped}))


def _check_arguments(file: str, skip_stored: bool, new: str | None) -> None:
    if skip_stored and new is not None:
        raise CommandError("give only one of --skip-stored and --new")
    if new == "" or (new and file == "-" and sys.stdin.isatty()):
        raise CommandError(
            "--new takes a name for this import, and then the file: --new february february.jsonl"
        )


def _open_input(file: str) -> BinaryIO:
    return sys.stdin.buffer if file == "-" else Path(file).expanduser().open("rb")
