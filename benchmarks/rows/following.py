"""Measures the time from `save` in a followed `eventsourcing` application to an answer that shows it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import closing
from dataclasses import asdict
from itertools import count
from random import Random
from threading import Event
from time import perf_counter
from typing import Any
from uuid import UUID

import sqlalchemy as sa
from eventsourcing.application import Application

from benchmarks.peers.eventsourced import Order, Projection, projected_shop, shop_on
from benchmarks.peers.tables import Aggregate
from benchmarks.reads import plane_on
from benchmarks.results import NO_TARGET, Result
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import TimedAnswer, race
from benchmarks.workloads.orders import OrderModel, placed
from wowquery import Caller, QueryPlane
from wowquery_eventsourcing import follow

_NAME = "bench.followed"


async def _strong_read(shop: Application[UUID], plane: QueryPlane, given: dict[str, Any]) -> TimedAnswer:
    shop.save(Order(**given))
    start = perf_counter()
    rows = await plane.api.of(Caller(tenant=given["tenant"])).strong().snapshots(_NAME).list()
    return TimedAnswer(perf_counter() - start, [row.state for row in rows])


def _wait_and_read(
    shop: Application[UUID], projection: Projection, prompt: Event, given: dict[str, Any]
) -> TimedAnswer:
    [recording] = shop.save(Order(**given))
    start = perf_counter()
    prompt.set()
    projection.wait(recording.notification.id)
    with projection.engine.connect() as connection:
        found = connection.scalars(sa.select(Aggregate.state).where(Aggregate.tenant_id == given["tenant"]))
        states = [OrderModel.model_validate(state) for state in found]
    return TimedAnswer(perf_counter() - start, states)


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    chance, url = Random(1), bench.store.empty("ours")
    orders = ({"tenant": f"tenant-{number}", **asdict(placed(chance))} for number in count())
    with (
        closing(shop_on(url)) as followed,
        projected_shop(bench.store.empty("theirs")) as (shop, projection),
        projection.running() as prompt,
    ):
        model = follow(followed, Order, name=_NAME, state=OrderModel, tenant=lambda order: order.tenant)
        async with plane_on(url, model) as plane:
            figures = await race(
                lambda given: _strong_read(followed, plane, given),
                lambda given: asyncio.to_thread(_wait_and_read, shop, projection, prompt, given),
                orders,
                bench.seconds * 4,
                turn=2,
            )
    yield Result("A strong `list` after `save`", bench.store.name, "orders", figures, NO_TARGET)


STRONG = Family(
    "Reading a followed application's write",
    ("wowquery", "A woken projection, then a read"),
    _measure,
    reads_data=False,
)
