"""SQLAlchemy's ORM, with pydantic models as its answers. Each call has a session, as a request would."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json
from sqlalchemy.ext.asyncio import AsyncEngine, async_sessionmaker
from sqlalchemy.orm import sessionmaker

from benchmarks.peers.tables import Aggregate, AggregateColumns, async_engine, member
from benchmarks.workloads.windows import Window
from benchmarks.workloads.workload import Workload
from wowquery import CursorPage, Page

S = TypeVar("S")


class Row(BaseModel, Generic[S]):
    model_config = ConfigDict(from_attributes=True)

    tenant_id: str
    aggregate_id: str
    version: int
    first_event_time: datetime
    last_event_time: datetime
    state: S


def row_type(state: type[BaseModel]) -> type[Row[Any]]:
    generic: Any = Row
    row: type[Row[Any]] = generic[state]
    return row


class Statements:
    def __init__(self, dialect: str, workload: Workload, table: type[AggregateColumns] = Aggregate) -> None:
        self._table = table
        self._key = member(dialect, workload.key, str).sql
        self._rank, self._operand = member(dialect, workload.rank, workload.rank_type)
        self._amount = member(dialect, workload.amount, float).sql

    def rows(self, window: Window, size: int) -> sa.Select[Any]:
        order = self._rank, self._table.aggregate_id
        return sa.select(self._table).where(*self.within(window)).order_by(*order).limit(size)

    def rows_after(self, window: Window, size: int, rank: object, id: str) -> sa.Select[Any]:
        beyond = (self._rank > self._operand(rank)) | (self._table.aggregate_id > id)
        return self.rows(window._replace(low=rank), size).where(beyond)

    def count(self, window: Window) -> sa.Select[Any]:
        return sa.select(sa.func.count()).select_from(self._table).where(*self.within(window))

    def sums(self, window: Window, by: str) -> sa.Select[Any]:
        key = self._table.state[tuple(by.split("."))].as_string().label("key")
        metrics = sa.func.count().label("count"), sa.func.sum(self._amount).label("sum")
        return sa.select(key, *metrics).where(*self.within(window)).group_by("key")

    def within(self, window: Window) -> list[sa.ColumnElement[bool]]:
        low, high = self._operand(window.low), self._operand(window.high)
        return [
            self._table.tenant_id == window.tenant,
            self._key == window.key,
            self._rank.between(low, high),
        ]


class Orm:
    def __init__(self, engine: AsyncEngine, workload: Workload, state: type[BaseModel]) -> None:
        self._sessions = async_sessionmaker(engine)
        self._statements = Statements(engine.dialect.name, workload)
        self._rank = workload.rank
        self._typed = row_type(state).model_validate

    async def first(self, window: Window) -> Row[Any] | None:
        async with self._sessions() as session:
            found = await session.scalar(self._statements.rows(window, 1))
        return None if found is None else self._typed(found)

    async def rows(self, window: Window, size: int) -> list[Row[Any]]:
        return await self._fetch(self._statements.rows(window, size))

    async def cursor(self, window: Window, size: int, cursor: str | None = None) -> CursorPage[Row[Any]]:
        if cursor is None:
            rows = await self.rows(window, size + 1)
        else:
            rank, id = json.loads(urlsafe_b64decode(cursor))
            rows = await self._fetch(self._statements.rows_after(window, size + 1, rank, id))
        if len(rows) <= size:
            return CursorPage(rows, None)
        last = rows[size - 1]
        position = to_json([getattr(last.state, self._rank), last.aggregate_id])
        return CursorPage(rows[:size], urlsafe_b64encode(position).decode())

    async def paged(self, window: Window, size: int) -> Page[Row[Any]]:
        async with self._sessions() as session:
            total = await session.scalar(self._statements.count(window))
            found = await session.scalars(self._statements.rows(window, size))
            return Page([self._typed(row) for row in found], total, exact=True)

    async def count(self, window: Window) -> int | None:
        async with self._sessions() as session:
            total: int | None = await session.scalar(self._statements.count(window))
        return total

    async def sums(self, window: Window, by: str) -> Sequence[sa.RowMapping]:
        async with self._sessions() as session:
            return (await session.execute(self._statements.sums(window, by))).mappings().all()

    async def _fetch(self, statement: sa.Select[Any]) -> list[Row[Any]]:
        async with self._sessions() as session:
            return [self._typed(row) for row in await session.scalars(statement)]


class BlockingOrm:
    def __init__(self, engine: sa.Engine, workload: Workload) -> None:
        self._sessions = sessionmaker(engine)
        self._statements = Statements(engine.dialect.name, workload)
        self._typed = row_type(workload.pydantic_state).model_validate

    def rows(self, window: Window, size: int) -> list[Row[Any]]:
        with self._sessions() as session:
            return [self._typed(row) for row in session.scalars(self._statements.rows(window, size))]


@asynccontextmanager
async def opened_engine(url: str, **options: Any) -> AsyncIterator[AsyncEngine]:
    engine = async_engine(url, **options)
    try:
        yield engine
    finally:
        await engine.dispose()
