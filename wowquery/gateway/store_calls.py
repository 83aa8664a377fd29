"""How a read calls its store: under a permit and a timeout, with unexpected errors wrapped."""

from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from wowquery.errors import QueryFailed, QueryTimeout, WowError
from wowquery.gateway.targets import QueryTarget
from wowquery.ir.statements import Bindings, Statement
from wowquery.planning.access import Access
from wowquery.planning.context import PlanContext

T = TypeVar("T")


def run_in_store(
    target: QueryTarget,
    context: PlanContext,
    work: Callable[[Bindings], Awaitable[T]],
    always_wait: bool = False,
    statement: Statement | None = None,
) -> Awaitable[T]:
    """Run work on a planned query's statements, as `with_permit` does, and give it their bindings."""
    access, joined = context.access, target.joined(context)
    bindings = Bindings(context.values, timeout_seconds(access), is_fresh(access))
    if joined:
        bindings.joined = {each.name: each.records for each in joined}
    return with_permit(target, access, partial(work, bindings), always_wait, joined, statement)


def is_fresh(access: Access) -> bool:
    """Say whether a read needs the primary, so that no replica may answer it."""
    return access.strong or access.fresh


async def with_permit(
    target: QueryTarget,
    access: Access,
    work: Callable[[], Awaitable[T]],
    always_wait: bool = False,
    joined: Sequence[QueryTarget] = (),
    statement: Statement | None = None,
) -> T:
    """Run work in the target's store, under a permit and the budget's timeout.

    Its result is refused if a generation that it read, of the target or of one that is `joined` to it, was
    being rebuilt meanwhile. Admission learns how long the `statement` takes in the reader's tenants.
    """
    async with target.permits.take(always_wait, statement and (statement, access.tenants)):
        with _Timeout(target, access):
            builds = [
                (each.backing.repository, follower, follower.build_id)
                for each in (target, *joined)
                if each.backing is not None
                for follower in each.backing.followers
            ]
            result = await work()
            for repository, follower, build_id in builds:
                await repository.verify_unchanged(follower, build_id, access.stale)
            return result


async def with_timeout(
    target: QueryTarget, access: Access, work: Callable[[], Awaitable[T]], seconds_spent: float = 0.0
) -> T:
    """Run work within what is left of the timeout. An error that is no `WowError` becomes `QueryFailed`."""
    with _Timeout(target, access, seconds_spent):
        return await work()


class _Timeout:
    """Holds a block of a task to the budget's timeout, and wraps its unexpected errors."""

    __slots__ = ("_access", "_deadline", "_target")

    def __init__(self, target: QueryTarget, access: Access, seconds_spent: float = 0.0) -> None:
        self._target, self._access = target, access
        seconds = timeout_seconds(access)
        self._deadline = None if seconds is None else target.deadlines.start(seconds - seconds_spent)

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        target, access, deadline = self._target, self._access, self._deadline
        cancelled_by_it = deadline is not None and target.deadlines.end(deadline)
        if not (isinstance(error, Exception) or (cancelled_by_it and isinstance(error, CancelledError))):
            return
        # A server that was told the timeout may reach it first.
        if (deadline is not None and deadline.expired) or isinstance(error, QueryTimeout):
            raise QueryTimeout(
                f"the query of {target.name} took more than {timeout_seconds(access) or 0:g}s: narrow it, "
                f"declare an index, or raise {access.setting('timeout')}"
            ) from error
        if not isinstance(error, WowError):
            raise query_failed(target, error) from error


def timeout_seconds(access: Access) -> float | None:
    """Return the budget's timeout, or `None` if it has none."""
    return access.budget.timeout.total_seconds() or None


def query_failed(target: QueryTarget, error: BaseException) -> QueryFailed:
    """Wrap an unexpected error. Its own text may quote a stored value, so that stays in the cause."""
    return QueryFailed(f"the query of {target.name} failed with {type(error).__name__}: see the cause")
