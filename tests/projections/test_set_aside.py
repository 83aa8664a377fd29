import asyncio
import logging
from dataclasses import dataclass

import pytest

from tests.accounts import (
    Account,
    Closed,
    Deposited,
    accounts,
    accounts_with,
    balances,
    eventually,
    evolve,
    plane_on,
)
from tests.http.shop import by_header, client_of, signed
from tests.sources.lists import ListSource
from wowquery import AggregateType, Caller, Commit, DecodeFailed, F, InvalidCommit, NotCaughtUp, Rescoped
from wowquery.projections import rebuild
from wowquery.projections.rebuild import Rebuild
from wowquery.stores.memory.store import MemoryView
from wowquery.testing import memory_plane

NO_POLLS = {"watch": {"poll-interval": "1h"}, "state": {"min-version-wait": "20s"}}


class Picky:
    """Old code, whose evolve raises for some amounts once it has changed the state."""

    def __init__(self, **keywords):
        self.refused = {3}
        self.calls = 0
        self.model = accounts_with(self.evolve, revision=2, track_code=False, **keywords)

    def evolve(self, account, event):
        self.calls += 1
        account = evolve(account, event)
        if getattr(event, "amount", None) in self.refused:
            raise ValueError(f"secret {event.amount}")
        return account


@pytest.fixture
def picky():
    return Picky()


@pytest.fixture
async def new(tmp_path):
    async with plane_on(tmp_path) as plane:
        yield plane


@pytest.fixture
async def old(tmp_path, picky):
    async with plane_on(tmp_path, picky.model) as plane:
        yield plane


async def deposit(plane, id, *amounts, model=accounts, tenant="acme", **keywords):
    commits = [Commit(id, [Deposited(amount)], tenant=tenant, **keywords) for amount in amounts]
    await plane.append_all(model, commits)


async def listed(plane, model):
    await plane.api.trusted(tenant="empty").strong().events(model).count()
    return [(it.tenant, it.id, it.version) for it in (await plane.status())[model.name].set_aside]


def snapshots(plane, model, **caller):
    return plane.api.of(Caller(**{"tenant": "acme", **caller})).strong().snapshots(model)


async def test_every_call_that_needs_the_aggregate_is_refused_and_no_other(old, new, picky, caplog):
    model = picky.model
    await deposit(new, "bad", 1, 2, 3, 4)
    await deposit(new, "worse", 3)
    await deposit(new, "good", 5)
    await deposit(new, "far", 6, tenant="zeta")
    acme = old.api.trusted(tenant="acme").strong()
    rows = acme.snapshots(model)

    async def stream():
        return [row async for row in rows.stream()]

    for call in (
        lambda: old.load(model, "bad", tenant="acme"),
        lambda: old.append(model, "bad", [Deposited(1)], tenant="acme"),
        lambda: rows.get("bad"),
        lambda: rows.get("bad", version=1),
        lambda: rows.get("bad", at="2100-01-01T00:00:00Z"),
        lambda: rows.get("bad", min_version=1),
        lambda: rows.history("bad"),
        lambda: acme.ask(model, "bad", "__query_types"),
    ):
        with pytest.raises(NotCaughtUp, match=r"'bad' in tenant 'acme'.* version 3 .*Deposited.*ValueError"):
            await call()
    for call in (
        lambda: rows.get("worse"),
        rows.list,
        rows.count,
        stream,
        acme.events(model).list,
        old.api.trusted().snapshots(model).count,
    ):
        with pytest.raises(NotCaughtUp, match="is set aside"):
            await call()

    await deposit(old, "good", 1, model=model)
    assert (await rows.get("good")).state.balance == 6
    assert await snapshots(old, model, tenant="zeta").count() == 1
    stale = acme.stale().snapshots(model)
    assert ((await stale.get("bad")).state, await stale.get("worse")) == (Account(3, [1, 2]), None)
    assert await stale.count() == 2
    assert await listed(old, model) == [("acme", "bad", 3), ("acme", "worse", 1)]
    assert (await old.status())[model.name].error is None
    [logged] = [it.getMessage() for it in caplog.records if it.levelno == logging.ERROR]
    assert "secret 3" not in logged
    with pytest.raises(InvalidCommit, match="ValueError"):
        await deposit(old, "good", 3, model=model)


