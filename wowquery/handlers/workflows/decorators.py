"""The decorators with which users declare a workflow: `@workflow`, `@signal` and `@query`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, overload

from wowquery.errors import ModelError
from wowquery.handlers.workflows.workflow_type import WorkflowType
from wowquery.model.aggregate import MODEL_ATTRIBUTE
from wowquery.model.caller import Caller
from wowquery.model.identifiers import model_name
from wowquery.model.named_queries.registry import is_synchronous

C = TypeVar("C", bound=type)
M = TypeVar("M", bound=Callable[..., Any])

_SIGNAL, _QUERY = "__wow_signal__", "__wow_query__"


def workflow(
    name: str,
    *,
    revision: int = 1,
    track_code: bool = True,
    ignore_events: Sequence[str] = (),
    former_names: Sequence[str] = (),
    not_sensitive: Sequence[str] = (),
    ownership: Literal["owner", "none"] = "owner",
    policy: Callable[[Caller], Any] | None = None,
    indexes: Sequence[Sequence[str]] = (),
    expose_events: bool = False,
) -> Callable[[C], C]:
    """Declare a class with an `async def run` as a workflow. The keywords are those of `AggregateType`.

    The class is then a model: pass it to the plane, and to `plane.start` and `plane.signal`. Its code must be
    deterministic, since it runs again at each replay.
    """
    model_name(name, "workflow")

    def declare(cls: C) -> C:
        _check_class(name, cls)
        model = WorkflowType(
            name,
            cls,
            _decorated_methods(cls, _SIGNAL),
            revision=revision,
            track_code=track_code,
            ignore_events=ignore_events,
            former_names=former_names,
            not_sensitive=not_sensitive,
            ownership=ownership,
            policy=policy,
            indexes=indexes,
            expose_events=expose_events,
        )
        for attribute, method in _decorated_methods(cls, _QUERY).items():
            query_name, revealed, safe = getattr(method, _QUERY)
            model.queries.add(method, attribute if query_name is None else query_name, "self", revealed, safe)
        setattr(cls, MODEL_ATTRIBUTE, model)
        return cls

    return declare


def signal(method: M) -> M:
    """Declare a workflow's method as the receiver of the signal of its name.

    It gets the signal's arguments, and then `run` goes on if it can. If it raises, the signal is refused.
    """
    if not is_synchronous(method):
        raise ModelError(f"the signal {method!r} must be a plain method: note it there, and wait in run")
    setattr(method, _SIGNAL, True)
    return method


@overload
def query(method: M, /) -> M: ...
@overload
def query(*, name: str | None = None, revealed: bool = False, safe: bool = False) -> Callable[[M], M]: ...
def query(
    method: Any = None, /, *, name: str | None = None, revealed: bool = False, safe: bool = False
) -> Any:
    """Declare a workflow's method as a named query, which callers ask of a run.

    In a workflow that takes sensitive values it answers only readers who may see them all, unless it is
    `safe`: its reply tells none of them. If `revealed`, its reply may tell the `display` ones.
    """

    def decorate(method: M) -> M:
        if not inspect.isfunction(method):
            raise ModelError(f"@query was given {method!r}: put it on a method, and pass a name as name=")
        setattr(method, _QUERY, (name, revealed, safe))
        return method

    return decorate if method is None else decorate(method)


def _check_class(name: str, cls: type) -> None:
    if not isinstance(cls, type) or not inspect.iscoroutinefunction(getattr(cls, "run", None)):
        raise ModelError(f"{name}: a workflow is a class with an `async def run(self, ...)`")
    try:
        inspect.signature(cls).bind()
    except TypeError:
        raise ModelError(f"{name}: its constructor gets no arguments: take them in run") from None


def _decorated_methods(cls: type, attribute: str) -> dict[str, Callable[..., Any]]:
    return {
        name: member
        for name, member in inspect.getmembers_static(cls)
        if inspect.isfunction(member) and hasattr(member, attribute)
    }
