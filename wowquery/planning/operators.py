"""Lowers each filter operator to the conditions that a store runs, which `wowquery.ir.conditions` defines.

First comes one function for each class of node, and their table, `LEAF_OPERATORS`. Then come the parts that
they share, and last the functions that combine conditions.

To add an operator:

  1. In `language/filters.py`, add its name to the `op` of a node with the same members, or add a node and
     list it in `Filter`. The parser and the JSON Schema follow from that.
  2. Lower it here. A new node also needs a line in `LEAF_OPERATORS`, and a sample in `descriptor.py`. If no
     index can serve it, call `context.check_expensive`, and list it in `docs/scope-and-budgets.md`.
  3. Give it a method in `language/builder/fields.py`, or in `root.py` if it takes no field.
  4. If it has operands, give it a line in `FORMS` in the console's `http/static/operands.js`. A member with a
     new name, or an operand that must be text, also needs listing in `catalog/queries.py`.
  5. Add it to `docs/language.md`, `tests/language/documents.py` and `tests/planning/test_descriptor.py`, to
     the conformance kit's filter cases and generator, and to `tests/stores/memory/oracle.py`.

`tests/planning/test_operators.py` fails until steps 2 and 3 and the manual are done. No store changes, unless
the operator needs a new `Condition`: mypy then points to each `match` that must handle it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, assert_never

from wowquery.errors import InvalidQuery
from wowquery.ir import conditions
from wowquery.ir.conditions import (
    ALWAYS,
    NEVER,
    AllOf,
    AnyElement,
    AnyOf,
    Compare,
    Condition,
    Exists,
    Field,
    In,
    IsNull,
    Not,
    Search,
    TextMatch,
)
from wowquery.ir.statements import Feature
from wowquery.language.filters import (
    AroundNow,
    BeforeToday,
    Between,
    Comparison,
    DaysBack,
    FieldTest,
    IdIn,
    IdIs,
    InPeriod,
    Match,
    Membership,
    TextSearch,
    TextTest,
)
from wowquery.model.identifiers import identifier
from wowquery.model.schema.shapes import Key, Scalar
from wowquery.model.schema.text import fold_case, searchable_paths, words
from wowquery.planning.context import PlanContext
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField, ScalarTarget, resolve
from wowquery.planning.operands import Bracket, as_equal, bracket, exact_key, quote_operand, wanted
from wowquery.planning.relative_times import RelativeTime, bounds, moment_bracket, nanoseconds_per_key

_ROLE_OF_OPERATOR = {"tenant-id": "tenant", "owner-id": "owner", "space-id": "space"}


def _lower_match(node: Match, base: ResolvedField, context: PlanContext) -> Condition:
    return ALWAYS if node.op == "match-all" else NEVER


def _lower_comparison(node: Comparison, base: ResolvedField, context: PlanContext) -> Condition:
    resolved = context.resolve(base, node.field)
    if node.op == "ne":
        context.check_expensive("ne")
        return negated(compare(resolved, "eq", node.value, context))
    if node.value is None:
        context.check_expensive("eq null")
    return compare(resolved, node.op, node.value, context)


def _lower_between(node: Between, base: ResolvedField, context: PlanContext) -> Condition:
    resolved = context.resolve(base, node.field)

    def test(target: ScalarTarget) -> Condition | None:
        ends = context.per_call(partial(_bind_range, target), node)
        return None if ends is None else all_of(ends)

    if found := _any_scalar(resolved, test):
        return found
    # One of the bounds does not suit the field. This raises if it is the lower.
    compare(resolved, "gte", node.lower_bound, context, "lowerBound")
    return _raise_mismatch(resolved, node.upper_bound, "upperBound")


def _bind_range(
    target: ScalarTarget, node: Between, context: PlanContext
) -> tuple[Condition, Condition] | None:
    """Compares a scalar with both ends of a range. `None` if one does not suit it."""
    try:
        lower, upper = bracket(target.shape, node.lower_bound), bracket(target.shape, node.upper_bound)
    except ValueError:
        return None
    field = target.field
    return _compare_to_bracket(field, "gte", lower, context), _compare_to_bracket(
        field, "lte", upper, context
    )


def _lower_membership(node: Membership, base: ResolvedField, context: PlanContext) -> Condition:
    resolved = context.resolve(base, node.field)
    context.count_values(len(node.values))
    if node.op == "contains-all":
        list_field = require_list(resolved, node.op)
        return all_of([compare(list_field, "eq", value, context, "values") for value in node.values])
    if node.op == "not-in":
        context.check_expensive("not-in")
        return negated(_operand_in(resolved, node.values, context))
    return _operand_in(resolved, node.values, context)


def _lower_text_test(node: TextTest, base: ResolvedField, context: PlanContext) -> Condition:
    resolved = context.resolve(base, node.field)
    folded = node.string_comparison == "case-insensitive"
    if node.op != "starts-with":
        context.check_expensive(node.op)
    elif folded or not node.value:
        context.check_expensive("a starts-with that is empty or ignores case")

    def test(target: ScalarTarget) -> Condition | None:
        try:
            text = str(exact_key(target.shape, node.value))
        except ValueError:
            return None
        if not text:
            return negated(IsNull(target.field))
        return TextMatch(target.field, node.op, folded, context.slot(fold_case(text) if folded else text))

    return _any_text(resolved, node.op, test) or _raise_mismatch(resolved, node.value, "value")


def _lower_field_test(node: FieldTest, base: ResolvedField, context: PlanContext) -> Condition:
    resolved = context.resolve(base, node.field)
    if node.op not in ("exists", "is-empty-string"):
        context.check_expensive(node.op)
    match node.op:
        case "is-null":
            return IsNull(resolved.field)
        case "is-not-null":
            return negated(IsNull(resolved.field))
        case "exists":
            return _exists(resolved)
        case "not-exists":
            return negated(_exists(resolved))
        case "is-empty":
            field = require_list(resolved, node.op).field
            return all_of((negated(IsNull(field)), negated(AnyElement(field, ALWAYS))))
        case "is-empty-string":
            return (
                _any_text(resolved, node.op, lambda target: Compare(target.field, "eq", context.slot("")))
                or NEVER
            )
        case "is-not-empty-string":
            return (
                _any_text(resolved, node.op, lambda target: Compare(target.field, "gt", context.slot("")))
                or NEVER
            )
        case _:
            assert_never(node.op)


def _lower_relative_time(node: RelativeTime, base: ResolvedField, context: PlanContext) -> Condition:
    resolved = context.resolve(base, node.field)
    limits = bounds(node, context.now)
    context.relative_times.append(node)

    def test(target: ScalarTarget) -> Condition | None:
        if nanoseconds_per_key(target.shape) is None:
            return None
        return all_of(
            [
                _compare_to_bracket(target.field, op, moment_bracket(target.shape, at), context)
                for op, at in limits
            ]
        )

    if found := _any_scalar(resolved, test):
        return found
    raise wrong_field_type(resolved, node.op, "a datetime, a date, or a number marked Epoch")


def _lower_identity_test(node: IdIs | IdIn, base: ResolvedField, context: PlanContext) -> Condition:
    require_root(base, node.op)
    role = _ROLE_OF_OPERATOR.get(node.op, "id")
    resolved = context.rules.role_fields.get(role)
    if resolved is None:
        raise PlanFault(
            "unsupported-capability",
            f"{context.rules.schema.model} declares no single {role} column: filter on a column by name",
        )
    context.check_protection(resolved, "compare")
    member, values = ("value", (node.value,)) if isinstance(node, IdIs) else ("values", node.values)
    context.count_values(len(values))
    try:
        given = [identifier(value, "an id", InvalidQuery) for value in values]
    except InvalidQuery as error:
        raise PlanFault("value-mismatch", f"an id {error.violations[0].message}", member) from None
    return identifier_in(resolved, resolved.respell(given) if resolved.respell else given, context)


def _lower_search(node: TextSearch, base: ResolvedField, context: PlanContext) -> Condition:
    require_root(base, node.op)
    context.require_feature(Feature.SEARCH)
    context.count_values(len(node.fields), "fields")
    offered = searchable_by_reader(context)
    try:
        paths = sorted({_search_path(path, offered, context) for path in node.fields}) or offered
    except PlanFault as fault:
        fault.member = "fields"
        raise
    if not paths:
        raise PlanFault(
            "unsupported-capability",
            f"{context.rules.schema.model} has no field that this reader may search: mark one with Text()",
        )
    terms, phrase = words(node.query), node.mode == "phrase"
    context.count_values(len(terms), "query")
    if not terms:
        return NEVER
    return Search(tuple(paths), phrase, context.slot(tuple(terms if phrase else dict.fromkeys(terms))))


LEAF_OPERATORS: Mapping[type, Callable[[Any, ResolvedField, PlanContext], Condition]] = {
    Match: _lower_match,
    Comparison: _lower_comparison,
    Between: _lower_between,
    Membership: _lower_membership,
    TextTest: _lower_text_test,
    FieldTest: _lower_field_test,
    InPeriod: _lower_relative_time,
    DaysBack: _lower_relative_time,
    BeforeToday: _lower_relative_time,
    AroundNow: _lower_relative_time,
    IdIs: _lower_identity_test,
    IdIn: _lower_identity_test,
    TextSearch: _lower_search,
}
"""The function that lowers each class of filter node. `filters.FilterLowerer` handles the other classes."""

BIND_THEIR_OWN_OPERANDS = frozenset((Match, FieldTest, Comparison, Between))
"""The classes that read no operand but through `context.per_call`, so that a repeated shape does not resolve
their fields again. Any other leaf is lowered whole on each call."""


def compare(
    resolved: ResolvedField,
    op: conditions.Comparison,
    operand: object,
    context: PlanContext,
    member: str = "value",
) -> Condition:
    """Lowers `field <op> operand`. A fault is blamed on the node's `member`."""
    if operand is None and op == "eq":
        return IsNull(resolved.field)
    if op == "eq" and resolved.respell:
        return context.per_call(partial(_bind_identifier, resolved, member), operand)

    found = _any_scalar(resolved, lambda target: context.per_call(partial(_bind, target, op), operand))
    return found or _raise_mismatch(resolved, operand, member)


