"""Numbers as spreadsheets show them, with a point or a comma for the decimal mark."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property

_EXPONENT = r"[eE][-+]?[0-9]{1,3}"
_NUMBER = re.compile(
    r"(?P<sign>[-+\u2212]?)"
    r"(?P<whole>[0-9]*|[1-9][0-9]{0,2}(?P<group>[.,' \u2019\xa0\u202f])[0-9]{3}(?:(?P=group)[0-9]{3})*)"
    rf"(?:(?!(?P=group))[.,](?P<fraction>[0-9]*))?(?P<exponent>{_EXPONENT})?"
)
_AMBIGUOUS = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_OTHER = {".": ",", ",": "."}
_SHOWS_DECIMAL = {
    mark: re.compile(
        rf"^(?!{_AMBIGUOUS.pattern}$)[^{mark}\n]*[0-9][{mark}][0-9]+({_EXPONENT})?$", re.MULTILINE
    )
    for mark in _OTHER
}
_SHOWS_THOUSANDS = {mark: re.compile(rf"[{mark}][0-9]{{3}}[.,][0-9]") for mark in _OTHER}


class AmbiguousNumber(ValueError):
    def __init__(self, mark: str) -> None:
        super().__init__(
            f"has a {'point' if mark == '.' else 'comma'} that may mark thousands or a fraction: "
            f"save the file with no thousands marks, and write a fraction like 1{mark}25 or 1{mark}2500"
        )


class Notation:
    """How one file writes numbers. Only a number like 1.250 makes it look at the others."""

    def __init__(self, cells: Callable[[], Iterable[Iterable[str]]], presumes_points: bool) -> None:
        """`cells` gives all the file's numbers, in parts. The point is presumed if none of them tells."""
        self._cells = cells
        self._presumes_points = presumes_points

    def plain(self, cell: str, *, whole: bool = False) -> str:
        """With a point, and no thousands marks. Else `ValueError`. A `whole` one is never 1.000 for 1."""
        if _AMBIGUOUS.fullmatch(cell):
            decimal, thousands = self._marks
            if (mark := cell[-4]) == thousands:
                cell = cell.replace(mark, "")
            elif mark != decimal or whole:
                raise AmbiguousNumber(mark)
        found = _NUMBER.fullmatch(cell)
        if found is None or not (found["whole"] or found["fraction"]):
            raise ValueError
        sign, digits, group, fraction, exponent = found.groups("")
        digits = digits.replace(group, "") if group else digits or "0"
        return f"{'-' if sign.strip('+') else ''}{digits}{fraction and '.'}{fraction}{exponent}"

    @cached_property
    def _marks(self) -> tuple[str | None, str | None]:
        """The decimal mark and the thousands mark, each if the file shows it and nothing says otherwise."""
        decimal: set[str] = set()
        thousands: set[str] = set()
        for cells in self._cells():
            text = "\n".join(map(str.strip, cells))
            for mark in filter(text.__contains__, _OTHER):
                if _SHOWS_THOUSANDS[mark].search(text):
                    thousands.add(mark)
                    decimal.add(_OTHER[mark])
                if mark not in decimal and _SHOWS_DECIMAL[mark].search(text):
                    decimal.add(mark)
        if len(decimal) == 1:
            return decimal.pop(), next(iter(thousands), None)
        return "." if self._presumes_points and not decimal else None, None


POINTS = Notation(tuple, presumes_points=True)
"""For text that a program wrote, such as a folder's name."""
