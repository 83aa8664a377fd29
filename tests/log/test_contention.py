"""Planes that write to one log, with no lock held while they fold."""

import asyncio
import random
import threading
import time

import pytest

from tests.accounts import Deposited, accounts, accounts_with, balances, evolve, plane_on
from tests.planes import plane_for
from tests.sources.lists import NO_POLLS
from wowquery import Commit, F, MalformedRequest, Receipt, StorageUnavailable, VersionConflict
from wowquery.log import bulk


def plane_at(url, model=accounts, **wow):
    return plane_for([model], stores={"main": {"url": url}}, query=NO_POLLS, **wow)


async def test_another_process_appends_while_one_is_inside_evolve(url):
    inside, go_on = threading.Event(), threading.Event()

    def halting(account, event):
        inside.set()
        assert go_on.wait(60)
        return evolve(account, event)

    def append_slowly():
        model = accounts_with(halting)
        with plane_at(url, model).blocking() as plane:
            return plane.append(model, "a", [Deposited(1)])

    async with plane_at(url) as plane:
        slow = asyncio.create_task(asyncio.to_thread(append_slowly))
        await asyncio.to_thread(inside.wait)
        assert await plane.append(accounts, "a", [Deposited(2)]) == Receipt(1, 1)
        go_on.set()
        assert await slow == Receipt(2, 2)
        assert (await plane.load(accounts, "a")).state.entries == [2, 1]


async def test_a_slow_writer_is_not_starved_by_a_quick_one_of_the_same_aggregate(url):
    def slowly(account, event):
        time.sleep(0.1 if event.amount else 0)
        return evolve(account, event)

    def append_slowly():
        model = accounts_with(slowly)
        with plane_at(url, model).blocking() as plane:
            for _ in range(3):
                plane.append(model, "hot", [Deposited(1)])

    async with plane_at(url) as plane:
        slow = asyncio.create_task(asyncio.to_thread(append_slowly))
        while not slow.done():
            await plane.append(accounts, "hot", [Deposited(0)])
        await slow
        assert await balances(plane) == {"hot": 3}


async def test_an_append_gives_up_once_others_have_come_first_for_the_whole_timeout(tmp_path):
    async with plane_on(tmp_path, **{"write-timeout": "200ms"}) as plane:
        await plane.container.repositories()[0].log.reserve("another", 600)
        with pytest.raises(StorageUnavailable, match=r"nothing was stored.*wow\.write-timeout"):
            await plane.append_all(accounts, [Commit("a", [Deposited(1)])])
        with pytest.raises(StorageUnavailable, match=r"wow\.write-timeout"):
            await plane.append(accounts, "a", [Deposited(1)])


async def test_an_append_that_timed_out_before_it_was_sent_is_never_stored(monkeypatch):
    async def held(*arguments):
        await go_on.wait()
        return await load(*arguments)

    go_on = asyncio.Event()
    async with plane_at("memory://", **{"write-timeout": "100ms"}) as plane:
        log = plane.container.repositories()[0].log
        load = log.load
        monkeypatch.setattr(log, "load", held)
        with pytest.raises(StorageUnavailable, match="nothing was stored"):
            await plane.append(accounts, "late", [Deposited(1)])
        go_on.set()
        assert await plane.append(accounts, "a", [Deposited(1)]) == Receipt(1, 1)


async def test_an_append_after_a_load_is_judged_by_what_happened_since(url):
    async with plane_at(url) as plane, plane_at(url) as other:
        for expected, outcome in ((0, VersionConflict), (2, Receipt), (None, Receipt)):
            await plane.load(accounts, "a")
            await other.append(accounts, "a", [Deposited(1)])
            [found] = await asyncio.gather(
                plane.append(accounts, "a", [Deposited(2)], expected_version=expected), return_exceptions=True
            )
            assert type(found) is outcome
        assert (await plane.load(accounts, "a")).state.entries == [1, 1, 2, 1, 2]
        await other.erase(accounts, "a")
        assert (await plane.append(accounts, "a", [Deposited(7)])).version == 1


async def test_old_and_new_code_that_append_at_once_each_read_their_own_appends(url):
    async def write(plane, model, id):
        snapshots, events = plane.api.trusted().snapshots(model), plane.api.trusted().events(model)
        for version in range(1, 31):
            await plane.append(model, id, [Deposited(1)])
            assert (await snapshots.get(id)).version == await events.count(F.aggregate_id == id) == version

    newer = accounts_with(revision=2)
    async with plane_at(url) as old, plane_at(url, newer) as new:
        await asyncio.gather(write(old, accounts, "a"), write(new, newer, "b"))


