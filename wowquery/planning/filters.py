"""Lowers a filter to the core nodes."""

from collections.abc import Callable, Mapping
from typing import Any

from wowquery.ir.conditions import ALWAYS, NEVER, Compare, Condition
from wowquery.language import filters as tree
from wowquery.language.filters import Filter
from wowquery.planning.context import PlanContext
from wowquery.planning.expressions import expression_test
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField, resolve
from wowquery.planning.operators import (
    all_of,
    any_element,
    any_of,
    between,
    comparison,
    field_test,
    identity_test,
    membership,
    negated,
    relative_time,
    require_list,
    require_root,
    search,
    text_test,
)


def lower_filter(node: Filter, level: ResolvedField, lowering: PlanContext, at: str) -> Condition:
    """The filter alone, with no scope. Its faults are noted, at their places beneath `at`."""
    return Walk(lowering, anywhere=True).lower(node, level, at)


class Walk:
    """One pass over one filter."""

    def __init__(self, lowering: PlanContext, *, anywhere: bool) -> None:
        """Unless `anywhere`, deletion may be tested only in the top `and`, where it replaces the default."""
        lowering.nodes = 0
        self._lowering = lowering
        self._anywhere = anywhere
        self.tests_deletion = False

    def lower(
        self, node: Filter, level: ResolvedField, at: str, depth: int = 1, top: bool = True
    ) -> Condition:
        lowering = self._lowering
        lowering.count_node(at, depth)
        try:
            if leaf := _LEAVES.get(type(node)):
                if getattr(node, "field", None) == "deleted" and self._is_snapshot(level):
                    self._deletion_tested(top)
                return leaf(node, level, lowering)
            return self._branch(node, level, at, depth, top)
        except PlanFault as refusal:
            lowering.note(refusal, at)
            return NEVER

    def _branch(self, node: Filter, level: ResolvedField, at: str, depth: int, top: bool) -> Condition:
        match node:
            case tree.Logical(op, operands):
                parts = [
                    self.lower(operand, level, f"{at}.operands[{index}]", depth + 1, top and op == "and")
                    for index, operand in enumerate(operands)
                ]
                if op == "nor":
                    self._lowering.expensive("nor")
                    return negated(any_of(parts))
                return all_of(parts) if op == "and" else any_of(parts)
            case tree.ElementMatch(path, predicate):
                held = require_list(self._lowering.place(level, path), node.op)
                inner = self.lower(predicate, held.element, f"{at}.predicate", depth + 1, False)
                return any_element(held.field, inner)
            case tree.ExpressionTest():
                return expression_test(node, level, self._lowering, at, depth)
            case tree.Deletion(state):
                return self._deletion(state, level, top)
            case _:
                raise PlanFault(
                    "value-mismatch", f"a {type(node).__name__} is not a filter: build one with F"
                )

    def _deletion(self, state: tree.DeletionState, level: ResolvedField, top: bool) -> Condition:
        require_root(level, "deletion")
        if not self._is_snapshot(level):
            raise PlanFault("unsupported-capability", "only snapshots can be deleted: leave deletion out")
        self._deletion_tested(top)
        return ALWAYS if state == "all" else deleted(state == "deleted", self._lowering)

    def _deletion_tested(self, top: bool) -> None:
        if not top and not self._anywhere:
            raise PlanFault(
                "unsupported-capability",
                "deletion may be tested only at the top or in the top `and`: move it",
            )
        self.tests_deletion = True

    def _is_snapshot(self, level: ResolvedField) -> bool:
        return level.schema.kind == "snapshot" and not level.segments


def deleted(value: bool, lowering: PlanContext) -> Condition:
    return Compare(resolve(lowering.rules.root, "deleted").field, "eq", lowering.slot(value))


_LEAVES: Mapping[type, Callable[[Any, ResolvedField, PlanContext], Condition]] = {
    tree.Match: lambda node, level, lowering: ALWAYS if node.op == "match-all" else NEVER,
    tree.Comparison: comparison,
    tree.Between: between,
    tree.Membership: membership,
    tree.TextTest: text_test,
    tree.FieldTest: field_test,
    tree.InPeriod: relative_time,
    tree.DaysBack: relative_time,
    tree.BeforeToday: relative_time,
    tree.AroundNow: relative_time,
    tree.IdIs: identity_test,
    tree.IdIn: identity_test,
    tree.TextSearch: search,
}
