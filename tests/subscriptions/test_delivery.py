import asyncio
import sqlite3
import threading
import time
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import pytest

from tests.accounts import Deposited, accounts
from tests.sources import lists
from tests.sources.lists import ListSource
from tests.subscriptions.shop import Inbox, Sent, delivered, deposit, letters, plane_at, reaches, until
from wowquery import Commit, MalformedRequest, PlaneClosed, StorageUnavailable
from wowquery.projections import generations, lease
from wowquery.sources import reimport
from wowquery.stores.memory.log import MemoryLog, MemoryLogs
from wowquery.stores.memory.store import MemoryView, MemoryViews
from wowquery.subscriptions import deliverer, follower

entry = partial(lists.deposit, time=datetime(2025, 1, 1, tzinfo=UTC))


async def test_a_local_append_is_delivered_with_no_poll_and_as_the_log_yields_it(sqlite_url):
    planes, commits = [plane_at(sqlite_url, poll="1h") for _ in range(2)], []
    for plane in planes:
        plane.subscribe("mailer", [accounts])(commits.append)
    async with planes[0], planes[1]:
        for number in range(4):
            await planes[number % 2].append(accounts, "a", [Deposited(1)], owner="ann", request_id=number)
            await until(lambda: len(commits) > number)  # noqa: B023
        assert commits == [commit async for commit, _ in planes[0].commits(accounts)]


async def test_an_append_as_another_process_gives_the_lease_up_needs_no_poll(memory_url, monkeypatch):
    planes, inbox, take = [plane_at(memory_url, poll="1h") for _ in range(2)], Inbox(), MemoryView.lease
    refused = asyncio.Event()

    async def slow_to_release(view, holder, seconds):
        if not seconds and inbox == ["a1"]:
            await deposit(planes[1], "b")
            await refused.wait()
        if not (is_taken := await take(view, holder, seconds)):
            refused.set()
        return is_taken

    for plane in planes:
        plane.subscribe("mailer", [accounts])(inbox)
    async with planes[0], planes[1], asyncio.timeout(10):
        await asyncio.sleep(0.01)
        monkeypatch.setattr(MemoryView, "lease", slow_to_release)
        await deposit(planes[0], "a")
        await until(lambda: inbox == ["a1", "b1"])


async def test_a_slow_handler_has_little_read_ahead_of_it(memory_url, monkeypatch):
    monkeypatch.setattr(deliverer, "CHECKPOINT_INTERVAL", 0)
    plane, furthest, ahead, read = plane_at(memory_url), [0], [], MemoryLog.read

    async def noting(log, after, limit):
        furthest.append(after)
        return await read(log, after, limit)

    async with plane:
        await deposit(plane, "a" * 200)
        monkeypatch.setattr(MemoryLog, "read", noting)
        plane.subscribe("mailer", [accounts])(lambda commit: ahead.append(max(furthest) - commit.version))
        await reaches(plane)
    assert (len(ahead), max(ahead) < 70) == (200, True)


