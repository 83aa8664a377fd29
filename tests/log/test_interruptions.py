"""Nobody who waits on a repository waits for ever."""

import asyncio

import pytest

from tests.accounts import Deposited, accounts, accounts_with, balances, evolve, plane_on
from tests.sources.lists import NO_POLLS, ListSource, deposit
from wowquery import Commit, InvalidCommit, NotCaughtUp, PlaneClosed, StorageUnavailable, WowError

WAITS = {
    "load": lambda plane, model: plane.load(model, "a"),
    "strong": balances,
    "rebuild": lambda plane, model: plane.rebuild(model),
}


class Abort(BaseException): ...


def raising(error):
    def fold(account, event):
        if event.amount == 7:
            raise error
        return evolve(account, event)

    return accounts_with(fold, revision=2)


async def outcome(task):
    await asyncio.wait([task], timeout=10)
    assert task.done()
    return task.exception()


@pytest.mark.parametrize("wait", WAITS)
async def test_closing_ends_a_wait_for_the_source(tmp_path, wait):
    source = ListSource(deposit("a", 1))
    source.open.clear()
    async with plane_on(tmp_path, source.model, query=NO_POLLS) as plane:
        waiting = asyncio.create_task(WAITS[wait](plane, source.model))
        await asyncio.sleep(0.05)
    assert isinstance(await outcome(waiting), PlaneClosed)


@pytest.mark.parametrize("turns", range(0, 60, 6))
async def test_closing_at_any_point_gives_each_caller_an_answer_or_says_so(tmp_path, turns):
    newer = accounts_with(revision=2)
    async with plane_on(tmp_path, newer, copy=True, query=NO_POLLS) as plane:
        async with plane_on(tmp_path) as older:
            await older.append_all(accounts, [Commit(id, [Deposited(1)]) for id in "abc"])
        calls = [wait(plane, newer) for wait in WAITS.values()]
        calls += [plane.erase(newer, "b"), plane.append_all(newer, [Commit("d", [Deposited(1)])] * 3)]
        tasks = [asyncio.create_task(call) for call in calls]
        for _ in range(turns + 1):
            await asyncio.sleep(0.0002)
    for task in tasks:
        assert isinstance(await outcome(task), WowError | None)


@pytest.mark.parametrize("error", [Abort, SystemExit, asyncio.CancelledError, GeneratorExit])
async def test_whatever_evolve_raises_fails_its_commit_alone(tmp_path, error):
    model = raising(error)
    async with plane_on(tmp_path, model, query=NO_POLLS) as plane:
        bad, good = (asyncio.create_task(plane.append(model, n, [Deposited(n)])) for n in (7, 8))
        assert isinstance(await outcome(bad), InvalidCommit)
        assert await outcome(good) is None
        async with plane_on(tmp_path) as other:
            await other.append(accounts, 7, [Deposited(7)])
        with pytest.raises(NotCaughtUp, match=error.__name__):
            await balances(plane, model)


async def test_a_load_fails_while_its_follower_cannot_reach_the_store(tmp_path, monkeypatch):
    async def unreachable(*arguments):
        raise StorageUnavailable("gone")

    newer = accounts_with(revision=2)
    async with plane_on(tmp_path, newer, query=NO_POLLS) as plane, plane_on(tmp_path) as older:
        with monkeypatch.context() as patch:
            patch.setattr(plane.container.repositories()[0].snapshots_beside_log.view, "advance", unreachable)
            await older.append(accounts, "a", [Deposited(1)])
            assert isinstance(await outcome(asyncio.create_task(plane.load(newer, "a"))), StorageUnavailable)
        assert (await plane.load(newer, "a")).version == 1
