"""Lowers the operators that test a field's value against operands."""

from collections.abc import Callable, Sequence
from typing import NoReturn

from wowquery.ir import conditions
from wowquery.ir.conditions import NEVER, Compare, Condition, Field, In, IsNull, TextMatch
from wowquery.language.filters import Between, Comparison, Membership, TextTest
from wowquery.model.schema.shapes import Key
from wowquery.model.schema.text import fold_case
from wowquery.planning.logic import all_of, any_element, any_of, negated
from wowquery.planning.lowering import Lowering
from wowquery.planning.operands import Bracket, as_equal, bracket, exact_key, quoted, wanted
from wowquery.planning.places import Place, Reach
from wowquery.planning.refusal import Refusal
from wowquery.planning.times import RelativeTime, bounds, moment_bracket, nanoseconds_per_key


def comparison(node: Comparison, level: Place, lowering: Lowering) -> Condition:
    place = lowering.place(level, node.field)
    if node.op == "ne":
        lowering.expensive("ne")
        return negated(compare(place, "eq", node.value, lowering))
    if node.value is None:
        lowering.expensive("eq null")
    return compare(place, node.op, node.value, lowering)


def compare(
    place: Place, op: conditions.Comparison, operand: object, lowering: Lowering, member: str = "value"
) -> Condition:
    if operand is None and op == "eq":
        return IsNull(place.field)

    def test(reach: Reach) -> Condition:
        found = bracket(reach.shape, as_equal(reach.shape, operand) if op == "eq" else operand)
        if op == "eq" and reach.shape.enum is not None and found[0] not in reach.shape.enum:
            raise ValueError
        return _bounded(reach.field, op, found, lowering)

    return on_scalars(place, test) or _mismatch(place, operand, member)


def between(node: Between, level: Place, lowering: Lowering) -> Condition:
    place = lowering.place(level, node.field)

    def test(reach: Reach) -> Condition:
        lower, upper = bracket(reach.shape, node.lower_bound), bracket(reach.shape, node.upper_bound)
        return all_of(
            (_bounded(reach.field, "gte", lower, lowering), _bounded(reach.field, "lte", upper, lowering))
        )

    if found := on_scalars(place, test):
        return found
    compare(place, "gte", node.lower_bound, lowering, "lowerBound")
    return _mismatch(place, node.upper_bound, "upperBound")


def membership(node: Membership, level: Place, lowering: Lowering) -> Condition:
    place = lowering.place(level, node.field)
    lowering.count_values(len(node.values))
    if node.op == "contains-all":
        held = require_list(place, node.op)
        return all_of([compare(held, "eq", value, lowering, "values") for value in node.values])
    if node.op == "not-in":
        lowering.expensive("not-in")
        return negated(_among(place, node.values, lowering))
    return _among(place, node.values, lowering)


def text_test(node: TextTest, level: Place, lowering: Lowering) -> Condition:
    place = lowering.place(level, node.field)
    folded = node.string_comparison == "case-insensitive"
    if node.op != "starts-with":
        lowering.expensive(node.op)
    elif folded or not node.value:
        lowering.expensive("a starts-with that is empty or ignores case")

    def test(reach: Reach) -> Condition:
        if not (text := str(exact_key(reach.shape, node.value))):
            return negated(IsNull(reach.field))
        return TextMatch(reach.field, node.op, folded, lowering.slot(fold_case(text) if folded else text))

    return on_text(place, node.op, test) or _mismatch(place, node.value, "value")


def relative_time(node: RelativeTime, level: Place, lowering: Lowering) -> Condition:
    place = lowering.place(level, node.field)
    limits = bounds(node, lowering.now)
    lowering.relative_times.append(node)

    def test(reach: Reach) -> Condition:
        if nanoseconds_per_key(reach.shape) is None:
            raise ValueError
        return all_of(
            [_bounded(reach.field, op, moment_bracket(reach.shape, at), lowering) for op, at in limits]
        )

    if found := on_scalars(place, test):
        return found
    raise unsuited(place, node.op, "a datetime, a date, or a number marked Epoch")


def on_scalars(place: Place, test: Callable[[Reach], Condition]) -> Condition | None:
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


def on_text(place: Place, op: str, test: Callable[[Reach], Condition]) -> Condition | None:
    if not any(reach.shape.type == "text" for reach in place.scalars):
        raise unsuited(place, op, "text")
    return on_scalars(place, lambda reach: test(reach) if reach.shape.type == "text" else NEVER)


def one_of(field: Field, keys: Sequence[Key], lowering: Lowering) -> Condition:
    if len(keys) == 1:
        return Compare(field, "eq", lowering.slot(keys[0]))
    return In(field, lowering.slot(tuple(dict.fromkeys(keys)))) if keys else NEVER


def require_list(place: Place, op: str) -> Place:
    if place.list is None:
        raise unsuited(place, op, "a list")
    return place.list


def unsuited(place: Place, op: str, needed: str) -> Refusal:
    return Refusal("value-mismatch", f"{op} needs {needed}, which {place.path} is not", "field")


def _bounded(field: Field, op: conditions.Comparison, found: Bracket, lowering: Lowering) -> Condition:
    below, above = found
    if below == above:
        return Compare(field, op, lowering.slot(below))
    if op in ("gt", "gte") and above is not None:
        return Compare(field, "gte", lowering.slot(above))
    if op in ("lt", "lte") and below is not None:
        return Compare(field, "lte", lowering.slot(below))
    return NEVER


def _among(place: Place, operands: Sequence[object], lowering: Lowering) -> Condition:
    keys: dict[Reach, list[Key]] = {reach: [] for reach in place.scalars}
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


def _mismatch(place: Place, operand: object, member: str) -> NoReturn:
    if not place.scalars:
        way = "use element-match" if place.list else "compare a field beneath it, or use is-null"
        raise Refusal("value-mismatch", f"{place.path} holds no value that can be compared: {way}", "field")
    if place.sensitivity:
        needed = " or ".join(dict.fromkeys(wanted(reach.shape) for reach in place.scalars))
        raise Refusal("value-mismatch", f"the operand does not suit {place.path}: give {needed}", member)
    needed = " or ".join(dict.fromkeys(map(_choices, place.scalars)))
    raise Refusal("value-mismatch", f"{quoted(operand)} does not suit {place.path}: give {needed}", member)


def _choices(reach: Reach) -> str:
    if not (values := reach.shape.enum):
        return wanted(reach.shape)
    return f"one of {', '.join(map(quoted, values[:20]))}" + (", ..." if len(values) > 20 else "")
