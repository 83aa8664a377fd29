"""What a subscription is told of a redaction."""

import pytest

from tests.accounts import Deposited, accounts
from tests.sources.lists import ListSource, deposit
from tests.subscriptions.shop import Inbox, plane_at, reaches
from tests.subscriptions.shop import deposit as deposit_to
from wowquery.subscriptions import deliverer


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(deliverer, "FIRST_PAUSE", 0.001)


async def redact(plane, id="a"):
    await plane.redact(accounts, id, lambda it: Deposited(it.amount + 1))


async def retried(plane):
    await plane.retry_subscription("mailer")
    await reaches(plane, lambda it: not it.parked)


@pytest.mark.parametrize(("erasures", "expected"), [(False, ["a1", "a2"]), (True, ["a1", "a-1", "a2"])])
async def test_nothing_is_delivered_again_and_a_notice_only_on_request(memory_url, erasures, expected):
    plane, inbox = plane_at(memory_url), Inbox()
    plane.subscribe("mailer", accounts, erasures=erasures)(inbox)
    async with plane:
        await deposit_to(plane, "a")
        await reaches(plane)
        await redact(plane)
        await deposit_to(plane, "a")
        await reaches(plane)
        assert inbox == expected


@pytest.mark.parametrize("erasures", [False, True])
@pytest.mark.parametrize("fails_at", ["commit", "notice"])
async def test_a_parked_aggregate_loses_no_commit_and_no_notice(memory_url, erasures, fails_at):
    plane, inbox = plane_at(memory_url), Inbox()
    plane.subscribe("mailer", accounts, erasures=erasures, on_error="park", attempts=1)(inbox)
    async with plane:
        await deposit_to(plane, "a")
        await reaches(plane)
        inbox.failing.add("a")
        for step in ("commit", "notice", "commit")[fails_at == "notice" :]:
            await (deposit_to(plane, "a") if step == "commit" else redact(plane))
            await reaches(plane)
        await redact(plane)
        await deposit_to(plane, "b")
        await plane.retry_subscription("mailer")
        tries = inbox.tries
        await reaches(plane, lambda it: not it.lag and inbox.tries > tries)
        assert [it.id for it in (await reaches(plane)).parked] == ["a"]
        inbox.failing.clear()
        await retried(plane)
        assert inbox == ["a1", "b1", *["a-1"][:erasures], *["a2", "a3"][: 1 + (fails_at == "commit")]]


async def test_a_move_between_tenants_is_told_from_an_erasure(memory_url):
    source = ListSource(deposit("a", 1, tenant="t"), deposit("a", 2, tenant="u", former_tenant="t"))
    source.entries.append(deposit("b", 1, tenant="t"))
    async with plane_at(memory_url, [source.model]) as plane:
        await plane.erase(source.model, "b", tenant="t")
        found = [(it.id, it.moved_to) async for it, _ in plane.commits(source.model) if it.erased]
        assert found == [("a", "u"), ("b", None)]
