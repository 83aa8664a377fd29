"""Compiles the core's expressions, which are fields, constants and arithmetic on them, to SQL."""

from typing import assert_never

from sqlalchemy import Double

from wowquery.spi.plan import Arithmetic, Constant, Expression, Value
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.dialect import OPERATORS
from wowquery_sql.fields import Sql, SqlCodec, SqlFields, TypedSql
from wowquery_sql.statements import operand

FLOAT = SqlCodec(Double(), decode=float, as_float=lambda value: value)


class ExpressionCompiler:
    """Compiles expressions on the fields of a record, or of a list's element."""

    def __init__(self, compilation: Compilation, fields: SqlFields) -> None:
        self._compilation = compilation
        self._dialect = compilation.dialect
        self._fields = fields

    def fields_of(self, value: Value) -> SqlFields:
        """The fields that a value is one of: the whole record's, or the current element's."""
        return self._compilation.relation if value.root else self._fields

    def resolve(self, expression: Expression) -> TypedSql:
        """The expression as SQL, in its own type."""
        if isinstance(expression, Value):
            return self.fields_of(expression).resolve(expression.field)
        if expression.type == "float":
            return TypedSql(self.number(expression), FLOAT)
        compilation = self._compilation
        compilation.exact_arithmetic.append(expression)
        return self._dialect.exact_arithmetic(
            expression, self.resolve, compilation.places, quick=compilation.quick
        )

    def number(self, expression: Expression) -> Sql:
        """The expression as a float, which is null if it is not finite."""
        number = self._unchecked(expression)
        return self._dialect.finite(number) if isinstance(expression, Arithmetic) else number

    def _unchecked(self, expression: Expression) -> Sql:
        """The expression as a float, which may be infinite."""
        quick = self._compilation.quick
        match expression:
            case Value() | Constant(type="integer" | "decimal") | Arithmetic(type="integer" | "decimal"):
                return self._dialect.as_float(self.resolve(expression), quick=quick)
            case Constant(slot):
                return operand(slot, FLOAT.type, float)
            case Arithmetic(operator, left, right):
                # Only as a divisor can an infinity give a finite result.
                second = self.number(right) if operator == "divide" else self._unchecked(right)
                return self._dialect.float_arithmetic(
                    self._unchecked(left), OPERATORS[operator], second, quick=quick
                )
            case _:
                assert_never(expression)
