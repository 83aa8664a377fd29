"""Lowers the operators that test a field's value against operands.

Lowers the operators that take no operand.

Lowers tests of ids, tenants, owners and spaces, which are text whatever their column holds.

Lowers full-text search.

Joins conditions, flat and without the parts that decide nothing.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn, assert_never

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
    Between,
    Comparison,
    FieldTest,
    IdIn,
    IdIs,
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


def comparison(node: Comparison, level: ResolvedField, lowering: PlanContext) -> Condition:
    place = lowering.place(level, node.field)
    if node.op == "ne":
        lowering.expensive("ne")
        return negated(compare(place, "eq", node.value, lowering))
    if node.value is None:
        lowering.expensive("eq null")
    return compare(place, node.op, node.value, lowering)


def compare(
    place: ResolvedField,
    op: conditions.Comparison,
    operand: object,
    lowering: PlanContext,
    member: str = "value",
) -> Condition:
    if operand is None and op == "eq":
        return IsNull(place.field)

    def test(reach: ScalarTarget) -> Condition:
        found = bracket(reach.shape, as_equal(reach.shape, operand) if op == "eq" else operand)
        if op == "eq" and reach.shape.enum is not None and found[0] not in reach.shape.enum:
            raise ValueError
        return _bounded(reach.field, op, found, lowering)

    return on_scalars(place, test) or _mismatch(place, operand, member)


def between(node: Between, level: ResolvedField, lowering: PlanContext) -> Condition:
    place = lowering.place(level, node.field)

    def test(reach: ScalarTarget) -> Condition:
        lower, upper = bracket(reach.shape, node.lower_bound), bracket(reach.shape, node.upper_bound)
        return all_of(
            (_bounded(reach.field, "gte", lower, lowering), _bounded(reach.field, "lte", upper, lowering))
        )

    if found := on_scalars(place, test):
        return found
    compare(place, "gte", node.lower_bound, lowering, "lowerBound")
    return _mismatch(place, node.upper_bound, "upperBound")


def membership(node: Membership, level: ResolvedField, lowering: PlanContext) -> Condition:
    place = lowering.place(level, node.field)
    lowering.count_values(len(node.values))
    if node.op == "contains-all":
        held = require_list(place, node.op)
        return all_of([compare(held, "eq", value, lowering, "values") for value in node.values])
    if node.op == "not-in":
        lowering.expensive("not-in")
        return negated(_among(place, node.values, lowering))
    return _among(place, node.values, lowering)


def text_test(node: TextTest, level: ResolvedField, lowering: PlanContext) -> Condition:
    place = lowering.place(level, node.field)
    folded = node.string_comparison == "case-insensitive"
    if node.op != "starts-with":
        lowering.expensive(node.op)
    elif folded or not node.value:
        lowering.expensive("a starts-with that is empty or ignores case")

    def test(reach: ScalarTarget) -> Condition:
        if not (text := str(exact_key(reach.shape, node.value))):
            return negated(IsNull(reach.field))
        return TextMatch(reach.field, node.op, folded, lowering.slot(fold_case(text) if folded else text))

    return on_text(place, node.op, test) or _mismatch(place, node.value, "value")


def relative_time(node: RelativeTime, level: ResolvedField, lowering: PlanContext) -> Condition:
    place = lowering.place(level, node.field)
    limits = bounds(node, lowering.now)
    lowering.relative_times.append(node)

    def test(reach: ScalarTarget) -> Condition:
        if nanoseconds_per_key(reach.shape) is None:
            raise ValueError
        return all_of(
            [_bounded(reach.field, op, moment_bracket(reach.shape, at), lowering) for op, at in limits]
        )

    if found := on_scalars(place, test):
        return found
    raise unsuited(place, node.op, "a datetime, a date, or a number marked Epoch")


def on_scalars(place: ResolvedField, test: Callable[[ScalarTarget], Condition]) -> Condition | None:
    """Any scalar of the place meets the test. `None` if the test raised `ValueError` for them all."""
    found = []
    for reach in place.scalars:
        try:
            condition = test(reach)
        except ValueError:
            continue
        found.append(condition if reach.within is None else any_element(reach.within, condition))
    if len(found) == 1:
        return found[0]
    return any_of(found) if found else None


def on_text(place: ResolvedField, op: str, test: Callable[[ScalarTarget], Condition]) -> Condition | None:
    if not any(reach.shape.type == "text" for reach in place.scalars):
        raise unsuited(place, op, "text")
    return on_scalars(place, lambda reach: test(reach) if reach.shape.type == "text" else NEVER)


def one_of(field: Field, keys: Sequence[Key], lowering: PlanContext) -> Condition:
    if len(keys) == 1:
        return Compare(field, "eq", lowering.slot(keys[0]))
    return In(field, lowering.slot(tuple(dict.fromkeys(keys)))) if keys else NEVER


def require_list(place: ResolvedField, op: str) -> ResolvedField:
    if place.list is None:
        raise unsuited(place, op, "a list")
    return place.list


def unsuited(place: ResolvedField, op: str, needed: str) -> PlanFault:
    return PlanFault("value-mismatch", f"{op} needs {needed}, which {place.path} is not", "field")


def _bounded(field: Field, op: conditions.Comparison, found: Bracket, lowering: PlanContext) -> Condition:
    below, above = found
    if below == above:
        return Compare(field, op, lowering.slot(below))
    if op in ("gt", "gte") and above is not None:
        return Compare(field, "gte", lowering.slot(above))
    if op in ("lt", "lte") and below is not None:
        return Compare(field, "lte", lowering.slot(below))
    return NEVER


def _among(place: ResolvedField, operands: Sequence[object], lowering: PlanContext) -> Condition:
    keys: dict[ScalarTarget, list[Key]] = {reach: [] for reach in place.scalars}
    for operand in operands:
        suited = False
        for reach, found in keys.items():
            try:
                key = exact_key(reach.shape, operand)
            except ValueError:
                continue
            suited |= reach.shape.enum is None or key in reach.shape.enum
            if key is not None:
                found.append(key)
        if not suited:
            _mismatch(place, operand, "values")
    return on_scalars(place, lambda reach: one_of(reach.field, keys[reach], lowering)) or NEVER


def _mismatch(place: ResolvedField, operand: object, member: str) -> NoReturn:
    if not place.scalars:
        way = "use element-match" if place.list else "compare a field beneath it, or use is-null"
        raise PlanFault("value-mismatch", f"{place.path} holds no value that can be compared: {way}", "field")
    if place.sensitivity:
        needed = " or ".join(dict.fromkeys(wanted(reach.shape) for reach in place.scalars))
        raise PlanFault("value-mismatch", f"the operand does not suit {place.path}: give {needed}", member)
    needed = " or ".join(dict.fromkeys(map(_choices, place.scalars)))
    raise PlanFault(
        "value-mismatch", f"{quote_operand(operand)} does not suit {place.path}: give {needed}", member
    )


def _choices(reach: ScalarTarget) -> str:
    if not (values := reach.shape.enum):
        return wanted(reach.shape)
    return f"one of {', '.join(map(quote_operand, values[:20]))}" + (", ..." if len(values) > 20 else "")


def field_test(node: FieldTest, level: ResolvedField, lowering: PlanContext) -> Condition:
    place = lowering.place(level, node.field)
    if node.op not in ("exists", "is-empty-string"):
        lowering.expensive(node.op)
    match node.op:
        case "is-null":
            return IsNull(place.field)
        case "is-not-null":
            return negated(IsNull(place.field))
        case "exists":
            return _exists(place)
        case "not-exists":
            return negated(_exists(place))
        case "is-empty":
            field = require_list(place, node.op).field
            return all_of((negated(IsNull(field)), negated(AnyElement(field, ALWAYS))))
        case "is-empty-string":
            return on_text(place, node.op, lambda to: Compare(to.field, "eq", lowering.slot(""))) or NEVER
        case "is-not-empty-string":
            return on_text(place, node.op, lambda to: Compare(to.field, "gt", lowering.slot(""))) or NEVER
        case _:
            assert_never(node.op)


def _exists(place: ResolvedField) -> Condition:
    if place.may_be_missing:
        return Exists(place.field)
    holder = place.parent
    return negated(IsNull(holder.field)) if holder and holder.nullable else ALWAYS


_ROLES = {"tenant-id": "tenant", "owner-id": "owner", "space-id": "space"}


def identity_test(node: IdIs | IdIn, level: ResolvedField, lowering: PlanContext) -> Condition:
    require_root(level, node.op)
    role = _ROLES.get(node.op, "id")
    place = lowering.rules.places.get(role)
    if place is None:
        raise PlanFault(
            "unsupported-capability",
            f"{lowering.rules.schema.model} declares no single {role} column: filter on a column by name",
        )
    lowering.guard(place, "compare")
    member, values = ("value", (node.value,)) if isinstance(node, IdIs) else ("values", node.values)
    lowering.count_values(len(values))
    try:
        return identified(place, [identifier(value, "an id", InvalidQuery) for value in values], lowering)
    except InvalidQuery as error:
        raise PlanFault("value-mismatch", f"an id {error.violations[0].message}", member) from None


def identified(place: ResolvedField, identifiers: Iterable[str], lowering: PlanContext) -> Condition:
    """The place holds one of them. One that its column cannot hold matches nothing."""
    shape = place.shape
    assert isinstance(shape, Scalar)
    if shape.type == "text":
        return one_of(place.field, list(identifiers), lowering)
    return one_of(
        place.field,
        [key for text in identifiers if (key := _identifier_key(shape, text)) is not None],
        lowering,
    )


def require_root(level: ResolvedField, op: str) -> None:
    if level.segments:
        raise PlanFault(
            "unsupported-capability", f"{op} tests a record, not an element of {level.path}: move it out"
        )


def _identifier_key(shape: Scalar, text: str) -> Key | None:
    try:
        if shape.type not in ("integer", "float", "decimal"):
            return exact_key(shape, text)
        # "007" is not tenant 7.
        return exact_key(shape, int(text)) if str(int(text)) == text else None
    except ValueError:
        return None


def search(node: TextSearch, level: ResolvedField, lowering: PlanContext) -> Condition:
    require_root(level, node.op)
    lowering.need(Feature.SEARCH)
    lowering.count_values(len(node.fields), "fields")
    offered = searchable(lowering)
    try:
        paths = sorted({_search_path(path, offered, lowering) for path in node.fields}) or offered
    except PlanFault as refusal:
        refusal.member = "fields"
        raise
    if not paths:
        raise PlanFault(
            "unsupported-capability",
            f"{lowering.rules.schema.model} has no field that this reader may search: mark one with Text()",
        )
    wanted, phrase = words(node.query), node.mode == "phrase"
    lowering.count_values(len(wanted), "query")
    if not wanted:
        return NEVER
    return Search(tuple(paths), phrase, lowering.slot(tuple(wanted if phrase else dict.fromkeys(wanted))))


def searchable(lowering: PlanContext) -> list[str]:
    """The paths that this reader may search."""
    paths = searchable_paths(lowering.rules.schema)
    return [path for path in paths if not (lowering.hides_bodies and path.startswith("events.body."))]


def _search_path(path: str, offered: list[str], lowering: PlanContext) -> str:
    if path in offered:
        return path
    place = resolve(lowering.rules.root, path, True)
    if place.sensitivity:
        raise PlanFault("protected-comparison", f"{place.path} is sensitive, so it is never searched")
    lowering.guard(place, "compare")
    if place.path not in offered:
        raise PlanFault("unsupported-capability", f"{place.path} cannot be searched: mark it with Text()")
    return place.path


def all_of(conditions: Iterable[Condition]) -> Condition:
    return _joined(AllOf, conditions, NEVER)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return _joined(AnyOf, conditions, ALWAYS)


def _joined(kind: type[AllOf | AnyOf], conditions: Iterable[Condition], decisive: Condition) -> Condition:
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
    if condition == ALWAYS:
        return NEVER
    if condition == NEVER:
        return ALWAYS
    return condition.part if type(condition) is Not else Not(condition)


def any_element(field: Field, condition: Condition) -> Condition:
    return NEVER if condition == NEVER else AnyElement(field, condition)


def conjuncts(condition: Condition) -> tuple[Condition, ...]:
    return condition.parts if type(condition) is AllOf else (condition,)
