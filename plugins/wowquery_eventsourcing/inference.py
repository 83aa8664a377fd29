"""Infers the types of an aggregate's attributes from the values that its methods give them.

A type is a guess, unless it is written out. So `states` checks each value against it.
"""

import ast
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from inspect import Parameter
from operator import or_
from types import FunctionType, NoneType, UnionType
from typing import Annotated, Any, Never, Union, get_args, get_origin
from uuid import UUID, uuid1, uuid4, uuid5

from eventsourcing.domain import Aggregate, DomainEvent

from wowquery import ModelError, Sensitive
from wowquery.model.schema.annotations import AnnotationParser
from wowquery.model.schema.declared_types import walk_types
from wowquery.model.schema.type_hints import annotations_of, signature_of
from wowquery_eventsourcing.annotations import Unresolved, application_classes, is_storable, resolve
from wowquery_eventsourcing.assignments import Assignment, Method, attribute_name, events_in, find_assignments
from wowquery_eventsourcing.introspection import followed_classes, nested_events
from wowquery_eventsourcing.syntax import definition_of, resolve_name

_NUMBERS = (int, float, Decimal)
"""Each can hold the values of those before it."""
_COLLECTIONS = (list, set, frozenset, tuple)
_RESULTS: Sequence[tuple[Any, type]] = (
    *((function, UUID) for function in (uuid1, uuid4, uuid5)),
    (len, int),
    *((function, list) for function in (sorted, deque)),
    *((cls, dict) for cls in (defaultdict, Counter, OrderedDict)),
    (datetime.now, datetime),
    (date.today, date),
)
"""What some functions of the standard library return, or what that is stored as."""
_LIBRARY_ATTRIBUTES = {
    **dict.fromkeys(["version", "originator_version"], int),
    **dict.fromkeys(["created_on", "modified_on", "timestamp"], datetime),
}
_TEXT_METHODS = ("capitalize", "casefold", "format", "join", "lower", "replace", "strip", "title", "upper")


