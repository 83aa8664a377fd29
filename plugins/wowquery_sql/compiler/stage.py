"""The columns that one level of a query hands to the next."""

import sqlalchemy as sa

from wowquery_sql.bindings import Binding, Query, Sql
from wowquery_sql.statements import inline


class Stage:
    def __init__(self, letter: str) -> None:
        self._letter = letter
        self._columns: list[Sql] = []

    def __bool__(self) -> bool:
        return bool(self._columns)

    def add(self, value: Sql) -> Sql:
        """The value, as later levels name it."""
        name = f"{self._letter}{len(self._columns)}"
        self._columns.append(value.label(name))
        return sa.column(name, value.type)

    def carry(self, binding: Binding) -> Binding:
        return Binding(self.add(binding.sql), binding.codec)

    def over(self, source: sa.FromClause) -> Query:
        return sa.select(*self._columns or [inline(1).label("one")]).select_from(source)
