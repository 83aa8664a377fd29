import asyncio
from datetime import timedelta

import pytest

from tests.accounts import balances, eventually
from tests.sources.lists import QUICK_POLLS
from wowquery import ModelError, NotCaughtUp, StorageUnavailable

NEVER = timedelta(0)


async def gaps(plane, model):
    return [gap[:2] for gap in (await plane.status())[model.name].source.position["gaps"]]


@pytest.mark.parametrize("drawn_first", [False, True], ids=["inserted", "only drawn"])
async def test_a_gap_stays_open_as_long_as_its_transaction(postgres_events, drawn_first):
    events = postgres_events
    async with events.follow(linger=NEVER) as plane:
        with events.connect() as slow:
            # The first draw from a sequence takes a transaction id, and the next ones do not.
            events.add("first", 1)
            if drawn_first:
                slow.execute("SELECT nextval('events_position_seq')")
            else:
                events.add("late", 1, within=slow)
            for version in range(1, 6):
                events.add("b", version)
                assert await balances(plane, events.model) == {"first": 1, "b": version}
            assert await gaps(plane, events.model) == [[2, 2]]
            if drawn_first:
                events.add("late", 1, within=slow, position=2)
        assert await balances(plane, events.model) == {"first": 1, "late": 1, "b": 5}
        assert await gaps(plane, events.model) == []


async def test_polls_alone_find_a_late_commit(postgres_events):
    events = postgres_events
    async with events.follow(QUICK_POLLS, linger=NEVER) as plane:
        rows = plane.api.trusted().snapshots(events.model)

        async def has(count):
            return await rows.count() == count

        with events.connect() as slow:
            events.add("a", 1, within=slow)
            events.add("b", 1)
            await eventually(lambda: has(1))
            await asyncio.sleep(0.2)
        events.add("a", 2)
        await eventually(lambda: has(2))
        assert await balances(plane, events.model) == {"a": 2, "b": 1}


async def test_a_gap_closes_when_its_writer_gives_up_whatever_else_is_open(postgres_events):
    events = postgres_events
    async with events.follow(linger=NEVER) as plane:
        with events.connect() as failed, events.connect() as unrelated:
            unrelated.execute("CREATE TABLE other (x int)")
            events.add("never", 1, within=failed)
            assert await balances(plane, events.model) == {}
            events.add("a", 1)
            for _ in range(2):
                assert await balances(plane, events.model) == {"a": 1}
            assert await gaps(plane, events.model) == [[1, 1]]
            failed.rollback()
            assert await balances(plane, events.model) == {"a": 1}
            assert await gaps(plane, events.model) == []


async def test_a_sequence_that_caches_numbers_is_refused(postgres_events):
    events = postgres_events
    events.run("ALTER SEQUENCE events_position_seq CACHE 20")
    with pytest.raises(ModelError, match="ALTER SEQUENCE events_position_seq CACHE 1"):
        await events.follow().open()


async def test_the_newest_row_that_goes_with_a_restart_is_taken_for_lost(private_postgres, private_events):
    events = private_events
    events.add("a", 1)
    events.add("lost", 1)
    async with events.follow() as plane:
        await balances(plane, events.model)
        await asyncio.to_thread(private_postgres.restart)
        events.run("DELETE FROM events WHERE position = 2")
        with pytest.raises(NotCaughtUp, match="no longer has event 2"):
            await balances(plane, events.model)


async def test_it_goes_on_after_the_server_was_lost_and_refuses_a_replica(private_postgres, private_events):
    events = private_events
    events.add("a", 1)
    async with events.follow({"state": {"min-version-wait": "300ms"}}) as plane:
        await plane.load(events.model, "a")
        private_postgres.kill()
        with pytest.raises(StorageUnavailable, match="which holds events"):
            await balances(plane, events.model)
        await asyncio.to_thread(private_postgres.start)
        events.add("a", 2)
        assert (await plane.load(events.model, "a")).version == 2
    with private_postgres.replica() as replica:
        events.url = replica.url
        with pytest.raises(ModelError, match="on a replica"):
            await events.follow().open()
