"""Tells from a projector's source whether it gives the same result when it is given one event at a time."""

import ast
import functools
from collections.abc import Callable
from typing import Any

from eventsourcing.application import project_aggregate

from wowquery_eventsourcing.syntax import definition_of, resolve_name


def is_left_fold(projector: Callable[..., Any]) -> bool:
    """Whether a projector does nothing but take its first argument through each event, and return it.

    That is one `for` loop or one `reduce`, which keeps nothing else from one event to the next. Trying it out
    could not tell, as it may differ on other events.
    """
    if projector is project_aggregate:
        return True
    function: Any = getattr(projector, "__func__", projector)
    if (definition := definition_of(function)) is None or hasattr(function, "__wrapped__"):
        return False
    given = definition.args
    parameters = [each.arg for each in (*given.posonlyargs, *given.args)]
    is_method = function is not projector
    if len(parameters) != 2 + is_method or given.kwonlyargs or given.kwarg:
        return False
    aggregate, events = parameters[is_method:]
    body = [each for each in definition.body if not _is_docstring(each)]
    match body:
        case [ast.For(iter=ast.Name(source), orelse=[]) as loop, ast.Return(ast.Name(result))]:
            variables = {*function.__code__.co_varnames, *function.__code__.co_cellvars} - {*parameters}
            fits = not _has_early_exit(loop) and not _reads_before_setting(loop, variables)
        case [ast.Return(ast.Call(called, [step, ast.Name(source), ast.Name(result)], []))]:
            is_reduce = resolve_name(function, called) is functools.reduce
            fits = is_reduce and _is_same_each_time(step) and not _uses(aggregate, step)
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


def _is_same_each_time(step: ast.expr) -> bool:
    """Whether the step of a `reduce` has no memory of its own, as `Projection().apply` would."""
    match step:
        case ast.Attribute(holder):
            return _is_same_each_time(holder)
        case ast.Lambda(given):
            return not (given.defaults or given.kw_defaults)
    return isinstance(step, ast.Name)


def _reads_before_setting(tree: ast.AST, unset: set[str]) -> bool:
    """Whether code may read one of the `unset` variables, and so get the value from an earlier event.

    Those that it is sure to set are removed from `unset`. What only a branch sets counts only within that.
    """
    match tree:
        case ast.Name(name, ast.Store()) | ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)):
            unset.discard(name)
        case ast.ExceptHandler(name=str(name)):
            unset = unset - {name}
        case ast.Name(name) | ast.AugAssign(ast.Name(name)) if name in unset:
            return True
        case ast.If(test, body, orelse):
            if _reads_before_setting(test, unset):
                return True
            if_so, if_not = set(unset), set(unset)
            reads = [_reads_before_setting(it, if_so) for it in body]
            reads += [_reads_before_setting(it, if_not) for it in orelse]
            unset &= if_so | if_not
            return any(reads)
        case ast.For() | ast.While() | ast.Try() | ast.match_case() | ast.BoolOp() | ast.IfExp():
            unset = set(unset)
    # A value is worked out before its target is set.
    first = [getattr(tree, "value", None), getattr(tree, "iter", None), *getattr(tree, "generators", ())]
    children = sorted(ast.iter_child_nodes(tree), key=lambda it: it not in first)
    return any(_reads_before_setting(each, unset) for each in children)
