"""A calendar as a search tree of CASE expressions, which every server runs without calling back."""

from sqlalchemy import BigInteger, literal_column

from wowquery.spi.plan import Calendar
from wowquery_sql.bindings import Sql

_BRANCHES = 8


def period_number(column: str, calendar: Calendar, divide: str) -> Sql:
    """The numbers are the core's own. They are written in, as there can be more than a server will bind."""

    def within(low: int, high: int) -> str:
        if high - low == 1:
            elapsed = f"CAST({column} AS BIGINT) - CAST({calendar.starts[low]:d} AS BIGINT)"
            return f"({elapsed}) {divide} {calendar.widths[low]:d} + {calendar.firsts[low]:d}"
        step = -((low - high) // _BRANCHES)
        *earlier, last = range(low, high, step)
        branches = (
            f"WHEN {column} < {calendar.starts[i + step]:d} THEN {within(i, i + step)}" for i in earlier
        )
        return f"CASE {' '.join(branches)} ELSE {within(last, high)} END"

    covered = ""
    if calendar.starts:
        number = within(0, len(calendar.starts))
        number = f"({number}) % {calendar.cycle:d}" if calendar.cycle else number
        covered = f"WHEN {column} >= {calendar.starts[0]:d} AND {column} < {calendar.end:d} THEN {number} "
    return literal_column(f"CASE {covered}WHEN {column} IS NOT NULL THEN -1 END", BigInteger)
