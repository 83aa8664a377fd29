"""Checks that a table's position column gives each row a whole number of its own.

The follower asks only for numbers above the last that it read, so it would never see a row that repeats a
number or has none. Where the table's definition rules those out, that is all that is checked. Elsewhere its
rows are.
"""

from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from math import inf
from time import monotonic
from typing import Any

import sqlalchemy as sa

from wowquery import ModelError
from wowquery_sql.following.layout import Column, SourceDatabase, TableLayout
from wowquery_sql.statements import Prepared

_REST_PER_SEARCH = 20
"""Polls do not search a column for repeats again until this many times as long as the last search took."""
_ROWID = ("rowid", "oid", "_rowid_")
_NEW_COLUMNS = ("seq", "global_position", "row_position")


class OrderCheck:
    """Raises `ModelError`, with the reason and the way out, for a column that does not order a table's rows.

    `id` and `version` are the columns of the aggregate's, if the source names them.
    """

    def __init__(
        self, database: SourceDatabase, position: sa.ColumnClause[Any], id: str | None, version: str | None
    ) -> None:
        self._database = database
        self._name = position.name
        self._id, self._version = id, version
        has_null = sa.exists().where(position.is_(None))
        # In SQLite, text sorts after all numbers.
        highest = sa.select(sa.func.max(position)).scalar_subquery()
        self._ends = Prepared(sa.select(has_null, highest), database.dialect).sql
        counts = sa.select(sa.func.count(position), sa.func.count(position.distinct()))
        self._counts = Prepared(counts, database.dialect).sql
        self._last_search = self._next_search = self._expired = -inf

    def expire(self) -> None:
        """Have the next `check_rows` search for repeats, however lately that was done."""
        self._expired = monotonic()

    def column(self, layout: TableLayout) -> Column:
        """The position column."""
        if column := layout.column(self._name):
            return column
        if not (layout.has_rowid and self._name.lower() in _ROWID):
            raise self._refusal(layout, "is not one of its columns")
        if alias := next((it for it in layout.columns if it.is_generated), None):
            return alias
        if self._version is None:
            # With versions no two rows are alike, so the last that was read shows a renumbering.
            raise self._refusal(layout, "may be changed by VACUUM, which only a column of versions shows")
        return Column(self._name, "INTEGER", "number", is_always_number=True, is_generated=True)

    def check_layout(self, layout: TableLayout) -> None:
        """Refuse what the table's definition shows to be no order."""
        if layout.relation != "table":
            raise ModelError(
                f"{layout.name} is a {layout.relation}, in which a row can turn up under an old number: "
                "name the table behind it, and pick its rows with where= or commit="
            )
        column = self.column(layout)
        if column.kind != "number":
            raise self._refusal(layout, f"is of type {column.type}, which does not count rows")
        if not layout.is_unique(column) and (
            self._name == self._version or any({self._id, column.name} <= key for key in layout.keys)
        ):
            raise self._refusal(layout, "counts within each aggregate, and not through the table")

    async def check_rows(self, layout: TableLayout, numbers: Sequence[Any]) -> None:
        """Check the positions that were just read, in order, and then that no row was left out of them."""
        column = self.column(layout)
        self.check_whole(layout, numbers)
        if any(first == second for first, second in pairwise(numbers)):
            raise self._refusal(layout, "is the same in several rows")
        if not column.is_always_number:
            [(has_null, highest)] = await self._database.fetch(self._ends, ())
            if has_null:
                raise self._refusal(layout, "is null in some rows")
            self.check_whole(layout, [] if highest is None else [highest])
        began = monotonic()
        if not layout.is_unique(column) and (
            began >= self._next_search or self._expired >= self._last_search
        ):
            [(rows, distinct)] = await self._database.fetch(self._counts, ())
            if distinct < rows:
                raise self._refusal(layout, "is the same in several rows")
            self._last_search, self._next_search = began, began + (monotonic() - began) * _REST_PER_SEARCH

    def check_whole(self, layout: TableLayout, numbers: Sequence[Any]) -> None:
        """Refuse positions that are not whole numbers."""
        for it in numbers:
            if type(it) is not int and not (isinstance(it, float | Decimal) and it % 1 == 0):
                raise self._refusal(layout, "holds values that are not whole numbers")

    def _refusal(self, layout: TableLayout, reason: str) -> ModelError:
        usable = [it.name for it in layout.columns if it.is_generated and it.name != self._name]
        if usable:
            way_out = f'give position="{usable[0]}"'
        else:
            name = next((it for it in _NEW_COLUMNS if not layout.column(it)), "wowquery_seq")
            way_out = (
                "name a column that numbers all the rows as they are written, or add one with "
                f'`{self._database.numbering(layout, name)}` and give position="{name}"'
            )
        return ModelError(
            f"{layout.name} has no usable order, as its position {self._name!r} {reason}: {way_out}"
        )
