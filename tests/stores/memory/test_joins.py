"""Joins of more records than the store takes between two turns of the loop."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

import pytest

from wowquery import AggregateType, Commit, F, Ref
from wowquery.stores.evaluation import conditions
from wowquery.testing import memory_plane

MANY = 2100
SIZE = F.refs.box.state.size


@dataclass(frozen=True)
class Box:
    size: int


@dataclass(frozen=True)
class Item:
    box_id: Annotated[int, Ref("store.box")]


boxes = AggregateType("store.box", state=Box, events=[Box], evolve=lambda _, event: event)
items = AggregateType("store.item", state=Item, events=[Item], evolve=lambda _, event: event)


@pytest.fixture
async def plane():
    """Three boxes, with a third of the items in each. With no cache, a query begins in its caller's task."""
    uncached = {"wow": {"query": {"count-cache": {"enabled": False}}}}
    async with memory_plane([boxes, items], overrides=uncached) as plane:
        await plane.append_all(boxes, [Commit(number, [Box(number)]) for number in range(3)])
        await plane.append_all(items, [Commit(f"{n:04}", [Item(n * 3 // MANY)]) for n in range(MANY)])
        yield plane


async def test_a_join_sees_its_targets_as_they_were_when_it_began(plane):
    reader = plane.api.trusted().snapshots(items)
    task = asyncio.create_task(reader.aggregate(metrics=[SIZE.max()]))
    await asyncio.sleep(0)
    await plane.erase(boxes, 2)
    assert not task.done()
    assert await task == [{"max_size": 2}]


async def test_a_cursor_does_not_go_on_in_an_order_that_a_write_to_the_target_has_changed(plane):
    reader, sort = plane.api.trusted().snapshots(items), [SIZE.asc()]
    cursor = (await reader.cursor(sort=sort, size=1)).next_cursor
    assert (await reader.cursor(sort=sort, size=1, cursor=cursor)).items[0].state == Item(0)
    await plane.append(boxes, 0, [Box(9)])
    assert (await reader.cursor(sort=sort, size=1, cursor=cursor)).items[0].state == Item(1)


async def test_a_joined_row_is_tested_once_however_many_records_lead_to_it(plane, monkeypatch):
    tested = []
    monkeypatch.setattr(conditions, "fold_case", lambda text: tested.append(text) or text)
    neighbours = F.referrers(items, "box").any(F.aggregate_id.starts_with("x", ignore_case=True))
    assert await plane.api.trusted().snapshots(items).count(F.refs.box.any(neighbours)) == 0
    assert len(tested) == MANY
