"""What a command's `decide` function may return, and the commits that this stands for."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from msgspec import UNSET

from wowquery.errors import InvalidCommit
from wowquery.model.aggregate import AggregateRef, AggregateType
from wowquery.model.commits import Commit
from wowquery.model.results import Snapshot

E = TypeVar("E")
S = TypeVar("S")

CommitOf: TypeAlias = tuple[object, Commit[Any]]
"""An aggregate type and its commit. The first is an `object`, as that is what mypy infers for several."""
Decision: TypeAlias = Iterable[E | CommitOf] | None
"""What `decide` returns: events of the command's own aggregate, and commits to store together with them."""
Decide: TypeAlias = Callable[[Snapshot[S] | None], Decision[E] | Awaitable[Decision[E]]]


def decision_of(decide: Decide[S, E], row: Snapshot[S] | None) -> Any:
    """Call `decide`, and if it is a generator, run it to its end. The result may still have to be awaited."""
    if not callable(decide):
        raise InvalidCommit.at("decide", "invalid-value", "give a function of the aggregate's row")
    return list(decision) if isinstance(decision := decide(row), Iterator) else decision


def commits_of(
    decision: Any, model: AggregateRef, own: Commit[Any], has_fixed_tenant: Callable[[object], bool]
) -> list[CommitOf]:
    """The commits that `decide` has asked for. Each takes the command's tenant, time and operator."""
    if decision is None:
        return []
    if type(decision) not in (list, tuple):
        raise InvalidCommit(f"decide returned a value of type {type(decision).__name__}: return a list")
    events, commits = [], list[CommitOf]()
    for each in [decision] if is_pair(decision) else decision:
        if is_pair(each):
            commits.append((each[0], _with_defaults(each[1], own, has_fixed_tenant(each[0]))))
        elif isinstance(each, Commit | AggregateType) or type(each) in (list, tuple):
            raise InvalidCommit(
                f"decide's list holds a {type(each).__name__} that is neither an event nor a pair: for "
                "another aggregate, write (model, Commit(id, [event]))"
            )
        else:
            events.append(each)
    return [(model, replace(own, events=events, request_id=None)), *commits] if events else commits


def _with_defaults(commit: Commit[Any], own: Commit[Any], has_fixed_tenant: bool) -> Commit[Any]:
    return replace(
        commit,
        tenant=own.tenant if commit.tenant is UNSET and not has_fixed_tenant else commit.tenant,
        time=own.time if commit.time is None else commit.time,
        operator=own.operator if commit.operator is None else commit.operator,
    )


def is_pair(given: Any) -> bool:
    """Whether it has the form `(model, Commit)`."""
    return type(given) in (tuple, list) and len(given) == 2 and isinstance(given[1], Commit)
