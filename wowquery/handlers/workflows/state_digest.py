"""Digests all that can be reached from an object, to tell whether a handler has changed a workflow's run.

A run that a query has changed must not go back in the cache.
"""

import pickle
from enum import Enum
from functools import lru_cache
from hashlib import blake2b
from io import BytesIO
from logging import Logger
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

_PROCESS_WIDE = type, ModuleType, Enum, Logger
"""These belong to the process and not to a run, so a replay would not put them back."""
_UNHASHED_BYTES = 256


def state_digest(root: object) -> bytes | None:
    """Return bytes that stay equal while nothing that `root` reaches has changed.

    Returns `None` if something cannot be looked into, such as a generator.
    """
    written = BytesIO()
    try:
        _StatePickler(written, protocol=4).dump(root)
    except Exception:
        return None
    data = written.getvalue()
    return data if len(data) <= _UNHASHED_BYTES else blake2b(data).digest()


class _StatePickler(pickle.Pickler):
    """A pickler whose output is never loaded, so it can also write closures, and what a class leaves out."""

    def reducer_override(self, value: Any) -> Any:
        # `id` stands in for the constructor that pickle wants, and is itself pickled as usual.
        if value is id:
            return NotImplemented
        if isinstance(value, _PROCESS_WIDE):
            return id, (id(value),)
        cls: Any = type(value)
        # What a value holds goes third, as its state, where pickle lets it refer back to the value.
        if cls is FunctionType:
            return (
                id,
                (id(value),),
                (value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__),
            )
        if cls is MethodType:
            return id, (), (value.__func__, value.__self__)
        if cls is CellType:
            return id, (), _cell_contents(value)
        if cls is object:
            return id, (id(value),)
        if _customizes_pickling(cls):
            reduced = value.__reduce_ex__(4)
            items = [list(each or ()) for each in reduced[3:5]]
            return id, (), (reduced[:3], items, object.__getstate__(value))
        return NotImplemented


def _cell_contents(cell: CellType) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


@lru_cache(1024)
def _customizes_pickling(cls: type) -> bool:
    hooks = cls.__getstate__, cls.__reduce__, cls.__reduce_ex__
    return any(isinstance(hook, FunctionType) for hook in hooks)
