"""Checks a query's sort, and breaks its ties by adding the record's key, where records have one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from wowquery.ir.conditions import Compare, Condition, Field
from wowquery.ir.joins import is_joined
from wowquery.ir.statements import Order
from wowquery.language.nodes import Sort
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.context import PlanContext, RecordRules
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField
from wowquery.planning.operators import conjuncts

MAX_SORT_FIELDS = 32


@dataclass(frozen=True, eq=False)
class Ordering:
    """An order of records: the fields of the query's sort, then those of the key that it lacks."""

    rules: RecordRules
    fields: tuple[ResolvedField, ...]
    order: tuple[Order, ...]
    """One term for each of `fields`."""
    named_count: int
    """How many of the fields the query named. The rest come from the key."""

    @cached_property
    def why_no_cursor(self) -> str | None:
        """The reason why no cursor can follow this order, or `None` if one can."""
        if not self.rules.key:
            return f"{self.rules.schema.model} has no identity to order its rows by: declare one"
        for resolved in self.fields:
            if resolved.field.many:
                return f"{resolved.path} is a list: sort by a single value"
            if resolved.sensitivity:
                return (
                    f"{resolved.path} is sensitive, and a cursor would hold its value: sort by another field"
                )
        return None

    @cached_property
    def joined_fields(self) -> tuple[Field, ...]:
        """Those of its fields that are in the target of a reference, and so not in the sorted records."""
        return tuple(resolved.field for resolved in self.fields if resolved.via)

    def without_pinned(self, where: Condition) -> Sequence[Order]:
        """Returns the order without the fields that `where` pins to one value, which would keep an index from
        serving the sort. If all are pinned, the last stays, so that the order is never empty.
        """
        fixed = _pinned_fields(where)
        kept = [term for term in self.order if term.field not in fixed or is_joined(term.field)]
        return kept or self.order[-1:]

    def unindexed_field(self, where: Condition) -> ResolvedField | None:
        """Returns the first sort field that is not pinned, if no index gives the matches in its order."""
        fixed = _pinned_fields(where)
        first = next(
            (resolved for resolved in self.fields[: self.named_count] if resolved.field not in fixed), None
        )
        if first is None:
            return None
        for index in self.rules.indexes:
            leading = next((resolved for resolved in index if resolved.field not in fixed), None)
            if leading is not None and leading.field == first.field:
                return None
        return first


def plan_ordering(sort: Sequence[Sort], where: Condition, context: PlanContext) -> Ordering:
    """Returns the order for a sort. Its faults are recorded in the context."""
    if len(sort) > MAX_SORT_FIELDS:
        context.add_violation(
            "sort", "size-out-of-range", f"{len(sort)} fields are above {MAX_SORT_FIELDS}: drop some"
        )
        sort = ()
    terms = []
    for index, term in enumerate(sort):
        try:
            terms.append((_sort_field(term, context), term.direction == "desc"))
        except PlanFault as fault:
            context.add_fault(fault, f"sort[{index}]")
    result = _with_key(context.rules, tuple(terms))
    if context.budget.unindexed_sort_expensive and (unindexed := result.unindexed_field(where)):
        try:
            why = "is in another model" if unindexed.via else "has no Index()"
            context.check_expensive(f"a sort by {unindexed.path}, which {why},")
        except PlanFault as fault:
            context.add_fault(fault, "sort")
    return result


def _pinned_fields(where: Condition) -> list[Field]:
    """Returns the fields that have the same value in every match."""
    return [part.field for part in conjuncts(where) if type(part) is Compare and part.comparison == "eq"]


def _sort_field(term: Sort, context: PlanContext) -> ResolvedField:
    if type(term.field) is not str or term.direction not in ("asc", "desc"):
        raise PlanFault("value-mismatch", 'give a path and "asc" or "desc", or write F.state.total.desc()')
    resolved = context.resolve(context.rules.root, term.field)
    if not isinstance(resolved.shape, Scalar) and resolved.field.type is None:
        raise PlanFault(
            "value-mismatch",
            f"{resolved.path} holds no values of one type: sort by a field that does",
            "field",
        )
    return resolved


@lru_cache(maxsize=1024)
def _with_key(rules: RecordRules, terms: tuple[tuple[ResolvedField, bool], ...]) -> Ordering:
    """Appends the record's key to the (field, descending) terms, in the direction of the last of them."""
    chosen: dict[Field, tuple[ResolvedField, bool]] = {}
    for resolved, descending in terms:
        chosen.setdefault(resolved.field, (resolved, descending))
    named_count = len(chosen)
    for resolved in rules.key:
        chosen.setdefault(resolved.field, (resolved, bool(terms) and terms[-1][1]))
    return Ordering(
        rules,
        tuple(resolved for resolved, _ in chosen.values()),
        tuple(Order(resolved.field, descending) for resolved, descending in chosen.values()),
        named_count,
    )
