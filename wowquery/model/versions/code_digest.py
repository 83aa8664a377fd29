"""A digest of all the application code and data that some roots reach.

Objects are numbered by first visit, and each is described by a list of parts, which are scalars or other
objects.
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
    MISSING,
    PLACE,
    SCALARS,
    SEQUENCES,
    Namespace,
    Parts,
    Unordered,
    arguments_of,
    attributes_of,
    class_vars,
    closure_of,
    contents_of,
    fields_of,
    inside,
    is_a,
    is_dispatcher,
    is_special,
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
    """A root all of whose members count, and those of its application bases."""

    cls: type


def library_names(root: object) -> set[str]:
    """The libraries' functions that a root's code uses, such as `time.time` or `date.today`."""
    (walk := _Walk([root])).digest()
    return walk.library_names


def code_digest(roots: Sequence[object]) -> str:
    """Changes with the application's code that the roots reach, and not with its layout or its place."""
    return _Walk(roots).digest()


_ADDERS = word_set("add append appendleft clear discard extend insert update")
_MAX_REDUCTIONS = 200_000  # `__reduce__` may make new objects without end.
_LIBRARIES = word_set(
    "attr attrs beanie bson dateutil django dynaconf eventsourcing msgspec numpy pandas pendulum pydantic "
    "pydantic_core pydantic_extra_types pydantic_settings pytz sqlalchemy sqlmodel typing_extensions ulid"
)
"""Packages that stay libraries when they define a root."""
_STATEFUL = word_set(
    "_contextvars _random _thread _weakrefset asyncio cachetools logging loguru opentelemetry os "
    "prometheus_client queue random structlog threading unittest weakref"
)
"""Packages whose instances hold the state of a process."""
_HASHED = word_set("HashTrieMap HashTrieSet PMap PSet")
"""Collections of rpds and pyrsistent, whose order differs between processes."""
_RESOURCE_METHODS = word_set("__next__ acquire aclose close")
_PLAIN_BASES = word_set(
    "abc builtins collections enum msgspec pydantic pydantic_settings typing typing_extensions"
)
"""Packages whose classes call no method of a subclass but those that they define."""
_INTROSPECTION = word_set(
    "__dict__ __getattribute__ attrgetter dir eval exec getattr getattr_static getmembers methodcaller vars"
)


class _Members(NamedTuple):
    """Members that count only once reached code mentions them."""

    waiting: dict[str, Any]


class _Globals(NamedTuple):
    namespace: Namespace


