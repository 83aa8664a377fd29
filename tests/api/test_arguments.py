import asyncio
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import httpx
import pytest
from fastapi import FastAPI

from wowquery import AggregateType, Commit, F, HistoryEntry, QueryPlane, WowError
from wowquery.testing import memory_plane


@dataclass
class Note:
    text: str


notes = AggregateType("pad.note", state=Note, events=[Note], evolve=lambda _, note: note)


@pytest.fixture
async def plane():
    async with memory_plane([notes]) as plane:
        at = datetime(2025, 1, 1, 20, tzinfo=UTC)
        await plane.append(notes, 7, [Note("7")], owner=8, operator=9, time=at)
        yield plane


async def test_ids_that_were_given_as_integers_are_compared_as_integers(plane):
    reader = plane.api.trusted().snapshots(notes)
    assert await reader.count((F.aggregate_id == 7) & F.owner_id.in_([8, 1]) & (F.operator.id == 9)) == 1
    assert await reader.count(F.aggregate_id == 8) == 0
    for unsuited in (F.state.text == 7, F.aggregate_id > 6):
        with pytest.raises(WowError, match="give text"):
            await reader.count(unsuited)


@pytest.mark.parametrize(
    ("zone", "hour"), [(ZoneInfo("Asia/Tokyo"), 5), (UTC, 20), (timezone(-timedelta(hours=3.5)), 16)]
)
async def test_a_zone_may_be_given_as_an_object(plane, zone, hour):
    group = F.last_event_time.date_part("hour-of-day", "hour", time_zone=zone)
    found = await plane.api.trusted().snapshots(notes).aggregate(group_by=[group], metrics=[F.count("n")])
    assert found == [{"hour": hour, "n": 1}]


@pytest.mark.parametrize("annotated", [False, True])
async def test_history_and_an_explanation_can_be_returned_from_a_route(plane, annotated):
    reader, app = plane.api.trusted().snapshots(notes), FastAPI()
    history, explained = await reader.history(7), await reader.explain({"kind": "list"})
    app.get("/history", response_model=list[HistoryEntry[Note]] if annotated else None)(lambda: history)
    app.get("/explain", response_model=type(explained) if annotated else None)(lambda: explained)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client:
        [entry] = (await client.get("/history")).json()
        assert (await client.get("/explain")).json()["query"] == explained.query
    assert entry["state"] == entry["events"][0]["body"] == {"text": "7"}


async def test_arguments_of_the_wrong_kind_are_named(plane):
    with pytest.raises(WowError, match="give a list of models"):
        QueryPlane(notes)
    with pytest.raises(WowError, match="load_settings"):
        QueryPlane([notes], settings={"wow": {}})
    with pytest.raises(WowError, match="is of type Commit: give a list"):
        await plane.append_all(notes, Commit(1, [Note("a")]))
    with pytest.raises(WowError, match="'3' is not a position"):
        plane.commits(notes, after="3")
    with pytest.raises(WowError, match="Note is a class"):
        await plane.append(notes, 1, [Note])


async def test_other_tasks_run_between_the_slow_commits_of_a_replay():
    steps = []

    def slowly(_, note):
        time.sleep(0.003)
        steps.append("fold")
        return note

    async def other():
        while True:
            steps.append("other")
            await asyncio.sleep(0)

    model = AggregateType("pad.note", state=Note, events=[Note], evolve=slowly)
    async with memory_plane([model]) as plane:
        await plane.append_all(model, [Commit(1, [Note("a")])] * 6)
        steps.clear()
        task = asyncio.create_task(other())
        await plane.api.trusted().snapshots(model).get(1, version=5)
        task.cancel()
    assert steps.count("fold") == 5
    assert "fold fold" not in " ".join(steps)
