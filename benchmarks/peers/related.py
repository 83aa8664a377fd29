"""Orders and their customers in SQLAlchemy's ORM: a foreign key, a relationship, and pydantic answers."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict
from sqlalchemy.ext.asyncio import AsyncEngine, async_sessionmaker
from sqlalchemy.orm import DeclarativeBase, Mapped, contains_eager, mapped_column, relationship, selectinload

from benchmarks.peers.orm import Row, Statements
from benchmarks.peers.tables import (
    TEXT,
    AggregateColumns,
    blocking_engine,
    create_indexes,
    insert_all,
    row_of,
)
from benchmarks.workloads.orders import ORDERS, OrderModel
from benchmarks.workloads.windows import Window
from wowquery import Commit


class _Table(DeclarativeBase): ...


class Customer(_Table):
    __tablename__ = "customers"
    __table_args__ = (sa.Index("customers_by_name", "tenant_id", "name"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    tenant_id: Mapped[str] = mapped_column(TEXT)
    name: Mapped[str] = mapped_column(TEXT)
    country: Mapped[str]
    email: Mapped[str]


class Order(AggregateColumns, _Table):
    __tablename__ = "aggregates"
    __table_args__ = (sa.Index("orders_by_customer", "tenant_id", "customer_id", "aggregate_id"),)

    customer_id: Mapped[int] = mapped_column(sa.ForeignKey(Customer.id))
    customer: Mapped[Customer] = relationship()


class CustomerModel(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    name: str
    country: str
    email: str


class OrderRow(Row[OrderModel]):
    customer: CustomerModel


def fill(url: str, customers: Iterable[Commit], orders: Iterable[tuple[Commit, Any]]) -> None:
    engine = blocking_engine(url)
    numbered = {(it.tenant, it.id): (number, it) for number, it in enumerate(customers, 1)}
    with engine.begin() as connection:
        _Table.metadata.create_all(connection)
        insert_all(
            connection,
            Customer,
            ({"id": id, "tenant_id": it.tenant, **vars(it.events[0])} for id, it in numbered.values()),
        )
        insert_all(
            connection,
            Order,
            (
                row_of(it, state) | {"customer_id": numbered[it.tenant, state.customer][0]}
                for it, state in orders
            ),
        )
        create_indexes(connection, ORDERS)
        # Without statistics SQLite sorts all of a tenant's orders to give the first by name.
        for table in _Table.metadata.tables:
            connection.exec_driver_sql(f"ANALYZE {table}")
    engine.dispose()


class RelatedOrm:
    """Each call gives orders with their customers, in a session of its own."""

    def __init__(self, engine: AsyncEngine, size: int) -> None:
        self._sessions = async_sessionmaker(engine)
        self._statements = Statements(engine.dialect.name, ORDERS, Order)
        self._size = size

    async def included(self, window: Window) -> list[OrderRow]:
        return await self._fetch(
            self._statements.rows(window, self._size).options(selectinload(Order.customer))
        )

    async def window_by_name(self, window: Window) -> list[OrderRow]:
        return await self._fetch(self._by_name(window.tenant).where(*self._statements.within(window)))

    async def tenant_by_name(self, tenant: str) -> list[OrderRow]:
        return await self._fetch(self._by_name(tenant).where(Order.tenant_id == tenant))

    async def tenant_by_name_outer(self, tenant: str) -> list[OrderRow]:
        """As `tenant_by_name`, but it would also find the orders that have no customer."""
        joined = sa.select(Order).outerjoin(Order.customer).options(contains_eager(Order.customer))
        ordered = joined.order_by(Customer.name.nulls_first(), Order.aggregate_id)
        return await self._fetch(ordered.where(Order.tenant_id == tenant).limit(self._size))

    def _by_name(self, tenant: str) -> sa.Select[Any]:
        joined = sa.select(Order).join(Order.customer).options(contains_eager(Order.customer))
        return (
            joined.where(Customer.tenant_id == tenant)
            .order_by(Customer.name, Order.aggregate_id)
            .limit(self._size)
        )

    async def _fetch(self, statement: sa.Select[Any]) -> list[OrderRow]:
        async with self._sessions() as session:
            return [OrderRow.model_validate(row) for row in await session.scalars(statement)]
