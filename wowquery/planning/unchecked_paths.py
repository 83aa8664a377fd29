"""Finds the field that a path names, through references too, with none of the planner's checks.

This is for code that only wants a field's type or its name: a stored query's placeholders, the columns of an
export, and a query's shape in the slow-query log. `rules` are those of any snapshots of the plane.
"""

from wowquery.planning.context import RecordRules
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField, resolve
from wowquery.planning.links import split_references


def find_field(
    rules: RecordRules, base: ResolvedField | None, path: str
) -> tuple[list[str], ResolvedField] | None:
    """Returns the names of the references that a path follows, and its field, or `None` if it has none."""
    if base is None:
        return None
    try:
        names, rest = split_references(path) if base.is_stored_record else ([], path)
        for name in names:
            reference = base.schema.references.get(name)
            if reference is None or (target := find_root(rules, reference.target)) is None:
                return None
            base = target
        return names, resolve(base, rest, True) if rest or not names else base
    except PlanFault:
        return None


def find_element(rules: RecordRules, base: ResolvedField | None, path: str) -> ResolvedField | None:
    """Returns the base of a predicate on a path: the element of a list, or the target of a reference."""
    if (found := find_field(rules, base, path)) is None:
        return None
    field = found[1]
    return field.list.element if field.list else field if field.is_stored_record else None


def find_root(rules: RecordRules, model: str) -> ResolvedField | None:
    """Returns a model's snapshot, as the base of the paths within it."""
    other = rules.models.get(model)
    return other.rules.root if other else None
