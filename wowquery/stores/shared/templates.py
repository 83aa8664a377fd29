"""Compiles a request that is a JSON-like document once for each shape, and then only fills in its operands.

A compiler is a function from a statement's operands to dicts and lists. If it reads the operands only through
`operand` and `holds`, its result is kept as a *template*: the document with placeholders for the operands.
One that reads them in any other way is simply run on every call. No operand is ever kept.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

from wowquery.ir.conditions import Slot

T = TypeVar("T")
_Fill: TypeAlias = Callable[[Sequence[Any]], Any]

_MAX_SHAPES = 256
_MAX_VARIANTS = 8


def operand(values: Sequence[Any], slot: Slot, convert: Callable[[Any], object]) -> Any:
    """A slot's operand as `convert` spells it, or a placeholder for that. Only put it in a dict or a list."""
    return _Placeholder(slot, convert) if isinstance(values, _WatchedOperands) else convert(values[slot])


def holds(values: Sequence[Any], slot: Slot, test: Callable[[Any], bool]) -> bool:
    """Test a slot's operand. A template is used only for operands that give each test the same outcome."""
    if not isinstance(values, _WatchedOperands):
        return test(values[slot])
    outcome = test(values.actual[slot])
    values.outcomes.append((slot, test, outcome))
    return outcome


class Templates:
    """The templates of the shapes that were compiled most recently."""

    def __init__(self) -> None:
        self._variants_of: Callable[[Hashable], list[_Template]] = lru_cache(_MAX_SHAPES)(lambda _: [])

    def compiled(self, shape: Hashable, values: Sequence[Any], compiler: Callable[[Sequence[Any]], T]) -> T:
        """What `compiler(values)` gives, which must not be changed: its constant parts are shared.

        `shape` must determine all that the compiler uses, besides the operands.
        """
        variants = self._variants_of(shape)
        for outcomes, fill in variants:
            for slot, test, outcome in outcomes:
                if test(values[slot]) != outcome:
                    break
            else:
                return (fill or compiler)(values)
        if len(variants) == _MAX_VARIANTS:
            return compiler(values)
        watched = _WatchedOperands(values)
        document = compiler(watched)
        fill = _filler(document) or (lambda _: document)
        variants.append(_Template(watched.outcomes, None if watched.were_read else fill))
        filled: T = fill(values)
        return filled


class _Placeholder(NamedTuple):
    slot: Slot
    convert: Callable[[Any], object]


class _Template(NamedTuple):
    outcomes: Sequence[tuple[Slot, Callable[[Any], bool], bool]]
    """Each test that the compiler made of an operand, in order, with its outcome."""
    fill: _Fill | None
    """`None` if the document depends on the operands in other ways too."""


class _WatchedOperands(Sequence[Any]):
    """The operands that a compiler is given while its template is made. They note how it uses them."""

    def __init__(self, actual: Sequence[Any]) -> None:
        self.actual = actual
        self.outcomes: list[tuple[Slot, Callable[[Any], bool], bool]] = []
        self.were_read = False

    def __len__(self) -> int:
        return len(self.actual)

    def __getitem__(self, slot: Any) -> Any:
        self.were_read = True
        return self.actual[slot]


def _filler(part: Any) -> _Fill | None:
    """The function that copies a part of a document with its operands in place. `None` if it has none."""
    if isinstance(part, _Placeholder):
        slot, convert = part
        return lambda values: convert(values[slot])
    if not isinstance(part, dict | list):
        return None
    members = part.items() if isinstance(part, dict) else enumerate(part)
    variable = [(key, fill) for key, member in members if (fill := _filler(member))]

    def fill_copy(values: Sequence[Any]) -> Any:
        copy = part.copy()
        for key, fill in variable:
            copy[key] = fill(values)
        return copy

    return fill_copy if variable else None
