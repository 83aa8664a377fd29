"""The metrics that are read off the open planes: permits, lag and cache hits.

An OpenTelemetry SDK collects them on its own thread, so nothing here may change a plane or touch its event
loop.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Protocol, TypeAlias

from opentelemetry.metrics import CallbackOptions, Meter, Observation

from wowquery.admission import Permits
from wowquery.projections.column_copy.copy import ColumnCopy
from wowquery.projections.polling import Poll
from wowquery.repository import ModelRepository
from wowquery.subscriptions.follower import SubscriptionFollower
from wowquery.subscriptions.registry import Subscriptions

Readings: TypeAlias = Iterator[tuple[int, Mapping[str, str]]]
"""A metric's values, each with its labels."""

_SOURCE_INTERVAL = 5.0
_open_planes: set["Gauges"] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_planes.clear)


class HitCounter(Protocol):
    """What the gauges read of the count cache."""

    hits: int
    misses: int


class Gauges:
    """Reads the metrics of one plane. Each method that returns `Readings` is one metric."""

    def __init__(
        self,
        repositories: Sequence[ModelRepository[Any]],
        stores: Mapping[str, Permits],
        datasets: Permits,
        handlers: Permits,
        counts: HitCounter | None,
        subscriptions: Subscriptions,
    ) -> None:
        self._subscriptions = subscriptions
        self._repositories = repositories
        self._counts = counts
        self._pools = [(each, {"wow.pool": "store", "wow.store": name}) for name, each in stores.items()]
        self._pools += [(datasets, {"wow.pool": "datasets"}), (handlers, {"wow.pool": "handlers"})]
        self._source_lags: dict[str, int] = {}

    def start(self, is_collected: Callable[[], bool], exits: AsyncExitStack) -> None:
        """Include this plane in the metrics until `exits` closes.

        A source's lag takes I/O to learn, so a task polls it, as long as `is_collected` says that an SDK
        wants it.
        """
        _open_planes.add(self)
        exits.callback(_open_planes.discard, self)
        if any(repository.source_follower for repository in self._repositories):
            poll = Poll(
                "reading of the sources' lag", partial(self._read_source_lags, is_collected), _SOURCE_INTERVAL
            )
            poll.start()
            poll.wake()
            exits.push_async_callback(poll.stop)

    async def _read_source_lags(self, is_collected: Callable[[], bool]) -> None:
        for repository in self._repositories:
            if repository.source_follower is not None and is_collected():
                self._source_lags[repository.model.name] = (await repository.source_follower.status()).lag

    def running(self) -> Readings:
        return ((permits.running, labels) for permits, labels in self._pools)

    def queued(self) -> Readings:
        return ((permits.queued, labels) for permits, labels in self._pools)

    def bound(self) -> Readings:
        return ((permits.last_bound, labels) for permits, labels in self._pools)

    def lookups(self) -> Readings:
        if self._counts is not None:
            yield self._counts.hits, {"wow.result": "hit"}
            yield self._counts.misses, {"wow.result": "miss"}

    def lag(self) -> Readings:
        for repository in self._repositories:
            # A copy that is out of reach learns nothing of the head, but the log's own follower does.
            head = max(max(each.head, each.position) for each in repository.followers)
            # Of a store's followers, the one that is furthest behind comes last, and so is the one kept.
            behind = {
                it.store: it.position for it in sorted(repository.followers, key=lambda it: -it.position)
            }
            for store, position in behind.items():
                yield (
                    max(head - position, 0),
                    {"wow.model": repository.model.name, "wow.store": store.context.name},
                )

    def stuck(self) -> Readings:
        return (
            (int(repository.is_stuck), {"wow.model": repository.model.name})
            for repository in self._repositories
        )

    def set_aside(self) -> Readings:
        for repository in self._repositories:
            most = max(len(each.set_aside.entries) for each in repository.followers)
            yield most, {"wow.model": repository.model.name}

    def column_copy_ready(self) -> Readings:
        return ((int(copy.state == "ready"), labels) for copy, labels in self._column_copies())

    def column_copy_rows(self) -> Readings:
        return ((copy.rows, labels) for copy, labels in self._column_copies())

    def column_copy_queries(self) -> Readings:
        for copy, labels in self._column_copies():
            yield copy.answered, {**labels, "wow.result": "answered"}
            yield copy.declined, {**labels, "wow.result": "declined"}

    def _column_copies(self) -> Iterator[tuple[ColumnCopy, Mapping[str, str]]]:
        for repository in self._repositories:
            if (copy := repository.column_copy) is not None and copy.state != "off":
                yield copy, {"wow.model": repository.model.name, "wow.store": copy.store.name}

    def source_lag(self) -> Readings:
        return ((lag, {"wow.model": name}) for name, lag in self._source_lags.copy().items())

    def subscription_lag(self) -> Readings:
        return self._of_subscriptions(lambda it: max(it.head - it.position, 0))

    def subscription_failing(self) -> Readings:
        return self._of_subscriptions(lambda it: int(it.is_failing or it.failure is not None))

    def subscription_parked(self) -> Readings:
        return self._of_subscriptions(lambda it: it.applier.state.parked)

    def _of_subscriptions(self, read: Callable[[SubscriptionFollower], int]) -> Readings:
        for follower in self._subscriptions.followers.copy():
            yield read(follower), {"wow.subscription": follower.applier.declared.name}


