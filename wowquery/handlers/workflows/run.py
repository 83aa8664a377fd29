"""One run of a workflow, and the functions that its code calls: `until`, `receive` and `register_query`.

The run's coroutine is stepped by hand, once for each signal, and never by an event loop. That is what lets a
replay of the same signals rebuild it.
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
from wowquery.handlers.tracebacks import describe_raise, is_library_frame, user_frames
from wowquery.handlers.workflows.state_digest import state_digest
from wowquery.model.named_queries.guard import HandlerGuard
from wowquery.model.named_queries.registry import NamedQueries, NamedQuery

T = TypeVar("T")
RunStatus: TypeAlias = Literal["running", "completed", "failed"]
SignalArguments: TypeAlias = Callable[[], dict[str, Any]]
"""Makes a signal's arguments anew, so that they share nothing with what its method was given."""

_WAITING: Final = object()
"""What `until` and `receive` yield. A coroutine that yields anything else has awaited what it may not."""
_FAILURES = Exception, CancelledError, SystemExit
"""What counts as the workflow's own failure. The last two would otherwise end the log's writer, with all the
appends that wait for it."""
_current_run: ContextVar["WorkflowRun | None"] = ContextVar("wowquery_run", default=None)
"""The run whose code is executing."""


class WorkflowRun:
    """One run in memory: an instance of the user's class, and its coroutine where that waits."""

    def __init__(self, model: str, declared: NamedQueries, has_secrets: bool) -> None:
        self.status: RunStatus = "running"
        self.instance: Any = None
        self.queries: dict[str, NamedQuery] = dict(declared.by_name)
        self.receiving: str | None = None
        """The name of the signal that the run is waiting to `receive`."""
        self.inbox: dict[str, deque[SignalArguments]] = {}
        """The signals that have not been received yet, by name."""
        self._model = model
        self._declared = declared
        self._has_secrets = has_secrets
        self._coroutine: Coroutine[Any, None, Any] | None = None
        self._failure = ""
        self._state_digest: bytes | None = None

    def __del__(self) -> None:
        # A dropped run's `finally` blocks run now, and may well try to wait.
        if self._coroutine is not None:
            token = _current_run.set(None)
            with suppress(Exception), HandlerGuard(self._model), _hide_event_loop(self._model):
                self._coroutine.close()
            _current_run.reset(token)

    def start(self, cls: type, args: dict[str, Any]) -> None:
        """Make the instance, and run its coroutine up to the first wait."""
        with self._user_code("its constructor"):
            self.instance = cls()
            self._coroutine = self.instance.run(**args)
        self._resume()

    def signal(self, name: str, method: Callable[..., Any] | None, args: SignalArguments) -> None:
        """Deliver a signal: call its method, if any, keep it for `receive`, and run to the next wait."""
        if method is not None:
            with self._user_code(f"the signal {name!r}"):
                method(self.instance, **args())
        self.inbox.setdefault(name, deque()).append(args)
        self._resume()

    def register(
        self, name: str, reply: Callable[..., Any], returns: Any, revealed: bool, safe: bool
    ) -> None:
        """Add a named query to this run alone."""
        query = self._declared.for_run(name, reply, returns, revealed, safe)
        if self.queries.setdefault(name, query) is not query:
            raise ModelError(f"{self._model} has two queries named {name!r}: register each once")

    def call_and_check(self, handler: Callable[[], T]) -> tuple[T, bool]:
        """Call a handler. Return its outcome, and whether the run is known to be unchanged."""
        # A handler reaches the coroutine's own variables only through these, or not at all.
        reachable = self.instance, [it.function for it in self.queries.values() if not it.takes_subject]
        if self._state_digest is None:
            self._state_digest = state_digest(reachable)
        outcome = handler()
        return outcome, self._state_digest is not None and state_digest(reachable) == self._state_digest

    def stack_trace(self) -> str:
        """Return the reply to `__stack_trace`: where the run waits, or where it failed."""
        if self._coroutine is None:
            return self._failure or "The run has completed.\n"
        what = "until a condition holds" if self.receiving is None else f"for the signal {self.receiving!r}"
        return f"The run is waiting {what}:\n{_format_frames(_awaiting_frames(self._coroutine))}"

    def _resume(self) -> None:
        """Step the coroutine to its next wait, or to its end."""
        assert self._coroutine is not None
        self._state_digest = None
        with self._user_code("run"):
            try:
                awaited = self._coroutine.send(None)
            except StopIteration:
                self._close("completed")
            except ModelError:
                raise
            except _FAILURES as error:
                self._failure = (
                    f"The run failed with {type(error).__name__}:\n{_format_frames(user_frames(error))}"
                )
                self._close("failed")
            else:
                if awaited is not _WAITING:
                    places = (
                        f"{it.f_code.co_name} (line {line})" for it, line in _awaiting_frames(self._coroutine)
                    )
                    raise _unsupported_wait(self._model, f"awaited something else in {', '.join(places)}")

    def _close(self, status: RunStatus) -> None:
        self.status, self._coroutine = status, None
        self.inbox.clear()

    @contextmanager
    def _user_code(self, what: str) -> Iterator[None]:
        """Run the workflow's code with no plane or event loop in reach. An error refuses the commit."""
        token, guard = _current_run.set(self), HandlerGuard(f"the workflow {self._model}")
        try:
            with guard, _hide_event_loop(self._model):
                yield
        except ModelError:
            raise
        except _FAILURES as error:
            refusal = InvalidCommit(f"{self._model}: {what} {describe_raise(error)}")
            raise refusal from None if self._has_secrets else error
        finally:
            _current_run.reset(token)
        if guard.misuse is not None:
            raise ModelError(guard.misuse)


