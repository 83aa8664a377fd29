"""Lets one name be both a builder and a field: `F.total.desc()` sorts, and `F.state.desc == "x"` filters."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, cast

if TYPE_CHECKING:
    from wowquery.language.builder.fields import BuilderField

P = ParamSpec("P")
R = TypeVar("R")


class builder(Generic[P, R]):
    """A method that, until it is called, is the member of the same name."""

    def __init__(self, method: Callable[Concatenate[Any, P], R]) -> None:
        self.method = method
        self.__doc__ = method.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> "BuilderField[P, R]":
        found: Any = self if instance is None else instance._member(self.name, self.method.__get__(instance))
        return cast("BuilderField[P, R]", found)
