"""Reads annotations and signatures without evaluating them, and resolves the names in them on request.

An annotation may name what only a type checker sees, or a class that is local to a function.
"""

import ast
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Final, ForwardRef

from typing_extensions import Format, get_annotations, get_type_hints

from wowquery.errors import ModelError
from wowquery.model.value_errors import InvalidValue

UNRESOLVED: Final = "cannot be resolved"
"""These words are in every error about an annotation whose names were not found."""
_TYPING_MODULES = ("typing", "typing_extensions", "types")


def annotations_of(cls: type) -> dict[str, Any]:
    """A class's own annotations, not its bases'. Since Python 3.14 plain access would evaluate them."""
    return get_annotations(cls, format=Format.FORWARDREF)


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """A function's signature, in which an annotation may be one that cannot be evaluated."""
    deferred: dict[str, Any] = {"annotation_format": Format.FORWARDREF} if sys.version_info >= (3, 14) else {}
    return inspect.signature(function, follow_wrapped=follow_wrapped, **deferred)


def enclosing_local_types(owner: Any) -> dict[str, Any]:
    """The types among the locals of the functions that define `owner`, if those are still running."""
    found: dict[str, Any] = {}
    name = getattr(owner, "__qualname__", "")
    frame = inspect.currentframe() if "<locals>" in name else None
    while frame is not None:
        defines = name.startswith(f"{frame.f_code.co_qualname}.<locals>.")
        if defines and frame.f_globals.get("__name__") == owner.__module__:
            found = {key: value for key, value in frame.f_locals.items() if _is_type(value)} | found
        frame = frame.f_back
    return found


def _is_type(value: object) -> bool:
    return isinstance(value, type) or inspect.ismodule(value) or type(value).__module__ in _TYPING_MODULES


def resolve_annotation(what: str, function: Callable[..., Any], annotation: Any) -> Any:
    """Look up the names in one annotation of a function or a class. An error calls that `what`.

    It takes one at a time, since another, such as that of a handler's state, need not be resolvable.
    """
    if annotation is inspect.Parameter.empty:
        return Any
    module = inspect.getmodule(function) if isinstance(function, type) else None
    names = vars(module) if module else getattr(inspect.unwrap(function), "__globals__", {})
    try:
        return evaluate_annotation(annotation, names, {})
    except InvalidValue as invalid:
        raise ModelError(f"{what}: {invalid}") from None


def evaluate_annotation(annotation: Any, module: Mapping[str, Any], local: Mapping[str, Any]) -> Any:
    """Look up the strings in an annotation among `local` names and a module's, or raise `InvalidValue`.

    A name that the module defines only under `if TYPE_CHECKING:` is imported now, but not into the module.
    """
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    names = dict(module)
    try:
        return _with_deferred_names(lambda: get_type_hints(holder, names, local, include_extras=True), names)[
            "it"
        ]
    except Exception as error:
        written = annotation.__forward_arg__ if isinstance(annotation, ForwardRef) else annotation
        raise InvalidValue(
            f"the annotation {written!r} {UNRESOLVED} ({error}): define or import what it names at the top "
            "of its module, outside TYPE_CHECKING"
        ) from None


def _with_deferred_names(
    evaluate: Callable[[], Any], names: dict[str, Any], tried: tuple[str, ...] = ()
) -> Any:
    """Call `evaluate`. For each name that it lacks, run in `names` what defines that for a type checker."""
    try:
        return evaluate()
    except NameError as error:
        missing = error.name or ""
        if missing in tried or not (statements := _deferred_definitions(names.get("__name__", ""), missing)):
            raise
    code = compile(ast.Module(statements, []), "<TYPE_CHECKING>", "exec")
    _with_deferred_names(lambda: exec(code, names), names, (*tried, missing))
    return _with_deferred_names(evaluate, names, (*tried, missing))


def _deferred_definitions(module: str, name: str) -> list[ast.stmt]:
    """The imports and aliases under a module's `if TYPE_CHECKING:` that define a name, and no other."""
    try:
        source = inspect.getsource(sys.modules[module])
    except (KeyError, OSError, TypeError):
        return []
    found: list[ast.stmt] = []
    for statement in _type_checking_statements(source):
        match statement:
            case ast.Import(aliases) | ast.ImportFrom(names=aliases):
                wanted = [it for it in aliases if (it.asname or it.name.partition(".")[0]) == name]
                if wanted:
                    found.append(type(statement)(**{**vars(statement), "names": wanted}))
            case ast.Assign([ast.Name(id) as target], value) | ast.AnnAssign(
                ast.Name(id) as target, value=value
            ):
                if id == name and value:
                    found.append(ast.copy_location(ast.Assign([target], value), statement))
    return found


@lru_cache(maxsize=16)
def _type_checking_statements(source: str) -> list[ast.stmt]:
    blocks = (each for each in ast.parse(source).body if isinstance(each, ast.If))
    return [it for each in blocks if _is_type_checking(each.test) for it in each.body]


def _is_type_checking(test: ast.expr) -> bool:
    return getattr(test, "id", getattr(test, "attr", "")) == "TYPE_CHECKING"
