"""The entities of a run. All are read first, so that a fault in the file leaves nothing half-written."""

import sys
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Any

from wowquery.catalog.templates import UnfitRow
from wowquery.cli.mistakes import Mistake
from wowquery.csv_files.cells import CsvColumn
from wowquery.csv_files.reader import read_csv
from wowquery.csv_files.text import TextFile, UnreadableFile
from wowquery.errors import MalformedQuery
from wowquery.handlers.arguments import json_arguments
from wowquery.language.parsing.faults import Faults, quoted
from wowquery.language.parsing.text import decode


class InputFormat(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


def read_settings(pairs: Sequence[str]) -> dict[str, str]:
    values = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or name in values:
            raise Mistake(f"--set {quoted(name)} is {'repeated' if equals else 'not written as NAME=VALUE'}")
        values[name] = value
    return values


def read_entities(
    name: str, format: InputFormat | None, columns: Sequence[CsvColumn], fixed: dict[str, str]
) -> dict[int, Any]:
    """By the line on which each begins, with the `fixed` values. `columns` are of all the placeholders."""
    # A pipe can be read only once.
    file = (
        TextFile(name, Path(name).expanduser().read_bytes())
        if name != "-"
        else TextFile("standard input", sys.stdin.buffer.read())
    )
    named_csv = name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
    try:
        if format is InputFormat.CSV or (format is None and named_csv):
            return dict(_rows(file, [each for each in columns if each.name not in fixed], fixed))
        return dict(_lines(file, fixed))
    except UnreadableFile as error:
        raise Mistake(str(error)) from None


def _lines(file: TextFile, fixed: dict[str, str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(chain.from_iterable(file.blocks(sys.maxsize - 1)), 1):
        try:
            if line.strip():
                yield number, json_arguments(decode(line)) | fixed
        except (Faults, MalformedQuery) as fault:
            reason = fault.error() if isinstance(fault, Faults) else fault
            raise file.fault(number, f"{reason}; give JSON Lines, or --input csv") from None


def _rows(file: TextFile, columns: Sequence[CsvColumn], fixed: dict[str, str]) -> Iterator[tuple[int, Any]]:
    for lines, values, faults in read_csv(file, columns):
        for line, *row in zip(lines, *values.values(), strict=True):
            entity = dict(zip(values, row, strict=True)) | fixed
            yield line, UnfitRow(faults[line]) if line in faults else entity
