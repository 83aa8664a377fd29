"""The entities of a run. All are read first, so that a fault in the file leaves nothing half-written."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

from wowquery.cli.mistakes import Mistake
from wowquery.errors import MalformedQuery
from wowquery.handlers.arguments import json_arguments
from wowquery.language.parsing.faults import Faults, quoted
from wowquery.language.parsing.text import decode

_SEPARATORS = ",;\t"
_THOUSANDS = re.compile(r" *[+-]?[1-9][0-9]{0,2}\.[0-9]{3} *")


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


def read_entities(file: str, format: InputFormat | None, needed: Sequence[str]) -> dict[int, dict[str, Any]]:
    """By the number of the line on which each ends. `needed` names the columns that CSV must have."""
    content = sys.stdin.buffer.read() if file == "-" else Path(file).expanduser().read_bytes()
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Mistake(f"{file} is not UTF-8, at byte {error.start}: save it in that encoding") from None
    if format is InputFormat.CSV or (format is None and file.lower().endswith((".csv", ".tsv"))):
        return dict(_rows(file, text, needed))
    return dict(_lines(file, text))


def _lines(file: str, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            if line.strip():
                yield number, json_arguments(decode(line))
        except (Faults, MalformedQuery) as fault:
            reason = fault.error() if isinstance(fault, Faults) else fault
            raise Mistake(f"{file}, line {number}: {reason}; give JSON Lines, or --input csv") from None


def _rows(file: str, text: str, needed: Sequence[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """An empty cell is an absent value, not empty text."""
    first = next((line for line in io.StringIO(text, newline=None) if line.strip(_SEPARATORS + " \n")), None)
    if first is None:
        raise Mistake(f"{file} is empty: name each placeholder on its first line")
    # The header, whose names are known, says how the file is written.
    separator = max(_SEPARATORS, key=first.count)
    padded = f"{separator} " in first
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=padded, strict=True
    )
    rows = (row for row in reader if any(map(str.strip, row)))
    try:
        header = _header(next(rows, []), needed)
        for row in rows:
            if any(row[len(header) :]):
                raise csv.Error(f"it has {len(row)} cells, and the header {len(header)}")
            cells = dict(zip(header, row, strict=False))
            if separator == ";":
                _refuse_thousands(cells.get(name, "") for name in needed)
            yield reader.line_num, {name: cell or None for name, cell in cells.items()}
    except csv.Error as error:
        raise Mistake(f"{file}, line {reader.line_num}: {error}") from None


def _header(cells: Sequence[str], needed: Sequence[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    respelt = {name.casefold(): name for name in needed if name not in names}
    header = [name if name in needed else respelt.get(name.casefold(), name) for name in names]
    if len(set(named := [name for name in header if name])) < len(named):
        raise csv.Error("the header names a column twice")
    if missing := [name for name in needed if name not in header]:
        raise csv.Error(
            f"the header {quoted(','.join(names))} has no column {missing[0]}: "
            "name each placeholder on the first line"
        )
    return header


def _refuse_thousands(cells: Iterable[str]) -> None:
    """Spreadsheets write semicolons where the comma is the decimal mark, and a point may part thousands."""
    if doubtful := next(filter(_THOUSANDS.fullmatch, cells), None):
        raise csv.Error(f"{quoted(doubtful)} may be thousands or a fraction: save the file with commas")
