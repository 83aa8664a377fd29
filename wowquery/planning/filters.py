"""Walks a filter's tree and lowers it to one condition.

This module handles nesting, the limits on size, deletion, and the tests of targets and referrers. `operators`
lowers the leaves, and `scope` adds the reader's scope.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from wowquery.errors import nearest
from wowquery.ir.conditions import ALWAYS, NEVER, AnyReferrer, AnyTarget, Compare, Condition
from wowquery.language import filters as tree
from wowquery.language.filters import Filter
from wowquery.planning.context import PlanContext, RecordRules
from wowquery.planning.expressions import lower_expression_test
from wowquery.planning.faults import PlanFault, blamed_on
from wowquery.planning.fields import ResolvedField, resolve
from wowquery.planning.links import split_references
from wowquery.planning.operators import (
    BIND_THEIR_OWN_OPERANDS,
    LEAF_OPERATORS,
    all_of,
    any_element,
    any_of,
    equalities_as_in,
    negated,
    require_list,
    require_root,
)


def lower_filter(node: Filter, base: ResolvedField, context: PlanContext, at: str) -> Condition:
    """Lowers a filter other than the query's own, such as a metric's or a policy's. It adds no scope.

    Faults are recorded in the context, at paths beneath `at`.
    """
    return FilterLowerer(context, deletion_anywhere=True).lower(node, base, at)


class FilterLowerer:
    """Lowers one filter, and notes whether it tests deletion.

    A query's own filter may test deletion only in its top `and`, where the test replaces the default of
    active snapshots. Other filters pass `deletion_anywhere`.
    """

    def __init__(self, context: PlanContext, *, deletion_anywhere: bool) -> None:
        context.node_count = 0
        self._context = context
        self._deletion_anywhere = deletion_anywhere
        self._in_other_model = False
        self.tests_deletion = False

    def lower(
        self, node: Filter, base: ResolvedField, at: str, depth: int = 1, top: bool = True
    ) -> Condition:
        """Lowers a node.

        One with a fault is recorded and becomes `NEVER`. `top` says that only `and`s are above it.
        """
        context = self._context
        context.count_node(at, depth)
        try:
            if lower_leaf := LEAF_OPERATORS.get(type(node)):
                if context.recording is not None:
                    context.recording.next_leaf()
                if getattr(node, "field", None) == "deleted" and self._is_snapshot(base):
                    self._note_deletion_test(top)
                if type(node) in BIND_THEIR_OWN_OPERANDS:
                    return lower_leaf(node, base, context)
                return context.per_call(lambda leaf, context: lower_leaf(leaf, base, context), node)
            return self._lower_non_leaf(node, base, at, depth, top)
        except PlanFault as fault:
            context.add_fault(fault, at)
            return NEVER

    def _lower_non_leaf(self, node: Filter, base: ResolvedField, at: str, depth: int, top: bool) -> Condition:
        match node:
            case tree.Logical(op, operands):
                parts = [
                    self.lower(operand, base, f"{at}.operands[{index}]", depth + 1, top and op == "and")
                    for index, operand in enumerate(operands)
                ]
                if op == "and":
                    return all_of(parts)
                either = equalities_as_in(any_of(parts), self._context)
                if op == "nor":
                    self._context.check_expensive("nor")
                    return negated(either)
                return either
            case tree.ElementMatch(path, predicate):
                if path.startswith("refs.") and base.is_stored_record and (names := _references_alone(path)):
                    return self._lower_targets(names, predicate, at, depth)
                list_field = require_list(self._context.resolve(base, path), node.op)
                inner = self.lower(predicate, list_field.element, f"{at}.predicate", depth + 1, False)
                return any_element(list_field.field, inner)
            case tree.Referrers():
                require_root(base, node.op)
                return self._lower_referrers(node, at, depth)
            case tree.ExpressionTest():
                return lower_expression_test(node, base, self._context, at, depth)
            case tree.Deletion(state):
                return self._lower_deletion(state, base, top)
            case _:
                raise PlanFault(
                    "value-mismatch", f"a {type(node).__name__} is not a filter: build one with F"
                )

    def _lower_targets(self, names: Sequence[str], predicate: Filter, at: str, depth: int) -> Condition:
        """Lowers the test that a snapshot at the end of a chain of references meets a predicate."""
        if not names:
            return self.lower(predicate, self._context.rules.root, f"{at}.predicate", depth + 1, False)
        context = self._context
        with blamed_on("field"):
            reference, target = context.reference(context.rules, names[0])
            link = context.join(reference, target)
        with self._testing(target):
            inner = self._lower_targets(names[1:], predicate, at, depth)
        return NEVER if inner == NEVER else AnyTarget(link, inner)

    def _lower_referrers(self, node: tree.Referrers, at: str, depth: int) -> Condition:
        context, model = self._context, self._context.rules.schema.model
        context.require_references()
        referrer = context.reachable(node.model)
        if referrer is None:
            near = nearest(node.model[:100], context.reachable_schemas())
            hint = f": the nearest is {near}" if near else ""
            raise PlanFault(
                "unknown-field", f"there is no aggregate type {node.model[:100]!r}{hint}", "model"
            )
        with blamed_on("reference"):
            reference, _ = context.reference(referrer, node.reference)
            if reference.declared.target != model:
                raise PlanFault(
                    "value-mismatch",
                    f"{node.reference} of {node.model} refers to {reference.declared.target}: "
                    f"name a reference to {model}",
                )
            link = context.join(reference, referrer, backwards=True)
        with self._testing(referrer):
            inner = self.lower(node.predicate, referrer.root, f"{at}.predicate", depth + 1, False)
        return NEVER if inner == NEVER else AnyReferrer(link, inner)

    @contextmanager
    def _testing(self, other: RecordRules) -> Iterator[None]:
        """Has what is lowered meanwhile test another model's snapshots, within this query's budget."""
        context = self._context
        context.count_reference()
        before = context.rules, context.followed, self._in_other_model
        context.rules, context.followed, self._in_other_model = other, (), True
        try:
            yield
        finally:
            context.rules, context.followed, self._in_other_model = before

    def _lower_deletion(self, state: tree.DeletionState, base: ResolvedField, top: bool) -> Condition:
        require_root(base, "deletion")
        if not self._is_snapshot(base):
            raise PlanFault("unsupported-capability", "only snapshots can be deleted: leave deletion out")
        self._note_deletion_test(top)
        return ALWAYS if state == "all" else deleted_is(state == "deleted", self._context)

    def _note_deletion_test(self, top: bool) -> None:
        if self._in_other_model:
            raise PlanFault(
                "unsupported-capability", "a reference reaches no deleted snapshot: leave deletion out"
            )
        if not top and not self._deletion_anywhere:
            raise PlanFault(
                "unsupported-capability",
                "deletion may be tested only at the top or in the top `and`: move it",
            )
        self.tests_deletion = True

    def _is_snapshot(self, base: ResolvedField) -> bool:
        return base.schema.kind == "snapshot" and not base.segments


def _references_alone(path: str) -> Sequence[str]:
    """Returns the names in a path that ends at a reference, such as `refs.tags`. Any other path has none."""
    with blamed_on("field"):
        names, rest = split_references(path)
    return () if rest else names


def deleted_is(value: bool, context: PlanContext) -> Condition:
    """Returns the condition that a snapshot's `deleted` flag has this value."""
    return Compare(resolve(context.rules.root, "deleted").field, "eq", context.slot(value))