def _bind(
    target: ScalarTarget, op: conditions.Comparison, operand: object, context: PlanContext
) -> Condition | None:
    """Compares one scalar with an operand. `None` if that does not suit it."""
    shape = target.shape
    try:
        found = bracket(shape, as_equal(shape, operand) if op == "eq" else operand)
    except ValueError:
        return None
    if op == "eq" and shape.enum is not None and found[0] not in shape.enum:
        return None
    return _compare_to_bracket(target.field, op, found, context)


def _bind_identifier(
    resolved: ResolvedField, member: str, operand: object, context: PlanContext
) -> Condition:
    return _operand_in(resolved, [operand], context, member)


def _any_scalar(
    resolved: ResolvedField, test: Callable[[ScalarTarget], Condition | None]
) -> Condition | None:
    """Returns the condition that any of a field's scalars meets the test: any alternative of a union, or any
    element of a list.

    The test gives `None` for a scalar that the operand does not suit. If it suits none, so does this.
    """
    found = []
    for target in resolved.scalars:
        if (condition := test(target)) is not None:
            found.append(condition if target.in_list is None else any_element(target.in_list, condition))
    if len(found) == 1:
        return found[0]
    return any_of(found) if found else None


def _any_text(
    resolved: ResolvedField, op: str, test: Callable[[ScalarTarget], Condition | None]
) -> Condition | None:
    """As `_any_scalar`, for the scalars that are text. Raises `PlanFault` if the field has none."""
    if not any(target.shape.type == "text" for target in resolved.scalars):
        raise wrong_field_type(resolved, op, "text")
    return _any_scalar(resolved, lambda target: test(target) if target.shape.type == "text" else NEVER)


