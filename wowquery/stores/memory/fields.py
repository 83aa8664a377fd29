"""Reading fields and computing expressions from a record's keys."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeAlias, assert_never

from wowquery.ir.arithmetic import calculate
from wowquery.ir.conditions import Arithmetic, Constant, Entry, Expression, Slot, Step, Value
from wowquery.model.commits import AggregateKey
from wowquery.model.schema import Schema
from wowquery.stores.values import StoredRow

_OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


@dataclass(slots=True)
class Run:
    """What a compiled statement needs, beside a record's keys, for one call."""

    values: Sequence[Any]
    schema: Schema
    snapshots: Mapping[AggregateKey, StoredRow]
    root: Any = None
    """The keys of the record whose elements are being grouped."""
    sets: dict[Slot, frozenset[Any]] = field(default_factory=dict)

    def set_at(self, slot: Slot) -> frozenset[Any]:
        if slot not in self.sets:
            self.sets[slot] = frozenset(self.values[slot])
        return self.sets[slot]


Reader: TypeAlias = Callable[[Any], Any]
Evaluator: TypeAlias = Callable[[Any, Run], Any]


def subscripts(steps: Sequence[Step]) -> tuple[str | int, ...]:
    return tuple(step.name if isinstance(step, Entry) else step for step in steps)


@lru_cache(maxsize=4096)
def reader(steps: tuple[Step, ...], missing: object = None) -> Reader:
    """Gives `missing` if a step is absent or a null is on the way."""
    path = subscripts(steps)

    def read(keys: Any) -> Any:
        for step in path:
            if keys is None:
                return missing
            try:
                keys = keys[step]
            except LookupError:
                return missing
        return keys

    return read


def evaluator(expression: Expression) -> Evaluator:
    match expression:
        case Value(place, root):
            read = reader(place.steps)
            return (lambda keys, run: read(run.root)) if root else (lambda keys, run: read(keys))
        case Constant(slot):
            return lambda keys, run: run.values[slot]
        case Arithmetic(name, left, right, "float"):
            return _in_floats(_OPERATORS[name], float_evaluator(left), float_evaluator(right))
        case Arithmetic(name, left, right):
            return _exactly(name, evaluator(left), evaluator(right))
        case _:
            assert_never(expression)


def float_evaluator(expression: Expression) -> Evaluator:
    evaluate = evaluator(expression)
    return lambda keys, run: None if (value := evaluate(keys, run)) is None else finite(float(value))


def finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _exactly(name: str, left: Evaluator, right: Evaluator) -> Evaluator:
    def evaluate(keys: Any, run: Run) -> Decimal | None:
        first, second = left(keys, run), right(keys, run)
        return None if first is None or second is None else calculate(name, first, second)

    return evaluate


def _in_floats(apply: Callable[[float, float], float], left: Evaluator, right: Evaluator) -> Evaluator:
    def evaluate(keys: Any, run: Run) -> float | None:
        first, second = left(keys, run), right(keys, run)
        if first is None or second is None or (second == 0 and apply is operator.truediv):
            return None
        return finite(apply(first, second))

    return evaluate
