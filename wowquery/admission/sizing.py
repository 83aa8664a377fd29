"""Builds the permits of each store, of the datasets and of the handlers' threads from the settings."""

import time
from collections.abc import Callable
from typing import TypeVar

from wowquery.admission.permits import PermitLimits, Permits
from wowquery.admission.scans import StorePermits
from wowquery.settings import QueryProperties, StoreProperties
from wowquery.stores.values import PoolSize

BOUND_WITHOUT_POOL = 16

T = TypeVar("T")


def store_permits(
    name: str,
    query: QueryProperties,
    store: StoreProperties,
    pool: PoolSize | None,
    clock: Callable[[], float] = time.monotonic,
) -> Permits:
    """Build a store's permits. Unless `max-concurrent` is set, their bound adapts within its pool."""
    own = store.query
    fixed = _or_default(own.max_concurrent, query.max_concurrent)
    floor, start, ceiling = _adaptive_range(query, store, pool)
    limits = PermitLimits(
        bound=_or_default(fixed, start),
        max_wait=_or_default(own.max_wait, query.max_wait),
        max_queued=_or_default(own.max_queued, query.max_queued),
        owner=f"the store {name!r}",
        section=f"wow.stores.{name}.query",
    )
    return StorePermits(limits, floor, ceiling, clock) if fixed is None else Permits(limits)


def dataset_permits(query: QueryProperties) -> Permits:
    """Build the permits that all datasets share."""
    own = query.dataset
    limits = PermitLimits(
        bound=own.max_concurrent,
        max_wait=_or_default(own.max_wait, query.max_wait),
        max_queued=_or_default(own.max_queued, query.max_queued),
        owner="the datasets' store",
        section="wow.query.dataset",
    )
    return Permits(limits)


def handler_permits(query: QueryProperties) -> Permits:
    """Build the permits for named queries: one for each thread that runs handlers."""
    own = query.handlers
    wait = _or_default(own.max_wait, query.max_wait)
    return Permits(
        PermitLimits(own.max_concurrent, wait, own.max_queued, "the handlers' pool", "wow.query.handlers")
    )


def _adaptive_range(
    query: QueryProperties, store: StoreProperties, pool: PoolSize | None
) -> tuple[int, int, int]:
    """Return floor, start and ceiling. A set ceiling wins over the floor, and both over the pool."""
    start, ceiling = _range_for_pool(pool)
    floor = store.query.adaptive.floor or query.adaptive.floor
    ceiling = store.query.adaptive.ceiling or query.adaptive.ceiling or max(ceiling, floor)
    return min(floor, ceiling), min(max(start, floor), ceiling), ceiling


def _range_for_pool(pool: PoolSize | None) -> tuple[int, int]:
    """Return the start and the ceiling that suit a connection pool."""
    if pool is None:
        return BOUND_WITHOUT_POOL, BOUND_WITHOUT_POOL
    if not pool.shared:
        return pool.size, pool.size
    start = max(2, pool.size // 4)
    return start, max(start, pool.size // 2)


def _or_default(override: T | None, default: T) -> T:
    return default if override is None else override