def _compare_to_bracket(
    field: Field, op: conditions.Comparison, found: Bracket, context: PlanContext
) -> Condition:
    """Compares with an operand that may lie between two keys: for an integer, `> 2.5` becomes `>= 3`."""
    below, above = found
    if below == above:
        return Compare(field, op, context.slot(below))
    if op in ("gt", "gte") and above is not None:
        return Compare(field, "gte", context.slot(above))
    if op in ("lt", "lte") and below is not None:
        return Compare(field, "lte", context.slot(below))
    return NEVER


def _operand_in(
    resolved: ResolvedField, operands: Sequence[object], context: PlanContext, member: str = "values"
) -> Condition:
    """Returns the condition that a field equals one of the operands, each of which must suit it."""
    keys: dict[ScalarTarget, list[Key]] = {target: [] for target in resolved.scalars}
    for operand in operands:
        suited = False
        for target, found in keys.items():
            try:
                key = exact_key(target.shape, operand)
            except ValueError:
                continue
            suited |= target.shape.enum is None or key in target.shape.enum
            if key is not None:
                found.append(key)
        if not suited:
            _raise_mismatch(resolved, operand, member)
    if resolved.respell:
        keys = {target: [*resolved.respell([*map(str, found)])] for target, found in keys.items()}
    return _any_scalar(resolved, lambda target: _key_in(target.field, keys[target], context)) or NEVER


