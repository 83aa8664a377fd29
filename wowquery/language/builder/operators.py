"""Python's arithmetic and comparison operators, for fields, formulas and metrics alike, and the checks of
their operands.
"""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

from wowquery.language.expressions import ArithmeticOperator
from wowquery.language.nodes import Comparator, Misuse, Number, Operand
from wowquery.language.parsing.faults import ParseFaults
from wowquery.language.parsing.scalars import read_operand

Result = TypeVar("Result")


# Neither is an `ABC`, whose `isinstance` would take as long as building a comparison does.
class ArithmeticOperators(Generic[Result]):
    """Gives a class `+`, `-`, `*` and `/`, all through its `_binary`."""

    __slots__ = ()

    @abstractmethod
    def _binary(self, operator: ArithmeticOperator, left: object, right: object) -> Result: ...

    def __add__(self, other: Result | Number) -> Result:
        return self._binary("add", self, other)

    def __radd__(self, other: Number) -> Result:
        return self._binary("add", other, self)

    def __sub__(self, other: Result | Number) -> Result:
        return self._binary("subtract", self, other)

    def __rsub__(self, other: Number) -> Result:
        return self._binary("subtract", other, self)

    def __mul__(self, other: Result | Number) -> Result:
        return self._binary("multiply", self, other)

    def __rmul__(self, other: Number) -> Result:
        return self._binary("multiply", other, self)

    def __truediv__(self, other: Result | Number) -> Result:
        return self._binary("divide", self, other)

    def __rtruediv__(self, other: Number) -> Result:
        return self._binary("divide", other, self)

    def __neg__(self) -> Result:
        return self._binary("subtract", 0, self)


class ComparisonOperators(Generic[Result]):
    """Gives a class `==`, `!=`, `<`, `<=`, `>` and `>=`, all through its `_compare`."""

    __slots__ = ()

    @abstractmethod
    def _compare(self, comparison: Comparator, value: object) -> Result: ...

    def __eq__(self, value: Operand) -> Result:  # type: ignore[override]
        return self._compare("eq", value)

    def __ne__(self, value: Operand) -> Result:  # type: ignore[override]
        return self._compare("ne", value)

    def __gt__(self, value: Operand) -> Result:
        return self._compare("gt", value)

    def __ge__(self, value: Operand) -> Result:
        return self._compare("gte", value)

    def __lt__(self, value: Operand) -> Result:
        return self._compare("lt", value)

    def __le__(self, value: Operand) -> Result:
        return self._compare("lte", value)


T = TypeVar("T")


def checked_operand(value: object, field: str) -> Operand:
    """Returns a value that a field may be compared with, or raises `MalformedQuery`.

    Applications build comparisons on every call, so these check their one operand rather than go through the
    slower `build`.
    """
    if value is None:
        raise Misuse(f"{field} is compared with None: write is_null() or is_not_null()")
    try:
        return read_operand(value)
    except ParseFaults as faults:
        raise ParseFaults(faults.under(field)).error() from None


def checked_tuple(values: Iterable[T]) -> tuple[T, ...]:
    """Returns the values as a tuple.

    Refuses a single value, and a string, which would be taken for its characters.
    """
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise Misuse(f"expected a list of values, not one {type(values).__name__}: put it in brackets")
    return tuple(values)