@pytest.mark.parametrize("follow", [True, False])
async def test_a_process_obeys_what_another_has_set_aside_and_erased(tmp_path, old, new, picky, follow):
    model = picky.model
    async with plane_on(tmp_path, model, follow=follow, query=NO_POLLS) as other:
        await deposit(other, "a", 1, model=model)
        for id in "ab":
            await deposit(new, id, 3)
            await listed(old, model)
            with pytest.raises(NotCaughtUp):
                await deposit(other, id, 1, model=model)
        await old.erase(model, "a", tenant="acme")
        await deposit(other, "a", 7, model=model)
        with pytest.raises(NotCaughtUp, match="'b'"):
            await balances(other, model)
        await old.erase(model, "b", tenant="acme")
        assert await balances(other, model) == {"a": 7}


async def test_it_stays_aside_through_a_restart_and_returns_with_a_rebuild(tmp_path, new, picky):
    model = picky.model
    await deposit(new, "a", 1, 3)
    async with plane_on(tmp_path, model, copy=True) as plane:
        assert await listed(plane, model) == [("acme", "a", 2)]
    async with (
        plane_on(tmp_path, model, copy=True, follow=False) as plane,
        plane_on(tmp_path, model, follow=False, query=NO_POLLS) as other,
    ):
        await plane.rebuild(model)
        for each in (plane, other):
            with pytest.raises(NotCaughtUp, match="set aside"):
                await each.api.trusted().snapshots(model).count()
        picky.refused.clear()
        await plane.rebuild(model)
        assert await balances(plane, model) == {"a": 4}
        assert (await other.append(model, "a", [Deposited(1)], tenant="acme")).version == 3


async def has_none(plane, model):
    return not await listed(plane, model)


async def test_it_returns_by_itself_at_a_start_and_later(tmp_path, new, picky, monkeypatch):
    monkeypatch.setattr(rebuild, "FIRST_PAUSE", 0.01)
    model, picky.refused = picky.model, {3, 4}
    await deposit(new, "a", 3)
    await deposit(new, "b", 1, 4)
    async with plane_on(tmp_path, model, follow=False) as plane:
        assert len(await listed(plane, model)) == 2
    picky.refused = {4}
    async with plane_on(tmp_path, model) as plane:

        async def only_b():
            return await listed(plane, model) == [("acme", "b", 2)]

        await eventually(only_b)
        picky.refused = set()
        await eventually(lambda: has_none(plane, model))
        assert await balances(plane, model) == {"a": 3, "b": 5}


async def test_code_that_fails_in_every_rebuild_is_rebuilt_only_a_few_times(
    tmp_path, new, picky, monkeypatch, caplog
):
    runs = []

    async def run(self, run=Rebuild.run, **keywords):
        runs.append(self)
        picky.refused = {3}
        await run(self, **keywords)
        picky.refused = set()

    async def has_given_up():
        return "no longer rebuilt" in caplog.text

    monkeypatch.setattr(Rebuild, "run", run)
    monkeypatch.setattr(rebuild, "FIRST_PAUSE", 0.01)
    await deposit(new, "a", 3)
    async with plane_on(tmp_path, picky.model) as plane:
        picky.refused = set()
        await eventually(has_given_up)
        assert len(runs) == rebuild.MOST_FAILED_REBUILDS
        assert await listed(plane, picky.model) == [("acme", "a", 1)]