async def test_an_idle_subscription_adds_no_call_to_the_poll(memory_url, monkeypatch):
    plane, calls = plane_at(memory_url), []
    plane.subscribe("mailer", [accounts, letters], on_error="park", attempts=1)(Inbox("a"))
    async with plane:
        await deposit(plane, "ab")
        await reaches(plane)
        await asyncio.sleep(0.05)

        def noting(method):
            return lambda *arguments: (calls.append(method.__name__), method(*arguments))[1]

        for role, name in [(MemoryView, "checkpoint"), (MemoryView, "lease"), (MemoryLogs, "heads")]:
            monkeypatch.setattr(role, name, noting(getattr(role, name)))
        monkeypatch.setattr(MemoryViews, "checkpoints", noting(MemoryViews.checkpoints))
        await until(lambda: len(calls) >= 10)
    assert calls[:10] == ["checkpoints", "heads"] * 5


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_handler_that_outlasts_the_lease_keeps_it_and_a_close_repeats_nothing(
    memory_url, monkeypatch, is_async
):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.2)
    planes, calls, go_on = [plane_at(memory_url) for _ in range(2)], [], threading.Event()

    def plain(number, commit):
        calls.append((number, commit.id))
        go_on.wait(20)

    async def waiting(number, commit):
        await asyncio.to_thread(plain, number, commit)

    for number, plane in enumerate(planes):
        plane.subscribe("mailer", [accounts])(partial(waiting if is_async else plain, number))
    async with planes[0]:
        await deposit(planes[0], "ab")
        await until(lambda: calls)
        async with planes[1]:
            await asyncio.sleep(0.35)
            monkeypatch.setattr(lease, "LEASE_SECONDS", 3600)
            await asyncio.sleep(0.06)
            closed = asyncio.create_task(planes[0].close())
            await asyncio.sleep(0.01)
            go_on.set()
            await closed
            await reaches(planes[1])
    assert calls == [(0, "a"), (1, "b")]


async def test_a_process_that_has_lost_its_lease_stops(memory_url, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.02)
    monkeypatch.setattr(deliverer, "CHECKPOINT_INTERVAL", 3600)
    plane, calls = plane_at(memory_url), []

    @plane.subscribe("mailer", [accounts])
    async def frozen(commit):
        calls.append(commit.id)
        time.sleep(0.03)
        assert await plane.container.subscriptions().followers[0].view.lease("another process", 3600)

    async with plane:
        await plane.append_all(accounts, [Commit(id, [Deposited(1)]) for id in "abc"])
        await reaches(plane, lambda it: it.lag == 2)
        await asyncio.sleep(0.1)
    assert calls == ["a"]


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_close_gives_up_on_a_call_that_hangs_and_keeps_what_came_before(
    memory_url, monkeypatch, is_async
):
    monkeypatch.setattr(follower, "CLOSE_WAIT", 0.02)
    plane, hangs, ended = plane_at(memory_url), threading.Event(), threading.Event()

    def plain(commit):
        if commit.id == "b":
            hangs.set()
            ended.wait(20)

    async def waiting(commit):
        await asyncio.to_thread(plain, commit)

    plane.subscribe("mailer", [accounts])(waiting if is_async else plain)
    async with plane:
        await plane.append_all(accounts, [Commit(id, [Deposited(1)]) for id in "abc"])
        await until(hangs.is_set)
    async with plane_at(memory_url) as other:
        status = (await other.subscriptions())["mailer"]
    ended.set()
    assert (status.lag, status.error) == (2, None)


async def test_what_was_delivered_as_the_store_went_away_is_not_delivered_again(memory_url, monkeypatch):
    plane, inbox, refused = plane_at(memory_url), Inbox(), []
    plane.subscribe("mailer", [accounts])(inbox)

    async def unreachable(*_):
        refused.append(True)
        raise StorageUnavailable("it is away")

    async with plane:
        with monkeypatch.context() as outage:
            outage.setattr(MemoryView, "advance", unreachable)
            await deposit(plane, "a")
            await until(lambda: len(refused) > 2)
            assert (await plane.subscriptions())["mailer"].error == "it is away"
        await reaches(plane, lambda it: not it.lag and not it.error)
    assert inbox == ["a1"]


async def test_handlers_of_every_kind_may_use_the_plane_and_none_holds_up_an_append(memory_url):
    plane, go_on = plane_at(memory_url), threading.Event()
    blocking = plane.blocking()

    async def send(id, commit):
        account = await plane.api.trusted().snapshots(accounts).get(commit.id)
        await plane.append(letters, id, [Sent(str(account.state.balance))])

    def plain(commit):
        go_on.wait(20)
        blocking.append(letters, "plain", [Sent(str(blocking.load(accounts, commit.id).state.balance))])

    plane.subscribe("async", [accounts])(partial(send, "async"))
    plane.subscribe("hidden", [accounts])(lambda commit: send("hidden", commit))
    blocking.subscribe("plain", [accounts])(plain)
    async with plane:
        await deposit(plane, "aa")
        go_on.set()
        for name in ("async", "hidden", "plain"):
            await reaches(plane, name=name)
            letter = await plane.load(letters, name)
            assert (letter.version, letter.state) == (2, Sent("2"))
    with pytest.raises(PlaneClosed):
        blocking.status()


