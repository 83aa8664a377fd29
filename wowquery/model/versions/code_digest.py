"""Digests all the application code and data that some functions and classes reach, for a model's fingerprint.

From those roots it follows globals, closures, attributes and imports. Objects are numbered by first visit,
and each is described by a list of *parts*, which are scalars or other objects. Any change to those parts
gives every deployed model a new generation.

A library's code counts only by its name, and wowquery is a library too. So renaming a function or a class
that wowquery puts on an application's objects, such as a default factory, changes fingerprints.
"""

import dataclasses
import hashlib
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from importlib.util import find_spec
from itertools import chain, islice
from operator import attrgetter, methodcaller
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple

from wowquery.model.versions.bytecode import CodeSummary, ImportedName, Reference, summarize_code
from wowquery.model.versions.inspection import (
    BOOKKEEPING,
    LOCATION_NAMES,
    MISSING,
    SCALARS,
    SEQUENCES,
    Namespace,
    Parts,
    Unordered,
    attributes_of,
    class_vars,
    closure_constants,
    closure_of,
    contents_of,
    fields_of,
    has_type,
    is_dispatcher,
    is_special,
    keyed_contents,
    lookup,
    module_name,
    mro_of,
    qualified_name,
    scalar_text,
    settings_of,
    sorted_items,
    vars_of,
    word_set,
)


@dataclasses.dataclass(frozen=True)
class Whole:
    """Wraps a class among the roots, so that all members of it and its application bases count."""

    cls: type


def library_names(root: object) -> set[str]:
    """The names of the library functions that a root's code uses, such as `time.time` or `date.today`."""
    (walk := _CodeWalk([root])).digest()
    return walk.library_names


def code_digest(roots: Sequence[object]) -> str:
    """A digest that changes with the application code that the roots reach, but not with its layout."""
    return _CodeWalk(roots).digest()


_MUTATING_METHODS = word_set("add append appendleft clear discard extend insert update")
_MAX_REDUCTIONS = 200_000  # `__reduce__` may make new objects without end.
_LIBRARIES = word_set(
    "attr attrs beanie bson dateutil django dynaconf eventsourcing msgspec numpy pandas pendulum pydantic "
    "pydantic_core pydantic_extra_types pydantic_settings pytz sqlalchemy sqlmodel typing_extensions ulid"
)
"""Packages that count as libraries even when they define a root."""
_STATEFUL = word_set(
    "_contextvars _random _thread _weakrefset asyncio cachetools logging loguru opentelemetry os "
    "prometheus_client queue random structlog threading unittest weakref"
)
"""Packages whose instances hold the state of a process."""
_HASH_ORDERED = word_set("HashTrieMap HashTrieSet PMap PSet")
"""Collections of rpds and pyrsistent, whose order differs between processes."""
_RESOURCE_METHODS = word_set("__next__ acquire aclose close")
_PLAIN_BASES = word_set(
    "abc builtins collections enum msgspec pydantic pydantic_settings typing typing_extensions"
)
"""Packages whose classes call no method of a subclass but those that they define themselves."""
_INTROSPECTION = word_set(
    "__dict__ __getattribute__ attrgetter dir eval exec getattr getattr_static getmembers methodcaller vars"
)
"""Names by which code can reach any member without mentioning it. If one is used, all members count."""


class _LazyMembers(NamedTuple):
    """Members of a class or function that count only once some reached code mentions their names."""

    waiting: dict[str, Any]


class _Globals(NamedTuple):
    """Stands for a whole module's variables, where code may read any of them."""

    namespace: Namespace


