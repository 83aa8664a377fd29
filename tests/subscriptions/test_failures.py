import asyncio
import time
from itertools import pairwise

import httpx
import pytest

from tests.accounts import Closed, Deposited, accounts
from tests.cli.notes import Written, notes
from tests.subscriptions.shop import Inbox, deposit, plane_at, reaches, until
from wowquery import AggregateType, Caller, Commit
from wowquery.subscriptions import deliverer


async def test_a_failure_holds_up_later_commits_and_shows_in_any_process_but_not_in_health(memory_url):
    plane, inbox = plane_at(memory_url), Inbox("b")
    plane.subscribe("mailer", [accounts])(inbox)
    async with plane, plane_at(memory_url) as other:
        await deposit(plane, "abc")
        await until(lambda: inbox.tries > 6)
        model = (await other.status())[accounts.name]
        [status] = model.subscriptions
        assert (model.lag, model.error, status.lag, inbox) == (0, None, 2, ["a1"])
        assert status.error.startswith(
            "bank.account 'b' in tenant '(0)', version 1, at position 2: the handler raised ValueError in "
        )
        transport = httpx.ASGITransport(plane.asgi(caller=lambda _: Caller(tenant="acme")))
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            assert (await client.get("/wow/health")).status_code == 200
        inbox.failing.clear()
        assert (await reaches(other)).error is None
    assert inbox == ["a1", "b1", "c1"]


async def test_the_pause_grows_for_all_processes_together_until_a_retry_ends_it(memory_url, monkeypatch):
    monkeypatch.setattr(deliverer, "FIRST_PAUSE", 0.02)
    planes, tries = [plane_at(memory_url) for _ in range(2)], []

    async def fail(commit):
        tries.append(time.monotonic())
        if len(tries) == 4:
            monkeypatch.setattr(deliverer, "FIRST_PAUSE", 30)
        raise OSError

    for plane in planes:
        plane.subscribe("mailer", [accounts])(fail)
    async with planes[0], planes[1]:
        await deposit(planes[0], "a")
        await until(lambda: len(tries) == 4)
        assert all(b - a >= 0.02 * 2**number for number, (a, b) in enumerate(pairwise(tries)))
        await deposit(planes[1], "b")
        await asyncio.sleep(0.03)
        assert len(tries) == 4
        await planes[1].retry_subscription("mailer")
        await until(lambda: len(tries) == 5)


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, StopIteration])
@pytest.mark.parametrize("is_async", [True, False])
async def test_whatever_a_handler_raises_is_only_a_failure(error, is_async):
    plane, calls = plane_at("memory://"), []

    def plain(commit):
        calls.append(commit.id)
        if len(calls) == 1:
            raise error

    async def awaited(commit):
        plain(commit)

    plane.subscribe("mailer", [accounts])(awaited if is_async else plain)
    async with plane:
        await deposit(plane, "a")
        await reaches(plane)
    assert calls == ["a", "a"]


async def test_a_retry_delivers_a_long_parked_history_in_order_and_parks_it_again_where_it_fails(memory_url):
    plane, calls, failing = plane_at(memory_url), [], {1, 150}

    @plane.subscribe("mailer", [accounts], on_error="park", attempts=3)
    def mail(commit):
        calls.append(commit.version if commit.id == "a" else commit.id)
        if calls[-1] in failing:
            raise OSError

    async with plane:
        await plane.append_all(accounts, [Commit(id, [Deposited(1)]) for id in "a" * 220 + "b"])
        await reaches(plane)
        assert calls == [1, 1, 1, "b"]
        failing.remove(1)
        await plane.retry_subscription("mailer")
        await reaches(plane, lambda it: it.parked[0].version == 150 and 150 in calls)
        await deposit(plane, "a")
        await reaches(plane)
    failing.clear()
    async with plane:
        await plane.retry_subscription("mailer")
        await reaches(plane, lambda it: not it.parked_total)
    assert calls[4:] == [*range(1, 151), *range(150, 222)]


async def test_a_retry_during_a_batch_repeats_nothing(memory_url):
    plane, inbox = plane_at(memory_url), Inbox("a")

    @plane.subscribe("mailer", [accounts], on_error="park", attempts=1)
    async def mail(commit):
        await inbox(commit)
        if commit.id == "b":
            inbox.failing.clear()
            await plane.retry_subscription("mailer")

    async with plane:
        await deposit(plane, "ab")
        await reaches(plane, lambda it: not it.lag and not it.parked)
    assert inbox == ["b1", "a1"]


async def test_past_the_limit_nothing_more_is_parked_and_a_rewind_frees_what_comes_again(
    memory_url, monkeypatch
):
    monkeypatch.setattr(deliverer, "MOST_PARKED", 2)
    plane, inbox = plane_at(memory_url), Inbox(*"abc")
    plane.subscribe("mailer", [accounts], on_error="park", attempts=1)(inbox)
    async with plane:
        await deposit(plane, "abcd")
        status = await reaches(plane, lambda it: it.error)
        assert (status.parked_total, status.lag, "2 aggregates are parked" in status.error) == (2, 2, True)
        inbox.failing = {"c"}
        await plane.rewind_subscription("mailer", {accounts: 1})
        await reaches(plane)
    async with plane:
        assert [it.id for it in (await reaches(plane)).parked] == ["a", "c"]
    assert inbox == ["b1", "d1"]


async def test_a_commit_that_cannot_be_decoded_fails_as_a_handler_does(memory_url):
    older = AggregateType(accounts.name, state=Deposited, events=[Deposited], evolve=lambda _, event: event)
    plane, inbox = plane_at(memory_url, [older]), Inbox()
    plane.subscribe("mailer", [older], on_error="park", attempts=2)(inbox)
    async with plane, plane_at(memory_url) as newer:
        await newer.append(accounts, "a", [Deposited(1), Closed()])
        await deposit(newer, "b")
        [parked] = (await reaches(plane)).parked
    assert (parked.id, "Closed is not one of the events" in parked.reason, inbox) == ("a", True, ["b1"])


async def test_no_secret_is_logged_and_the_store_keeps_nothing_of_an_erased_aggregate(
    sqlite_url, tmp_path, caplog
):
    plane, inbox = plane_at(sqlite_url, [notes]), Inbox("note-1")
    plane.subscribe("mailer", [notes])(inbox)
    plane.subscribe("parker", [notes], on_error="park", attempts=1)(inbox)
    async with plane:
        await plane.append(notes, "note-1", [Written("text", 1, phone="5557654321")])
        await reaches(plane, lambda it: it.error)
        await reaches(plane, lambda it: it.parked, "parker")
    async with plane_at(sqlite_url, [notes]) as other:
        await other.erase(notes, "note-1")
        assert "note-1" not in repr(await other.subscriptions())
    assert ("ValueError" in caplog.text, "5557654321" in caplog.text) == (True, False)
    assert b"5557654321" not in (tmp_path / "shop.db").read_bytes()
    async with plane:
        assert (await reaches(plane)).error is None


async def test_with_no_sensitive_field_the_log_has_the_text_of_the_error(caplog):
    async with plane_at("memory://") as plane:
        plane.subscribe("mailer", [accounts])(Inbox("a"))
        await deposit(plane, "a")
        assert "no mail" not in (await reaches(plane, lambda it: it.error)).error
    [record] = caplog.records
    assert (record.message.endswith("(no mail for [Deposited(amount=1)])"), record.exc_info[0]) == (
        True,
        ValueError,
    )
