"""Keeps a named query's handler, and a workflow's code, from using any plane.

That code runs inside a `HandlerGuard`, and the plane's methods refuse to run while one is active.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import NoReturn, ParamSpec, TypeVar

from wowquery.errors import HandlerFailed

P = ParamSpec("P")
T = TypeVar("T")

# The blocking API, `asyncio.run` and `run_coroutine_threadsafe` all carry the caller's context along.
_current: ContextVar["HandlerGuard | None"] = ContextVar("wowquery_handler_guard", default=None)


class HandlerGuard:
    """A context manager within which the use of a plane, or of a hidden value, raises `HandlerFailed`.

    `who` is what the message calls the guarded code. `misuse` keeps the message, since that code may catch
    the error, and must fail all the same.
    """

    __slots__ = ("_token", "misuse", "who")

    def __init__(self, who: str) -> None:
        self.who = who
        self.misuse: str | None = None

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


def refuse_inside_handler() -> None:
    """Raise `HandlerFailed` if a `HandlerGuard` is active."""
    if _current.get() is not None:
        fail_handler("used a plane, and may not append, signal or query: have its caller do that")


def fail_handler(what: str) -> NoReturn:
    """Raise `HandlerFailed`, and note it on the active guard. `what` says what the guarded code did."""
    if (guard := _current.get()) is None:
        raise HandlerFailed(f"a handler {what}")
    guard.misuse = f"{guard.who} {what}"
    raise HandlerFailed(guard.misuse)


def outside_handlers(method: Callable[P, T]) -> Callable[P, T]:
    """Decorate a plane's method so that it is refused within a `HandlerGuard`.

    The check runs at the call, not in the coroutine: a handler cannot `await`, so that might never run.
    """

    @wraps(method)
    def checked(*args: P.args, **keywords: P.kwargs) -> T:
        refuse_inside_handler()
        return method(*args, **keywords)

    return checked