@pytest.mark.parametrize("built", [False, True], ids=["live", "built"])
async def test_many_failures_take_linear_time_and_keep_large_states_whole(tmp_path, new, picky, built):
    model, entries = picky.model, [1] * 1500
    async with plane_on(tmp_path, model, follow=False) as plane:
        if not built:
            await deposit(plane, "first", 1, model=model)
        await new.append(accounts, "large", list(map(Deposited, entries)), tenant="acme")
        await deposit(new, "large", 2, 2, 3, 2)
        await new.append_all(
            accounts, [Commit(n, [Deposited(it)], tenant="acme") for it in (1, 3, 1) for n in range(400)]
        )
        assert (await listed(plane, model))[:2] == [("acme", "0", 2), ("acme", "1", 2)]
        status, stale = (await plane.status())[model.name], plane.api.trusted(tenant="acme").stale()
        assert (len(status.set_aside), status.set_aside_total) == (100, 401)
        assert (await stale.snapshots(model).get("large")).state == Account(1504, [*entries, 2, 2])
        assert await stale.snapshots(model).count(F.state.balance == 1) == 400 + (not built)
    assert picky.calls <= 1 + 2 * (1503 + 800)


async def test_a_state_that_cannot_be_encoded_is_set_aside(tmp_path, new):
    def losing(account, event):
        return "no account" if event.amount == 3 else evolve(account, event)

    model = accounts_with(losing, revision=2)
    await deposit(new, "a", 1, 3)
    async with plane_on(tmp_path, model) as plane:
        assert await listed(plane, model) == [("acme", "a", 2)]
        assert (await plane.api.trusted(tenant="acme").stale().snapshots(model).get("a")).version == 1


async def test_a_watch_and_a_cached_count_of_its_tenant_are_refused(old, new, picky):
    model = picky.model
    await deposit(old, "a", 1, model=model)
    plain = old.api.trusted(tenant="acme")
    rows, stale = plain.snapshots(model), plain.stale().snapshots(model)
    watch = rows.watch({"kind": "count"})
    await anext(watch)
    assert await rows.count() == 1
    await deposit(new, "a", 3)
    with pytest.raises(NotCaughtUp, match="set aside"):
        await asyncio.wait_for(anext(watch), 20)
    assert await stale.count() == 1
    with pytest.raises(NotCaughtUp, match="set aside"):
        await rows.count()


@pytest.mark.parametrize("moves_with", [3, 1], ids=["that commit", "a later one"])
async def test_a_former_owner_sees_nothing_of_it(old, new, picky, moves_with):
    model = picky.model
    await deposit(new, "a", 1, owner="ann", operator="clerk")
    await deposit(new, "rowless", 3, owner="ann")
    if moves_with == 1:
        await deposit(new, "a", 3)
    await listed(old, model)
    before = await old.api.trusted(tenant="acme").stale().snapshots(model).get("a")
    for id in ("a", "rowless"):
        await deposit(new, id, moves_with, owner="bob", space="north")
    ann, bob = (old.api.of(Caller(tenant="acme", owner=it)).strong() for it in ("ann", "bob"))

    for id in ("a", "rowless"):
        assert (await ann.snapshots(model).get(id), await ann.snapshots(model).history(id)) == (None, [])
        assert await snapshots(old, model, space="south").get(id) is None
        with pytest.raises(NotCaughtUp, match=rf"'{id}' is set aside: `wowquery status` says why$"):
            await bob.snapshots(model).get(id)
    assert (await ann.stale().snapshots(model).count(), await ann.stale().events(model).count()) == (0, 0)
    [row] = await bob.stale().snapshots(model).list(F.state.balance == 1)
    assert (row.version, row.space_id, row.operator.id) == (1, "north", "clerk")
    assert row.last_event_time == before.last_event_time


async def test_under_a_policy_a_caller_gets_no_stale_events(tmp_path, new):
    picky = Picky(policy=lambda caller: F.state.balance < 2)
    await deposit(new, "a", 1, 3)
    async with plane_on(tmp_path, picky.model) as plane:
        with pytest.raises(NotCaughtUp):
            await plane.api.of(Caller(tenant="acme")).stale().events(picky.model).list()
        assert await plane.api.trusted().stale().events(picky.model).count() == 2


