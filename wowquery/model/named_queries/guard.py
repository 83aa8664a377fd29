"""Keeps a query's handler, and a workflow's code, from using any plane."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import NoReturn, ParamSpec, TypeVar

from wowquery.errors import HandlerFailed

P = ParamSpec("P")
T = TypeVar("T")

# The blocking API, `asyncio.run` and `run_coroutine_threadsafe` all carry the caller's context along.
_current: ContextVar["HandlerGuard | None"] = ContextVar("wowquery_seclusion", default=None)


class HandlerGuard:
    """`misuse` keeps the refusal, since the code that got it may catch it."""

    __slots__ = ("_token", "misuse", "who")

    def __init__(self, who: str) -> None:
        self.who = who
        self.misuse: str | None = None

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


def refuse_inside_handler() -> None:
    if _current.get() is not None:
        fail_handler("used a plane, and may not append, signal or query: have its caller do that")


def fail_handler(what: str) -> NoReturn:
    """Raise, and fail the secluded call even if its code catches that. `what` says what the code did."""
    if (seclusion := _current.get()) is None:
        raise HandlerFailed(f"a handler {what}")
    seclusion.misuse = f"{seclusion.who} {what}"
    raise HandlerFailed(seclusion.misuse)


def outside_handlers(method: Callable[P, T]) -> Callable[P, T]:
    """Refuses as it is called. A handler cannot `await`, so the coroutine might never run to refuse it."""

    @wraps(method)
    def checked(*args: P.args, **keywords: P.kwargs) -> T:
        refuse_inside_handler()
        return method(*args, **keywords)

    return checked
