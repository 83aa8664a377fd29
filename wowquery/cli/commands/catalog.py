"""`wowquery catalog list`, `show` and `run`: look at a catalog's stored queries and updates, and run one.

An entry is run once for each *entity*, which is a set of values for its placeholders. Entities come from
`--set`, and from a file of JSON Lines or CSV.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import asdict
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from wowquery.catalog.catalog import Catalog, CatalogListing
from wowquery.catalog.entries import CatalogEntry
from wowquery.catalog.queries import Statement
from wowquery.catalog.tasks import CatalogTask, OnError
from wowquery.catalog.templates import UnreadableEntity
from wowquery.cli import options
from wowquery.cli.failures import CommandError
from wowquery.cli.output import UpdateProgress, print_message, progress_bar, wants_table, write, write_json
from wowquery.cli.project import Project, model_named, require_database
from wowquery.csv_files.cells import CsvColumn
from wowquery.csv_files.reader import read_csv
from wowquery.csv_files.text_file import TextFile, UnreadableFile
from wowquery.errors import MalformedQuery, RunFailed
from wowquery.handlers.arguments import json_arguments
from wowquery.language.parsing.faults import ParseFaults, quote_name
from wowquery.language.parsing.text import parse_json
from wowquery.model.codec.exact import encode_json

_MAX_FAILURES_SHOWN = 20

CatalogName = Annotated[str, typer.Argument(metavar="CATALOG", help="The catalog's name.")]
EntryName = Annotated[str, typer.Argument(metavar="ID", help="The entry's id, or a label that only it has.")]


class InputFormat(StrEnum):
    """The values of `--input`: the format of a file of entities."""

    JSONL = "jsonl"
    CSV = "csv"


async def list_(
    context: typer.Context,
    catalog: Annotated[str | None, typer.Argument(metavar="[CATALOG]", help="List its entries.")] = None,
    format: options.FormatOption = None,
) -> None:
    """List the catalogs, or the entries of one."""
    listing = CatalogListing(Project.of(context).make_plane().container.catalog())
    listed: Sequence[Any] = await (listing.catalogs() if catalog is None else listing.list(catalog))
    if not wants_table(format):
        write_json(encode_json(listed))
        return
    from wowquery.cli.display.reports import show_listing

    show_listing([asdict(each) for each in listed])


async def show(
    context: typer.Context, catalog: CatalogName, id: EntryName, format: options.FormatOption = None
) -> None:
    """Show an entry without running it."""
    entry = await CatalogListing(Project.of(context).make_plane().container.catalog()).get(catalog, id)
    if not wants_table(format):
        write_json(encode_json(entry))
        return
    from wowquery.cli.display.reports import show_entry

    show_entry(entry)


async def run(
    context: typer.Context,
    catalog: CatalogName,
    id: EntryName,
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="Entities, or - for standard input.")
    ] = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A value, for every entity.")
    ] = None,
    input: Annotated[
        InputFormat | None, typer.Option(help="jsonl, unless FILE ends in .csv or .tsv.")
    ] = None,
    update: Annotated[bool, typer.Option("--update", help="Run an entry that appends.")] = False,
    timeout: Annotated[int, typer.Option(metavar="MS", help="Bounds each execution.")] = 0,
    on_error: Annotated[OnError, typer.Option(help="Whether to go on after a failure.")] = "stop",
    tenant: options.Tenant = None,
    strong: options.Strong = False,
    unbounded: options.Unbounded = False,
    bodies: options.Bodies = False,
    format: options.FormatOption = None,
) -> None:
    """Run an entry, once for each entity. As JSON, each result is a line."""
    plane, fixed = Project.of(context).make_plane(), _fixed_values(pairs or ())
    entry = await CatalogListing(folder := plane.container.catalog()).get(catalog, id)
    _check_arguments(entry, list(fixed), file, update)
    if not update:
        require_database(plane, [model_named(plane, entry.model or "")])
    async with plane:
        access = options.trusted_access(plane.gateway, tenant, strong, unbounded, bodies)
        task = await Catalog(folder, plane.gateway, access).bind(
            catalog, entry.id, kind=entry.kind or "read", timeout=timeout, on_error=on_error
        )
        # By line number. With no file there is one entity, on line 0.
        entities = {0: fixed} if file is None else _read_entities(file, input, task.columns(), fixed)
        options.warn_of_hidden_bodies(task.reload().target(plane.gateway), access)
        try:
            with progress_bar(
                f"Running {entry.label}", "entities", beside_output=not update
            ) as update_progress:
                await _write_results(_run_each(task, entities, update_progress), format, update)
        except RunFailed as failed:
            raise _failures_by_line(failed, list(entities), update) from None
        except asyncio.CancelledError as interrupt:
            # The KeyboardInterrupt that takes its place has none of its notes.
            for note in getattr(interrupt, "__notes__", ()):
                print_message(note)
            raise
    if update:
        applied = len(entities)
        write(
            f"Writes applied: {applied:,}.\n".encode()
            if wants_table(format)
            else b'{"applied":%d}\n' % applied
        )


def _check_arguments(entry: CatalogEntry, names: Sequence[str], file: str | None, update: bool) -> None:
    """Refuse arguments that do not suit the entry. `names` are those given with `--set`."""
    if update != (entry.kind == "update"):
        raise CommandError(
            f"{entry.id} is of type {entry.type}: {'leave out' if update else 'give'} --update"
        )
    taken = ", ".join(entry.placeholders) or "none"
    if unknown := [name for name in names if name not in entry.placeholders]:
        raise CommandError(f"{entry.id} has no placeholder {unknown[0]!r}; it has {taken}")
    if file is not None and not entry.placeholders:
        raise CommandError(f"{entry.id} has no placeholders, so it takes no entities: leave out {file}")


async def _run_each(
    task: CatalogTask, entities: dict[int, Any], update_progress: UpdateProgress
) -> AsyncIterator[Any]:
    """Run the task for each entity, and yield the results as they come."""
    lines, done = list(entities), 0

    def place(index: int) -> str:
        return "the end" if index == len(lines) else f"line {lines[index]}" if lines[index] else "this run"

    async with aclosing(task.executions(task.reload(), entities.values(), place)) as executions:
        async for results in executions:
            done += 1
            update_progress(done, len(lines), done)
            for item in results.items:
                yield item


async def _write_results(results: AsyncIterator[Any], format: StrEnum | None, update: bool) -> None:
    """Write the results as JSON Lines as they come, or as one table at the end, even after a failure."""
    if update or not wants_table(format):
        async for result in results:
            write(encode_json(result) + b"\n")
        return
    from wowquery.cli.display.reports import show_results

    rows = []
    try:
        async for result in results:
            rows.append(result._asdict() if isinstance(result, Statement) else result)
    except RunFailed:
        if rows:
            show_results(rows)
        raise
    show_results(rows)


def _failures_by_line(failed: RunFailed, lines: Sequence[int], update: bool) -> CommandError:
    """Report a run's failures by the line of each entity.

    All are listed, unless an update stored nothing: then the whole file is to be run again, and the first few
    are enough.
    """
    shown = failed.failures if failed.applied or not update else failed.failures[:_MAX_FAILURES_SHOWN]
    faults = [f"line {lines[each.index]}: {each.error}".removeprefix("line 0: ") for each in shown]
    if more := len(failed.failures) - len(shown):
        faults.append(f"... and {more:,} more")
    error = CommandError("\n".join(faults))
    if update:
        error.add_note(f"Writes applied: {failed.applied:,}. {failed.sequel}")
    return error


def _fixed_values(pairs: Sequence[str]) -> dict[str, str]:
    """Parse the `--set NAME=VALUE` options."""
    values = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or name in values:
            raise CommandError(
                f"--set {quote_name(name)} is {'repeated' if equals else 'not written as NAME=VALUE'}"
            )
        values[name] = value
    return values


def _read_entities(
    name: str, format: InputFormat | None, columns: Sequence[CsvColumn], fixed: dict[str, str]
) -> dict[int, Any]:
    """Read a file's entities, keyed by the line on which each begins, and add the `fixed` values to each.

    All are read before any is run, so that a fault in the file leaves nothing half-written. `columns` has one
    column for each placeholder.
    """
    # A pipe can be read only once.
    file = (
        TextFile(name, Path(name).expanduser().read_bytes())
        if name != "-"
        else TextFile("standard input", sys.stdin.buffer.read())
    )
    named_csv = name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
    try:
        if format is InputFormat.CSV or (format is None and named_csv):
            return dict(_csv_entities(file, [each for each in columns if each.name not in fixed], fixed))
        return dict(_json_entities(file, fixed))
    except UnreadableFile as error:
        raise CommandError(str(error)) from None


def _json_entities(file: TextFile, fixed: dict[str, str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(chain.from_iterable(file.blocks(sys.maxsize - 1)), 1):
        try:
            if line.strip():
                yield number, json_arguments(parse_json(line)) | fixed
        except (ParseFaults, MalformedQuery) as fault:
            reason = fault.error() if isinstance(fault, ParseFaults) else fault
            raise file.fault(number, f"{reason}; give JSON Lines, or --input csv") from None


def _csv_entities(
    file: TextFile, columns: Sequence[CsvColumn], fixed: dict[str, str]
) -> Iterator[tuple[int, Any]]:
    for lines, values, faults in read_csv(file, columns):
        for line, *row in zip(lines, *values.values(), strict=True):
            entity = dict(zip(values, row, strict=True)) | fixed
            yield line, UnreadableEntity(faults[line]) if line in faults else entity