class AttributeTypes:
    """The attributes that an aggregate class's methods set, and their types, with `Any` for unknown."""

    def __init__(self, aggregate_class: type) -> None:
        self._class = aggregate_class
        self._assignments: dict[str, list[Assignment]] = {}
        own = find_assignments(application_classes(aggregate_class))
        self._names = list(dict.fromkeys(each.attribute for each in own if each.how == "value"))
        # Subclasses are followed too, so a type must hold their values.
        theirs = find_assignments(followed_classes(aggregate_class)[1:])
        for each in (*own, *(it for it in theirs if it.how != "annotation")):
            self._assignments.setdefault(each.attribute, []).append(each)
        self._entered: list[object] = []

    def names(self) -> list[str]:
        """The names of the attributes that are given a value, private ones too."""
        return self._names

    def written(self, name: str) -> Any:
        """An attribute's own annotation, in its class or as `self.name: T`, or else `None`."""
        for each in reversed(self._assignments.get(name, ())):
            if each.how == "annotation" and each.expression:
                return resolve(ast.unparse(each.expression), each.method.owner)
        return _class_annotation(self._class, name)

    def of_attribute(self, name: str) -> Any:
        """An attribute's type, with a `Sensitive` marker if it is made from a value that has one."""
        return _field_type(self._attribute(name), self._is_secret(name, set()))

    def of_property(self, getter: Any, owner: type) -> Any:
        """The type of what a property without an annotation returns."""
        if (definition := definition_of(getter)) is None:
            return Any
        method = Method(getter, definition, owner, getter.__code__.co_varnames[0])
        results = [node.value for node in ast.walk(definition) if isinstance(node, ast.Return)]
        found = _join(self._type(each, method) for each in results)
        return _field_type(found, self._reads_secret(definition, method, set()))

    def _attribute(self, name: str) -> Any:
        if (written := self.written(name)) is not None:
            return written
        if name not in self._assignments:
            return _library_attribute(self._class, name)
        if name in self._entered:
            # As in `self.x = self.x + 1`, it adds nothing to what the other assignments say.
            return Never
        self._entered.append(name)
        given: dict[str, list[Any]] = {how: [] for how in ("value", "element", "elements", "key", "item")}
        for each in self._assignments[name]:
            given[each.how].append(self._type(each.expression, each.method))
        self._entered.pop()
        found = _join(given["value"])
        options = [each for each in _options(found) if each is not NoneType]
        cls, initial = (
            (get_origin(options[0]) or options[0], get_args(options[0])) if len(options) == 1 else (None, ())
        )
        if cls is dict and given["key"]:
            keys = [it.expression for it in self._assignments[name] if it.how == "key"]
            join = _join_fields if any(isinstance(key, ast.Constant) for key in keys) else _join
            return _generic(dict, _join([*initial[:1], *given["key"]]), join([*initial[1:], *given["item"]]))
        if cls in (list, set):
            return _generic(cls, _join([*initial, *given["element"], *map(_element, given["elements"])]))
        return found

    def _type(self, node: ast.expr | None, method: Method) -> Any:
        """An expression's type. It is `Any` if it is not known, and `Never` if it tells nothing."""
        match node:
            case ast.Constant(value):
                return type(value)
            case ast.JoinedStr():
                return str
            case ast.Compare() | ast.UnaryOp(ast.Not()):
                return bool
            case ast.UnaryOp(operand=operand):
                return self._type(operand, method)
            case ast.BinOp(left, operator, right):
                return _result(self._type(left, method), operator, self._type(right, method))
            case ast.BoolOp(values=options):
                return _join(self._type(each, method) for each in options)
            case ast.IfExp(_, body, orelse):
                return _join(self._type(each, method) for each in (body, orelse))
            case ast.List(elements) | ast.Set(elements):
                cls = list if isinstance(node, ast.List) else set
                return _generic(cls, _join([self._type(each, method) for each in elements]))
            case ast.Tuple(elements):
                return _generic(tuple, _join_fields([self._type(each, method) for each in elements]))
            case ast.Starred(value):
                return _element(self._type(value, method))
            case ast.Dict(keys, values) if None not in keys:
                names = _join(self._type(each, method) for each in keys)
                return _generic(dict, names, _join_fields([self._type(each, method) for each in values]))
            case ast.Subscript(holder) if self._type(holder, method) is Never:
                return Never
            case ast.Call():
                return self._call(node, method)
            case ast.Name() | ast.Attribute():
                return self._variable(node, method)
        return Any

    def _variable(self, node: ast.Name | ast.Attribute, method: Method) -> Any:
        if name := attribute_name(node, method):
            return self._attribute(name)
        if isinstance(value := resolve_name(method.function, node), Enum | str | int | float | Decimal):
            return type(value)
        if isinstance(node, ast.Attribute):
            holder = _bare(self._type(node.value, method))
            if not isinstance(holder, type) or holder is Any:
                return Any
            return _class_annotation(holder, node.attr) or _library_attribute(holder, node.attr)
        return self._local(node.id, method)

    def _local(self, name: str, method: Method) -> Any:
        """A variable's type: that of what is assigned to it, or else of the parameter with its name."""
        values = [
            node.value
            for node in ast.walk(method.definition)
            if isinstance(node, ast.Assign) and any(getattr(it, "id", None) == name for it in node.targets)
        ]
        if values and (name, method) not in self._entered:
            self._entered.append((name, method))
            found = _join([self._type(each, method) for each in values])
            self._entered.pop()
            return found if not _is_vague(found) else _join([found, _parameter(name, method)])
        return _parameter(name, method)

    def _call(self, call: ast.Call, method: Method) -> Any:
        called = resolve_name(method.function, call.func)
        called = next((result for function, result in _RESULTS if function == called), called)
        first = self._type(call.args[0], method) if call.args else Never
        if called in (abs, round) or (called in (min, max) and len(call.args) > 1):
            return _join([self._type(each, method) for each in call.args]) if called in (min, max) else first
        if called in _COLLECTIONS:
            return _generic(called, _element(first))
        if called is dict:
            return first if get_origin(_bare(first)) is dict else dict
        if isinstance(called, type):
            return called
        if isinstance(called, FunctionType):
            return resolve(signature_of(called).return_annotation, method.owner, called.__globals__)
        if isinstance(call.func, ast.Attribute):
            holder = self._type(call.func.value, method)
            if holder is Never and call.func.attr == "get":
                return _join([self._type(each, method) for each in call.args[1:]])
            if call.func.attr == "copy" or (call.func.attr in _TEXT_METHODS and _bare(holder) is str):
                return holder
        return Any

    def _is_secret(self, name: str, seen: set[str]) -> bool:
        if name in seen:
            return False
        seen.add(name)
        return _is_sensitive(self.written(name)) or any(
            self._reads_secret(each.expression or each.method.definition, each.method, seen)
            for each in self._assignments.get(name, ())
            if each.how != "annotation"
        )

    def _reads_secret(self, tree: ast.AST, method: Method, seen: set[str]) -> bool:
        """Whether code reads a sensitive value. A local variable may hold anything that its method reads."""
        local = {
            it.id
            for it in ast.walk(method.definition)
            if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)
        }
        if any(isinstance(node, ast.Name) and node.id in local for node in ast.walk(tree)):
            tree = method.definition
        return any(
            self._is_secret(name, seen)
            if (name := attribute_name(node, method))
            else _is_sensitive(
                _parameter(node.id, method) if isinstance(node, ast.Name) else self._variable(node, method)
            )
            for node in _variables(tree)
        )


