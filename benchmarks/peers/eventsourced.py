"""Orders and accounts in the `eventsourcing` library, and a projection of the orders into the ORM's table."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from decimal import Decimal
from threading import Condition, Event, Thread
from typing import Any
from uuid import UUID

import sqlalchemy as sa
from eventsourcing import domain
from eventsourcing.application import Application
from pydantic_core import to_jsonable_python
from sqlalchemy.dialects import postgresql, sqlite

from benchmarks.peers.tables import POOL_SIZE, Aggregate, Table, blocking_engine, create_indexes
from benchmarks.workloads.orders import ORDERS

BATCH = 500
_LONGEST_WAIT = 120

_positions = sa.Table("positions", sa.MetaData(), sa.Column("position", sa.BigInteger, nullable=False))


class Order(domain.Aggregate):
    @domain.event("Placed")
    def __init__(
        self,
        tenant: str,
        customer: str,
        phone: str,
        placed: datetime,
        weight: float,
        address: dict[str, str],
        lines: list[dict[str, Any]],
    ) -> None:
        self.tenant, self.customer, self.phone, self.placed = tenant, customer, phone, placed
        self.weight, self.address, self.lines = weight, address, lines
        self.total = total_of(lines)
        self.status = "OPEN"

    @domain.event("Moved")
    def move(self, status: str) -> None:
        self.status = status


class Account(domain.Aggregate):
    @domain.event("Opened")
    def __init__(self, total: int) -> None:
        self.total = total

    @domain.event("Added")
    def add(self, amount: int) -> None:
        self.total += amount


def total_of(lines: list[dict[str, Any]]) -> Decimal:
    return sum((line["price"] * line["quantity"] for line in lines), Decimal(0))


def shop_on(url: str) -> Application[UUID]:
    return Application(settings_for(url))


def settings_for(url: str) -> dict[str, str]:
    """The library's defaults, which flush each commit to the disk, and a pool the size of wowquery's."""
    parts = sa.make_url(url)
    if parts.drivername == "sqlite":
        return {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(parts.database)}
    place = {"DBNAME": parts.database, "HOST": parts.host, "PORT": parts.port, "POOL_SIZE": POOL_SIZE}
    place |= {"USER": parts.username, "PASSWORD": parts.password}
    settings = {f"POSTGRES_{name}": str(value) for name, value in place.items()}
    return {"PERSISTENCE_MODULE": "eventsourcing.postgres", **settings}


class Projection:
    """Applies notifications a batch at a time, in one transaction with its position."""

    def __init__(self, shop: Application[UUID], engine: sa.Engine) -> None:
        self._shop = shop
        self.engine = engine
        self._position = 0
        self._advanced = Condition()
        insert = (sqlite.insert if engine.dialect.name == "sqlite" else postgresql.insert)(Aggregate)
        changed = {name: insert.excluded[name] for name in ("version", "last_event_time", "state")}
        self._upsert = insert.on_conflict_do_update(
            index_elements=["tenant_id", "aggregate_id"], set_=changed
        )
        with engine.begin() as connection:
            Table.metadata.create_all(connection)
            create_indexes(connection, ORDERS)
            # Later events do not name the tenant.
            connection.exec_driver_sql("CREATE INDEX by_id ON aggregates (aggregate_id)")
            _positions.create(connection)
            connection.execute(_positions.insert().values(position=0))

    def wait(self, position: int) -> None:
        """Return as soon as a position is stored. The library's own `wait` would first sleep for 100 ms."""
        with self._advanced:
            if not self._advanced.wait_for(lambda: self._position >= position, _LONGEST_WAIT):
                raise TimeoutError(f"the projection did not reach {position}")

    def catch_up(self) -> None:
        while notifications := self._shop.recorder.select_notifications(self._position + 1, BATCH):
            position = notifications[-1].id
            events = [self._shop.mapper.to_domain_event(each) for each in notifications]
            with self.engine.begin() as connection:
                connection.execute(self._upsert, _changed(connection, events))
                connection.execute(_positions.update().values(position=position))
            with self._advanced:
                self._position = position
                self._advanced.notify_all()

    @contextmanager
    def running(self) -> Iterator[Event]:
        """In a thread, which catches up whenever the event that this gives is set."""
        prompt, stop = Event(), Event()

        def run() -> None:
            while prompt.wait() and not stop.is_set():
                prompt.clear()
                self.catch_up()

        thread = Thread(target=run)
        thread.start()
        try:
            yield prompt
        finally:
            stop.set()
            prompt.set()
            thread.join()


@contextmanager
def projected_shop(url: str) -> Iterator[tuple[Application[UUID], Projection]]:
    engine = blocking_engine(url)
    try:
        with closing(shop_on(url)) as shop:
            yield shop, Projection(shop, engine)
    finally:
        engine.dispose()


def _changed(connection: sa.Connection, events: list[Any]) -> list[dict[str, Any]]:
    new = {event.originator_id for event in events if event.originator_version == 1}
    earlier = [str(event.originator_id) for event in events if event.originator_id not in new]
    found = (
        connection.execute(sa.select(Aggregate).where(Aggregate.aggregate_id.in_(earlier))) if earlier else ()
    )
    rows = {row.aggregate_id: row._asdict() for row in found}
    for event in events:
        id = str(event.originator_id)
        if event.originator_version == 1:
            rows[id] = _placed(id, event)
        else:
            rows[id]["state"]["status"] = event.status
        rows[id] |= {"version": event.originator_version, "last_event_time": event.timestamp}
    return list(rows.values())


def _placed(id: str, event: Any) -> dict[str, Any]:
    state = {
        name: getattr(event, name) for name in ("customer", "phone", "placed", "weight", "address", "lines")
    }
    state = to_jsonable_python({**state, "total": total_of(event.lines), "status": "OPEN"})
    return {
        "tenant_id": event.tenant,
        "aggregate_id": id,
        "first_event_time": event.timestamp,
        "state": state,
    }
