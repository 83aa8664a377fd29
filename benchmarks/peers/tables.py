"""The SQL peers' table: the state in a JSON column, with indexes on expressions that match wowquery's."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic_core import to_jsonable_python
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from benchmarks.workloads.workload import Workload
from wowquery import Commit

POOL_SIZE = 16

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_BATCH = 2000


class Table(DeclarativeBase): ...


class AggregateColumns:
    tenant_id: Mapped[str] = mapped_column(TEXT, primary_key=True)
    aggregate_id: Mapped[str] = mapped_column(TEXT, primary_key=True)
    version: Mapped[int]
    first_event_time: Mapped[datetime] = mapped_column(sa.DateTime(timezone=True))
    last_event_time: Mapped[datetime] = mapped_column(sa.DateTime(timezone=True))
    state: Mapped[dict[str, Any]] = mapped_column(sa.JSON().with_variant(JSONB(), "postgresql"))


class Aggregate(AggregateColumns, Table):
    __tablename__ = "aggregates"


class Member(NamedTuple):
    """A member of the state, and how to make a value comparable with it."""

    sql: sa.ColumnElement[Any]
    operand: Callable[[Any], Any]


def member(dialect: str, name: str, kind: type) -> Member:
    # The path is spelt out, since a bound one, as in `state["total"]`, does not match the index.
    if dialect == "sqlite":
        found = f"json_extract(state, '$.{name}')"
        if kind in (Decimal, float):
            return Member(sa.literal_column(f"CAST({found} AS REAL)", sa.Double), float)
        return Member(sa.literal_column(found, sa.Text), to_jsonable_python)
    if kind is Decimal:
        return Member(sa.literal_column(f"((state ->> '{name}')::numeric)", sa.Numeric), Decimal)
    if kind is float:
        return Member(sa.literal_column(f"((state ->> '{name}')::float8)", sa.Double), float)
    return Member(sa.literal_column(f"((state ->> '{name}') COLLATE \"C\")", sa.Text), to_jsonable_python)


def blocking_engine(url: str) -> sa.Engine:
    return sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:", 1), pool_size=POOL_SIZE)


def async_engine(url: str, **options: Any) -> AsyncEngine:
    url = url.replace("postgresql:", "postgresql+asyncpg:", 1).replace("sqlite:", "sqlite+aiosqlite:", 1)
    return create_async_engine(url, pool_size=POOL_SIZE, max_overflow=0, **options)


def create_indexes(connection: sa.Connection, workload: Workload) -> None:
    key = member(connection.dialect.name, workload.key, str).sql
    for name, kind in (workload.rank, workload.rank_type), (workload.amount, float):
        then = member(connection.dialect.name, name, kind).sql
        connection.exec_driver_sql(
            f"CREATE INDEX by_{name} ON aggregates (tenant_id, {key}, {then}, aggregate_id)"
        )


def fill(url: str, workload: Workload, states: Iterable[tuple[Commit, Any]]) -> None:
    engine = blocking_engine(url)
    with engine.begin() as connection:
        Table.metadata.create_all(connection)
        insert_all(connection, Aggregate, (row_of(*each) for each in states))
        create_indexes(connection, workload)
    engine.dispose()


def insert_all(connection: sa.Connection, table: type, rows: Iterator[dict[str, Any]]) -> None:
    while batch := list(islice(rows, _BATCH)):
        connection.execute(sa.insert(table), batch)


def row_of(commit: Commit, state: object) -> dict[str, Any]:
    return {
        "tenant_id": commit.tenant,
        "aggregate_id": commit.id,
        "version": 1,
        "first_event_time": commit.time,
        "last_event_time": commit.time,
        "state": to_jsonable_python(state),
    }