class _CodeWalk:
    """One breadth-first walk from some roots over all that they reach, which digests each object's parts."""

    def __init__(self, roots: Sequence[object]) -> None:
        self._roots = roots
        self._packages = {_package(each) for root in roots for each in _defining_modules(root)}
        self._numbers: dict[object, str] = {}
        self._keep_alive: Parts = []  # An id is only unique while its object lives.
        self._queue: deque[Any] = deque()
        self._lazy_members: list[tuple[str, dict[str, Any]]] = []
        self._mentioned = {"keys"}  # `dict(x)` and `**x` call it.
        self._introspects = False
        self._reductions = 0
        self.library_names: set[str] = set()
        self._sort_keys: dict[tuple[int, int, bool], str] = {}
        self._application_classes: dict[int, bool] = {}
        self._resources: dict[int, bool] = {}

    def digest(self) -> str:
        digest = hashlib.sha256()
        self._queue.append([self._as_root(root) for root in self._roots])
        while self._queue:
            while self._queue:
                parts = self._parts(self._queue.popleft())
                digest.update(f"{','.join(map(self._token, parts))}\n".encode(errors="backslashreplace"))
            everything = self._introspects or "__dict__" in self._mentioned
            for number, waiting in self._lazy_members:
                names = [name for name in waiting if name in self._mentioned]
                names += [name for name in waiting if everything and not is_special(name)]
                if names:
                    self._queue.append([number, {name: waiting.pop(name) for name in sorted(set(names))}])
        return digest.hexdigest()

    def _as_root(self, root: object) -> object:
        """A root as it is walked. A callable instance of an application's class stands for its `__call__`."""
        call = lookup(type(root), "__call__")
        is_method = (
            type(call) is FunctionType and not has_type(root, type) and self._is_application(type(root))
        )
        return MethodType(call, root) if is_method else root

    def _token(self, value: Any) -> str:
        """A scalar's text, or the number of an object, which is queued when it is first met."""
        if text := scalar_text(value):
            return text
        kind = type(value)
        key: object = id(value)
        if kind is MethodType:
            key = id(value.__func__), id(value.__self__)
        elif kind is Whole or kind is _Globals:
            key = id(value.cls if kind is Whole else value.namespace), None
        elif (kind is tuple or kind is frozenset) and len(value) < 64:
            # The compiler shares equal constants within a file, so their identity must not count.
            texts = list(map(scalar_text, value))
            if all(texts):
                return f"{kind.__name__}({','.join(texts if kind is tuple else sorted(texts))})"
        if key not in self._numbers:
            self._numbers[key] = f"#{len(self._numbers)}"
            self._keep_alive.append(value)
            if kind is _LazyMembers:
                self._lazy_members.append((self._numbers[key], value.waiting))
            else:
                self._queue.append(self._sorted_set(value.items) if kind is Unordered else value)
        return self._numbers[key]

    def _sorted_set(self, items: Parts) -> Parts:
        """A set's items in an order that every process shares. Where they are defined only breaks ties."""
        return sorted(
            items,
            key=lambda each: (
                self._sort_key(each, by_location=False),
                self._sort_key(each, by_location=True),
            ),
        )

    def _sort_key(self, value: Any, depth: int = 8, *, by_location: bool) -> str:
        """Text by which to order a set's items: from their contents, or from where they are defined."""
        if (text := scalar_text(value)) or not depth or type(value) is _LazyMembers:
            return text
        if has_type(value, type):
            return module_name(value) if by_location else qualified_name(value)
        if type(value) is FunctionType:
            if by_location:
                return f"{value.__module__} {value.__code__.co_firstlineno:9}"
            cells = map(scalar_text, [*closure_of(value).values(), *(value.__defaults__ or ())])
            return f"{value.__name__} {list(cells)} {summarize_code(value.__code__).digest}"
        key = id(value), depth, by_location
        if key not in self._sort_keys:
            self._keep_alive.append(value)
            unordered = type(value) is Unordered
            parts = value.items if unordered else self._parts(value)
            keys = [self._sort_key(each, depth - 1, by_location=by_location) for each in parts]
            self._sort_keys[key] = hashlib.sha256(
                ascii(sorted(keys) if unordered else keys).encode()
            ).hexdigest()
        return self._sort_keys[key]

    def _parts(self, value: Any) -> Parts:
        """The parts that describe any object."""
        kind = type(value)
        try:
            if kind is list or kind is tuple or kind is dict:
                return [kind.__name__, *contents_of(value)]
            if kind is FunctionType:
                return self._function_parts(value)
            if kind is MethodType:
                return self._method_parts(value.__func__, value.__self__)
            if kind is Whole:
                return self._class_parts(value.cls, whole=True)
            if kind is _Globals:
                return self._module_parts(value.namespace)
            if issubclass(kind, ModuleType):
                return [_Globals(vars_of(value))]
            if issubclass(kind, type):
                return self._class_parts(value, whole=False)
            return (
                self._instance_parts(value)
                if self._is_application(kind)
                else self._library_instance_parts(value)
            )
        except Exception:
            return ["unreadable", qualified_name(kind)]

    def _is_application_module(self, namespace: Namespace) -> bool:
        """Whether a module is the application's: it is not installed, or its package defines a root."""
        name, file = namespace.get("__name__"), namespace.get("__file__")
        if type(name) is not str or name == "__main__":
            return True
        package = _package(name)
        if package == "wowquery" or package.startswith("wowquery_"):
            return False
        if package.startswith("wowquery."):
            return package in self._packages
        file = file or next(iter(namespace.get("__path__") or ()), None)
        if not (_is_installed(file) if file else package in sys.stdlib_module_names):
            return bool(file) or package not in _LIBRARIES
        return (
            package in self._packages and package not in _LIBRARIES and package not in sys.stdlib_module_names
        )

    def _is_application(self, definition: Any) -> bool:
        """Whether a function or a class is the application's, and not a library's."""
        if type(definition) is FunctionType:
            return not _is_generated(definition) and self._is_application_module(definition.__globals__)
        if id(definition) not in self._application_classes:
            self._keep_alive.append(definition)
            name = module_name(definition)
            namespace = vars_of(sys.modules.get(name)) or {"__name__": name}
            # A class that a call makes, such as `make_dataclass`, may be given the module of that call.
            made = (
                name in ("abc", "builtins", "types", "pydantic.main")
                and qualified_name(definition) not in namespace
            )
            in_python = type(class_vars(definition).get("__module__")) is str
            self._application_classes[id(definition)] = (made and in_python) or self._is_application_module(
                namespace
            )
        return self._application_classes[id(definition)]

    def _is_resource(self, kind: type) -> bool:
        """Whether instances hold the state of a process: loggers, locks, connections, iterators."""
        if id(kind) not in self._resources:
            self._resources[id(kind)] = any(
                _package(module_name(base)) in _STATEFUL or not _RESOURCE_METHODS.isdisjoint(class_vars(base))
                for base in mro_of(kind)
                if not self._is_application(base)
            )
        return self._resources[id(kind)]

    def _module_parts(self, namespace: Namespace) -> Parts:
        if not self._is_application_module(namespace):
            return ["module", namespace["__name__"]]
        return [
            (name, value)
            for name, value in sorted_items(namespace)
            if name == "__getattr__" or (name.isidentifier() and not is_special(name))
            if _package(module_name(type(value))) != "wowquery"
        ]

    def _function_parts(self, function: FunctionType) -> Parts:
        """The parts of a function: its bytecode and all it refers to, or just its name if a library's."""
        attributes = vars(function)
        if is_dispatcher(function):
            return ["singledispatch", Unordered(list(attributes["registry"].items()))]
        if not self._is_application(function):
            self._introspects |= function.__name__ in _INTROSPECTION
            generated = function.__code__.co_filename.startswith("<")
            package = "" if generated else _package(function.__globals__.get("__name__", ""))
            self.library_names.add(f"{package}.{function.__code__.co_qualname}")
            return [
                package,
                function.__code__.co_qualname,
                *closure_constants(function),
                *self._wrapped_callables(function),
            ]
        summary = summarize_code(function.__code__)
        self._mentioned |= summary.names
        parts = [summary.digest, function.__defaults__, sorted_items(function.__kwdefaults__ or {})]
        parts += [sorted_items(attributes), _LazyMembers({"__name__": function.__name__})]
        closure, namespace = closure_of(function), function.__globals__
        imports = [(each, self._imported(each, namespace)) for each in summary.imports]
        for reference in summary.references:
            found = [
                self._reference_parts(module, reference._replace(path=each.path + reference.path), summary)
                for each, module in imports
                if each.variable == reference.name
            ]
            if reference.scope == "free" and reference.name in closure:
                found.append(self._reference_parts(closure[reference.name], reference, summary))
            elif reference.scope == "global" and not found:
                found.append(self._global_parts(namespace, reference, summary))
            parts += chain.from_iterable(found or [(reference.name, reference.path)])
        return parts

    def _global_parts(self, namespace: Namespace, reference: Reference, summary: CodeSummary) -> Parts:
        _, name, path, _ = reference
        if name in LOCATION_NAMES:
            # `sys.modules[__name__]` is the function's own module.
            return [name, path, _Globals(namespace) if "modules" in summary.names else None]
        if name in namespace:
            return self._reference_parts(namespace[name], reference, summary)
        self._introspects |= name in _INTROSPECTION
        return [name, path, _Globals(namespace) if name in ("globals", "eval", "exec") else None]

    def _imported(self, statement: ImportedName, namespace: Namespace) -> object:
        """The module that an import in a function gives, or the name of a library, which is left unloaded."""
        _, module, level, members, path = statement
        with suppress(Exception, SystemExit):
            if not level and not {"settings", "config"}.intersection(path):
                top = module.partition(".")[0]
                found = vars_of(sys.modules.get(top))
                if not found and (spec := find_spec(top)):
                    found = {"__file__": spec.has_location and spec.origin}
                    found["__path__"] = spec.submodule_search_locations
                if not self._is_application_module({**found, "__name__": module}):
                    return module
            return __import__(module, dict(namespace), None, members or (), level)
        return module

    def _reference_parts(self, value: Any, reference: Reference, summary: CodeSummary) -> Parts:
        """The parts of a reference: the last plain value on its path, and the rest of the path."""
        path, name = reference.path, reference.name
        while path:
            if has_type(value, ModuleType) and not self._is_application_module(vars_of(value)):
                found = MISSING
                with suppress(Exception):
                    found = getattr(value, path[0])
                if value is sys or found is MISSING or has_type(found, (list, dict, set)):
                    return [value, path]
            elif (found := self._plain_attribute(value, path[0])) is MISSING:
                break
            value, name, path = found, path[0], path[1:]
        kind = type(value)
        if reference.written and not path:
            return ["written", kind if self._is_application(kind) else None]
        if has_type(value, (dict, set, list, deque)) and not self._is_application(kind):
            if _MUTATING_METHODS.intersection(path[:1]):
                return ["written", path]
            if _is_cache(name, summary):
                return ["cache", path]
        if path and not has_type(value, type) and not self._is_resource(type(value)):
            member = lookup(type(value), path[0])
            if type(member) is property:
                member = member.fget
            elif type(member) is cached_property:
                member = member.func
            if type(member) is FunctionType and self._is_application(member):
                value = MethodType(member, value)
        if path and has_type(value, type) and not self._is_application(value):
            self.library_names.add(f"{qualified_name(value)}.{path[0]}")
        return [value, path]

    def _plain_attribute(self, holder: Any, name: str) -> Any:
        """An attribute or an item that is plain data, or `MISSING`."""
        kind = type(holder)
        intercepts = type(
            post_init := lookup(kind, "__getattribute__")
        ) is FunctionType and self._is_application(post_init)
        if intercepts or self._is_resource(kind) or name in BOOKKEEPING:
            return MISSING
        lazy = lookup(kind, "__getattr__") is not MISSING and not has_type(holder, type)
        with suppress(Exception):
            if name.startswith("["):
                if kind is dict or (lazy and not self._is_application(kind)):
                    return holder[name[1:]]
                return MISSING
            member = lookup(holder if has_type(holder, type) else kind, name)
            if type(member) is MemberDescriptorType and not has_type(holder, type):
                return member.__get__(holder)
            replaced = type(member) is FunctionType and name in vars_of(holder)
            if lookup(type(member), "__get__") is not MISSING and not replaced:
                return MISSING
            found = member if has_type(holder, type) else vars_of(holder).get(name, member)
            return getattr(holder, name) if found is MISSING and lazy else found
        return MISSING

    def _method_parts(self, function: Any, instance: Any) -> Parts:
        """The parts of a bound method, with only those attributes of its instance that it reads."""
        if (
            type(function) is not FunctionType
            or not self._is_application(function)
            or has_type(instance, type)
        ):
            return ["method", function, instance]
        code, summary = function.__code__, summarize_code(function.__code__)
        if not code.co_argcount or "__class__" in code.co_freevars:
            return ["method", function, instance]
        parts = ["method", function, type(instance)]
        for each in summary.references:
            if each.scope == "local" and each.name == code.co_varnames[0]:
                parts += self._reference_parts(instance, each, summary)
        return parts

    def _class_parts(self, cls: type, *, whole: bool) -> Parts:
        """A class's bases, fields and special methods. Unless `whole`, other members are `_LazyMembers`."""
        if not self._is_application(cls):
            self._introspects |= cls is attrgetter or cls is methodcaller
            return [_package(module_name(cls)), qualified_name(cls)]
        inherited = [base for base in mro_of(cls) if not self._is_application(base)]
        whole = whole or any(_package(module_name(base)) not in _PLAIN_BASES for base in inherited)
        overridden = set[str]().union(*map(class_vars, inherited))
        counted, waiting = {}, {}
        for name, member in class_vars(cls).items():
            if type(name) is not str or name in BOOKKEEPING or type(member) is MemberDescriptorType:
                continue
            if is_special(name):
                if type(member) is FunctionType and self._adds_nothing(name, member):
                    continue
                if any(class_vars(base).get(name) is member for base in mro_of(cls)[1:]):
                    continue  # A protocol copies the inherited `__init__` here on first use.
                if callable(member) or lookup(type(member), "__get__") is not MISSING:
                    counted[name] = member
                    continue
            elif whole or name in overridden:
                counted[name] = Whole(member) if whole and has_type(member, type) else member
                continue
            waiting[name] = member
        waiting["__subclasses__"] = Unordered(type.__subclasses__(cls))
        # A library base may call a method that another base, a mixin, defines.
        self._mentioned.update(name for name in overridden if len(mro_of(cls)) > 2 and not is_special(name))
        bases = [Whole(base) if whole else base for base in mro_of(cls)[1:-1]]
        parts = ["class", qualified_name(cls).rpartition(".")[2], type(cls), *bases]
        with suppress(Exception):
            parts += fields_of(cls)
        return [*parts, *chain.from_iterable(sorted_items(counted)), _LazyMembers(waiting)]

    def _adds_nothing(self, name: str, method: FunctionType) -> bool:
        """Whether a special method is a library's, and holds none of the application's code."""
        inner = vars(method).get("__wrapped__", method) if name == "__repr__" else method
        # attrs keeps a slotted class's cached properties in `__getattr__`.
        return (_is_generated(inner) and name != "__getattr__") or not (
            self._is_application(method) or self._wrapped_callables(method)
        )

    def _instance_parts(self, value: Any) -> Parts:
        """The parts of an instance of an application's class: its class, its contents and its attributes."""
        kind = type(value)
        if self._is_resource(kind):
            return [kind]
        attributes = attributes_of(value)
        if "_value_" in attributes:
            attributes = {name: each for name, each in attributes.items() if not is_special(name)}
            return [kind, vars_of(value).get("_name_"), vars_of(value)["_value_"], sorted_items(attributes)]
        parts = [kind, *contents_of(value)]
        for base in (base for base in mro_of(kind)[:-1] if not self._is_application(base)):
            if id(base) in SCALARS or base is int:
                parts.append(base.__repr__(value))
            elif "__reduce__" in class_vars(base) and not has_type(value, (set, frozenset, dict, deque)):
                parts.append(class_vars(base)["__reduce__"](value)[1:])
        return [*parts, *chain.from_iterable(sorted_items(attributes))]

    def _library_instance_parts(self, value: Any) -> Parts:
        """The parts of an instance of a library's class, as far as its value can be told."""
        kind = type(value)
        if kind is BuiltinFunctionType or kind is MethodWrapperType:
            self._introspects |= value.__name__ in _INTROSPECTION
            module = vars_of(value.__self__).get("__name__") if has_type(value.__self__, ModuleType) else None
            self.library_names.add(f"{module}.{value.__qualname__}" if module else value.__qualname__)
            return [value.__qualname__, value.__self__]
        if has_type(value, PurePath):
            # An absolute path tells where the application is installed.
            return [kind, value.name if value.is_absolute() else str(value)]
        if self._is_resource(kind):
            return [kind, vars_of(value).get("__wrapped__")]
        if qualified_name(kind) in _HASH_ORDERED:
            return [kind, Unordered(list(value.items() if hasattr(kind, "items") else value))]
        if contents := contents_of(value) or settings_of(value):
            return [kind, *contents]
        if _overrides(kind, "__eq__", "__reduce__", "__reduce_ex__") and self._reductions < _MAX_REDUCTIONS:
            self._reductions += 1
            with suppress(Exception):
                reduced = value.__reduce_ex__(4)
                if type(reduced) is str:
                    return [kind, *(self._wrapped_callables(value) or [reduced])]
                items = [list(islice(each or (), 10**6)) for each in reduced[3:5]]
                custom = _overrides(kind, "__reduce__", "__reduce_ex__", "__getstate__")
                return [
                    kind,
                    *reduced[:2],
                    reduced[2:3] if custom else sorted_items(attributes_of(value)),
                    items,
                ]
        return [
            kind,
            scalar_text(getattr(value, "__name__", None)) if callable(value) else "",
            *self._wrapped_callables(value),
        ]

    def _wrapped_callables(self, wrapper: Any) -> Parts:
        """The application's callables that a library's function or instance keeps, each after its key."""
        held: Parts = []
        seen, level = {id(wrapper)}, keyed_contents(wrapper)
        for _ in range(5):
            deeper = []
            for key, each in level:
                kind = type(each)
                if id(kind) in SCALARS or kind is int or self._is_resource(kind):
                    continue
                definition = each.__func__ if kind is MethodType else each
                definition = definition if has_type(definition, (FunctionType, type)) else kind
                if (
                    kind is partial
                    or is_dispatcher(each)
                    or (callable(each) and self._is_application(definition))
                ):
                    held += [key if has_type(key, (str, type)) else None, each]
                elif id(each) not in seen and not has_type(each, type):
                    seen.add(id(each))
                    if has_type(each, (dict, *SEQUENCES, property, classmethod)) or callable(each):
                        deeper += keyed_contents(each)
            level = deeper
        return held


