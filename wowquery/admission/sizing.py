"""From settings and a store's pool to its permits."""

import time
from collections.abc import Callable
from typing import TypeVar

from wowquery.admission.adaptive import AdaptiveBound
from wowquery.admission.permits import PermitLimits, Permits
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
    own = store.query
    bound = _either(own.max_concurrent, query.max_concurrent)
    adaptive = None
    if bound is None:
        floor, bound, ceiling = _adaptive_range(query, store, pool)
        adaptive = AdaptiveBound(floor, bound, ceiling, clock)
    limits = PermitLimits(
        bound=bound,
        max_wait=_either(own.max_wait, query.max_wait),
        max_queued=_either(own.max_queued, query.max_queued),
        owner=f"the store {name!r}",
        section=f"wow.stores.{name}.query",
    )
    return Permits(limits, adaptive)


def dataset_permits(query: QueryProperties) -> Permits:
    own = query.dataset
    limits = PermitLimits(
        bound=own.max_concurrent,
        max_wait=_either(own.max_wait, query.max_wait),
        max_queued=_either(own.max_queued, query.max_queued),
        owner="the datasets' store",
        section="wow.query.dataset",
    )
    return Permits(limits)


def handler_permits(query: QueryProperties) -> Permits:
    own = query.handlers
    wait = _either(own.max_wait, query.max_wait)
    return Permits(
        PermitLimits(own.max_concurrent, wait, own.max_queued, "the handlers' pool", "wow.query.handlers")
    )


def _adaptive_range(
    query: QueryProperties, store: StoreProperties, pool: PoolSize | None
) -> tuple[int, int, int]:
    """Floor, start and ceiling. A ceiling that is set wins over the floor, and both over the pool."""
    start, ceiling = _by_pool(pool)
    floor = store.query.adaptive.floor or query.adaptive.floor
    ceiling = store.query.adaptive.ceiling or query.adaptive.ceiling or max(ceiling, floor)
    return min(floor, ceiling), min(max(start, floor), ceiling), ceiling


def _by_pool(pool: PoolSize | None) -> tuple[int, int]:
    if pool is None:
        return BOUND_WITHOUT_POOL, BOUND_WITHOUT_POOL
    if not pool.shared:
        return pool.size, pool.size
    start = max(2, pool.size // 4)
    return start, max(start, pool.size // 2)


def _either(override: T | None, otherwise: T) -> T:
    return otherwise if override is None else override
