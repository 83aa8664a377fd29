"""Rows of totals, which are no records: to read one would count every number twice."""

import re
from collections.abc import Sequence
from decimal import Decimal
from operator import itemgetter

from wowquery.model.csv.cells import NULLS, NUMBERS, CsvColumn
from wowquery.model.csv.numbers import Notation
from wowquery.model.csv.table import Rows, Table
from wowquery.model.exact import EXACT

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
_BEGINS_AS_LABEL = re.compile(rf"({'|'.join(_WORDS)})\b", re.IGNORECASE)
_FIGURE = re.compile(r"\W*\d[\d\W]*")


class Totals:
    """Leaves out a last row that is labelled as a total and adds up. Refuses one that only may be one."""

    def __init__(self, table: Table, columns: Sequence[CsvColumn], notation: Notation) -> None:
        self._table = table
        self._notation = notation
        pairs = zip(table.positions, columns, strict=True)
        self._described = [at for at, column in pairs if at is not None and column.type not in NUMBERS]
        self._is_a_category = False
        """Whether a whole row has had such a label, as in statistics that give a total beside its parts."""

    def removed(self, rows: Rows) -> Rows:
        lines, cells, last = rows
        if not _LABELS.isdisjoint(map(itemgetter(0), cells)):
            for line, row in zip(lines, cells[:-1] if last else cells, strict=False):
                if row[0] in _LABELS:
                    self._check_within(line, row)
        if last and self._is_total(lines[-1], cells[-1]):
            return Rows(lines[:-1], cells[:-1], last)
        return rows

    def _check_within(self, line: int, row: Sequence[str]) -> None:
        is_whole = all(row[at].strip() for at in self._described)
        if _figures(row) and (not is_whole or row[0].lower().startswith("subtotal")):
            raise self._table.file.fault(line, "it looks like a row of totals among the others: remove it")
        self._is_a_category = True

    def _is_total(self, line: int, row: Sequence[str]) -> bool:
        label, figures = next(filter(None, map(str.strip, row))), _figures(row)
        if not figures or not _BEGINS_AS_LABEL.match(label):
            return False
        if self._is_a_category:
            self._check_within(line, row)
            return False
        if self._adds_up({at: row[at] for at in figures}):
            return True
        if label in _LABELS:
            raise self._table.file.fault(
                line,
                "it looks like a row of totals, but is not the sum of the rows above: "
                "remove it, or move it up if it is a row like them",
            )
        return False

    def _adds_up(self, figures: dict[int, str]) -> bool:
        try:
            left = {at: self._number(figure) for at, figure in figures.items()}
            for rows in self._table.rows():
                for row in rows.cells[:-1] if rows.last else rows.cells:
                    for at in left:
                        left[at] = EXACT.subtract(left[at], self._number(row[at]))
        except (ValueError, IndexError):
            return False
        return not any(left.values())

    def _number(self, cell: str) -> Decimal:
        cell = cell.strip()
        return Decimal(0 if cell.upper() in NULLS else self._notation.plain(cell))


def _figures(row: Sequence[str]) -> list[int]:
    """Where its numbers are, if it has nothing else after its label."""
    filled = [at for at, cell in enumerate(row) if cell.strip()][1:]
    return filled if all(_FIGURE.fullmatch(row[at]) for at in filled) else []
