import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.accounts import Deposited, accounts, accounts_with, balances, eventually, evolve, plane_on
from wowquery import Commit, NotCaughtUp
from wowquery.projections import generations
from wowquery.projections.follower import Follower


def doubling(account, event):
    return evolve(account, Deposited(event.amount * 2))


async def deposit(plane, *amounts, model=accounts):
    await plane.append_all(model, [Commit(f"a{amount}", [Deposited(amount)]) for amount in amounts])


async def test_a_follower_that_starts_late_finds_what_was_written(tmp_path):
    async with plane_on(
        tmp_path, copy=True, follow=False, query={"state": {"min-version-wait": 100}}
    ) as idle:
        await deposit(idle, 1, 2, 3, 4, 5)
        with pytest.raises(NotCaughtUp, match="min-version-wait"):
            await balances(idle)
        assert (await idle.status())[accounts.name].lag == 5
        async with plane_on(tmp_path, copy=True):

            async def all_there():
                return await idle.api.trusted().snapshots(accounts).count() == 5

            await eventually(all_there)


async def test_a_strong_read_of_a_copy_does_not_wait_for_the_poll(tmp_path):
    slow = {"watch": {"poll-interval": "1h"}, "state": {"min-version-wait": "20s"}}
    async with plane_on(tmp_path) as writer, plane_on(tmp_path, copy=True, query=slow) as reader:
        for total in range(1, 31):
            await writer.append(accounts, "a", [Deposited(1)])
            assert await balances(reader) == {"a": total}


@pytest.mark.parametrize("later", [(), (7, 8, 9)], ids=["shorter", "grown again"])
async def test_a_restored_log_is_noticed_and_a_rebuild_mends_the_copy(tmp_path, later):
    async with plane_on(tmp_path, copy=True) as plane:
        await deposit(plane, 1)
    with closing(sqlite3.connect(tmp_path / "log.db")) as log:
        log.execute("VACUUM INTO ?", [str(tmp_path / "backup.db")])
    async with plane_on(tmp_path, copy=True) as plane:
        await deposit(plane, 2, 3)
        await balances(plane)
    async with plane_on(tmp_path, log="backup.db") as plane:
        await deposit(plane, *later)
    async with plane_on(tmp_path, copy=True, log="backup.db") as plane:
        with pytest.raises(NotCaughtUp, match=r"wowquery rebuild bank\.account"):
            await balances(plane)
        await plane.rebuild(accounts)
        assert await balances(plane) == {f"a{amount}": amount for amount in (1, *later)}


@pytest.mark.parametrize("slow_to_open", ["snapshot", "events"])
async def test_a_rebuild_that_was_cut_short_goes_on_from_where_it_was(tmp_path, monkeypatch, slow_to_open):
    async def open_slowly(follower, open=Follower.open):
        await asyncio.sleep(0.1 if follower.view.generation.schema.kind == slow_to_open else 0)
        await open(follower)

    rates = [1]
    mended = accounts_with(lambda account, event: evolve(account, Deposited(event.amount * rates[0])))
    async with plane_on(tmp_path, mended) as plane:
        await plane.append_all(mended, (Commit(number % 7, [Deposited(1)]) for number in range(2500)))
        seen, rates[0] = [], 2

        def interrupt(position, head):
            seen.append(position)
            if len(seen) == 3:
                raise InterruptedError

        with pytest.raises(InterruptedError):
            await plane.rebuild(mended, on_progress=interrupt)
        assert sum((await balances(plane, mended)).values()) == 2500
        monkeypatch.setattr(Follower, "open", open_slowly)
        await plane.rebuild(mended, on_progress=interrupt)
        assert seen == sorted(set(seen))
        assert sum((await balances(plane, mended)).values()) == 5000


async def test_appends_during_a_rebuild_are_all_kept(tmp_path):
    async with plane_on(tmp_path) as plane, plane_on(tmp_path) as other:
        await plane.append_all(accounts, (Commit("a", [Deposited(0)]) for _ in range(20)))

        async def write():
            for total in range(1, 101):
                await other.append(accounts, "b", [Deposited(1)])
                assert (await other.load(accounts, "b")).state.balance == total

        writing = asyncio.create_task(write())
        while not writing.done():
            await plane.rebuild(accounts)
        await writing
        assert await balances(plane) == {"a": 0, "b": 100}


async def test_pruning_spares_generations_that_were_used_of_late(tmp_path, monkeypatch):
    async with plane_on(tmp_path) as plane:
        await deposit(plane, 1)
    new = accounts_with(doubling, revision=2)
    async with plane_on(tmp_path, new) as plane:
        assert await plane.prune(new) == []
        monkeypatch.setattr(generations, "_UNUSED_AFTER", -1)
        unused = sorted([accounts.fingerprint, accounts.events_fingerprint])
        assert await plane.prune(new) == [f"main/bank.account/{id}" for id in unused]
        assert await balances(plane, new) == {"a1": 2}
    async with plane_on(tmp_path) as plane:
        assert await balances(plane) == {"a1": 1}


async def test_any_process_finishes_an_erasure_that_ended_after_its_tombstone(tmp_path):
    retired = accounts_with(revision=2)
    async with plane_on(tmp_path, retired, copy=True) as plane:
        await deposit(plane, 1, 2, model=retired)
        await balances(plane, retired)
    async with plane_on(tmp_path, follow=False) as plane:
        assert await plane.container.repositories()[0].writer.erase(("(0)", "a1"))
    async with plane_on(tmp_path, copy=True) as plane:
        view = await plane.container.stores()["copy"].views.view(
            generations.generations_of(retired, False)[0]
        )

        async def is_gone():
            return list(await view.load([("(0)", "a1"), ("(0)", "a2")])) == [("(0)", "a2")]

        await eventually(is_gone)
        assert await balances(plane) == {"a2": 2}


async def test_a_copy_stays_readable_while_it_takes_its_first_commits(tmp_path):
    async with plane_on(tmp_path, copy=True) as plane:
        snapshots = plane.api.trusted().snapshots(accounts)
        writing = asyncio.create_task(deposit(plane, 1, 2))
        async with asyncio.timeout(20):
            while await snapshots.count() < 2:
                assert plane.container.repositories()[0].snapshots.ready
                await asyncio.sleep(0)
        await writing


async def test_an_erasure_reaches_a_copy_that_is_ahead_of_a_restored_log(tmp_path):
    async with plane_on(tmp_path, copy=True) as plane:
        await deposit(plane, 1, 2)
        with closing(sqlite3.connect(tmp_path / "log.db")) as log:
            log.execute("VACUUM INTO ?", [str(tmp_path / "backup.db")])
        await deposit(plane, 3, 4)
        await balances(plane)
    async with plane_on(tmp_path, copy=True, log="backup.db") as plane:
        assert await plane.erase(accounts, "a1")
        stale = plane.api.trusted().stale().snapshots(accounts)
        assert [row.aggregate_id for row in await stale.list()] == ["a2", "a3", "a4"]
        await plane.rebuild(accounts)
        assert await balances(plane) == {"a2": 2}


async def test_a_rebuild_says_so_if_the_log_has_lost_its_commits(tmp_path):
    async with plane_on(tmp_path) as plane:
        await deposit(plane, 1)
        with closing(sqlite3.connect(tmp_path / "log.db")) as log, log:
            [(table,)] = log.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB '*commits*'"
            )
            log.execute(f"DELETE FROM {table}")
        with pytest.raises(NotCaughtUp, match="lost its last commits"):
            await plane.rebuild(accounts)
