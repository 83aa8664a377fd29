"""Finds the header and the separator of a CSV file, and splits the rest into rows of text.

A file that cannot be split with certainty, such as one with uneven rows or stray quotes, is refused.
"""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple

from wowquery.csv_files.cells import CsvColumn
from wowquery.csv_files.text_file import TextFile, UnreadableFile

_MAX_LENGTH = 2_000_000
"""The most characters that a line or a cell may have."""
_HEAD_LINES = 100
_SEPARATORS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=([^"\w\r\n])"?\s*', re.IGNORECASE)


class RowBlock(NamedTuple):
    """Consecutive rows of a file, as text."""

    lines: list[int]
    """The line on which each row begins."""
    cells: list[tuple[str, ...]]
    """Tuples, which the garbage collector soon stops tracking."""
    last: bool
    """Whether the file ends with this block."""


class _HeadRow(NamedTuple):
    """A row near the top of a file, as one possible separator would split it. It may be the header."""

    separator: str
    line: int
    end: int
    """Its last line, which is not its first if a quoted cell has line breaks."""
    cells: list[str]


class CsvTable:
    """A CSV file's header and rows.

    The header is the first row that names every required column, and it decides the separator.
    """

    def __init__(self, file: TextFile, columns: Sequence[CsvColumn]) -> None:
        # The limit is the whole process's, so it is only ever raised.
        csv.field_size_limit(max(_MAX_LENGTH, csv.field_size_limit()))
        self.file = file
        head = list(islice(chain.from_iterable(file.blocks(_MAX_LENGTH)), _HEAD_LINES))
        candidates = list(_head_rows(head))
        self._header = header = self._find_header(candidates, columns)
        unstripped = next(csv.reader(head[header.line - 1 :], delimiter=header.separator))[1:]
        self._padded = any(unstripped) and all(cell[0] == " " for cell in unstripped if cell)
        """Whether spaces follow each separator in the header. They are then dropped in every row."""
        self.width = max(index for index, cell in enumerate(header.cells, 1) if cell.strip())
        """How many columns there are, not counting unnamed ones at the end."""
        self.separator = header.separator if len(header.cells) > 1 else None
        self.columns = [(at, it) for it in columns if (at := self._position(it, columns)) is not None]
        """The declared columns that the file has, each after its position in a row."""
        self._non_text_columns = {at: column for at, column in self.columns if column.type != "text"}
        for candidate in candidates:
            if candidate.separator == header.separator and candidate.line < header.line:
                self._check_title(candidate)

    def rows(self) -> Iterator[RowBlock]:
        """Read the rows that are not blank, a block at a time. Each has a cell for every named column."""
        header, blocks_read = self._header, 0

        def counted_blocks() -> Iterator[list[str]]:
            nonlocal blocks_read
            for block in self.file.blocks(_MAX_LENGTH):
                blocks_read += 1
                yield block

        text = islice(chain.from_iterable(counted_blocks()), header.end, None)
        reader = csv.reader(text, delimiter=header.separator, skipinitialspace=self._padded, strict=True)
        lines: list[int] = []
        rows: list[tuple[str, ...]] = []
        batch_block, size, first = 1, 0, header.end + 1
        line = first
        try:
            for row in reader:
                next_line = first + reader.line_num
                if (row and row[0].strip()) or any(map(str.strip, row)):
                    if len(row) != size:
                        size = self._check_length(row, size, line, rows[-1] if rows else ())
                    if next_line - line > 1:
                        self._check_quoted_lines(row, line)
                    if blocks_read != batch_block and rows:
                        yield self._check_block(RowBlock(lines, rows, last=False))
                        lines, rows, batch_block = [], [], blocks_read
                    lines.append(line)
                    rows.append(tuple(row))
                line = next_line
        except csv.Error:
            raise self.file.fault(
                line,
                f"a quote is not closed within {_MAX_LENGTH:,} characters, or text follows the closing one: "
                "end a quoted cell with a quote, and double each quote within it",
            ) from None
        if rows:
            yield self._check_block(RowBlock(lines, rows, last=True))

    def _check_length(self, row: Sequence[str], size: int, line: int, before: Sequence[str] = ()) -> int:
        """Check a row whose length differs from the last one's, and return the length to expect from now on.

        Rows may end in more separators than the header only if they all do.
        """
        named = len(self._header.cells)
        # Rows may differ in the unnamed columns at the end only while those are empty.
        spills = bool(before) and any(map(str.strip, (*row[self.width :], *before[self.width :])))
        fits = self.width <= len(row) <= named and size <= named and not spills
        if fits or (not size and len(row) > named and not any(map(str.strip, row[named:]))):
            return len(row)
        above = f"the rows above have {size}" if size > named or spills else f"the header has {self.width}"
        raise self.file.fault(
            line,
            f"it has {len(row)} cell{'s' * (len(row) > 1)}, and {above}: give every row a cell for each "
            f"column, and quote a cell that holds {self._header.separator!r}",
        )

    def _check_quoted_lines(self, row: Sequence[str], line: int) -> None:
        """Refuse a quoted cell whose lines look like rows: two stray quotes swallow all between them."""
        separator = self._header.separator
        parts = [part.split(separator) for part in separator.join(row).splitlines()]
        is_prose = not self._padded and any(f"{separator} " in cell for cell in row if "\n" in cell)
        if (
            len(parts) > 1
            and not is_prose
            and all(len(part) == len(row) and self._fits(part) for part in parts)
        ):
            raise self.file.fault(
                line,
                "a quoted cell holds lines that look like rows: "
                "put a text that has a quote within quotes, and double that quote. If the cell is meant, "
                "save the file with another separator",
            )

    def _fits(self, cells: Sequence[str]) -> bool:
        """Whether every cell is of its column's type, and not just by being text or empty."""
        try:
            values = [
                column.read(cells[at])
                for at, column in self._non_text_columns.items()
                if column.type != "identifier"
            ]
        except ValueError:
            return False
        return any(values)

    def _check_block(self, rows: RowBlock) -> RowBlock:
        """Refuse a block that repeats the header, starts a second file, or has cells beyond the header's."""
        header = tuple(self._header.cells)
        if self.width > 1 and header in rows.cells:
            raise self.file.fault(rows.lines[rows.cells.index(header)], "it repeats the header: remove it")
        if "\ufeff" in "".join(map(itemgetter(0), rows.cells)):
            line = next(at for at, row in zip(rows.lines, rows.cells, strict=True) if "\ufeff" in row[0])
            raise self.file.fault(line, "a second file begins here, with a byte order mark: give each alone")
        if max(map(len, rows.cells)) > len(header):
            for line, row in zip(rows.lines, rows.cells, strict=True):
                self._check_length(row, 0, line)
        return rows

    def _find_header(self, candidates: Sequence[_HeadRow], columns: Sequence[CsvColumn]) -> _HeadRow:
        if not candidates:
            raise UnreadableFile(f"{self.file.name} is empty: name each column on its first line")

        def lacking(candidate: _HeadRow) -> list[str]:
            names = set(map(_comparable_name, candidate.cells))
            return [
                each.name for each in columns if each.required and _comparable_name(each.name) not in names
            ]

        header = min(
            candidates, key=lambda candidate: (len(lacking(candidate)), candidate.line, -len(candidate.cells))
        )
        if missing := lacking(header):
            raise self.file.fault(
                header.line,
                f"the header has no column {', '.join(missing)}: name each column in one row, "
                f"within the first {_HEAD_LINES} lines",
            )
        return header

    def _position(self, column: CsvColumn, columns: Sequence[CsvColumn]) -> int | None:
        """The index of a column in the header, in any letter case. `None` if it is optional and absent."""
        others = {each.name for each in columns} - {column.name}
        found = [
            index
            for index, cell in enumerate(self._header.cells)
            if _comparable_name(cell) == _comparable_name(column.name) and cell.strip() not in others
        ]
        if len(found) > 1 or (column.required and not found):
            how = "twice" if found else "only as another's name"
            raise self.file.fault(
                self._header.line, f"the header has the column {column.name} {how}: rename one"
            )
        return found[0] if found else None

    def _check_title(self, candidate: _HeadRow) -> None:
        """Refuse a row above the header that looks like data, since such rows are passed over as titles."""
        if len(candidate.cells) < self.width:
            return
        filled = sum(bool(cell.strip()) for cell in candidate.cells)
        if 2 * filled > self.width or any(candidate.cells[at][:1].isdigit() for at in self._non_text_columns):
            raise self.file.fault(
                candidate.line,
                f"it looks like a row of the table, but is above the header on line {self._header.line}: "
                "remove it, or move it below",
            )


def _head_rows(head: Sequence[str]) -> Iterator[_HeadRow]:
    """Split a file's first lines with each possible separator, or with the one that a `sep=` line names."""
    named = _SEP_LINE.fullmatch(head[0]) if head else None
    above = 1 if named else 0
    for separator in named[1] if named else _SEPARATORS:
        reader, end = csv.reader(head[above:], delimiter=separator, skipinitialspace=True), above
        with suppress(csv.Error):
            for cells in reader:
                line, end = end + 1, above + reader.line_num
                if any(cell.strip(_SEPARATORS).strip() for cell in cells):
                    yield _HeadRow(separator, line, end, cells)


def _comparable_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()
