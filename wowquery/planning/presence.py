"""Lowers the operators that take no operand."""

from typing import assert_never

from wowquery.ir.conditions import ALWAYS, NEVER, AnyElement, Compare, Condition, Exists, IsNull
from wowquery.language.filters import FieldTest
from wowquery.planning.comparisons import on_text, require_list
from wowquery.planning.logic import all_of, negated
from wowquery.planning.lowering import Lowering
from wowquery.planning.places import Place


def field_test(node: FieldTest, level: Place, lowering: Lowering) -> Condition:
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


def _exists(place: Place) -> Condition:
    if place.may_be_missing:
        return Exists(place.field)
    holder = place.holder
    return negated(IsNull(holder.field)) if holder and holder.nullable else ALWAYS
