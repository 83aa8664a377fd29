"""Finds the rows of totals that spreadsheets add to a CSV file.

Such a row is no record: to read it would count every number twice.
"""

import re
from collections.abc import Sequence
from decimal import Decimal
from operator import itemgetter

from wowquery.csv_files.cells import NULL_SPELLINGS, NUMBER_TYPES, NumberNotation
from wowquery.csv_files.table import CsvTable, RowBlock
from wowquery.model.codec.exact import EXACT

_TOTAL_WORDS = (
    *("total", "totals", "grand total", "subtotal", "sum"),
    *("summe", "gesamt", "totaal", "totale", "totalt", "suma", "итого", "合计", "合計"),
)
_LABELS = frozenset(
    in_case(word) + colon
    for word in _TOTAL_WORDS
    for in_case in (str.lower, str.upper, str.title, str.capitalize)
    for colon in ("", ":")
)
_LABELS_OR_NONE = _LABELS | {""}
_BEGINS_AS_LABEL = re.compile(rf"({'|'.join(_TOTAL_WORDS)})\b", re.IGNORECASE)
_NUMBER = re.compile(r"\W*\d[\d\W]*")


class TotalsFilter:
    """Leaves out a last row that plainly is a total, and refuses the file for a row that only may be one."""

    def __init__(self, table: CsvTable, notation: NumberNotation) -> None:
        self._table = table
        self._notation = notation
        self._other_positions = [at for at, column in table.columns if column.type not in NUMBER_TYPES]
        self._number_positions = [at for at, column in table.columns if column.type in NUMBER_TYPES]
        self._non_text_columns = [(at, column) for at, column in table.columns if column.type != "text"]
        self._labelled_records: list[tuple[int, Sequence[str]]] = []
        """The first two records labelled as totals. Statistics may have `Total` as a category."""

    def without_total(self, rows: RowBlock) -> RowBlock:
        """Return a block without its row of totals, if it has one. Blocks must be given in order."""
        lines, cells, last = rows
        if not _LABELS_OR_NONE.isdisjoint(map(itemgetter(0), cells)):
            for line, row in zip(lines, cells[:-1] if last else cells, strict=False):
                if _label(row) in _LABELS:
                    self._check_labelled_row(line, row)
        if last and self._is_total(lines[-1], cells[-1]):
            return RowBlock(lines[:-1], cells[:-1], last)
        if last and len(self._labelled_records) == 1 and self._is_sum(*self._labelled_records[0], least=2):
            raise self._misplaced_total(self._labelled_records[0][0])
        return rows

    def _check_labelled_row(self, line: int, row: Sequence[str]) -> None:
        """Refuse a row labelled as a total unless it reads as a record, and remember it if it does."""
        is_complete = all(row[at].strip() for at in self._other_positions)
        if _has_only_numbers(row) and (not is_complete or _label(row).lower().startswith("subtotal")):
            raise self._misplaced_total(line)
        self._labelled_records = [*self._labelled_records, (line, row)][:2]

    def _is_total(self, line: int, row: Sequence[str]) -> bool:
        """Whether the file's last row is a total. If that is in doubt, the file is refused."""
        label = _label(row)
        if not _BEGINS_AS_LABEL.match(label):
            return False
        if self._labelled_records:
            self._check_labelled_row(line, row)
            return False
        is_plain = _has_only_numbers(row) and (label in _LABELS or not self._could_be_a_record(row))
        if is_plain and self._is_sum(line, row, least=0):
            return True
        if is_plain or self._is_sum(line, row, least=2):
            reason = "is not the sum of the rows above" if is_plain else "may be a row like the others"
            raise self._table.file.fault(
                line,
                f"it looks like a row of totals, but {reason}: remove it, or move it up if it is no total",
            )
        return False

    def _could_be_a_record(self, row: Sequence[str]) -> bool:
        try:
            for at, column in self._non_text_columns:
                column.read(row[at], self._notation)
        except ValueError:
            return False
        return bool(row[0].strip())

    def _is_sum(self, line: int, row: Sequence[str], least: int) -> bool:
        """Whether a row's numbers are, but for rounding, the sums of the `least` or more rows above it."""
        numbers = [at for at, cell in enumerate(row) if _NUMBER.fullmatch(cell)]
        positions = [at for at in numbers if at in self._number_positions] or numbers
        try:
            totals = [self._number(row[at]) for at in positions]
            remainders, count = totals, 0
            for lines, cells, _ in self._table.rows():
                for above in (each for number, each in zip(lines, cells, strict=True) if number < line):
                    remainders = [
                        EXACT.subtract(it, self._number(above[at]))
                        for it, at in zip(remainders, positions, strict=True)
                    ]
                    count += 1
        except (ValueError, IndexError):
            return False
        enough = count >= least and (any(totals) or not least)
        return enough and all(
            abs(it) <= count * _rounding(total) for it, total in zip(remainders, totals, strict=True)
        )

    def _number(self, cell: str) -> Decimal:
        cell = cell.strip()
        return Decimal(0 if cell.upper() in NULL_SPELLINGS else self._notation.normalize(cell))

    def _misplaced_total(self, line: int) -> Exception:
        return self._table.file.fault(line, "it looks like a row of totals among the others: remove it")


def _label(row: Sequence[str]) -> str:
    """A row's first cell that is not blank."""
    return next(filter(None, map(str.strip, row)))


def _has_only_numbers(row: Sequence[str]) -> bool:
    """Whether a row has numbers after its label, and nothing else."""
    filled = [cell for cell in row if cell.strip()][1:]
    return bool(filled) and all(map(_NUMBER.fullmatch, filled))


def _rounding(total: Decimal) -> Decimal:
    """How far a spreadsheet may have moved one figure by saving it with as many places as this."""
    exponent = int(total.as_tuple().exponent)
    return Decimal(5).scaleb(exponent - 1) if exponent < -1 else Decimal(0)