@pytest.mark.parametrize("in_bulk", [False, True], ids=["append", "append_all"])
async def test_a_repeat_of_a_request_that_other_code_stored_is_seen_by_the_next_query(url, in_bulk):
    newer = accounts_with(revision=2)
    async with plane_at(url) as old, plane_at(url, newer, follow=False) as new:
        await old.append(accounts, "a", [Deposited(1)], request_id="r")
        if in_bulk:
            assert await new.append_all(newer, [Commit("a", [Deposited(1)], request_id="r")]) == (0, 1)
        else:
            assert await new.append(newer, "a", [Deposited(1)], request_id="r") == Receipt(1, 1)
        reader = new.api.trusted()
        assert (await reader.events(newer).count(), await reader.snapshots(newer).count()) == (1, 1)


async def test_an_append_whose_rows_could_not_follow_it_holds_back_its_planes_queries(url, monkeypatch):
    async def lost(*arguments):
        raise StorageUnavailable("the store was lost")

    newer = accounts_with(revision=2)
    async with plane_at(url) as old, plane_at(url, newer, follow=False) as new:
        await old.append(accounts, "a", [Deposited(1)])
        [repository] = new.container.repositories()
        with monkeypatch.context() as patch:
            patch.setattr(repository.events.view, "advance", lost)
            assert await new.append(newer, "a", [Deposited(2)]) == Receipt(2, 2)
        assert await new.api.trusted().events(newer).count() == 2


async def test_a_bulk_append_that_is_cancelled_stores_a_prefix(tmp_path):
    async def commits():
        for number in range(1500):
            yield Commit(number, [Deposited(1)])
        task.cancel()
        await asyncio.Future()

    async with plane_on(tmp_path) as plane:
        task = asyncio.create_task(plane.append_all(accounts, commits()))
        await asyncio.wait([task])
    async with plane_on(tmp_path) as plane:
        assert (task.cancelled(), len(await balances(plane))) in ((True, 0), (True, 1000))


async def test_the_outbox_refuses_a_position_that_the_log_does_not_have(tmp_path):
    async with plane_on(tmp_path) as plane:
        await plane.append(accounts, "a", [Deposited(1)])
        assert [each async for each in plane.commits(accounts, after=1)] == []
        with pytest.raises(MalformedRequest, match="ends at position 1, before 2, so it was restored"):
            await anext(plane.commits(accounts, after=2))


@pytest.mark.parametrize("rivals", [0, 2])
async def test_batches_that_are_folded_ahead_give_what_commits_one_by_one_would(url, rivals, monkeypatch):
    async def interfere(plane, chance):
        while not loading.done():
            await plane.append(accounts, chance.randrange(30), [Deposited(-1)])
            await asyncio.sleep(chance.random() / 50)

    monkeypatch.setattr(bulk, "BATCH_SIZE", 20)
    chance = random.Random(3)
    requests = [(chance.randrange(30), chance.randrange(100, 115)) for _ in range(600)]
    commits = [Commit(id, [Deposited(amount)], request_id=amount) for id, amount in requests]
    async with plane_at(url) as plane, plane_at(url) as other:
        loading = asyncio.create_task(plane.append_all(accounts, commits))
        await asyncio.gather(*(interfere(other, random.Random(n)) for n in range(rivals)))
        assert await loading == (len(set(requests)), len(requests) - len(set(requests)))
        log = [(int(it.id), it.events[0].amount) async for it, _ in plane.commits(accounts)]
        assert [each for each in log if each[1] > 0] == list(dict.fromkeys(requests))
        for id in range(30):
            assert (await plane.load(accounts, id)).state.entries == [
                amount for it, amount in log if it == id
            ]


async def test_a_stream_that_blocks_for_longer_than_the_timeout_fails_no_write(url, monkeypatch):
    def commits():
        for number in range(60):
            time.sleep(2.2 if number == 45 else 0)
            yield Commit(number, [Deposited(1)])

    monkeypatch.setattr(bulk, "BATCH_SIZE", 20)
    async with plane_at(url, **{"write-timeout": "2s"}) as plane:
        assert await plane.append_all(accounts, commits()) == (60, 0)


async def test_a_repeat_that_races_an_erasure_gets_its_first_receipt(sqlite_url, monkeypatch):
    async def requests_after_an_erasure(wanted):
        await other.erase(accounts, "a")
        return await requests(wanted)

    async with plane_at(sqlite_url) as plane, plane_at(sqlite_url) as other:
        first = await plane.append(accounts, "a", [Deposited(1)], request_id="r", expected_version=0)
        log = plane.container.repositories()[0].log
        requests = log.requests
        monkeypatch.setattr(log, "requests", requests_after_an_erasure)
        assert await plane.append(accounts, "a", [Deposited(1)], request_id="r", expected_version=0) == first
        assert await plane.load(accounts, "a") is None
