"""Python's arithmetic operators, for anything that stands for a number."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from wowquery.language.expressions import ArithmeticOperator
from wowquery.language.nodes import Number

Side = TypeVar("Side")
Result = TypeVar("Result")


class Arithmetic(ABC, Generic[Side, Result]):
    __slots__ = ()

    @abstractmethod
    def _binary(self, operator: ArithmeticOperator, left: object, right: object) -> Result: ...

    def __add__(self, other: Side | Number) -> Result:
        return self._binary("add", self, other)

    def __radd__(self, other: Number) -> Result:
        return self._binary("add", other, self)

    def __sub__(self, other: Side | Number) -> Result:
        return self._binary("subtract", self, other)

    def __rsub__(self, other: Number) -> Result:
        return self._binary("subtract", other, self)

    def __mul__(self, other: Side | Number) -> Result:
        return self._binary("multiply", self, other)

    def __rmul__(self, other: Number) -> Result:
        return self._binary("multiply", other, self)

    def __truediv__(self, other: Side | Number) -> Result:
        return self._binary("divide", self, other)

    def __rtruediv__(self, other: Number) -> Result:
        return self._binary("divide", other, self)

    def __neg__(self) -> Result:
        return self._binary("subtract", 0, self)
