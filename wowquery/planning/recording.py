"""Notes the steps of planning that depend on the call, so that the plan cache can take only those again."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

PerCall: TypeAlias = Callable[[Any, Any], Hashable]
"""A step of planning that depends on the call. It takes an operand and the `PlanContext`, may bind values,
and returns its *outcome*: all that the rest of planning learns from it."""


class RecordedStep(NamedTuple):
    """One step that was taken while a query was planned."""

    run: PerCall
    operand: int
    """Which of the query's operands it was given."""
    rules: Any
    """The context's rules at that moment."""
    first_slot: int
    end_slot: int
    outcome: Hashable


class Recording:
    """The steps of one query's planning, in order."""

    def __init__(self, operands: Sequence[object]) -> None:
        self.steps: list[RecordedStep] = []
        self.is_repeatable = True
        """False if a step had another operand than the one that a repeat would give it."""
        self._operands = operands
        self._leaf = 0

    def next_leaf(self) -> None:
        """Notes that the next leaf of the query's filters is being lowered."""
        self._leaf += 1

    def index_of(self, operand: object) -> int:
        """Returns the index of an operand: the current leaf's or, for `None` too, that of the query."""
        if operand is None or operand is self._operands[0]:
            return 0
        self.is_repeatable &= self._leaf < len(self._operands) and operand is self._operands[self._leaf]
        return self._leaf
