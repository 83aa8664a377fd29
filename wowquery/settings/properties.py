"""How a setting is declared: once, as an annotated attribute of a `Properties` class."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final, Literal, NewType, TypeAlias, dataclass_transform

ByteSize = NewType("ByteSize", int)
TextOrFalse: TypeAlias = str | Literal[False]


@dataclass(frozen=True)
class Doc:
    """What a key means. An attribute without one is a nested table, or no setting at all."""

    text: str


@dataclass(frozen=True)
class Matches:
    """The form that a text must have, and that form in words."""

    pattern: str
    wording: str


class _Positive:
    """Refuses 0. Negative numbers and durations are refused for every key."""


Positive: Final = _Positive()


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
@dataclass(frozen=True)
class Properties:
    """A table of settings. Each subclass is a frozen dataclass whose attributes are its keys."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """The key and the reason, for each value that is valid alone but not beside the others."""
        return iter(())
