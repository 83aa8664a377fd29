"""Says what a plan does, in words that hold no operand."""

from collections.abc import Iterator
from typing import assert_never

from wowquery.ir import conditions as core
from wowquery.ir.conditions import ALWAYS, NEVER, Condition, Entry, Expression, Field
from wowquery.ir.statements import Grouping, Select, Statement
from wowquery.planning.context import PlanContext
from wowquery.planning.fields import members
from wowquery.planning.operators import conjuncts
from wowquery.planning.planner import Plan, RowsPlan

_SIGNS = {"eq": "=", "gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


def statement_text(statement: Statement) -> str:
    """The lowered query, with `?` for each value."""
    where = f"where {_condition(statement.where)}"
    limit = "" if statement.limit is None else " limit ?"
    if isinstance(statement, Select):
        order = ", ".join(_path(term.field) + " desc" * term.descending for term in statement.order)
        return (
            f"select {where}"
            + (f" order by {order}" if order else "")
            + " after ?" * (statement.after is not None)
            + limit
            + " offset ?" * (statement.offset is not None)
        )
    if isinstance(statement, Grouping):
        measures = ", ".join(
            f"{each.function}({_expression(each.value) if each.value else ''})" for each in statement.measures
        )
        lists = "".join(f" over {_path(each.field)}" for each in statement.unnest)
        keys = ", ".join(_expression(key.value) for key in statement.keys)
        return f"group {measures}{lists} {where}" + (f" by {keys}" if keys else "") + limit
    return f"count {where}{limit}"


def suggest_index(planned: Plan, lowering: PlanContext) -> tuple[str, ...] | None:
    """The index that would serve a plan: its equalities, then its sort or else its range."""
    rules = lowering.rules
    tenant = rules.columns.get("tenant")
    paths = {
        place.field: place.path for place in members(rules.root) if place.path not in (tenant, "deleted")
    }
    equal, ranges = list(_compared(lowering.own_filter, True)), list(_compared(lowering.own_filter, False))
    ordered = planned.ordering.order[: planned.ordering.asked] if isinstance(planned, RowsPlan) else ()
    fields = [*equal, *([term.field for term in ordered] or ranges[:1])]
    index = tuple(dict.fromkeys(paths[field] for field in fields if field in paths and not field.many))
    declared = [tuple(place.path for place in each[: len(index)]) for each in rules.indexes]
    return index if index and index not in declared else None


def _compared(where: Condition, equal: bool) -> Iterator[Field]:
    for part in conjuncts(where):
        if isinstance(part, core.Compare | core.In) and equal == (
            isinstance(part, core.In) or part.comparison == "eq"
        ):
            yield part.field


def _condition(node: Condition) -> str:
    match node:
        case core.AllOf(parts):
            return "true" if node == ALWAYS else " and ".join(map(_condition, parts))
        case core.AnyOf(parts):
            return "false" if node == NEVER else f"({' or '.join(map(_condition, parts))})"
        case core.Not(part):
            return f"not ({_condition(part)})"
        case core.Compare(field, comparison):
            return f"{_path(field)} {_SIGNS[comparison]} ?"
        case core.In(field):
            return f"{_path(field)} in ?"
        case core.TextMatch(field, where, folded):
            return f"{_path(field)} {where} ?" + " in any case" * folded
        case core.IsNull(field):
            return f"{_path(field)} is null"
        case core.Exists(field):
            return f"{_path(field)} exists"
        case core.AnyElement(field, condition):
            return f"any of {_path(field)} ({_condition(condition)})"
        case core.Search(paths, phrase):
            return f"{'phrase' if phrase else 'words'} ? in ({', '.join(paths)})"
        case core.Computed(expression, comparison):
            return f"{_expression(expression)} {_SIGNS[comparison]} ?"
        case core.SnapshotMatches(condition):
            return f"its snapshot ({_condition(condition)})"
        case _:
            assert_never(node)


def _expression(node: Expression) -> str:
    if isinstance(node, core.Arithmetic):
        return f"({_expression(node.left)} {_OPERATORS[node.operator]} {_expression(node.right)})"
    return _path(node.field) if isinstance(node, core.Value) else "?"


def _path(field: Field) -> str:
    return ".".join(step.name if isinstance(step, Entry) else str(step) for step in field.steps) or "element"