def _parameter(name: str, method: Method) -> Any:
    parameters = signature_of(method.function).parameters
    if name not in parameters or parameters[name].kind.name.startswith("VAR_"):
        return Any
    if name == next(iter(parameters)):
        return method.owner
    if parameters[name].annotation is Parameter.empty:
        return next((it for cls in _events_of(method) if (it := _class_annotation(cls, name))), Any)
    return resolve(parameters[name].annotation, method.owner)


def _events_of(method: Method) -> Iterator[type]:
    """The event classes whose fields are a method's arguments."""
    for decorator in method.definition.decorator_list:
        yield from events_in(decorator, method)
    if method.definition.name == "__init__":
        for cls in nested_events(method.owner):
            if any(base.__name__ in ("CanInitAggregate", "InitialDecision") for base in cls.__mro__):
                yield cls


def _is_vague(annotation: Any) -> bool:
    return annotation in (list, set, dict, tuple, NoneType)


def _variables(tree: ast.AST) -> Iterator[ast.Name | ast.Attribute]:
    """The variables and their attributes that code reads. Of `event.name`, that is not `event` too."""
    if isinstance(tree, ast.Name | ast.Attribute) and isinstance(tree.ctx, ast.Load):
        yield tree
    if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Attribute):
        yield from _variables(tree.func.value)
    if not (isinstance(tree, ast.Attribute) and isinstance(tree.value, ast.Name)):
        for child in ast.iter_child_nodes(tree):
            yield from _variables(child)


def _class_annotation(cls: type, name: str) -> Any:
    for owner in reversed(application_classes(cls)):
        if name in (annotations := annotations_of(owner)):
            return resolve(annotations[name], owner)
    return None


def _library_attribute(cls: type, name: str) -> Any:
    """The type of an attribute that the library gives an aggregate or an event."""
    if name in ("id", "originator_id") and issubclass(cls, Aggregate | DomainEvent):
        return UUID
    return _LIBRARY_ATTRIBUTES.get(name, Any)


