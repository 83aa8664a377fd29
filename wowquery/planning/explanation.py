"""The parts of `explain` that need no store: a statement as text with no operands in it, and an index that
would serve it.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import assert_never

from wowquery.ir import conditions as core
from wowquery.ir.conditions import ALWAYS, NEVER, Condition, Entry, Expression, Field, Link, Step
from wowquery.ir.joins import is_joined
from wowquery.ir.statements import Grouping, Select, Statement
from wowquery.planning.context import PlanContext
from wowquery.planning.fields import declared_fields
from wowquery.planning.operators import conjuncts
from wowquery.planning.planner import Plan, RowsPlan

_SIGNS = {"eq": "=", "gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


def statement_text(statement: Statement) -> str:
    """Returns a statement as SQL-like text, with `?` for each operand."""
    joined = "".join(f"joining {each.model} ({_condition_text(each.where)}) " for each in statement.joined)
    where = f"{joined}where {_condition_text(statement.where)}"
    limit = "" if statement.limit is None else " limit ?"
    if isinstance(statement, Select):
        order = ", ".join(_path_text(term.field) + " desc" * term.descending for term in statement.order)
        return (
            f"select {where}"
            + (f" order by {order}" if order else "")
            + " after ?" * (statement.after is not None)
            + limit
            + " offset ?" * (statement.offset is not None)
        )
    if isinstance(statement, Grouping):
        measures = ", ".join(
            f"{each.function}({_expression_text(each.value) if each.value else ''})"
            for each in statement.measures
        )
        lists = "".join(f" over {_path_text(each.field)}" for each in statement.unnest)
        keys = ", ".join(_expression_text(key.value) for key in statement.keys)
        return f"group {measures}{lists} {where}" + (f" by {keys}" if keys else "") + limit
    return f"count {where}{limit}"


def suggest_index(planned: Plan, context: PlanContext) -> tuple[str, ...] | None:
    """Returns the paths of an index that would serve a plan, or `None` if there is none or it is declared
    already.

    The fields that the filter tests for equality come first, then the sort fields or else the first field
    with a range.
    """
    rules = context.rules
    tenant = rules.columns.get("tenant")
    paths = {
        resolved.field: resolved.path
        for resolved in declared_fields(rules.root)
        if resolved.path not in (tenant, "deleted")
    }
    equal, ranges = (
        list(_compared_fields(context.own_filter, True)),
        list(_compared_fields(context.own_filter, False)),
    )
    ordered = planned.ordering.order[: planned.ordering.named_count] if isinstance(planned, RowsPlan) else ()
    # No index gives the order from a field of another model onwards.
    sorted_by = list(takewhile(lambda field: not is_joined(field), (term.field for term in ordered)))
    fields = [*equal, *(sorted_by or ranges[:1])]
    index = tuple(dict.fromkeys(paths[field] for field in fields if field in paths and not field.many))
    declared = [tuple(resolved.path for resolved in each[: len(index)]) for each in rules.indexes]
    return index if index and index not in declared else None


def _compared_fields(where: Condition, equal: bool) -> Iterator[Field]:
    """Yields the fields that the top `and` tests for equality or, if not `equal`, for a range."""
    for part in conjuncts(where):
        if isinstance(part, core.Compare | core.In) and equal == (
            isinstance(part, core.In) or part.comparison == "eq"
        ):
            yield part.field


def _condition_text(node: Condition) -> str:
    match node:
        case core.AllOf(parts):
            return "true" if node == ALWAYS else " and ".join(map(_condition_text, parts))
        case core.AnyOf(parts):
            return "false" if node == NEVER else f"({' or '.join(map(_condition_text, parts))})"
        case core.Not(part):
            return f"not ({_condition_text(part)})"
        case core.Compare(field, comparison):
            return f"{_path_text(field)} {_SIGNS[comparison]} ?"
        case core.In(field):
            return f"{_path_text(field)} in ?"
        case core.TextMatch(field, where, folded):
            return f"{_path_text(field)} {where} ?" + " in any case" * folded
        case core.IsNull(field):
            return f"{_path_text(field)} is null"
        case core.Exists(field):
            return f"{_path_text(field)} exists"
        case core.AnyElement(field, condition):
            return f"any of {_path_text(field)} ({_condition_text(condition)})"
        case core.Search(paths, phrase):
            return f"{'phrase' if phrase else 'words'} ? in ({', '.join(paths)})"
        case core.Computed(expression, comparison):
            return f"{_expression_text(expression)} {_SIGNS[comparison]} ?"
        case core.SnapshotMatches(condition):
            return f"its snapshot ({_condition_text(condition)})"
        case core.AnyTarget(link, condition):
            return f"any of {_step_text(link)} ({_condition_text(condition)})"
        case core.AnyReferrer(link, condition):
            return f"any {link.model} that names it in {_key_text(link)} ({_condition_text(condition)})"
        case _:
            assert_never(node)


def _expression_text(node: Expression) -> str:
    if isinstance(node, core.Arithmetic):
        return f"({_expression_text(node.left)} {_OPERATORS[node.operator]} {_expression_text(node.right)})"
    return _path_text(node.field) if isinstance(node, core.Value) else "?"


def _path_text(field: Field) -> str:
    return ".".join(map(_step_text, field.steps)) or "element"


def _step_text(step: Step) -> str:
    if isinstance(step, Link):
        return f"{step.model}[{_key_text(step)}]"
    return step.name if isinstance(step, Entry) else str(step)


def _key_text(link: Link) -> str:
    return ".".join(_path_text(field) for field in (*link.lists, link.key) if field.steps)
