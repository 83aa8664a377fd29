"""Rows as JSON Lines or CSV, written chunk by chunk."""

import csv
import io
import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from wowquery.cli.columns import Column
from wowquery.cli.output import write
from wowquery.model.exact import decode_json, encode_json

# What spreadsheets take for the start of a formula, in its full-width forms too.
_SIGN = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
_FORMULA = re.compile(rf"[\t\r\n]|[\s\x00]*{_SIGN}")
# Split at semicolons or tabs, a row has its quotes in the middle of cells, where they hold nothing together.
_BEFORE_FORMULA = re.compile(rf'[;\t\r\n](?=(?:[^\S\t\r\n]|["\x00])*{_SIGN})')


def write_lines(rows: Sequence[bytes]) -> None:
    write(b"\n".join([*rows, b""]))


def write_csv(rows: Sequence[bytes], columns: Sequence[Column], *, header: bool) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    if header:
        writer.writerow(_cell(column.name) for column in columns)
    writer.writerows(_row([column.of(row) for column in columns]) for row in map(decode_json, rows))
    write(text.getvalue().encode())


def _row(values: Sequence[Any]) -> list[Any]:
    cells = [_cell(value) for value in values]
    # Unless it is split at commas, `-5,1+cmd` is one cell. A space makes that text, and leaves -5 a number.
    if cells and _is_negative(cells[0]) and any(isinstance(cell, str) for cell in cells):
        cells[0] = f" {cells[0]}"
    return cells


def _is_negative(cell: object) -> bool:
    return isinstance(cell, int | Decimal) and str(cell).startswith("-")


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        text = _BEFORE_FORMULA.sub(r"\g<0>'", value)
        return f"'{text}" if _FORMULA.match(value) else text
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    if isinstance(value, (bool, list, dict)):
        # Of the separators only a semicolon stands bare in JSON, and its escape keeps the value.
        return _BEFORE_FORMULA.sub(r"\\u003b", encode_json(value).decode())
    return value