def _overrides(kind: type, *names: str) -> bool:
    return any(lookup(kind, name) is not vars(object)[name] for name in names)


def _is_cache(name: str, summary: CodeSummary) -> bool:
    """Whether a container is filled by the function that reads it, and its name says that it is a cache."""
    return bool(re.search("cache|memo", name, re.IGNORECASE)) and any(
        name in (each.name, *each.path) and (each.written or each.path[-1:] in [("setdefault",), ("add",)])
        for each in summary.references
    )


def _is_generated(function: Any) -> bool:
    """Whether dataclasses or attrs generated a function. The class's fields are digested in its place."""
    if type(function) is not FunctionType:
        return False
    code = function.__code__
    return code.co_qualname.startswith("__create_fn__") or code.co_filename.startswith("<attrs")


def _package(module: str) -> str:
    """A module's top-level package. `wowquery.testing` and `wowquery.demo` count as their own."""
    top, _, rest = module.partition(".")
    if top == "wowquery" and (part := rest.partition(".")[0]) in ("testing", "demo"):
        return f"{top}.{part}"
    return top


@lru_cache(maxsize=4096)
def _is_installed(file: str) -> bool:
    path = PurePath(file)
    in_packages = "site-packages" in path.parts or "dist-packages" in path.parts
    return in_packages or path.is_relative_to(PurePath(os.__file__).parent)


def _defining_modules(root: Any, depth: int = 8) -> Iterator[str]:
    """The modules that define a root, seen through partials and decorators."""
    inner: Iterable[Any] = ()
    if type(root) is Whole:
        inner = [root.cls]
    elif has_type(root, type):
        yield module_name(root)
    elif type(root) is partial:
        inner = [root.func, *root.args, *root.keywords.values()]
    elif type(root) is MethodType:
        inner = [root.__func__]
    elif "__wrapped__" in vars_of(root):
        inner = [vars_of(root)["__wrapped__"]]
    elif type(root) is FunctionType:
        yield str(root.__globals__.get("__name__"))
    elif callable(root):
        yield module_name(type(root))
    for each in inner if depth else ():
        yield from _defining_modules(each, depth - 1)
