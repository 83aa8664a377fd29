"""The `@event` decorator, which says how an event class has changed, and a model's checked event classes.

`codec.events` uses these to read the events that older code stored.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias, TypeVar, overload

from wowquery.errors import ModelError
from wowquery.model.identifiers import listed_names
from wowquery.model.schema.annotations import AnnotationParser
from wowquery.model.schema.declared_types import ClassType, DeclaredType

C = TypeVar("C", bound=Callable[..., Any])
Upcast: TypeAlias = Callable[[dict[str, Any], int], Any]
"""Takes a stored body and its revision. Returns a body, a declared event, or a list of those."""
FieldNames: TypeAlias = Mapping[tuple[ClassType, str], str]
"""The name that the log has for each renamed field, by its class and its present name."""

_HISTORY = "__wow_event__"


@dataclass(frozen=True)
class History:
    """How an event class has changed: the arguments of `@event` on it, combined with those on its bases.

    A workflow's method keeps one as an attribute, so the names of this class and its fields are part of that
    workflow's fingerprint. Renaming them would start new generations.
    """

    revision: int = 1
    former_names: tuple[str, ...] = ()
    upcast: Upcast | None = None
    dropped: tuple[str, ...] = ()
    overrides: bool = False
    revised_by: type | None = None
    """The class whose `@event` gave the revision: this one, or a base."""


@overload
def event(cls: C, /) -> C: ...
@overload
def event(
    *,
    revision: int = 1,
    former_names: Sequence[str] = (),
    upcast: Upcast | None = None,
    dropped: Sequence[str] = (),
    overrides: bool = False,
) -> Callable[[C], C]: ...
def event(
    cls: Any = None,
    /,
    *,
    revision: int = 1,
    former_names: Sequence[str] = (),
    upcast: Upcast | None = None,
    dropped: Sequence[str] = (),
    overrides: bool = False,
) -> Any:
    """Declare how an event class, and so each of its subclasses, has changed since its events were stored.

    An event class that has never changed needs no decorator.

    - `revision`: raise it when stored bodies need an `upcast`.
    - `former_names`: the names that the class had before.
    - `upcast(body, revision)`: gets the JSON body of an event that was stored at an earlier revision, with
      its fractions as `Decimal`. It returns a body for the current revision, a declared event, or a list of
      those.
    - `dropped`: stored fields that were removed, not renamed.
    - `overrides`: the upcast takes the place of a base's.

    On a workflow's `run` or signal, it describes the event that holds the arguments.
    """
    if type(revision) is not int or revision < 1:
        raise ModelError(f"an event's revision is {revision!r}: give a whole number, 1 or more")
    if upcast is not None and (revision == 1 or not callable(upcast)):
        raise ModelError(
            "upcast is a function that reads earlier revisions: give one, and a revision above 1"
        )
    names = listed_names(former_names, "former_names", "OrderPlaced")
    history = History(revision, names, upcast, listed_names(dropped, "dropped", "discount"), overrides)

    def decorate(cls: C) -> C:
        if not (isinstance(cls, type) or (isinstance(cls, FunctionType) and history != History())):
            raise ModelError(f"@event got {cls!r}: it goes on a class, and takes keywords such as revision=2")
        setattr(cls, _HISTORY, _combined_history(vars(cls).get(_HISTORY, History()), history, cls.__name__))
        return cls

    return decorate if cls is None else decorate(cls)


def _combined_history(first: History, second: History, name: str) -> History:
    """Combine two `@event` decorators on one class."""
    if first.revision > 1 and second.revision > 1:
        raise ModelError(f"{name} has two revisions: keep the higher, with one upcast for all earlier ones")
    return replace(
        max(first, second, key=lambda it: it.revision),
        former_names=(*first.former_names, *second.former_names),
        dropped=(*first.dropped, *second.dropped),
        overrides=first.overrides or second.overrides,
    )


def with_history_of(method: Callable[..., Any], cls: type) -> type:
    """Give the class that was made from a method's parameters what `@event` says on the method."""
    setattr(cls, _HISTORY, getattr(method, _HISTORY, History()))
    return cls


@dataclass(frozen=True)
class EventClass:
    """One event class of a model, with its full name, its history and its parsed type."""

    name: str
    """`<context>.<aggregate>.<EventClass>`."""
    cls: type
    history: History
    declared: DeclaredType

    @property
    def names(self) -> list[str]:
        """Its name, then its former ones, without the model's. A source's dotted names are left out."""
        return [short_name(self.name), *(each for each in self.history.former_names if "." not in each)]


class StoredNames(NamedTuple):
    """The names that a log has for an event class and its fields, which stay when the code renames them."""

    event: str
    fields: FieldNames


def short_name(name: str) -> str:
    """An event's name without its model's."""
    return name.rpartition(".")[2]


def read_event_classes(
    models: Sequence[str], classes: Collection[Any], parser: AnnotationParser
) -> list[EventClass]:
    """Check and parse a model's event classes. `models` has the model's name, then its former ones."""
    model = models[0]
    found: dict[type, EventClass] = {}
    for given in classes:
        match parser.parse(given, getattr(given, "__name__", "events")):
            case DeclaredType(options=(ClassType() as class_type,), nullable=False) as declared if (
                dict not in class_type.classes
            ):
                cls = class_type.adapter.cls
                # The event's name already says what a tag would, and outlives a renaming of the class.
                declared = replace(declared, options=(replace(class_type, tag=None),))
                name = f"{model}.{cls.__name__.partition('[')[0]}"
                if cls in found or any(each.name == name for each in found.values()):
                    raise ModelError(
                        f"two event classes have the name {name}: rename one, or for a generic class "
                        "declare a subclass for each use, as in `class Renamed(Changed[str])`"
                    )
                found[cls] = EventClass(name, cls, History(), declared)
            case _:
                raise ModelError(
                    f"{model} has the event {given!r}: give a dataclass, a msgspec Struct, an attrs class "
                    "or a pydantic model"
                )
    return [replace(each, history=_history_of(cls, found, models)) for cls, each in found.items()]


def _history_of(cls: type, listed: Collection[type], models: Sequence[str]) -> History:
    """Combine the `@event` decorators on a class and on its bases.

    A base that is itself one of the `listed` events does not pass on its former names.
    """
    declared: dict[type, History] = {it: vars(it)[_HISTORY] for it in cls.__mro__ if _HISTORY in vars(it)}
    names = [
        short_name(name) if name.rpartition(".")[0] in models else name
        for base, history in declared.items()
        if not any(
            other is not cls and issubclass(cls, other) and issubclass(other, base) for other in listed
        )
        for name in history.former_names
    ]
    dropped = {name.rpartition(".")[2] for history in declared.values() for name in history.dropped}
    revised = [(base, history) for base, history in declared.items() if history.revision > 1]
    owner, own = revised[0] if revised else (None, History())
    for base, other in revised[1:]:
        if own.revision < other.revision:
            raise ModelError(
                f"{cls.__name__} is at revision {own.revision}, and its base {base.__name__} at "
                f"{other.revision}: raise its revision, and have its upcast make the base's change too"
            )
        if other.upcast not in (None, own.upcast) and not (own.overrides and own.upcast):
            raise ModelError(
                f"{cls.__name__} has a revision of its own, so the upcast of its base {base.__name__} would "
                "not run: give it an upcast that makes both changes, with @event(..., overrides=True)"
            )
    return replace(own, former_names=tuple(names), dropped=tuple(sorted(dropped)), revised_by=owner)