def _key_in(field: Field, keys: Sequence[Key], context: PlanContext) -> Condition:
    if len(keys) == 1:
        return Compare(field, "eq", context.slot(keys[0]))
    return In(field, context.slot(tuple(dict.fromkeys(keys)))) if keys else NEVER


def equalities_as_in(condition: Condition, context: PlanContext) -> Condition:
    """Joins the equalities on each field of an `or` into one `In`. No index serves a long `or` in SQLite."""
    if type(condition) is not AnyOf:
        return condition
    groups: dict[object, list[Any]] = {}
    for index, part in enumerate(condition.parts):
        key = part.field if type(part) is Compare and part.comparison == "eq" else index
        groups.setdefault(key, []).append(part)
    return any_of(
        [
            context.per_call(partial(_bind_equalities, alike)) if len(alike) > 1 else alike[0]
            for alike in groups.values()
        ]
    )


def _bind_equalities(equalities: Sequence[Compare], _: object, context: PlanContext) -> Condition:
    return _key_in(equalities[0].field, [context.values[each.slot] for each in equalities], context)


def _exists(resolved: ResolvedField) -> Condition:
    if resolved.may_be_missing:
        return Exists(resolved.field)
    parent = resolved.parent
    return negated(IsNull(parent.field)) if parent and parent.nullable else ALWAYS


def identifier_in(resolved: ResolvedField, identifiers: Iterable[str], context: PlanContext) -> Condition:
    """Returns the condition that an id, tenant, owner or space field holds one of the identifiers.

    Identifiers are text, whatever their column holds. One that the column cannot hold matches nothing.
    """
    shape = resolved.shape
    assert isinstance(shape, Scalar)
    if shape.type == "text":
        return _key_in(resolved.field, list(identifiers), context)
    return _key_in(
        resolved.field,
        [key for text in identifiers if (key := _identifier_key(shape, text)) is not None],
        context,
    )


def identifier_is(resolved: ResolvedField, given: str, context: PlanContext) -> Condition:
    """Returns the condition that such a field holds a reader's identifier, in any spelling that it has."""
    return identifier_in(resolved, resolved.respell((given,)) if resolved.respell else (given,), context)


def _identifier_key(shape: Scalar, text: str) -> Key | None:
    try:
        if shape.type not in ("integer", "float", "decimal"):
            return exact_key(shape, text)
        # "007" is not tenant 7.
        return exact_key(shape, int(text)) if str(int(text)) == text else None
    except ValueError:
        return None


def searchable_by_reader(context: PlanContext) -> list[str]:
    """Returns the paths that this reader may search."""
    paths = searchable_paths(context.rules.schema)
    return [path for path in paths if not (context.hides_bodies and path.startswith("events.body."))]


