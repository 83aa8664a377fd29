"""Tells from a projector's source whether it gives the same result when it is given one event at a time."""

import ast
import functools
from collections.abc import Callable
from typing import Any

from eventsourcing.application import project_aggregate

from wowquery_eventsourcing.syntax import definition_of, resolve_name


def is_left_fold(projector: Callable[..., Any]) -> bool:
    """Whether a projector does nothing but take its first argument through each event, and return it.

    That is one `for` loop or one `reduce`. Trying it out could not tell, as it may differ on other events.
    A loop that keeps another variable from one event to the next finds it unbound, and so raises.
    """
    if projector is project_aggregate:
        return True
    function = getattr(projector, "__func__", projector)
    if (definition := definition_of(function)) is None or hasattr(function, "__wrapped__"):
        return False
    parameters = [*definition.args.posonlyargs, *definition.args.args][function is not projector :]
    if len(parameters) != 2 or definition.args.kwonlyargs:
        return False
    aggregate, events = (each.arg for each in parameters)
    body = [each for each in definition.body if not _is_docstring(each)]
    match body:
        case [ast.For(iter=ast.Name(source), orelse=[]) as loop, ast.Return(ast.Name(result))]:
            fits = not _has_early_exit(loop)
        case [ast.Return(ast.Call(called, [step, ast.Name(source), ast.Name(result)], []))]:
            fits = resolve_name(function, called) is functools.reduce and not _uses(aggregate, step)
        case _:
            return False
    return fits and (result, source) == (aggregate, events) and _uses(events, *body) == 1


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _uses(name: str, *trees: ast.AST) -> int:
    return sum(isinstance(node, ast.Name) and node.id == name for tree in trees for node in ast.walk(tree))


def _has_early_exit(loop: ast.For) -> bool:
    return any(
        isinstance(node, ast.Break | ast.Return | ast.Yield | ast.YieldFrom) for node in ast.walk(loop)
    )
