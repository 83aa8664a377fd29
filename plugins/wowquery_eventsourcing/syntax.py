"""Reads the source of an application's functions, without running any of it."""

import ast
import builtins
import inspect
from contextlib import suppress
from tokenize import TokenError
from types import FunctionType
from typing import Any


def definition_of(function: object) -> ast.FunctionDef | None:
    """The syntax tree of a function that was made by `def`, or `None` if its source cannot be found."""
    if isinstance(function, FunctionType):
        with suppress(OSError, SyntaxError, TokenError):
            source = inspect.getsource(function.__code__)
            # A method cannot be dedented, as a string in it may have lines further left.
            match ast.parse(f"if True:\n{source}" if source[:1].isspace() else source).body:
                case [ast.If(body=[ast.FunctionDef() as found])] | [ast.FunctionDef() as found]:
                    return found if found.name == function.__code__.co_name else None
    return None


def resolve_name(function: Any, name: ast.expr) -> Any:
    """What a name such as `Status.OPEN` means outside a function's own variables, or `None`."""
    match name:
        case ast.Name(id) if id not in (*function.__code__.co_varnames, *function.__code__.co_cellvars):
            cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
            with suppress(ValueError):
                return (
                    cells[id].cell_contents
                    if id in cells
                    else function.__globals__.get(id, vars(builtins).get(id))
                )
        case ast.Attribute(value, attribute):
            holder = resolve_name(function, value)
            if isinstance(holder, type) or inspect.ismodule(holder):
                return getattr(holder, attribute, None)
    return None
