"""The write that comes before each read in some rows. It leaves the loaded data fit for every other row."""

from collections.abc import Iterator
from random import Random

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine

from benchmarks.peers.tables import Aggregate, row_of
from benchmarks.timing import Side, TimedAnswer
from benchmarks.workloads.orders import ORDERS, Placed, evolve, placed
from wowquery import Commit, QueryPlane

# One order, in a tenant that no other row reads. Each write replaces its whole state.
_TENANT, _ID = "newcomer", "latest"


def new_orders() -> Iterator[Placed]:
    chance = Random(1)
    while True:
        yield placed(chance)


def after_our_write(plane: QueryPlane, read: Side[Placed]) -> Side[Placed]:
    """Make a side that first appends its operand, untimed."""

    async def side(order: Placed) -> TimedAnswer:
        await plane.append(ORDERS.model, _ID, [order], tenant=_TENANT)
        return await read(order)

    return side


def after_their_write(engine: AsyncEngine, read: Side[Placed]) -> Side[Placed]:
    """Make a side that first stores its operand in the peer's table, untimed."""

    async def side(order: Placed) -> TimedAnswer:
        row = row_of(Commit(_ID, [order], tenant=_TENANT, time=order.placed), evolve(None, order))
        async with engine.begin() as connection:
            await connection.execute(sa.delete(Aggregate).filter_by(tenant_id=_TENANT, aggregate_id=_ID))
            await connection.execute(sa.insert(Aggregate), row)
        return await read(order)

    return side
