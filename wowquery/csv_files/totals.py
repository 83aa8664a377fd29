"""Rows of totals, which are no records: to read one would count every number twice."""

import re
from collections.abc import Sequence
from decimal import Decimal
from operator import itemgetter

from wowquery.csv_files.cells import NULL_SPELLINGS, NUMBER_TYPES, NumberNotation
from wowquery.csv_files.table import CsvTable, RowBlock
from wowquery.model.codec.exact import EXACT

_WORDS = (
    *("total", "totals", "grand total", "subtotal", "sum"),
    *("summe", "gesamt", "totaal", "totale", "totalt", "suma", "итого", "合计", "合計"),
)
_LABELS = frozenset(
    spelt(word) + colon
    for word in _WORDS
    for spelt in (str.lower, str.upper, str.title, str.capitalize)
    for colon in ("", ":")
)
_LABELS_OR_NONE = _LABELS | {""}
_BEGINS_AS_LABEL = re.compile(rf"({'|'.join(_WORDS)})\b", re.IGNORECASE)
_FIGURE = re.compile(r"\W*\d[\d\W]*")


class TotalsFilter:
    """Leaves out a last row that plainly is a total. Refuses one that only may be one."""

    def __init__(self, table: CsvTable, notation: NumberNotation) -> None:
        self._table = table
        self._notation = notation
        self._described = [at for at, column in table.columns if column.type not in NUMBER_TYPES]
        self._numbers = [at for at, column in table.columns if column.type in NUMBER_TYPES]
        self._typed = [(at, column) for at, column in table.columns if column.type != "text"]
        self._categories: list[tuple[int, Sequence[str]]] = []
        """The first two whole rows with such a label, as in statistics that give a total beside its parts."""

    def removed(self, rows: RowBlock) -> RowBlock:
        lines, cells, last = rows
        if not _LABELS_OR_NONE.isdisjoint(map(itemgetter(0), cells)):
            for line, row in zip(lines, cells[:-1] if last else cells, strict=False):
                if _label(row) in _LABELS:
                    self._check_within(line, row)
        if last and self._is_total(lines[-1], cells[-1]):
            return RowBlock(lines[:-1], cells[:-1], last)
        if last and len(self._categories) == 1 and self._is_sum(*self._categories[0], least=2):
            raise self._among_others(self._categories[0][0])
        return rows

    def _check_within(self, line: int, row: Sequence[str]) -> None:
        is_whole = all(row[at].strip() for at in self._described)
        if _has_only_figures(row) and (not is_whole or _label(row).lower().startswith("subtotal")):
            raise self._among_others(line)
        self._categories = [*self._categories, (line, row)][:2]

    def _is_total(self, line: int, row: Sequence[str]) -> bool:
        label = _label(row)
        if not _BEGINS_AS_LABEL.match(label):
            return False
        if self._categories:
            self._check_within(line, row)
            return False
        is_plain = _has_only_figures(row) and (label in _LABELS or not self._could_be_a_record(row))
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
            for at, column in self._typed:
                column.read(row[at], self._notation)
        except ValueError:
            return False
        return bool(row[0].strip())

    def _is_sum(self, line: int, row: Sequence[str], least: int) -> bool:
        """Whether its figures are the sums of the rows above, `least` or more, but for their rounding."""
        figures = [at for at, cell in enumerate(row) if _FIGURE.fullmatch(cell)]
        places = [at for at in figures if at in self._numbers] or figures
        try:
            totals = [self._number(row[at]) for at in places]
            left, count = totals, 0
            for lines, cells, _ in self._table.rows():
                for above in (each for number, each in zip(lines, cells, strict=True) if number < line):
                    left = [
                        EXACT.subtract(it, self._number(above[at]))
                        for it, at in zip(left, places, strict=True)
                    ]
                    count += 1
        except (ValueError, IndexError):
            return False
        enough = count >= least and (any(totals) or not least)
        return enough and all(
            abs(it) <= count * _rounding(total) for it, total in zip(left, totals, strict=True)
        )

    def _number(self, cell: str) -> Decimal:
        cell = cell.strip()
        return Decimal(0 if cell.upper() in NULL_SPELLINGS else self._notation.plain(cell))

    def _among_others(self, line: int) -> Exception:
        return self._table.file.fault(line, "it looks like a row of totals among the others: remove it")


def _label(row: Sequence[str]) -> str:
    return next(filter(None, map(str.strip, row)))


def _has_only_figures(row: Sequence[str]) -> bool:
    """Whether it has numbers after its label, and nothing else."""
    filled = [cell for cell in row if cell.strip()][1:]
    return bool(filled) and all(map(_FIGURE.fullmatch, filled))


def _rounding(total: Decimal) -> Decimal:
    """How far a spreadsheet may have moved one figure by saving it with as many places as this."""
    exponent = int(total.as_tuple().exponent)
    return Decimal(5).scaleb(exponent - 1) if exponent < -1 else Decimal(0)