async def until(predicate: Callable[[], object]) -> None:
    """Wait, in a workflow's `run`, until the predicate holds.

    It is tried at once, and again after each signal.
    """
    _require_run("until")
    if not callable(predicate):
        raise ModelError(f"until() was given a {type(predicate).__name__}: write until(lambda: ...)")
    while not predicate():
        await _wait()


async def receive(name: str) -> dict[str, Any]:
    """Wait, in a workflow's `run`, for a signal of this name, and return its arguments.

    The signal is the earliest that has not been received yet.
    """
    # The run is not kept in a variable: that cycle would leave a dropped one to the garbage collector.
    _require_run("receive").receiving = name
    while not _require_run("receive").inbox.get(name):
        await _wait()
    _require_run("receive").receiving = None
    return _require_run("receive").inbox[name].popleft()()


def register_query(
    name: str, reply: Callable[..., Any], *, returns: Any = UNSET, revealed: bool = False, safe: bool = False
) -> None:
    """Have this run answer the named query `name` with the function `reply`, from now on.

    The function may use `run`'s own variables. `returns` is the type of the reply, if the function does not
    declare it. `revealed` and `safe` are as for `@query`.
    """
    _require_run("register_query").register(name, reply, returns, revealed, safe)


def _require_run(caller: str) -> WorkflowRun:
    if (run := _current_run.get()) is None:
        raise ModelError(f"{caller}() is for a workflow's run, which plane.start begins")
    return run


@coroutine
def _wait() -> Generator[object, None, None]:
    yield _WAITING


def _awaiting_frames(awaitable: Any) -> list[tuple[FrameType, int]]:
    frames = []
    while (frame := getattr(awaitable, "cr_frame", None)) is not None:
        frames.append((frame, frame.f_lineno))
        awaitable = awaitable.cr_await
    return [(frame, line) for frame, line in frames if not is_library_frame(frame)]


def _format_frames(frames: list[tuple[FrameType, int]]) -> str:
    return "".join(traceback.StackSummary.extract(iter(frames)).format())


def _unsupported_wait(model: str, what: str) -> ModelError:
    return ModelError(
        f"{model} {what}: a workflow has no timers, tasks or activities, and awaits only until() and "
        "receive(), so do that work outside it and send the outcome as a signal"
    )


@contextmanager
def _hide_event_loop(model: str) -> Iterator[None]:
    """Make every use of the event loop raise, while a workflow's code runs.

    A task that it made would change the run between signals, and a timeout would cancel the writer's own
    task. asyncio has no public way to set the running loop, so a test checks the two functions used here.
    """
    loop = asyncio._get_running_loop()
    stand_in: Any = _RefusingLoop(model)
    asyncio._set_running_loop(stand_in)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)


class _RefusingLoop:
    """Stands in for the running event loop, and raises whatever is asked of it."""

    def __init__(self, model: str) -> None:
        self._model = model

    def __getattr__(self, name: str) -> NoReturn:
        raise _unsupported_wait(self._model, "used the event loop")
