"""Reads annotations and signatures without evaluating them, and resolves the names in them on request.

An annotation may name what only a type checker sees, or a class that is local to a function.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from typing_extensions import Format, get_annotations, get_type_hints

from wowquery.errors import ModelError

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
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    module = inspect.getmodule(function) if isinstance(function, type) else None
    names = vars(module) if module else getattr(inspect.unwrap(function), "__globals__", {})
    try:
        return get_type_hints(holder, names, {}, include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ModelError(
            f"{what} has the annotation {annotation!r}, which cannot be resolved ({error}): define or "
            "import what it names above it in its module, outside TYPE_CHECKING"
        ) from None
