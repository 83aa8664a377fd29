"""A subscriber and a projection in the `eventsourcing` library, which its projection runner drives."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing
from datetime import datetime
from threading import Event
from typing import Any
from uuid import NAMESPACE_OID, UUID, uuid5

from eventsourcing.application import Application
from eventsourcing.domain import DomainEvent
from eventsourcing.persistence import InfrastructureFactory, JSONTranscoder, Tracking, Transcoding
from eventsourcing.postgres import PostgresTrackingRecorder
from eventsourcing.projection import Projection, ProjectionRunner
from eventsourcing.sqlite import SQLiteTrackingRecorder
from eventsourcing.utils import Environment

from benchmarks.peers.eventsourced import settings_for
from benchmarks.workloads.orders import Address, Line, Placed
from wowquery import Commit

_PAGE = 1000


class OrderPlaced(DomainEvent):
    tenant: str
    customer: str
    phone: str
    placed: datetime
    weight: float
    address: Address
    lines: list[Line]


class OrderMoved(DomainEvent):
    status: str


class _AsList(Transcoding):
    def __init__(self, cls: type) -> None:
        self.type, self.name = cls, cls.__name__

    def encode(self, obj: object) -> list[object]:
        return list(vars(obj).values())

    def decode(self, data: list[object]) -> object:
        return self.type(*data)


class TypedShop(Application[UUID]):
    """Its events hold the same `Address` and `Line` classes as wowquery's."""

    def register_transcodings(self, transcoder: JSONTranscoder) -> None:
        super().register_transcodings(transcoder)
        for cls in Address, Line:
            transcoder.register(_AsList(cls))


def fill(url: str, commits: Iterable[Commit]) -> None:
    """Store the events of these commits of orders."""
    versions: defaultdict[object, int] = defaultdict(int)
    events = []
    for commit in commits:
        [event] = commit.events
        versions[commit.id] += 1
        key = uuid5(NAMESPACE_OID, str(commit.id)), versions[commit.id], DomainEvent.create_timestamp()
        cls: Any = OrderPlaced if isinstance(event, Placed) else OrderMoved
        tenant = {"tenant": commit.tenant} if cls is OrderPlaced else {}
        names = "originator_id", "originator_version", "timestamp"
        events.append(cls(**dict(zip(names, key, strict=True)), **tenant, **vars(event)))
    with closing(TypedShop(settings_for(url))) as shop:
        shop.save(*events)


def catch_up(
    url: str,
    name: str,
    every: int,
    handle: Callable[[Any], object],
    store: Callable[[Any], object] = lambda cursor: None,
) -> None:
    """Have a new runner `handle` all the events.

    After each `every` events it calls `store`, in the transaction that stores its position.
    """
    with closing(TypedShop(settings_for(url))) as shop:
        last, done = shop.recorder.max_notification_id(), Event()

        class Runnable(Projection[Any]):
            def process_event(self, domain_event: Any, tracking: Tracking) -> None:
                handle(domain_event)
                if (position := tracking.notification_id) % every == 0 or position == last:
                    with self.view.datastore.transaction(commit=True) as cursor:
                        store(cursor)
                        self.view._insert_tracking(cursor, Tracking(name, position))
                    if position == last:
                        done.set()

        if url.startswith("sqlite"):
            _run_on_sqlite(shop, Runnable)
            return
        with ProjectionRunner(
            application_class=TypedShop,
            projection_class=Runnable,
            view_class=PostgresTrackingRecorder,
            env=dict(shop.env),
        ) as runner:
            while not (done.wait(0.1) or runner.is_interrupted.is_set()):
                pass


def _run_on_sqlite(shop: TypedShop, runnable: type[Projection[Any]]) -> None:
    """The runner's loop, which the library cannot run here, as its SQLite recorder has no subscriptions."""
    with closing(InfrastructureFactory[Any].construct(Environment("runner", shop.env))) as factory:
        projection, position = runnable(factory.tracking_recorder(SQLiteTrackingRecorder)), 0
        while notifications := shop.recorder.select_notifications(position + 1, _PAGE):
            for each in notifications:
                projection.process_event(shop.mapper.to_domain_event(each), Tracking(shop.name, each.id))
            position = notifications[-1].id
