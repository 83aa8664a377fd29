"""Gathers the operands of `a & b & c & ...`, or of a chain of `|`, in linear time.

Each `&` makes a new immutable node. Copying the operands into every one would make a long chain quadratic.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

LONGEST_COPIED = 32


class SharedPrefix(Sequence[T]):
    """A read-only view of the first `length` items of a list that only grows.

    It acts as a tuple, and every step of a chain can share the one list.
    """

    def __init__(self, items: list[T], length: int) -> None:
        self.items, self.length = items, length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[T]:
        return islice(self.items, self.length)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index] if isinstance(index, slice) else self.items[range(self.length)[index]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | SharedPrefix) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(tuple(self))


def concatenate(left: Sequence[T], right: Sequence[T]) -> Sequence[T]:
    """Returns `left` followed by `right`, and changes neither.

    A long result shares its storage with `left` where it can.
    """
    length = len(left) + len(right)
    if length <= LONGEST_COPIED:
        return (*left, *right)
    if isinstance(left, SharedPrefix) and len(left.items) == left.length:
        left.items.extend(tuple(right))
        # Another thread may have extended the same list first.
        if len(left.items) == length:
            return SharedPrefix(left.items, length)
    return SharedPrefix([*left, *right], length)
