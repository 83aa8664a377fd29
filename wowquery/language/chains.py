"""The operands of `a & b & c & ...`, gathered in linear time."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

LONGEST_COPIED = 32


class Prefix(Sequence[T]):
    """The start of a list that only grows, so that every step of a chain can share it. It acts as a tuple."""

    def __init__(self, items: list[T], length: int) -> None:
        self.items, self.length = items, length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[T]:
        return islice(self.items, self.length)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index] if isinstance(index, slice) else self.items[range(self.length)[index]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | Prefix) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(tuple(self))


def joined(left: Sequence[T], right: Sequence[T]) -> Sequence[T]:
    length = len(left) + len(right)
    if length <= LONGEST_COPIED:
        return (*left, *right)
    if isinstance(left, Prefix) and len(left.items) == left.length:
        left.items.extend(tuple(right))
        # Another thread may have extended the same list first.
        if len(left.items) == length:
            return Prefix(left.items, length)
    return Prefix([*left, *right], length)