class _Walk:
    def __init__(self, roots: Sequence[object]) -> None:
        self._roots = roots
        self._packages = {_package(each) for root in roots for each in _definers(root)}
        self._numbers: dict[object, str] = {}
        self._kept: Parts = []  # An id is only unique while its object lives.
        self._queue: deque[Any] = deque()
        self._members: list[tuple[str, dict[str, Any]]] = []
        self._mentioned = {"keys"}  # `dict(x)` and `**x` call it.
        self._introspects = False
        self._reductions = 0
        self.library_names: set[str] = set()
        self._ranks: dict[tuple[int, int, bool], str] = {}
        self._owned: dict[int, bool] = {}
        self._resources: dict[int, bool] = {}

    def digest(self) -> str:
        digest = hashlib.sha256()
        self._queue.append([self._entry(root) for root in self._roots])
        while self._queue:
            while self._queue:
                parts = self._parts(self._queue.popleft())
                digest.update(f"{','.join(map(self._token, parts))}\n".encode(errors="backslashreplace"))
            everything = self._introspects or "__dict__" in self._mentioned
            for number, waiting in self._members:
                names = [name for name in waiting if name in self._mentioned]
                names += [name for name in waiting if everything and not is_special(name)]
                if names:
                    self._queue.append([number, {name: waiting.pop(name) for name in sorted(set(names))}])
        return digest.hexdigest()

    def _entry(self, root: object) -> object:
        call = lookup(type(root), "__call__")
        is_method = type(call) is FunctionType and not is_a(root, type) and self._owns(type(root))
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
            self._kept.append(value)
            if kind is _Members:
                self._members.append((self._numbers[key], value.waiting))
            else:
                self._queue.append(self._ordered(value.items) if kind is Unordered else value)
        return self._numbers[key]

    def _ordered(self, items: Parts) -> Parts:
        """A set's items in an order that every process shares. Where they are defined only breaks ties."""
        return sorted(items, key=lambda each: (self._rank(each, placed=False), self._rank(each, placed=True)))

    def _rank(self, value: Any, depth: int = 8, *, placed: bool) -> str:
        if (text := scalar_text(value)) or not depth or type(value) is _Members:
            return text
        if is_a(value, type):
            return module_name(value) if placed else qualified_name(value)
        if type(value) is FunctionType:
            if placed:
                return f"{value.__module__} {value.__code__.co_firstlineno:9}"
            cells = map(scalar_text, [*closure_of(value).values(), *(value.__defaults__ or ())])
            return f"{value.__name__} {list(cells)} {summarize_code(value.__code__).digest}"
        key = id(value), depth, placed
        if key not in self._ranks:
            self._kept.append(value)
            unordered = type(value) is Unordered
            parts = value.items if unordered else self._parts(value)
            ranks = [self._rank(each, depth - 1, placed=placed) for each in parts]
            self._ranks[key] = hashlib.sha256(
                ascii(sorted(ranks) if unordered else ranks).encode()
            ).hexdigest()
        return self._ranks[key]

    def _parts(self, value: Any) -> Parts:
        kind = type(value)
        try:
            if kind is list or kind is tuple or kind is dict:
                return [kind.__name__, *contents_of(value)]
            if kind is FunctionType:
                return self._function(value)
            if kind is MethodType:
                return self._method(value.__func__, value.__self__)
            if kind is Whole:
                return self._class(value.cls, whole=True)
            if kind is _Globals:
                return self._module(value.namespace)
            if issubclass(kind, ModuleType):
                return [_Globals(vars_of(value))]
            if issubclass(kind, type):
                return self._class(value, whole=False)
            return self._instance(value) if self._owns(kind) else self._library_instance(value)
        except Exception:
            return ["unreadable", qualified_name(kind)]

    def _owns_module(self, namespace: Namespace) -> bool:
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

    def _owns(self, definition: Any) -> bool:
        """Whether a function or a class is the application's."""
        if type(definition) is FunctionType:
            return not _is_generated(definition) and self._owns_module(definition.__globals__)
        if id(definition) not in self._owned:
            self._kept.append(definition)
            name = module_name(definition)
            namespace = vars_of(sys.modules.get(name)) or {"__name__": name}
            # A class that a call makes, such as `make_dataclass`, may be given the module of that call.
            made = (
                name in ("abc", "builtins", "types", "pydantic.main")
                and qualified_name(definition) not in namespace
            )
            in_python = type(class_vars(definition).get("__module__")) is str
            self._owned[id(definition)] = (made and in_python) or self._owns_module(namespace)
        return self._owned[id(definition)]

    def _is_resource(self, kind: type) -> bool:
        """Whether instances hold the state of a process: loggers, locks, connections, iterators."""
        if id(kind) not in self._resources:
            self._resources[id(kind)] = any(
                _package(module_name(base)) in _STATEFUL or not _RESOURCE_METHODS.isdisjoint(class_vars(base))
                for base in mro_of(kind)
                if not self._owns(base)
            )
        return self._resources[id(kind)]

    def _module(self, namespace: Namespace) -> Parts:
        if not self._owns_module(namespace):
            return ["module", namespace["__name__"]]
        return [
            (name, value)
            for name, value in sorted_items(namespace)
            if name == "__getattr__" or (name.isidentifier() and not is_special(name))
            if _package(module_name(type(value))) != "wowquery"
        ]

    def _function(self, function: FunctionType) -> Parts:
        attributes = vars(function)
        if is_dispatcher(function):
            return ["singledispatch", Unordered(list(attributes["registry"].items()))]
        if not self._owns(function):
            self._introspects |= function.__name__ in _INTROSPECTION
            generated = function.__code__.co_filename.startswith("<")
            package = "" if generated else _package(function.__globals__.get("__name__", ""))
            self.library_names.add(f"{package}.{function.__code__.co_qualname}")
            return [package, function.__code__.co_qualname, *arguments_of(function), *self._held(function)]
        body = summarize_code(function.__code__)
        self._mentioned |= body.names
        parts = [body.digest, function.__defaults__, sorted_items(function.__kwdefaults__ or {})]
        parts += [sorted_items(attributes), _Members({"__name__": function.__name__})]
        closure, namespace = closure_of(function), function.__globals__
        imports = [(each, self._imported(each, namespace)) for each in body.imports]
        for reference in body.references:
            found = [
                self._follow(module, reference._replace(path=each.path + reference.path), body)
                for each, module in imports
                if each.variable == reference.name
            ]
            if reference.scope == "free" and reference.name in closure:
                found.append(self._follow(closure[reference.name], reference, body))
            elif reference.scope == "global" and not found:
                found.append(self._global(namespace, reference, body))
            parts += chain.from_iterable(found or [(reference.name, reference.path)])
        return parts

    def _global(self, namespace: Namespace, reference: Reference, body: CodeSummary) -> Parts:
        _, name, path, _ = reference
        if name in PLACE:
            # `sys.modules[__name__]` is the function's own module.
            return [name, path, _Globals(namespace) if "modules" in body.names else None]
        if name in namespace:
            return self._follow(namespace[name], reference, body)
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
                if not self._owns_module({**found, "__name__": module}):
                    return module
            return __import__(module, dict(namespace), None, members or (), level)
        return module

    def _follow(self, value: Any, reference: Reference, body: CodeSummary) -> Parts:
        """What a reference reads: the last plain value on its path, and the rest of the path."""
        path, name = reference.path, reference.name
        while path:
            if is_a(value, ModuleType) and not self._owns_module(vars_of(value)):
                found = MISSING
                with suppress(Exception):
                    found = getattr(value, path[0])
                if value is sys or found is MISSING or is_a(found, (list, dict, set)):
                    return [value, path]
            elif (found := self._attribute(value, path[0])) is MISSING:
                break
            value, name, path = found, path[0], path[1:]
        kind = type(value)
        if reference.written and not path:
            return ["written", kind if self._owns(kind) else None]
        if is_a(value, (dict, set, list, deque)) and not self._owns(kind):
            if _ADDERS.intersection(path[:1]):
                return ["written", path]
            if _is_cache(name, body):
                return ["cache", path]
        if path and not is_a(value, type) and not self._is_resource(type(value)):
            member = lookup(type(value), path[0])
            if type(member) is property:
                member = member.fget
            elif type(member) is cached_property:
                member = member.func
            if type(member) is FunctionType and self._owns(member):
                value = MethodType(member, value)
        if path and is_a(value, type) and not self._owns(value):
            self.library_names.add(f"{qualified_name(value)}.{path[0]}")
        return [value, path]

    def _attribute(self, holder: Any, name: str) -> Any:
        """An attribute or an item that is plain data, or `MISSING`."""
        kind = type(holder)
        intercepts = type(hook := lookup(kind, "__getattribute__")) is FunctionType and self._owns(hook)
        if intercepts or self._is_resource(kind) or name in BOOKKEEPING:
            return MISSING
        lazy = lookup(kind, "__getattr__") is not MISSING and not is_a(holder, type)
        with suppress(Exception):
            if name.startswith("["):
                if kind is dict or (lazy and not self._owns(kind)):
                    return holder[name[1:]]
                return MISSING
            member = lookup(holder if is_a(holder, type) else kind, name)
            if type(member) is MemberDescriptorType and not is_a(holder, type):
                return member.__get__(holder)
            replaced = type(member) is FunctionType and name in vars_of(holder)
            if lookup(type(member), "__get__") is not MISSING and not replaced:
                return MISSING
            found = member if is_a(holder, type) else vars_of(holder).get(name, member)
            return getattr(holder, name) if found is MISSING and lazy else found
        return MISSING

    def _method(self, function: Any, instance: Any) -> Parts:
        """A bound method, with only those attributes of its instance that it reads."""
        if type(function) is not FunctionType or not self._owns(function) or is_a(instance, type):
            return ["method", function, instance]
        code, body = function.__code__, summarize_code(function.__code__)
        if not code.co_argcount or "__class__" in code.co_freevars:
            return ["method", function, instance]
        parts = ["method", function, type(instance)]
        for each in body.references:
            if each.scope == "local" and each.name == code.co_varnames[0]:
                parts += self._follow(instance, each, body)
        return parts

    def _class(self, cls: type, *, whole: bool) -> Parts:
        if not self._owns(cls):
            self._introspects |= cls is attrgetter or cls is methodcaller
            return [_package(module_name(cls)), qualified_name(cls)]
        inherited = [base for base in mro_of(cls) if not self._owns(base)]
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
                counted[name] = Whole(member) if whole and is_a(member, type) else member
                continue
            waiting[name] = member
        waiting["__subclasses__"] = Unordered(type.__subclasses__(cls))
        # A library base may call a method that another base, a mixin, defines.
        self._mentioned.update(name for name in overridden if len(mro_of(cls)) > 2 and not is_special(name))
        bases = [Whole(base) if whole else base for base in mro_of(cls)[1:-1]]
        parts = ["class", qualified_name(cls).rpartition(".")[2], type(cls), *bases]
        with suppress(Exception):
            parts += fields_of(cls)
        return [*parts, *chain.from_iterable(sorted_items(counted)), _Members(waiting)]

    def _adds_nothing(self, name: str, method: FunctionType) -> bool:
        """Whether a special method is a library's, and holds none of the application's code."""
        inner = vars(method).get("__wrapped__", method) if name == "__repr__" else method
        # attrs keeps a slotted class's cached properties in `__getattr__`.
        return (_is_generated(inner) and name != "__getattr__") or not (
            self._owns(method) or self._held(method)
        )

    def _instance(self, value: Any) -> Parts:
        kind = type(value)
        if self._is_resource(kind):
            return [kind]
        attributes = attributes_of(value)
        if "_value_" in attributes:
            attributes = {name: each for name, each in attributes.items() if not is_special(name)}
            return [kind, vars_of(value).get("_name_"), vars_of(value)["_value_"], sorted_items(attributes)]
        parts = [kind, *contents_of(value)]
        for base in (base for base in mro_of(kind)[:-1] if not self._owns(base)):
            if id(base) in SCALARS or base is int:
                parts.append(base.__repr__(value))
            elif "__reduce__" in class_vars(base) and not is_a(value, (set, frozenset, dict, deque)):
                parts.append(class_vars(base)["__reduce__"](value)[1:])
        return [*parts, *chain.from_iterable(sorted_items(attributes))]

    def _library_instance(self, value: Any) -> Parts:
        kind = type(value)
        if kind is BuiltinFunctionType or kind is MethodWrapperType:
            self._introspects |= value.__name__ in _INTROSPECTION
            module = vars_of(value.__self__).get("__name__") if is_a(value.__self__, ModuleType) else None
            self.library_names.add(f"{module}.{value.__qualname__}" if module else value.__qualname__)
            return [value.__qualname__, value.__self__]
        if is_a(value, PurePath):
            # An absolute path tells where the application is installed.
            return [kind, value.name if value.is_absolute() else str(value)]
        if self._is_resource(kind):
            return [kind, vars_of(value).get("__wrapped__")]
        if qualified_name(kind) in _HASHED:
            return [kind, Unordered(list(value.items() if hasattr(kind, "items") else value))]
        if contents := contents_of(value) or settings_of(value):
            return [kind, *contents]
        if _overrides(kind, "__eq__", "__reduce__", "__reduce_ex__") and self._reductions < _MAX_REDUCTIONS:
            self._reductions += 1
            with suppress(Exception):
                reduced = value.__reduce_ex__(4)
                if type(reduced) is str:
                    return [kind, *(self._held(value) or [reduced])]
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
            *self._held(value),
        ]

    def _held(self, wrapper: Any) -> Parts:
        """The application's callables that a library's function or instance keeps, each after its key."""
        held: Parts = []
        seen, level = {id(wrapper)}, inside(wrapper)
        for _ in range(5):
            deeper = []
            for key, each in level:
                kind = type(each)
                if id(kind) in SCALARS or kind is int or self._is_resource(kind):
                    continue
                definition = each.__func__ if kind is MethodType else each
                definition = definition if is_a(definition, (FunctionType, type)) else kind
                if kind is partial or is_dispatcher(each) or (callable(each) and self._owns(definition)):
                    held += [key if is_a(key, (str, type)) else None, each]
                elif id(each) not in seen and not is_a(each, type):
                    seen.add(id(each))
                    if is_a(each, (dict, *SEQUENCES, property, classmethod)) or callable(each):
                        deeper += inside(each)
            level = deeper
        return held