def _search_path(path: str, offered: list[str], context: PlanContext) -> str:
    if path in offered:
        return path
    if path.startswith("refs.") and context.rules.root.is_stored_record:
        raise PlanFault(
            "unsupported-capability",
            "a search reads one model's fields: search a target with F.refs.<name>.any(F.search(...))",
        )
    resolved = resolve(context.rules.root, path, True)
    if resolved.sensitivity:
        raise PlanFault("protected-comparison", f"{resolved.path} is sensitive, so it is never searched")
    context.check_protection(resolved, "compare")
    if resolved.path not in offered:
        raise PlanFault("unsupported-capability", f"{resolved.path} cannot be searched: mark it with Text()")
    return resolved.path


def require_root(base: ResolvedField, op: str) -> None:
    """Raises `PlanFault` if an operator that tests a whole record is used on the element of a list."""
    if base.segments:
        raise PlanFault(
            "unsupported-capability", f"{op} tests a record, not an element of {base.path}: move it out"
        )


def require_list(resolved: ResolvedField, op: str) -> ResolvedField:
    """Returns the field as a list, or raises `PlanFault` if it cannot be one."""
    if resolved.list is None:
        raise wrong_field_type(resolved, op, "a list")
    return resolved.list


def wrong_field_type(resolved: ResolvedField, op: str, needed: str) -> PlanFault:
    """Returns the fault for an operator that is used on a field of the wrong type."""
    return PlanFault("value-mismatch", f"{op} needs {needed}, which {resolved.path} is not", "field")


def _raise_mismatch(resolved: ResolvedField, operand: object, member: str) -> NoReturn:
    """Raises the fault for an operand that does not suit its field.

    For a sensitive field the message shows no values.
    """
    if not resolved.scalars:
        hint = "use element-match" if resolved.list else "compare a field beneath it, or use is-null"
        raise PlanFault(
            "value-mismatch", f"{resolved.path} holds no value that can be compared: {hint}", "field"
        )
    if resolved.sensitivity:
        needed = " or ".join(dict.fromkeys(wanted(target.shape) for target in resolved.scalars))
        raise PlanFault("value-mismatch", f"the operand does not suit {resolved.path}: give {needed}", member)
    needed = " or ".join(dict.fromkeys(map(_choices, resolved.scalars)))
    raise PlanFault(
        "value-mismatch", f"{quote_operand(operand)} does not suit {resolved.path}: give {needed}", member
    )


def _choices(target: ScalarTarget) -> str:
    if not (values := target.shape.enum):
        return wanted(target.shape)
    return f"one of {', '.join(map(quote_operand, values[:20]))}" + (", ..." if len(values) > 20 else "")


def all_of(conditions: Iterable[Condition]) -> Condition:
    """Joins conditions with `and`. The result is flat, and has no parts that decide nothing."""
    return _flattened(AllOf, conditions, NEVER)


def any_of(conditions: Iterable[Condition]) -> Condition:
    """Joins conditions with `or`. The result is flat, and has no parts that decide nothing."""
    return _flattened(AnyOf, conditions, ALWAYS)


def _flattened(kind: type[AllOf | AnyOf], conditions: Iterable[Condition], decisive: Condition) -> Condition:
    parts: list[Condition] = []
    for condition in conditions:
        if isinstance(condition, kind):
            parts += condition.parts
        else:
            parts.append(condition)
    if decisive in parts:
        return decisive
    return parts[0] if len(parts) == 1 else kind(tuple(parts))


def negated(condition: Condition) -> Condition:
    """Returns the exact complement of a condition."""
    if condition == ALWAYS:
        return NEVER
    if condition == NEVER:
        return ALWAYS
    return condition.part if type(condition) is Not else Not(condition)


def any_element(field: Field, condition: Condition) -> Condition:
    """Returns the condition that some element of a list meets this one."""
    return NEVER if condition == NEVER else AnyElement(field, condition)


def conjuncts(condition: Condition) -> tuple[Condition, ...]:
    """Returns the parts of a condition's top `and`, or else the condition alone."""
    return condition.parts if type(condition) is AllOf else (condition,)
