"""Runs work in a store under a permit and a timeout."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from wowquery.errors import QueryFailed, QueryTimeout, WowError
from wowquery.gateway.served import Served
from wowquery.planning.access import Access

T = TypeVar("T")


async def permitted(
    served: Served, access: Access, work: Callable[[], Awaitable[T]], patient: bool = False
) -> T:
    followed = served.followed

    async def verified() -> T:
        if followed is None:
            return await work()
        builds = [(consumer, consumer.build_id) for consumer in followed.consumers]
        result = await work()
        for consumer, build_id in builds:
            await followed.repository.verify_unchanged(consumer, build_id, access.stale)
        return result

    async with served.permits.take(patient=patient):
        return await timed(served, access, verified)


async def timed(served: Served, access: Access, work: Callable[[], Awaitable[T]]) -> T:
    deadline = asyncio.timeout(seconds(access))
    try:
        async with deadline:
            return await work()
    except Exception as error:
        # A server that was told the timeout may reach it first.
        if deadline.expired() or isinstance(error, QueryTimeout):
            raise QueryTimeout(
                f"the query of {served.name} took more than {seconds(access) or 0:g}s: narrow it, "
                f"declare an index, or raise {access.setting('timeout')}"
            ) from error
        if isinstance(error, WowError):
            raise
        raise failure(served, error) from error


def seconds(access: Access) -> float | None:
    return access.budget.timeout.total_seconds() or None


def failure(served: Served, error: Exception) -> QueryFailed:
    """The error's own text may quote a stored value, so it stays in the cause."""
    return QueryFailed(f"the query of {served.name} failed with {type(error).__name__}: see the cause")
