"""A model to aggregate, on the in-memory store."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated

from wowquery import AggregateType, Commit, Epoch, F, Sensitive
from wowquery.testing import memory_plane

S = F.state
NOW = datetime(2025, 3, 12, tzinfo=UTC)


@dataclass(frozen=True)
class Line:
    sku: str = "x"
    at: datetime | None = None
    serial: Annotated[str | None, Sensitive()] = None


@dataclass(frozen=True)
class Sale:
    shop: str | None = None
    units: int | None = None
    price: Decimal | None = None
    weight: float | None = None
    at: datetime | None = None
    day: date | None = None
    seconds: Annotated[float | None, Epoch("seconds")] = None
    nanos: Annotated[int | None, Epoch("nanoseconds")] = None
    tags: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    salary: Annotated[int | None, Sensitive()] = None


@dataclass(frozen=True)
class Sold:
    sale: Sale


def model(**options):
    return AggregateType("shop.sale", state=Sale, events=[Sold], evolve=lambda _, sold: sold.sale, **options)


SALES = model()


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def millis(text):
    return int(utc(text).timestamp()) * 1000


@asynccontextmanager
async def selling(sales, of=SALES, **budget):
    overrides = {"wow": {"query": {"budgets": {"in-process": budget}}}}
    async with memory_plane([of], clock=lambda: NOW, overrides=overrides) as plane:
        await plane.append_all(
            of, (Commit(index, [Sold(sale)], tenant="t") for index, sale in enumerate(sales))
        )
        yield plane


async def answer(plane, filter=None, **query):
    rows = await plane.api.trusted().snapshots(SALES).aggregate(filter, **{"metrics": [F.count()], **query})
    return [tuple(row.values()) for row in rows]


async def aggregated(sales, filter=None, budget=None, **query):
    async with selling(sales, **(budget or {})) as plane:
        return await answer(plane, filter, **query)