def _join(types: Iterable[Any]) -> Any:
    """The type that holds the values of several.

    One that is not known is taken to agree with the others. But a whole number may then be of any kind, as in
    `self.total = 0` and `self.total += amount`, and only a `Decimal` holds them all.
    """
    options = list(dict.fromkeys(it for each in types for it in _options(each) if it is not Never))
    if unresolved := [each for each in options if isinstance(each, Unresolved)]:
        return unresolved[0]
    known = [each for each in options if each not in (Any, NoneType)]
    # A type with arguments or markers says more than its bare class.
    known = [it for it in known if not any(each is not it and _says_more(each, it) for each in known)]
    if known and all(each in _NUMBERS for each in known):
        known = [max(known, key=_NUMBERS.index)]
    if Any in options and known == [int]:
        known = [Decimal]
    if (Any in options and not known) or (len(known) > 1 and not is_storable(reduce(or_, known), "")):
        return Any
    return reduce(or_, known + [NoneType] * (NoneType in options) or [Never])


def _join_fields(types: Sequence[Any]) -> Any:
    """As `_join`, for the parts of a record such as `(sku, price)`, which say nothing of each other."""
    return Any if Any in types else _join(types)


def _says_more(one: Any, other: Any) -> bool:
    if get_origin(one) is Annotated:
        return _bare(one) == other or (other is int and _bare(one) in _NUMBERS)
    is_vague = isinstance(other, type) or get_args(other) == (Any,)
    return is_vague and get_origin(one) is (get_origin(other) or other)


def _options(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _bare(annotation: Any) -> Any:
    """A type without its markers, and without `| None`."""
    options = [each for each in _options(annotation) if each is not NoneType]
    if len(options) != 1:
        return annotation
    return _bare(get_args(options[0])[0]) if get_origin(options[0]) is Annotated else options[0]


def _generic(cls: Any, *arguments: Any) -> Any:
    """A collection's type, such as `list[str]`. It is the bare class if nothing is known to be in it."""
    if unresolved := [each for each in arguments if isinstance(each, Unresolved)]:
        return unresolved[0]
    if Never in arguments or NoneType in arguments:
        return cls
    return tuple[arguments[0], ...] if cls is tuple else cls[arguments]  # type: ignore[valid-type]


def _element(collection: Any) -> Any:
    """The type of what iterating gives."""
    if collection is Never or isinstance(collection, Unresolved):
        return collection
    bare = _bare(collection)
    arguments = [each for each in get_args(bare) if each is not ...]
    return _join(arguments) if get_origin(bare) is tuple else next(iter(arguments), Any)


def _result(left: Any, operator: ast.operator, right: Any) -> Any:
    """The type of a sum, a product or the like."""
    left, right = (int if (bare := _bare(each)) is bool else bare for each in (left, right))
    if left is str:
        return str
    if moment := next((each for each in (left, right) if each in (datetime, date)), None):
        return moment if timedelta in (left, right) else timedelta if left is right else Any
    if timedelta in (left, right):
        # What it is added to may be a time or a duration.
        return (
            Never if Never in (left, right) else Any if Any in (left, right) or left is right else timedelta
        )
    if Any in (left, right) and (int in (left, right) or Never in (left, right)):
        return Any
    return _join([left, right, float if isinstance(operator, ast.Div) else Never])


def _is_sensitive(annotation: Any) -> bool:
    with suppress(ModelError):
        return any(
            each.markers_of(Sensitive) for each in walk_types(AnnotationParser().parse(annotation, ""))
        )
    return False


def _field_type(found: Any, is_secret: bool) -> Any:
    """A state field's type. It is confidential if its values come from a secret, unless it has a marker."""
    annotation = Any if found in (Never, NoneType) else found
    needs_marker = is_secret and not isinstance(annotation, Unresolved) and not _is_sensitive(annotation)
    return Annotated[annotation, Sensitive("confidential")] if needs_marker else annotation
