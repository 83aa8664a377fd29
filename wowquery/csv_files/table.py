"""The table in a CSV file: its header, its separator and its rows, all as text."""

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

_LONGEST = 2_000_000
"""Characters in a line, or in a cell."""
_HEAD_LINES = 100
_SEPARATORS = ",;\t|"
_NAMES_SEPARATOR = re.compile(r'"?sep=([^"\w\r\n])"?\s*', re.IGNORECASE)


class RowBlock(NamedTuple):
    lines: list[int]
    """On which each row begins."""
    cells: list[tuple[str, ...]]
    """Tuples, which the garbage collector soon stops tracking."""
    last: bool


class _Record(NamedTuple):
    """A row near the top of a file, as one separator would part it."""

    separator: str
    line: int
    end: int
    cells: list[str]


class CsvTable:
    """The header is the first row that names every required column, and it decides the separator."""

    def __init__(self, file: TextFile, columns: Sequence[CsvColumn]) -> None:
        # The limit is the whole process's, so it is only ever raised.
        csv.field_size_limit(max(_LONGEST, csv.field_size_limit()))
        self.file = file
        head = list(islice(chain.from_iterable(file.blocks(_LONGEST)), _HEAD_LINES))
        records = list(_records(head))
        self._header = header = self._find_header(records, columns)
        unstripped = next(csv.reader(head[header.line - 1 :], delimiter=header.separator))[1:]
        self._padded = any(unstripped) and all(cell[0] == " " for cell in unstripped if cell)
        self.width = max(index for index, cell in enumerate(header.cells, 1) if cell.strip())
        """Without any columns at the end that have no name."""
        self.separator = header.separator if len(header.cells) > 1 else None
        self.columns = [(at, it) for it in columns if (at := self._position(it, columns)) is not None]
        """The declared ones that the file has, each with its position in a row."""
        self._typed = {at: column for at, column in self.columns if column.type != "text"}
        for record in records:
            if record.separator == header.separator and record.line < header.line:
                self._check_title(record)

    def rows(self) -> Iterator[RowBlock]:
        """Those that are not blank, a block of the file at a time. Each has the header's columns."""
        header, blocks = self._header, 0

        def counted() -> Iterator[list[str]]:
            nonlocal blocks
            for block in self.file.blocks(_LONGEST):
                blocks += 1
                yield block

        text = islice(chain.from_iterable(counted()), header.end, None)
        reader = csv.reader(text, delimiter=header.separator, skipinitialspace=self._padded, strict=True)
        lines: list[int] = []
        rows: list[tuple[str, ...]] = []
        begun, size, first = 1, 0, header.end + 1
        line = first
        try:
            for row in reader:
                following = first + reader.line_num
                if (row and row[0].strip()) or any(map(str.strip, row)):
                    if len(row) != size:
                        size = self._even_size(row, size, line, rows[-1] if rows else ())
                    if following - line > 1:
                        self._check_quoted_lines(row, line)
                    if blocks != begun and rows:
                        yield self._checked(RowBlock(lines, rows, last=False))
                        lines, rows, begun = [], [], blocks
                    lines.append(line)
                    rows.append(tuple(row))
                line = following
        except csv.Error:
            raise self.file.fault(
                line,
                f"a quote is not closed within {_LONGEST:,} characters, or text follows the closing one: "
                "end a quoted cell with a quote, and double each quote within it",
            ) from None
        if rows:
            yield self._checked(RowBlock(lines, rows, last=True))

    def _even_size(self, row: Sequence[str], size: int, line: int, before: Sequence[str] = ()) -> int:
        """How many cells to expect. Rows may end in more separators than the header only if they all do."""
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
        """Two stray quotes make one sound row of all the lines from the one to the other."""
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
                column.read(cells[at]) for at, column in self._typed.items() if column.type != "identifier"
            ]
        except ValueError:
            return False
        return any(values)

    def _checked(self, rows: RowBlock) -> RowBlock:
        header = tuple(self._header.cells)
        if self.width > 1 and header in rows.cells:
            raise self.file.fault(rows.lines[rows.cells.index(header)], "it repeats the header: remove it")
        if "\ufeff" in "".join(map(itemgetter(0), rows.cells)):
            line = next(at for at, row in zip(rows.lines, rows.cells, strict=True) if "\ufeff" in row[0])
            raise self.file.fault(line, "a second file begins here, with a byte order mark: give each alone")
        if max(map(len, rows.cells)) > len(header):
            for line, row in zip(rows.lines, rows.cells, strict=True):
                self._even_size(row, 0, line)
        return rows

    def _find_header(self, records: Sequence[_Record], columns: Sequence[CsvColumn]) -> _Record:
        if not records:
            raise UnreadableFile(f"{self.file.name} is empty: name each column on its first line")

        def lacking(record: _Record) -> list[str]:
            names = set(map(_folded, record.cells))
            return [each.name for each in columns if each.required and _folded(each.name) not in names]

        header = min(records, key=lambda record: (len(lacking(record)), record.line, -len(record.cells)))
        if missing := lacking(header):
            raise self.file.fault(
                header.line,
                f"the header has no column {', '.join(missing)}: name each column in one row, "
                f"within the first {_HEAD_LINES} lines",
            )
        return header

    def _position(self, column: CsvColumn, columns: Sequence[CsvColumn]) -> int | None:
        others = {each.name for each in columns} - {column.name}
        found = [
            index
            for index, cell in enumerate(self._header.cells)
            if _folded(cell) == _folded(column.name) and cell.strip() not in others
        ]
        if len(found) > 1 or (column.required and not found):
            how = "twice" if found else "only as another's name"
            raise self.file.fault(
                self._header.line, f"the header has the column {column.name} {how}: rename one"
            )
        return found[0] if found else None

    def _check_title(self, record: _Record) -> None:
        """What is above the header is passed over, so it must not be a row of the table."""
        if len(record.cells) < self.width:
            return
        filled = sum(bool(cell.strip()) for cell in record.cells)
        if 2 * filled > self.width or any(record.cells[at][:1].isdigit() for at in self._typed):
            raise self.file.fault(
                record.line,
                f"it looks like a row of the table, but is above the header on line {self._header.line}: "
                "remove it, or move it below",
            )


def _records(head: Sequence[str]) -> Iterator[_Record]:
    named = _NAMES_SEPARATOR.fullmatch(head[0]) if head else None
    above = 1 if named else 0
    for separator in named[1] if named else _SEPARATORS:
        reader, end = csv.reader(head[above:], delimiter=separator, skipinitialspace=True), above
        with suppress(csv.Error):
            for cells in reader:
                line, end = end + 1, above + reader.line_num
                if any(cell.strip(_SEPARATORS).strip() for cell in cells):
                    yield _Record(separator, line, end, cells)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()
