"""`Compilation`: the state that the compiler's modules share while they compile one statement."""

from collections.abc import Callable
from dataclasses import dataclass, field

from wowquery.spi.plan import Expression, Field
from wowquery_sql.dialect import Dialect
from wowquery_sql.fields import Relation, Rows, Sql, SqlFields, TypedSql
from wowquery_sql.statements import Values
from wowquery_sql.text import PREFIX_LENGTH


@dataclass
class Compilation:
    """The inputs for compiling one statement, and the checks that the resulting SQL needs.

    A statement has two forms. The *thorough* one is always right. The *quick* one uses indexes and cheaper
    arithmetic, and is right for ordinary values. As it is compiled, the checks that tell when it is not are
    collected here.
    """

    dialect: Dialect
    relation: Relation
    values: Values
    """The first call's values. Only its calendars are read, and those are part of the cache's key."""
    quick: bool
    places: int
    """One of the dialect's `result_places`."""
    assumptions: list[Callable[[Values], bool]] = field(default_factory=list)
    """Tests of a call's values. The SQL is right only if all of them hold."""
    rechecks: list[Callable[[Rows], bool]] = field(default_factory=list)
    """Tests of a result. If one holds, the rows may be wrong, and the thorough form has to run."""
    exact_arithmetic: list[Expression] = field(default_factory=list)
    """The expressions in it that are computed exactly, and so can have too many digits."""

    def prefix_key(self, fields: SqlFields, field: Field) -> Sql | None:
        """The SQL for a text field's prefix key, if this form should use that to reach an index."""
        if not self.quick or fields is not self.relation or field.many:
            return None
        return fields.resolve(field).prefix_key if self.relation.is_indexed(field) else None

    def comparable(self, fields: SqlFields, field: Field, slot: int) -> TypedSql:
        """The field, in the form that an index can compare with the slot by `<` or `>`."""
        typed = fields.resolve(field)
        prefix_key = self.prefix_key(fields, field)
        if prefix_key is None:
            return typed.native or typed
        self.assumptions.append(lambda values: len(typed.codec.encode(values[slot])) <= PREFIX_LENGTH)
        return TypedSql(prefix_key, typed.codec)
