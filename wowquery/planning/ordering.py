"""Makes a sort a total order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from wowquery.ir.conditions import Compare, Condition, Field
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
    """The fields of a sort, then those of the key that it lacks."""

    rules: RecordRules
    places: tuple[ResolvedField, ...]
    order: tuple[Order, ...]
    asked: int
    """How many of them the query named."""

    @cached_property
    def keyset_fault(self) -> str | None:
        """Why no cursor can follow this order, if none can."""
        if not self.rules.key:
            return f"{self.rules.schema.model} has no identity to order its rows by: declare one"
        for place in self.places:
            if place.field.many:
                return f"{place.path} is a list: sort by a single value"
            if place.sensitivity:
                return (
                    f"{place.path} is sensitive, and a position would hold its value: sort by another field"
                )
        return None

    def varying(self, where: Condition) -> Sequence[Order]:
        """Without the fields that have one value in all matches, which keep an index from serving a sort."""
        fixed = pinned(where)
        return [term for term in self.order if term.field not in fixed] or self.order[-1:]

    def is_indexed(self, where: Condition) -> bool:
        """Whether an index, or the key, gives the matches by the first field that was asked for."""
        fixed = pinned(where)
        first = next((place for place in self.places[: self.asked] if place.field not in fixed), None)
        if first is None:
            return True
        for index in self.rules.indexes:
            leading = next((place for place in index if place.field not in fixed), None)
            if leading is not None and leading.field == first.field:
                return True
        return False


def pinned(where: Condition) -> list[Field]:
    return [part.field for part in conjuncts(where) if type(part) is Compare and part.comparison == "eq"]


def ordering(sort: Sequence[Sort], where: Condition, lowering: PlanContext) -> Ordering:
    if len(sort) > MAX_SORT_FIELDS:
        lowering.refuse(
            "sort", "size-out-of-range", f"{len(sort)} fields are above {MAX_SORT_FIELDS}: drop some"
        )
        sort = ()
    terms = []
    for index, term in enumerate(sort):
        try:
            terms.append((_sortable(term, lowering), term.direction == "desc"))
        except PlanFault as refusal:
            lowering.note(refusal, f"sort[{index}]")
    result = _completed(lowering.rules, tuple(terms))
    if lowering.budget.unindexed_sort_expensive and not result.is_indexed(where):
        try:
            lowering.expensive(f"a sort by {result.places[0].path}, which has no Index(),")
        except PlanFault as refusal:
            lowering.note(refusal, "sort")
    return result


def _sortable(term: Sort, lowering: PlanContext) -> ResolvedField:
    if type(term.field) is not str or term.direction not in ("asc", "desc"):
        raise PlanFault("value-mismatch", 'give a path and "asc" or "desc", or write F.state.total.desc()')
    place = lowering.place(lowering.rules.root, term.field)
    if not isinstance(place.shape, Scalar) and place.field.type is None:
        raise PlanFault(
            "value-mismatch", f"{place.path} holds no values of one type: sort by a field that does", "field"
        )
    return place


@lru_cache(maxsize=1024)
def _completed(rules: RecordRules, terms: tuple[tuple[ResolvedField, bool], ...]) -> Ordering:
    chosen: dict[Field, tuple[ResolvedField, bool]] = {}
    for place, descending in terms:
        chosen.setdefault(place.field, (place, descending))
    asked = len(chosen)
    for place in rules.key:
        chosen.setdefault(place.field, (place, bool(terms) and terms[-1][1]))
    return Ordering(
        rules,
        tuple(place for place, _ in chosen.values()),
        tuple(Order(place.field, descending) for place, descending in chosen.values()),
        asked,
    )
