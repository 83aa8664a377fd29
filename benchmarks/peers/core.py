"""SQLAlchemy Core at its fastest: a statement that is built once, no transaction, and one pydantic call."""

from typing import Any

import sqlalchemy as sa
from pydantic import Json, TypeAdapter
from sqlalchemy.ext.asyncio import AsyncEngine

from benchmarks.peers.orm import Row
from benchmarks.peers.tables import Aggregate, member
from benchmarks.workloads.windows import Window
from benchmarks.workloads.workload import Workload


class Core:
    """It has the `rows` of `Orm`, with wowquery's own state classes. Its engine should autocommit."""

    def __init__(self, engine: AsyncEngine, workload: Workload) -> None:
        self._engine = engine
        key = member(engine.dialect.name, workload.key, str).sql
        rank, self._operand = member(engine.dialect.name, workload.rank, workload.rank_type)
        # As text, since pydantic parses JSON faster than it validates what `json.loads` gives.
        columns = [
            sa.cast(each, sa.Text).label("state") if each.name == "state" else each
            for each in Aggregate.__table__.columns
        ]
        self._statement = (
            sa.select(*columns)
            .where(Aggregate.tenant_id == sa.bindparam("tenant"), key == sa.bindparam("key"))
            .where(rank.between(sa.bindparam("low"), sa.bindparam("high")))
            .order_by(rank, Aggregate.aggregate_id)
            .limit(sa.bindparam("size"))
        )
        self._names = [each.name for each in columns]
        row: Any = Row
        parsed: Any = Json
        self._validate = TypeAdapter[Any](list[row[parsed[workload.state]]]).validate_python

    async def rows(self, window: Window, size: int) -> Any:
        low, high = self._operand(window.low), self._operand(window.high)
        operands = {"tenant": window.tenant, "key": window.key, "low": low, "high": high, "size": size}
        async with self._engine.connect() as connection:
            found = await connection.execute(self._statement, operands)
        return self._validate([dict(zip(self._names, row, strict=True)) for row in found])
