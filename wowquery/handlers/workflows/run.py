"""One run of a workflow: a coroutine that is driven by hand, and never by an event loop.

Hides the event loop from a workflow's code.

A task that it made would change the run between signals, and a timeout would cancel the writer's own task.
"""

import asyncio
import traceback
from asyncio import CancelledError
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import FrameType, coroutine
from typing import Any, Final, Literal, NoReturn, TypeAlias, TypeVar

from msgspec import UNSET

from wowquery.errors import InvalidCommit, ModelError
from wowquery.handlers.tracebacks import frames_of, is_ours, raised
from wowquery.handlers.workflows.state_digest import state_digest
from wowquery.model.named_queries.guard import HandlerGuard
from wowquery.model.named_queries.registry import NamedQueries, NamedQuery

T = TypeVar("T")
RunStatus: TypeAlias = Literal["running", "completed", "failed"]
Arguments: TypeAlias = Callable[[], dict[str, Any]]
"""Makes a signal's arguments anew, so that they share nothing with what its method was given."""

_WAITING: Final = object()
_FAILURES = Exception, CancelledError, SystemExit
"""The last two would otherwise end the writer, with all the appends that wait for it."""
_advancing: ContextVar["WorkflowRun | None"] = ContextVar("wowquery_run", default=None)


class WorkflowRun:
    def __init__(self, model: str, declared: NamedQueries, has_secrets: bool) -> None:
        self.status: RunStatus = "running"
        self.instance: Any = None
        self.queries: dict[str, NamedQuery] = dict(declared.by_name)
        self.receiving: str | None = None
        """The signal that it waits for."""
        self.inbox: dict[str, deque[Arguments]] = {}
        self._model = model
        self._declared = declared
        self._has_secrets = has_secrets
        self._coroutine: Coroutine[Any, None, Any] | None = None
        self._failure = ""
        self._imprint: bytes | None = None

    def __del__(self) -> None:
        # A dropped run's `finally` blocks run now, and may well try to wait.
        if self._coroutine is not None:
            token = _advancing.set(None)
            with suppress(Exception), HandlerGuard(self._model), loopless(self._model):
                self._coroutine.close()
            _advancing.reset(token)

    def start(self, cls: type, args: dict[str, Any]) -> None:
        with self._users_code("its constructor"):
            self.instance = cls()
            self._coroutine = self.instance.run(**args)
        self._resume()

    def signal(self, name: str, method: Callable[..., Any] | None, args: Arguments) -> None:
        if method is not None:
            with self._users_code(f"the signal {name!r}"):
                method(self.instance, **args())
        self.inbox.setdefault(name, deque()).append(args)
        self._resume()

    def register(
        self, name: str, reply: Callable[..., Any], returns: Any, revealed: bool, safe: bool
    ) -> None:
        query = self._declared.for_run(name, reply, returns, revealed, safe)
        if self.queries.setdefault(name, query) is not query:
            raise ModelError(f"{self._model} has two queries named {name!r}: register each once")

    def watched(self, handler: Callable[[], T]) -> tuple[T, bool]:
        """A handler's outcome, and whether the run is known to be as it was."""
        # A handler reaches the coroutine's own variables only through these, or not at all.
        reachable = self.instance, [it.function for it in self.queries.values() if not it.takes_subject]
        if self._imprint is None:
            self._imprint = state_digest(reachable)
        outcome = handler()
        return outcome, self._imprint is not None and state_digest(reachable) == self._imprint

    def stack_trace(self) -> str:
        if self._coroutine is None:
            return self._failure or "The run has completed.\n"
        what = "until a condition holds" if self.receiving is None else f"for the signal {self.receiving!r}"
        return f"The run is waiting {what}:\n{_formatted(_awaiting(self._coroutine))}"

    def _resume(self) -> None:
        assert self._coroutine is not None
        self._imprint = None
        with self._users_code("run"):
            try:
                awaited = self._coroutine.send(None)
            except StopIteration:
                self._close("completed")
            except ModelError:
                raise
            except _FAILURES as error:
                self._failure = f"The run failed with {type(error).__name__}:\n{_formatted(frames_of(error))}"
                self._close("failed")
            else:
                if awaited is not _WAITING:
                    places = (f"{it.f_code.co_name} (line {line})" for it, line in _awaiting(self._coroutine))
                    raise foreign_wait(self._model, f"awaited something else in {', '.join(places)}")

    def _close(self, status: RunStatus) -> None:
        self.status, self._coroutine = status, None
        self.inbox.clear()

    @contextmanager
    def _users_code(self, what: str) -> Iterator[None]:
        """What it raises refuses the commit."""
        token, seclusion = _advancing.set(self), HandlerGuard(f"the workflow {self._model}")
        try:
            with seclusion, loopless(self._model):
                yield
        except ModelError:
            raise
        except _FAILURES as error:
            refusal = InvalidCommit(f"{self._model}: {what} {raised(error)}")
            raise refusal from None if self._has_secrets else error
        finally:
            _advancing.reset(token)
        if seclusion.misuse is not None:
            raise ModelError(seclusion.misuse)


async def until(predicate: Callable[[], object]) -> None:
    """Wait until the predicate holds. It is tried at once, and again after each signal."""
    _current("until")
    if not callable(predicate):
        raise ModelError(f"until() was given a {type(predicate).__name__}: write until(lambda: ...)")
    while not predicate():
        await _wait()


async def receive(name: str) -> dict[str, Any]:
    """Wait for the earliest signal of this name that has not been received, and give its arguments."""
    # The run is not kept in a variable: that cycle would leave a dropped one to the garbage collector.
    _current("receive").receiving = name
    while not _current("receive").inbox.get(name):
        await _wait()
    _current("receive").receiving = None
    return _current("receive").inbox[name].popleft()()


def register_query(
    name: str, reply: Callable[..., Any], *, returns: Any = UNSET, revealed: bool = False, safe: bool = False
) -> None:
    """Answer a query from now on. `returns` is the type of the reply, if the function does not declare it."""
    _current("register_query").register(name, reply, returns, revealed, safe)


def _current(caller: str) -> WorkflowRun:
    if (run := _advancing.get()) is None:
        raise ModelError(f"{caller}() is for a workflow's run, which plane.start begins")
    return run


@coroutine
def _wait() -> Generator[object, None, None]:
    yield _WAITING


def _awaiting(awaitable: Any) -> list[tuple[FrameType, int]]:
    frames = []
    while (frame := getattr(awaitable, "cr_frame", None)) is not None:
        frames.append((frame, frame.f_lineno))
        awaitable = awaitable.cr_await
    return [(frame, line) for frame, line in frames if not is_ours(frame)]


def _formatted(frames: list[tuple[FrameType, int]]) -> str:
    return "".join(traceback.StackSummary.extract(iter(frames)).format())


def foreign_wait(model: str, what: str) -> ModelError:
    return ModelError(
        f"{model} {what}: a workflow has no timers, tasks or activities, and awaits only until() and "
        "receive(), so do that work outside it and send the outcome as a signal"
    )


@contextmanager
def loopless(model: str) -> Iterator[None]:
    loop = asyncio._get_running_loop()
    stand_in: Any = _NoLoop(model)
    asyncio._set_running_loop(stand_in)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)


class _NoLoop:
    def __init__(self, model: str) -> None:
        self._model = model

    def __getattr__(self, name: str) -> NoReturn:
        raise foreign_wait(self._model, "used the event loop")