async def test_a_policy_hides_an_aggregate_that_has_no_state_to_judge(tmp_path, new):
    picky = Picky(policy=lambda caller: F.state.balance < 2)
    await deposit(new, "a", 3)
    async with plane_on(tmp_path, picky.model) as plane:
        assert await plane.api.of(Caller(tenant="acme")).snapshots(picky.model).get("a") is None
        with pytest.raises(NotCaughtUp):
            await plane.api.trusted(tenant="acme").snapshots(picky.model).get("a")


async def test_over_http_a_caller_is_told_of_no_other_aggregate_and_health_is_up(old, new, picky):
    await deposit(new, "bobs", 3, owner="bob")
    await deposit(new, "anns", 1, owner="ann")
    await listed(old, picky.model)
    async with client_of(old.asgi(caller=by_header), signed(tenant="acme", owner="ann")) as client:
        refused = await client.post("/bank/account/snapshot/query", json={"kind": "list"})
        assert (refused.status_code, refused.json()["code"]) == (409, "wow.query.not-caught-up")
        assert not any(word in refused.text for word in ("bobs", "acme", "Deposited"))
        found = [await client.get(f"/bank/account/{id}/state") for id in ("anns", "bobs", "none")]
        assert [it.status_code for it in found] == [200, 404, 404]
        assert (await client.get("/wow/health")).json() == {"status": "up"}


async def test_event_records_that_lack_a_commit_say_so_to_any_code_that_shares_them(tmp_path):
    @dataclass(frozen=True)
    class Noted:
        text: str

        def __post_init__(self):
            if broken:
                raise ValueError

    def declared(*events, fold=lambda *_: Account(0)):
        return AggregateType("bank.account", state=Account, events=events, evolve=fold)

    broken, writer = [], declared(Noted, Closed)
    async with plane_on(tmp_path, writer) as plane:
        await plane.append(writer, "a", [Noted("x")])
    first, second = declared(Noted), declared(Noted, fold=lambda *_: Account(1))
    async with plane_on(tmp_path, first, follow=False) as plane:
        broken.append(True)
        await listed(plane, first)
        with pytest.raises(DecodeFailed):
            await anext(plane.commits(first))
        broken.clear()
    async with plane_on(tmp_path, second, follow=False) as plane:
        assert await balances(plane, second) == {"a": 1}
        with pytest.raises(NotCaughtUp, match="set aside"):
            await plane.api.trusted().strong().events(second).count()


async def test_a_followed_log_takes_and_moves_commits_that_cannot_be_folded():
    def entry(id, version, amount=1, tenant="acme", **keywords):
        return Rescoped(id, [Deposited(amount)], version=version, tenant=tenant, **keywords)

    source = ListSource(entry("a", 1, owner="ann"), entry("a", 2, 13), entry("b", 1), entry("a", 3))
    model = source.model
    async with memory_plane([model]) as plane:
        assert await listed(plane, model) == [("acme", "a", 2)]
        source.entries += [entry("a", 3), entry("a", 4, owner="bob"), entry("b", 2)]
        await listed(plane, model)
        source.entries.append(entry("a", 5, tenant="zeta", former_tenant="acme"))
        assert await listed(plane, model) == [("zeta", "a", 2)]
        rows = await plane.api.trusted().stale().snapshots(model).list()
        assert {(it.tenant_id, it.version, it.owner_id) for it in rows} == {
            ("zeta", 1, "bob"),
            ("acme", 2, None),
        }


async def test_with_none_set_aside_no_list_is_read(monkeypatch):
    reads = []

    async def set_aside(view, after):
        reads.append(after)

    monkeypatch.setattr(MemoryView, "set_aside", set_aside)
    async with memory_plane([accounts]) as plane:
        await deposit(plane, "a", 1)
        await plane.erase(accounts, "a", tenant="acme")
        await plane.rebuild(accounts)
        assert (await balances(plane), await listed(plane, accounts), reads) == ({}, [], [])
