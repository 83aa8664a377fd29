"""Reads a CSV file as declared columns. Its separator and its number format are found from the file alone."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from wowquery.csv_files.cells import NUMBER_TYPES, CsvColumn, NumberNotation
from wowquery.csv_files.table import CsvTable
from wowquery.csv_files.text_file import TextFile
from wowquery.csv_files.totals import TotalsFilter


class CsvBatch(NamedTuple):
    """Consecutive rows of a CSV file, column by column."""

    lines: Sequence[int]
    """The line on which each row begins."""
    values: dict[str, Sequence[str | None]]
    """The cells of each column that the file has, in their canonical spelling."""
    faults: dict[int, str]
    """By line: why a cell of that row does not fit. The values of such a row must not be used."""


def read_csv(file: TextFile, columns: Sequence[CsvColumn]) -> Iterator[CsvBatch]:
    """Read every row of a file, in batches and in bounded memory.

    A bad cell is reported in its batch. A file that is not a regular table with these columns raises
    `UnreadableFile`.
    """
    table = CsvTable(file, columns)
    number_cells = [itemgetter(at) for at, column in table.columns if column.type in NUMBER_TYPES]
    # Where the comma is the decimal mark, spreadsheets separate cells with something else.
    notation = NumberNotation(
        lambda: (set(map(cell, rows.cells)) for rows in table.rows() for cell in number_cells),
        presumes_points=table.separator == ",",
    )
    for lines, rows, _ in map(TotalsFilter(table, notation).without_total, table.rows()):
        batch = CsvBatch(lines, {}, {})
        for at, column in table.columns:
            cells = list(map(itemgetter(at), rows))
            batch.values[column.name], refused = column.read_all(cells, notation)
            for line, cell in zip(lines, cells, strict=True) if refused else ():
                if cell in refused:
                    batch.faults.setdefault(line, refused[cell])
        yield batch