def test_a_blocking_plane_lets_its_handler_append_while_it_closes(sqlite_url):
    plane, called = plane_at(sqlite_url).blocking(), threading.Event()

    @plane.subscribe("mailer", [accounts])
    def mail(commit):
        called.set()
        time.sleep(0.05)
        plane.append(letters, commit.id, [Sent()])

    with plane:
        plane.append(accounts, "a", [Deposited(1)])
        assert called.wait(20)
    with plane:
        assert (plane.subscriptions()["mailer"].lag, plane.load(letters, "a").version) == (0, 1)


async def test_erasures_go_only_to_a_handler_that_asks_for_them(memory_url):
    async with plane_at(memory_url) as plane:
        await deposit(plane, "ab")
        await plane.erase(accounts, "a")
        await deposit(plane, "a")
        assert await delivered(memory_url, [accounts]) == ["b1", "a1"]
        await plane.rewind_subscription("mailer")
        assert await delivered(memory_url, [accounts], erasures=True) == ["b1", "a0", "a1"]


async def test_a_rebuild_and_a_prune_deliver_nothing_again(sqlite_url, monkeypatch):
    monkeypatch.setattr(generations, "_UNUSED_AFTER", -1)
    async with plane_at(sqlite_url) as plane:
        await deposit(plane, "a")
        await delivered(sqlite_url, [accounts])
        await plane.rebuild(accounts)
        assert await plane.prune(accounts) == []
        await deposit(plane, "b")
    assert await delivered(sqlite_url, [accounts]) == ["b1"]


@pytest.mark.parametrize(
    ("to", "expected"), [("beginning", "ababc"), ({accounts: 1}, "abbc"), ("now", "ab")], ids=repr
)
async def test_a_rewind_is_not_undone_by_a_batch_that_is_under_way(memory_url, monkeypatch, to, expected):
    monkeypatch.setattr(deliverer, "CHECKPOINT_INTERVAL", 0.01)
    async with plane_at(memory_url) as other:
        await deposit(other, "abc")
        plane, calls = plane_at(memory_url), []

        @plane.subscribe("mailer", [accounts])
        async def mail(commit):
            calls.append(commit.id)
            if calls == ["a", "b"]:
                await other.rewind_subscription("mailer", to)
                await asyncio.sleep(0.02)

        async with plane:
            await reaches(plane)
    assert "".join(calls) == expected


@pytest.mark.parametrize(
    ("to", "message"),
    [
        (3, 'give "beginning", "now", or'),
        ({letters: 0}, "post.letter is not a model of subscription mailer: it has bank.account"),
        ({accounts: 1}, "give one from 0 to 0"),
    ],
)
async def test_a_rewind_to_no_place_is_refused(memory_url, to, message):
    await delivered(memory_url, [accounts])
    async with plane_at(memory_url) as plane:
        with pytest.raises(MalformedRequest, match=message):
            await plane.rewind_subscription("mailer", to)


async def test_a_log_that_was_replaced_stops_it_until_it_is_rewound(sqlite_url, tmp_path):
    async with plane_at(sqlite_url) as plane:
        await deposit(plane, "a")
        await delivered(sqlite_url, [accounts])
        await deposit(plane, "b")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database, database:
        [[log]] = database.execute("SELECT name FROM sqlite_master WHERE name LIKE 'wow_bank%commits%'")
        database.execute(f"UPDATE {log} SET aggregate_id = 'z' WHERE position = 1")
    plane, inbox = plane_at(sqlite_url), Inbox()
    plane.subscribe("mailer", [accounts])(inbox)
    async with plane:
        status = await reaches(plane, lambda it: it.error)
        assert ("`wowquery subscriptions rewind mailer`" in status.error, inbox) == (True, [])
        await plane.rewind_subscription("mailer")
        assert (await reaches(plane)).error is None
    assert inbox == ["z1", "b1"]


