"""A subscriber and a projection in the `eventsourcing` library, which its projection runner drives."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from threading import Event
from time import perf_counter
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
from benchmarks.peers.tables import blocking_engine
from benchmarks.workloads.balances import Balance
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
) -> float:
    """Have a new runner `handle` all the events, and give the seconds from the first until all is stored.

    After each `every` events it calls `store`, in the transaction that stores its position.
    """
    with closing(TypedShop(settings_for(url))) as shop:
        last, done, times = shop.recorder.max_notification_id(), Event(), list[float]()

        class Runnable(Projection[Any]):
            def process_event(self, domain_event: Any, tracking: Tracking) -> None:
                if not times:
                    times.append(perf_counter())
                handle(domain_event)
                if (position := tracking.notification_id) % every == 0 or position == last:
                    with self.view.datastore.transaction(commit=True) as cursor:
                        store(cursor)
                        self.view._insert_tracking(cursor, Tracking(name, position))
                    if position == last:
                        times.append(perf_counter())
                        done.set()

        if url.startswith("sqlite"):
            _run_on_sqlite(shop, Runnable)
        else:
            _run_on_postgres(shop, Runnable, done)
        return times[1] - times[0]


def _run_on_postgres(shop: TypedShop, runnable: type[Projection[Any]], done: Event) -> None:
    with ProjectionRunner(
        application_class=TypedShop,
        projection_class=runnable,
        view_class=PostgresTrackingRecorder,
        env=dict(shop.env),
    ) as runner:
        while not (done.wait(0.1) or runner.is_interrupted.is_set()):
            pass


def _run_on_sqlite(shop: TypedShop, runnable: type[Projection[Any]]) -> None:
    """The runner's loop, which the library cannot run here, as its SQLite recorder has no subscriptions."""
    with closing(InfrastructureFactory[Any].construct(Environment("runner", shop.env))) as factory:
        projection = runnable(factory.tracking_recorder(SQLiteTrackingRecorder))
        for event, position in _events(shop):
            projection.process_event(event, Tracking(shop.name, position))


def read_log(url: str, handle: Callable[[Any], object]) -> None:
    """Call `handle` with each event, and store no position."""
    with closing(TypedShop(settings_for(url))) as shop:
        for event, _ in _events(shop):
            handle(event)


def _events(shop: TypedShop) -> Iterator[tuple[Any, int]]:
    position = 0
    while notifications := shop.recorder.select_notifications(position + 1, _PAGE):
        for each in notifications:
            yield shop.mapper.to_domain_event(each), each.id
        position = notifications[-1].id


class Balances:
    """The projection of `workloads/balances.py`, as sums in SQL. `handle` and `store` are for `catch_up`.

    A payment names neither its customer nor its amount, so a second table keeps those for each order.
    """

    def __init__(self, url: str, name: str) -> None:
        self._url, self._name = url, name
        self._slot = "?" if url.startswith("sqlite") else "%s"
        self._placed: dict[str, tuple[str, str, int]] = {}
        self._paid: list[str] = []
        self._execute(
            f"CREATE TABLE {name}_orders (id TEXT PRIMARY KEY, tenant TEXT, customer TEXT, cents INT)"
        )
        self._execute(
            f"CREATE TABLE {name} (tenant TEXT, customer TEXT, orders INT, cents INT, "
            "PRIMARY KEY (tenant, customer))"
        )

    def handle(self, event: OrderPlaced | OrderMoved) -> None:
        if isinstance(event, OrderPlaced):
            cents = int(100 * sum(line.price * line.quantity for line in event.lines))
            self._placed[str(event.originator_id)] = event.tenant, event.customer, cents
        elif event.status == "PAID":
            self._paid.append(str(event.originator_id))

    def store(self, cursor: Any) -> None:
        name, placed, paid = self._name, self._placed, self._paid
        self._placed, self._paid = {}, []
        changes = [(tenant, customer, 1, cents) for tenant, customer, cents in placed.values()]
        if placed:
            orders = [(id, *order) for id, order in placed.items()]
            cursor.executemany(f"INSERT INTO {name}_orders VALUES ({self._slots(4)})", orders)
        if paid:
            cursor.execute(f"SELECT * FROM {name}_orders WHERE id IN ({self._slots(len(paid))})", paid)
            changes += [(it["tenant"], it["customer"], 0, -it["cents"]) for it in cursor.fetchall()]
        if changes:
            cursor.executemany(
                f"INSERT INTO {name} VALUES ({self._slots(4)}) ON CONFLICT (tenant, customer) DO UPDATE "
                f"SET orders = {name}.orders + excluded.orders, cents = {name}.cents + excluded.cents",
                changes,
            )

    def rows(self) -> list[tuple[str, str, Balance]]:
        found = self._execute(f"SELECT * FROM {self._name}")
        return [(tenant, id, Balance(orders, Decimal(cents) / 100)) for tenant, id, orders, cents in found]

    def _slots(self, count: int) -> str:
        return ", ".join([self._slot] * count)

    def _execute(self, sql: str) -> Sequence[Any]:
        engine = blocking_engine(self._url)
        with engine.begin() as connection:
            result = connection.exec_driver_sql(sql)
            rows = result.all() if result.returns_rows else []
        engine.dispose()
        return rows
