"""Markers for `Annotated`, and the text that stands for a sensitive value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from wowquery.errors import ModelError

EpochUnit: TypeAlias = Literal["seconds", "milliseconds", "microseconds", "nanoseconds"]
SensitivityLevel: TypeAlias = Literal["display", "confidential"]


class Masked(str):
    """What a reader gets in place of sensitive text. It cannot be appended."""

    __slots__ = ()


@dataclass(frozen=True, init=False)
class Index:
    """Index this field, followed by the paths in `then`."""

    then: tuple[str, ...]

    def __init__(self, then: Sequence[str] = ()) -> None:
        object.__setattr__(self, "then", _paths("Index", [then] if isinstance(then, str) else then))


@dataclass(frozen=True)
class Sensitive:
    """Mask this field, and all beneath it, in every reader's answer."""

    level: SensitivityLevel = "display"
    keep_prefix: int = 0
    keep_suffix: int = 0

    def __post_init__(self) -> None:
        if self.level not in get_args(SensitivityLevel):
            raise ModelError(f'Sensitive level is {self.level!r}: write "display" or "confidential"')
        for kept in (self.keep_prefix, self.keep_suffix):
            if type(kept) is not int or kept < 0:
                raise ModelError(f"Sensitive keeps {kept!r} characters: give a whole number, 0 or more")


@dataclass(frozen=True)
class Text:
    """Offer this field to full-text search."""


@dataclass(frozen=True, init=False)
class FormerNames:
    """Names or whole paths that this field once had, and that queries may still use."""

    paths: tuple[str, ...]

    def __init__(self, *paths: str) -> None:
        object.__setattr__(self, "paths", _paths("FormerNames", paths))


@dataclass(frozen=True)
class Epoch:
    """This number is a time, counted in `unit` since 1970 UTC."""

    unit: EpochUnit

    def __post_init__(self) -> None:
        if self.unit not in get_args(EpochUnit):
            raise ModelError(f"Epoch unit is {self.unit!r}: write one of {', '.join(get_args(EpochUnit))}")


Marker: TypeAlias = Index | Sensitive | Text | FormerNames | Epoch


def strictest(*marks: Sensitive | None) -> Sensitive | None:
    """The mark that shows no more than any of these does."""
    given = [mark for mark in marks if mark]
    if not given:
        return None
    return Sensitive(
        "confidential" if any(mark.level == "confidential" for mark in given) else "display",
        min(mark.keep_prefix for mark in given),
        min(mark.keep_suffix for mark in given),
    )


def _paths(marker: str, paths: Sequence[object]) -> tuple[str, ...]:
    for path in paths:
        if not isinstance(path, str) or not path:
            raise ModelError(f'{marker} was given {path!r}: give paths as text, such as "state.total"')
    return tuple(map(str, paths))