async def test_now_comes_after_all_that_a_followed_source_holds(memory_url):
    source = ListSource(*(entry(number, 1) for number in range(50)))
    plane, inbox = plane_at(memory_url, [source.model]), Inbox()
    plane.subscribe("mailer", [source.model], start="now")(inbox)
    async with plane:
        source.entries.append(entry("new", 1))
        await until(lambda: inbox)
    assert inbox == ["new1"]


async def test_a_reimport_delivers_nothing_again_and_misses_nothing(memory_url, monkeypatch):
    monkeypatch.setattr(reimport, "REIMPORT_DELAY", 0)
    source = ListSource(entry("parked", 1), entry("erased", 1), entry("a", 1), entry("parked", 2))
    model, inbox = source.model, Inbox("parked")
    plane = plane_at(memory_url, [model])
    plane.subscribe("mailer", [model], on_error="park", attempts=1, erasures=True)(inbox)
    async with plane:
        await reaches(plane, lambda it: it.positions == {model.name: 4})
    async with plane_at(memory_url, [model]) as other:
        source.entries.append(entry("a", 2))
        await other.erase(model, "erased")
        await other.rebuild(model, reread=True)
        await other.retry_subscription("mailer")
    inbox.failing.clear()
    async with plane:
        await reaches(plane, lambda it: not it.lag and "parked2" in inbox)
        assert inbox == ["erased1", "a1", "erased0", "a2", "parked1", "parked2"]

        del source.entries[3:]
        await plane.rebuild(model)
        assert "subscriptions rewind mailer" in (await reaches(plane, lambda it: it.error)).error
        await plane.rewind_subscription("mailer", "now")
        source.entries.append(entry("b", 1))
        await until(lambda: inbox[6:] == ["b1"])


async def test_a_move_to_another_tenant_is_an_erasure_and_a_history_that_no_reimport_repeats(
    memory_url, monkeypatch
):
    monkeypatch.setattr(reimport, "REIMPORT_DELAY", 0)
    source = ListSource(entry("a", 1, tenant="north"))
    plane, calls = plane_at(memory_url, [source.model]), []
    plane.subscribe("mailer", [source.model], erasures=True)(
        lambda it: calls.append(f"{it.tenant}{it.version}")
    )
    async with plane:
        for version, former, tenant in (2, "north", "south"), (3, "south", "north"):
            await until(lambda: f"{former}{version - 1}" in calls)  # noqa: B023
            source.entries.append(entry("a", version, tenant=tenant, former_tenant=former))
        await until(lambda: "north3" in calls)
        await plane.rebuild(source.model, reread=True)
        source.entries.append(entry("a", 4, tenant="north"))
        await until(lambda: "north4" in calls)
    assert " ".join(calls) == "north1 north0 south1 south2 south0 north1 north2 north3 north4"


async def test_a_reimport_finds_the_place_though_the_last_aggregate_was_erased(memory_url, monkeypatch):
    monkeypatch.setattr(reimport, "REIMPORT_DELAY", 0)
    source = ListSource(entry("a", 1), entry("b", 1))
    plane, inbox = plane_at(memory_url, [source.model]), Inbox()
    plane.subscribe("mailer", [source.model])(inbox)
    async with plane:
        await reaches(plane, lambda it: it.positions == {source.model.name: 2})
        await plane.erase(source.model, "b")
        await reaches(plane)
        await plane.rebuild(source.model, reread=True)
        source.entries.append(entry("c", 1))
        await until(lambda: "c1" in inbox)
    assert inbox == ["a1", "b1", "c1"]
