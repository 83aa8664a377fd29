"""Tells whether anything that can be reached from an object has changed."""

import pickle
from enum import Enum
from functools import lru_cache
from hashlib import blake2b
from io import BytesIO
from logging import Logger
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

_SHARED = type, ModuleType, Enum, Logger
"""These belong to the process and not to a run, so a replay would not put them back."""
_SHORT = 256


def state_digest(root: object) -> bytes | None:
    """Equal while nothing has changed. `None` if something cannot be looked into, such as a generator."""
    written = BytesIO()
    try:
        _Imprinter(written, protocol=4).dump(root)
    except Exception:
        return None
    data = written.getvalue()
    return data if len(data) <= _SHORT else blake2b(data).digest()


class _Imprinter(pickle.Pickler):
    """Never loaded, so it can go where a pickle does not: into closures, and what a class leaves out."""

    def reducer_override(self, it: Any) -> Any:
        if it is id:
            return NotImplemented
        if isinstance(it, _SHARED):
            return id, (id(it),)
        cls: Any = type(it)
        # As the third member, these may refer back to the object.
        if cls is FunctionType:
            return id, (id(it),), (it.__closure__, it.__defaults__, it.__kwdefaults__, it.__dict__)
        if cls is MethodType:
            return id, (), (it.__func__, it.__self__)
        if cls is CellType:
            return id, (), _contents(it)
        if cls is object:
            return id, (id(it),)
        if _chooses_its_state(cls):
            reduced = it.__reduce_ex__(4)
            items = [list(each or ()) for each in reduced[3:5]]
            return id, (), (reduced[:3], items, object.__getstate__(it))
        return NotImplemented


def _contents(cell: CellType) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


@lru_cache(1024)
def _chooses_its_state(cls: type) -> bool:
    hooks = cls.__getstate__, cls.__reduce__, cls.__reduce_ex__
    return any(isinstance(hook, FunctionType) for hook in hooks)
