"""How a read calls its store: under a permit and a timeout, with unexpected errors wrapped."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from msgspec import structs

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
        bindings = structs.replace(bindings, joined={each.name: each.records for each in joined})
    return with_permit(target, access, lambda: work(bindings), always_wait, joined, statement)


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

    async def run_and_verify() -> T:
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

    async with target.permits.take(always_wait, statement and (statement, access.tenants)):
        return await with_timeout(target, access, run_and_verify)


async def with_timeout(
    target: QueryTarget, access: Access, work: Callable[[], Awaitable[T]], seconds_spent: float = 0.0
) -> T:
    """Run work within what is left of the timeout. An error that is no `WowError` becomes `QueryFailed`."""
    seconds = timeout_seconds(access)
    deadline = asyncio.timeout(seconds and seconds - seconds_spent)
    try:
        async with deadline:
            return await work()
    except Exception as error:
        # A server that was told the timeout may reach it first.
        if deadline.expired() or isinstance(error, QueryTimeout):
            raise QueryTimeout(
                f"the query of {target.name} took more than {seconds or 0:g}s: narrow it, "
                f"declare an index, or raise {access.setting('timeout')}"
            ) from error
        if isinstance(error, WowError):
            raise
        raise query_failed(target, error) from error


def timeout_seconds(access: Access) -> float | None:
    """Return the budget's timeout, or `None` if it has none."""
    return access.budget.timeout.total_seconds() or None


def query_failed(target: QueryTarget, error: Exception) -> QueryFailed:
    """Wrap an unexpected error. Its own text may quote a stored value, so that stays in the cause."""
    return QueryFailed(f"the query of {target.name} failed with {type(error).__name__}: see the cause")