def register_gauges(meter: Meter) -> None:
    """Create the observable instruments, which read every open plane of the process."""
    gauge, counter = meter.create_observable_gauge, meter.create_observable_counter
    for create, name, read, unit, description in (
        (gauge, "wow.permits.running", Gauges.running, "{permit}", "Permits that are taken."),
        (gauge, "wow.permits.queued", Gauges.queued, "{query}", "Queries that wait for a permit."),
        (gauge, "wow.permits.bound", Gauges.bound, "{permit}", "How many may be taken. 0 is no bound."),
        (counter, "wow.count_cache.lookups", Gauges.lookups, "{lookup}", "Hits and misses."),
        (gauge, "wow.follower.lag", Gauges.lag, "{commit}", "How far a store is behind the log."),
        (gauge, "wow.follower.stuck", Gauges.stuck, "", "1 while a follower has stopped or is failing."),
        (gauge, "wow.follower.set_aside", Gauges.set_aside, "{aggregate}", "Aggregates that are set aside."),
        (gauge, "wow.column_copy.ready", Gauges.column_copy_ready, "", "1 while a column copy can answer."),
        (gauge, "wow.column_copy.rows", Gauges.column_copy_rows, "{row}", "The snapshots that it holds."),
        (counter, "wow.column_copy.queries", Gauges.column_copy_queries, "{query}", "Answered and declined."),
        (gauge, "wow.source.lag", Gauges.source_lag, "{entry}", "How far a log is behind its source."),
        (gauge, "wow.subscription.lag", Gauges.subscription_lag, "{commit}", "What is yet to be delivered."),
        (gauge, "wow.subscription.failing", Gauges.subscription_failing, "", "1 while it has an error."),
        (gauge, "wow.subscription.parked", Gauges.subscription_parked, "{aggregate}", "Parked aggregates."),
    ):
        create(name, [partial(_observations, read)], unit, description)


def _observations(read: Callable[[Gauges], Readings], options: CallbackOptions) -> list[Observation]:
    """Read one metric off every open plane. Values that have the same labels add up."""
    totals: dict[tuple[tuple[str, str], ...], int] = {}
    for gauges in _open_planes.copy():
        for value, labels in read(gauges):
            key = tuple(labels.items())
            totals[key] = totals.get(key, 0) + value
    return [Observation(value, dict(labels)) for labels, value in totals.items()]
