"""One statement's way into SQL."""

from collections.abc import Callable
from dataclasses import dataclass, field

from wowquery.spi.plan import Field
from wowquery_sql.dialect import Dialect
from wowquery_sql.fields import Relation, Rows, Sql, SqlFields, TypedSql
from wowquery_sql.statements import Values
from wowquery_sql.text import BRIEF


@dataclass
class Compilation:
    """A statement has two forms. The thorough one is always right. The quick one suits the indexes, and is
    right for ordinary values: it records what it assumes of them, and which results it cannot vouch for.
    """

    dialect: Dialect
    relation: Relation
    values: Values
    """Of the first call. Only calendars are read, which are part of what a compiled form is cached by."""
    quick: bool
    places: int
    """One of the dialect's `result_places`."""
    assumptions: list[Callable[[Values], bool]] = field(default_factory=list)
    doubts: list[Callable[[Rows], bool]] = field(default_factory=list)
    has_exact_arithmetic: bool = False

    def brief(self, fields: SqlFields, field: Field) -> Sql | None:
        """The abbreviation of a text field, if the quick form should use it to reach an index."""
        if not self.quick or fields is not self.relation or field.many:
            return None
        indexed = any(field.steps in index for index in self.relation.indexes)
        return fields.resolve(field).brief if indexed else None

    def comparable(self, fields: SqlFields, field: Field, slot: int) -> TypedSql:
        """The field, for an ordering comparison with the slot."""
        binding = fields.resolve(field)
        brief = self.brief(fields, field)
        if brief is None:
            return binding.native or binding
        self.assumptions.append(lambda values: len(binding.codec.encode(values[slot])) <= BRIEF)
        return TypedSql(brief, binding.codec)
