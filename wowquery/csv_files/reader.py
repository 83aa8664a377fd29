"""Reads a CSV file as declared columns, judging it by nothing but itself."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from wowquery.csv_files.cells import NUMBER_TYPES, CsvColumn, NumberNotation
from wowquery.csv_files.table import CsvTable
from wowquery.csv_files.text_file import TextFile
from wowquery.csv_files.totals import TotalsFilter


class CsvBatch(NamedTuple):
    """Some rows of a file, by column."""

    lines: Sequence[int]
    """On which each row begins."""
    values: dict[str, Sequence[str | None]]
    """Of each column that the file has, in the one spelling of its type."""
    faults: dict[int, str]
    """By line: why a cell of that row does not fit. The values of such a row must not be used."""


def read_csv(file: TextFile, columns: Sequence[CsvColumn]) -> Iterator[CsvBatch]:
    """Every row, in bounded memory. `UnreadableFile` if the file is not an even table of these columns."""
    table = CsvTable(file, columns)
    numbers = [itemgetter(at) for at, column in table.columns if column.type in NUMBER_TYPES]
    # Where the comma is the decimal mark, spreadsheets part cells with something else.
    notation = NumberNotation(
        lambda: (set(map(cell, rows.cells)) for rows in table.rows() for cell in numbers),
        presumes_points=table.separator == ",",
    )
    for lines, rows, _ in map(TotalsFilter(table, notation).removed, table.rows()):
        batch = CsvBatch(lines, {}, {})
        for at, column in table.columns:
            cells = list(map(itemgetter(at), rows))
            batch.values[column.name], refused = column.read_all(cells, notation)
            for line, cell in zip(lines, cells, strict=True) if refused else ():
                if cell in refused:
                    batch.faults.setdefault(line, refused[cell])
        yield batch
