"""A subscription as an application declares it, and the checks of that declaration."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict, get_args

from wowquery.errors import ModelError
from wowquery.model.aggregate import AggregateRef, AggregateType, model_of, name_of
from wowquery.model.commits import Committed
from wowquery.model.dataset import Dataset

Handler: TypeAlias = Callable[[Committed], object]
Start: TypeAlias = Literal["beginning", "now"]
OnError: TypeAlias = Literal["retry", "park"]
RewindTarget: TypeAlias = Start | Mapping[Any, int]
"""Where delivery is to go on: `"beginning"`, `"now"`, or after a position in the logs of some models."""

DELIVERS = ContextVar[bool]("wowquery delivers")
"""Whether the planes that are opened in this context deliver, whatever `wow.follow` says. A command sets it,
since a module that it imports may open a plane of its own."""

_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)


class SubscriptionOptions(TypedDict, total=False):
    """The keywords of `plane.subscribe`. `Subscription` has their defaults."""

    start: Start
    on_error: OnError
    attempts: int
    erasures: bool


@dataclass(frozen=True)
class Subscription:
    """What `plane.subscribe` was given, but for the handler. `models` are the names of aggregate types."""

    name: str
    models: tuple[str, ...]
    start: Start = "beginning"
    on_error: OnError = "retry"
    attempts: int = 5
    """How often a commit is tried before its aggregate is parked."""
    erasures: bool = False

    @classmethod
    def checked(
        cls, name: str, models: Iterable[AggregateRef] | AggregateRef, options: SubscriptionOptions
    ) -> "Subscription":
        """Make a declaration, or raise `ModelError` for all that is wrong whatever the plane."""
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ModelError(
                f'{name!r} is not a name for a subscription, such as "mailer": give up to 100 ASCII letters, '
                "digits, dots, _ and -, with a letter or a digit first"
            )
        if unknown := options.keys() - (known := SubscriptionOptions.__annotations__.keys()):
            raise ModelError(
                f"subscription {name} has no option {min(unknown)}: there are {', '.join(known)}"
            )
        declared = cls(name, _model_names(name, models), **options)
        for keyword, choices in ("start", get_args(Start)), ("on_error", get_args(OnError)):
            if (given := getattr(declared, keyword)) not in choices:
                raise declared.error(f"{keyword} is {given!r}: give {' or '.join(map(repr, choices))}")
        if type(declared.attempts) is not int or declared.attempts < 1:
            raise declared.error(f"attempts is {declared.attempts!r}: give an int of 1 or more")
        if "attempts" in options and declared.on_error != "park":
            raise declared.error('attempts counts the tries before parking: give on_error="park" too')
        if type(declared.erasures) is not bool:
            raise declared.error(f"erasures is {declared.erasures!r}: give True or False")
        return declared

    def check_handler(self, handler: object) -> None:
        """Raise `ModelError` unless calling the handler with one commit runs it."""
        if not callable(handler):
            raise self.error(f"its handler is {handler!r}: give a function that takes one commit")
        if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
            raise self.error("its handler is a generator, so a call would not run it: take out the `yield`")
        try:
            inspect.signature(handler, follow_wrapped=False).bind(None)
        except TypeError as error:
            raise self.error(f"its handler must take one argument, the commit ({error})") from None
        except ValueError:
            pass  # A built-in function may have no signature.

    def error(self, fault: str) -> ModelError:
        """The error for a fault in this declaration."""
        return ModelError(f"subscription {self.name}: {fault}")


def _model_names(name: str, models: Iterable[AggregateRef] | AggregateRef) -> tuple[str, ...]:
    given = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    if not given:
        raise ModelError(f"subscription {name} has no models: give a list of aggregate types")
    for each in given:
        if not isinstance(model_of(each), AggregateType | Dataset | str):
            raise ModelError(f"subscription {name}: {each!r} is not a model: give a list of aggregate types")
    return tuple(dict.fromkeys(map(name_of, given)))
