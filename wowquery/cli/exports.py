"""Rows as JSON Lines or CSV, written chunk by chunk."""

import csv
import io
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from wowquery.cli.columns import Column
from wowquery.cli.output import write
from wowquery.model.exact import decode_json, encode_json

# What spreadsheets take for the start of a formula, in its full-width forms too.
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00]*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def write_lines(rows: Sequence[bytes]) -> None:
    write(b"\n".join([*rows, b""]))


def write_csv(rows: Sequence[bytes], columns: Sequence[Column], *, header: bool) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    if header:
        writer.writerow(_cell(column.name) for column in columns)
    writer.writerows([_cell(column.of(row)) for column in columns] for row in map(decode_json, rows))
    write(text.getvalue().encode())


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    return encode_json(value).decode() if isinstance(value, (bool, list, dict)) else value
