"""Finds, in the source of an aggregate class and its events, each place that gives an attribute a value."""

import ast
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import singledispatchmethod
from types import FunctionType
from typing import Any, Literal, NamedTuple

from wowquery import ModelError
from wowquery_eventsourcing.annotations import application_classes
from wowquery_eventsourcing.introspection import handlers_of, nested_events
from wowquery_eventsourcing.syntax import definition_of, resolve_name

_CONSTRUCTORS = ("__init__", "__post_init__")
_EVENT_METHODS = ("apply", "mutate")


@dataclass(frozen=True)
class Method:
    """A function that changes an aggregate: one of its own, or the `apply` of an event."""

    function: FunctionType
    definition: ast.FunctionDef
    owner: type
    """The class in which it is written."""
    aggregate: str
    """The name of the parameter that is the aggregate."""


class Assignment(NamedTuple):
    """One place that gives an attribute a value, or puts one into it."""

    attribute: str
    how: Literal["annotation", "value", "element", "elements", "key", "item"]
    """In turn: `x: T`, `x = v`, `x.append(v)`, `x.extend(v)`, and the `k` and the `v` of `x[k] = v`."""
    expression: ast.expr | None
    """`None` where the value has no expression of its own, as in `self.x, self.y = pair`."""
    method: Method


def find_assignments(classes: Sequence[type]) -> list[Assignment]:
    """All the assignments in some aggregate classes, and in the events that they have nested or mention."""
    methods = [method for owner in classes for method in _methods(owner)]
    nested = [each for owner in classes for each in nested_events(owner)]
    mentioned = [each for method in methods for each in events_in(method.definition, method)]
    events = dict.fromkeys(base for each in (*nested, *mentioned) for base in application_classes(each))
    return [
        assignment
        for method in (*methods, *(method for each in events for method in _event_methods(each)))
        for node in ast.walk(method.definition)
        for assignment in _assignments(node, method)
    ]


def events_in(tree: ast.AST, method: Method) -> Iterator[type]:
    """The event classes that a part of a method names."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute):
            found = vars(method.owner).get(getattr(node, "id", "")) or resolve_name(method.function, node)
            if isinstance(found, type) and hasattr(found, "mutate"):
                yield found


def attribute_name(node: ast.AST, method: Method) -> str | None:
    """The `x` of `self.x`, if a node is an attribute of the aggregate."""
    match node:
        case ast.Attribute(ast.Name(holder), name) if holder == method.aggregate:
            return name
    return None


def _event_methods(event_class: type) -> Iterator[Method]:
    for name in _EVENT_METHODS:
        for function in _functions(vars(event_class).get(name)):
            yield from _method(function, event_class, position=1)


def _methods(owner: type) -> Iterator[Method]:
    for name, member in vars(owner).items():
        if name in _CONSTRUCTORS or not name.startswith("__"):
            for function in _functions(member):
                yield from _method(function, owner, position=0)
    for _, handler in handlers_of([owner]):
        for function in _functions(handler):
            yield from _method(function, owner, position=0)


def _functions(member: Any) -> list[FunctionType]:
    """The functions behind a member of a class, seen through decorators."""
    if isinstance(member, property):
        return _functions(member.fset)
    if isinstance(member, singledispatchmethod):
        return [it for each in member.dispatcher.registry.values() for it in _functions(each)]
    # The library's `@event` keeps its function under this name.
    member = inspect.getattr_static(member, "decorated_func", member)
    function = inspect.unwrap(member) if isinstance(member, FunctionType) else None
    return [function] if isinstance(function, FunctionType) else []


def _method(function: FunctionType, owner: type, position: int) -> Iterator[Method]:
    code = function.__code__
    is_generated = code.co_qualname.startswith("__create_fn__") or code.co_filename.startswith("<attrs")
    if is_generated or code.co_name == "<lambda>" or code.co_argcount <= position:
        return
    if (definition := definition_of(function)) is None:
        raise ModelError(
            f"the source of {function.__qualname__} cannot be found, so the state cannot be inferred: "
            "annotate the class's attributes, or pass state="
        )
    yield Method(function, definition, owner, code.co_varnames[position])


def _assignments(node: ast.AST, method: Method) -> Iterator[Assignment]:
    match node:
        case ast.AnnAssign(target, annotation, value):
            if name := attribute_name(target, method):
                yield Assignment(name, "annotation", annotation, method)
                yield Assignment(name, "value", value, method)
        case ast.Assign(targets, value):
            for each in targets:
                yield from _assignments_to(each, value, method)
        case ast.AugAssign(target, operator, value):
            yield from _assignments_to(target, ast.BinOp(target, operator, value), method)
        case ast.For(target) | ast.withitem(optional_vars=ast.expr() as target):
            yield from _assignments_to(target, None, method)
        case ast.Call(ast.Attribute(holder, verb), [*_, value]) if name := attribute_name(holder, method):
            if verb in ("append", "add", "insert"):
                yield Assignment(name, "element", value, method)
            elif verb in ("extend", "update"):
                yield Assignment(name, "elements", value, method)


def _assignments_to(target: ast.expr, value: ast.expr | None, method: Method) -> Iterator[Assignment]:
    match target:
        case ast.Tuple(targets) | ast.List(targets):
            values = value.elts if isinstance(value, ast.Tuple) and len(value.elts) == len(targets) else None
            for number, each in enumerate(targets):
                yield from _assignments_to(each, values[number] if values else None, method)
        case ast.Starred(inner):
            yield from _assignments_to(inner, None, method)
        case ast.Subscript(holder, key) if name := attribute_name(holder, method):
            yield Assignment(name, "key", key, method)
            yield Assignment(name, "item", value, method)
        case _ if name := attribute_name(target, method):
            yield Assignment(name, "value", value, method)
