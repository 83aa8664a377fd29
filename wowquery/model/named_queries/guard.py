"""Keeps a query's handler, and a workflow's code, from using any plane."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import NoReturn, ParamSpec, TypeVar

from wowquery.errors import HandlerFailed

P = ParamSpec("P")
T = TypeVar("T")

# The blocking API, `asyncio.run` and `run_coroutine_threadsafe` all carry the caller's context along.
_current: ContextVar["Seclusion | None"] = ContextVar("wowquery_seclusion", default=None)


class Seclusion:
    """`breach` keeps the refusal, since the code that got it may catch it."""

    __slots__ = ("_token", "breach", "who")

    def __init__(self, who: str) -> None:
        self.who = who
        self.breach: str | None = None

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


def refuse_if_secluded() -> None:
    if _current.get() is not None:
        refuse_in_seclusion("used a plane, and may not append, signal or query: have its caller do that")


def refuse_in_seclusion(what: str) -> NoReturn:
    """Raise, and fail the secluded call even if its code catches that. `what` says what the code did."""
    if (seclusion := _current.get()) is None:
        raise HandlerFailed(f"a handler {what}")
    seclusion.breach = f"{seclusion.who} {what}"
    raise HandlerFailed(seclusion.breach)


def outside_handlers(method: Callable[P, T]) -> Callable[P, T]:
    """Refuses as it is called. A handler cannot `await`, so the coroutine might never run to refuse it."""

    @wraps(method)
    def checked(*args: P.args, **keywords: P.kwargs) -> T:
        refuse_if_secluded()
        return method(*args, **keywords)

    return checked
