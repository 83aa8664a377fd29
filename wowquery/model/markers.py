"""The markers that applications put on fields with `Annotated`, and `Masked`, the type of masked text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from wowquery.errors import ModelError
from wowquery.language.builder.references import NamedModel

EpochUnit: TypeAlias = Literal["seconds", "milliseconds", "microseconds", "nanoseconds"]
SensitivityLevel: TypeAlias = Literal["display", "confidential"]

MODEL_NAME = re.compile(r"[A-Za-z][\w-]*\.[A-Za-z][\w-]*", re.ASCII)


class Masked(str):
    """The text that a reader gets in place of sensitive text, such as `******1234`.

    It cannot be appended: take the real value from `plane.load`.
    """

    __slots__ = ()


@dataclass(frozen=True, init=False)
class Index:
    """Marks a field to be indexed: `Annotated[str, Index()]`.

    `then` adds more paths to the same index, as in `Index(then=["state.total"])`.
    """

    then: tuple[str, ...]

    def __init__(self, then: Sequence[str] = ()) -> None:
        object.__setattr__(self, "then", _paths("Index", [then] if isinstance(then, str) else then))


@dataclass(frozen=True)
class Sensitive:
    """Marks a field, and all beneath it, to be masked in readers' answers: `Annotated[str, Sensitive()]`.

    At the `level` `"display"`, a revealed reader gets the real value. At `"confidential"`, no reader does.

    Text is masked with stars, but for its first `keep_prefix` and last `keep_suffix` characters. Any other
    value is masked as `None`, so its type must be optional.
    """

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
    """Marks a text field for full-text search: `Annotated[str, Text()]`."""


@dataclass(frozen=True, init=False)
class FormerNames:
    """Gives the names or whole paths that a field once had: `Annotated[int, FormerNames("amount")]`.

    Queries may still use them. Stored events and imports are read by a former name too.
    """

    paths: tuple[str, ...]

    def __init__(self, *paths: str) -> None:
        object.__setattr__(self, "paths", _paths("FormerNames", paths))


@dataclass(frozen=True)
class Epoch:
    """Marks a number as a time, counted in `unit` since 1970 UTC: `Annotated[int, Epoch("seconds")]`.

    The other units are `"milliseconds"`, `"microseconds"` and `"nanoseconds"`.
    """

    unit: EpochUnit

    def __post_init__(self) -> None:
        if self.unit not in get_args(EpochUnit):
            raise ModelError(f"Epoch unit is {self.unit!r}: write one of {', '.join(get_args(EpochUnit))}")


@dataclass(frozen=True, init=False)
class Ref:
    """Marks a field as the id of an aggregate of another model: `Annotated[str, Ref("crm.customer")]`.

    Queries can then `include` that aggregate, and filter, sort and group by its fields. The field may be a
    `str`, a `UUID`, an `int` or a list of them, and is indexed.

    `target` is the model or its name. `name` is what queries call the reference. By default `customer_id`
    gives `customer`, and `tag_ids` gives `tags`.
    """

    target: str
    name: str | None

    def __init__(self, target: NamedModel | str, name: str | None = None) -> None:
        model = target if isinstance(target, str) else getattr(target, "name", None)
        if not isinstance(model, str) or not MODEL_NAME.fullmatch(model):
            raise ModelError(f'Ref was given {target!r}: give a model or its name, such as "crm.customer"')
        if name is not None and not (isinstance(name, str) and name.isidentifier() and name[0] != "_"):
            raise ModelError(f'Ref name is {name!r}: give letters, digits and _, such as "buyer"')
        object.__setattr__(self, "target", model)
        object.__setattr__(self, "name", name)


@dataclass(frozen=True, kw_only=True)
class Unique:
    """Marks a state's field whose value no two aggregates of a tenant may share: `Annotated[str, Unique()]`.

    A commit that would break this raises `NotUnique`. Null and deleted aggregates hold no value, and a list
    holds each of its elements. With `ignore_case`, text is the same whatever its case.
    """

    ignore_case: bool = False

    def __post_init__(self) -> None:
        if type(self.ignore_case) is not bool:
            raise ModelError(f"Unique ignore_case is {self.ignore_case!r}: write True or False")


Marker: TypeAlias = Index | Sensitive | Text | FormerNames | Epoch | Ref | Unique


def strictest(*sensitivities: Sensitive | None) -> Sensitive | None:
    """The sensitivity that shows no more than any of these does, or `None` if none is given."""
    given = [sensitivity for sensitivity in sensitivities if sensitivity]
    if not given:
        return None
    return Sensitive(
        "confidential" if any(sensitivity.level == "confidential" for sensitivity in given) else "display",
        min(sensitivity.keep_prefix for sensitivity in given),
        min(sensitivity.keep_suffix for sensitivity in given),
    )


def _paths(marker: str, paths: Sequence[object]) -> tuple[str, ...]:
    for path in paths:
        if not isinstance(path, str) or not path:
            raise ModelError(f'{marker} was given {path!r}: give paths as text, such as "state.total"')
    return tuple(map(str, paths))