def _overrides(kind: type, *names: str) -> bool:
    return any(lookup(kind, name) is not vars(object)[name] for name in names)


def _is_cache(name: str, body: CodeSummary) -> bool:
    """Whether a container is filled by the function that reads it, and its name says that it is a cache."""
    return bool(re.search("cache|memo", name, re.IGNORECASE)) and any(
        name in (each.name, *each.path) and (each.written or each.path[-1:] in [("setdefault",), ("add",)])
        for each in body.references
    )


def _is_generated(function: Any) -> bool:
    """By dataclasses or attrs, from fields that are described in its place."""
    if type(function) is not FunctionType:
        return False
    code = function.__code__
    return code.co_qualname.startswith("__create_fn__") or code.co_filename.startswith("<attrs")


def _package(module: str) -> str:
    top, _, rest = module.partition(".")
    if top == "wowquery" and (part := rest.partition(".")[0]) in ("testing", "demo"):
        return f"{top}.{part}"
    return top


@lru_cache(maxsize=4096)
def _is_installed(file: str) -> bool:
    path = PurePath(file)
    in_packages = "site-packages" in path.parts or "dist-packages" in path.parts
    return in_packages or path.is_relative_to(PurePath(os.__file__).parent)


def _definers(root: Any, depth: int = 8) -> Iterator[str]:
    """The modules that define a root, seen through partials and decorators."""
    inner: Iterable[Any] = ()
    if type(root) is Whole:
        inner = [root.cls]
    elif is_a(root, type):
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
        yield from _definers(each, depth - 1)
